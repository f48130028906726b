//! The race sanitizer, for an engine's own tests.

use super::entry_if_in_effect;
use super::types::*;
use super::{apply, routed};
use crate::error;
use crate::ggml::report::c_text;
use crate::ggml::watch::{self, state};
use crate::observe::sanitizer::{Kind, Party, Race};
use ferry_sanitizer_mode::*;
use std::ffi::{CString, c_char, c_int, c_void};
use std::sync::Arc;

#[allow(non_camel_case_types)]
#[repr(C)]
pub enum ferry_sanitizer_mode {
    FERRY_SANITIZER_OFF = 0,
    /// Reports the first race, and aborts.
    FERRY_SANITIZER_ABORT = 1,
    /// Reports each race, and goes on.
    FERRY_SANITIZER_CONTINUE = 2,
}

#[allow(non_camel_case_types)]
#[repr(C)]
pub enum ferry_race_kind {
    FERRY_RACE_WRITE_AFTER_READ = 0,
    FERRY_RACE_READ_AFTER_WRITE = 1,
    FERRY_RACE_WRITE_AFTER_WRITE = 2,
    FERRY_RACE_FREE_IN_FLIGHT = 3,
    /// A graph uid was submitted again with moved addresses.
    FERRY_RACE_STALE_UID = 4,
}

/// One side of a race. Later releases may add fields at the end.
#[allow(non_camel_case_types)]
#[repr(C)]
pub struct ferry_race_access {
    /// A backend instance, such as "CUDA0" or "CUDA0/2", or a thread, such as "thread 1".
    pub actor: *const c_char,
    /// The time on that actor's own clock.
    pub clock: u64,
    pub writes: bool,
    /// The scheduler's split, or -1.
    pub split: i64,
    /// The node's op; outside a graph, the call, such as "tensor_set"; or what else happened, such as "raw write".
    pub op: *const c_char,
    /// The tensor's name, or "".
    pub tensor: *const c_char,
    /// For a view, the name of the tensor that owns the bytes; otherwise NULL.
    pub root: *const c_char,
}

/// A report. It and all that it points to live until the callback returns. Later releases may add fields at the end.
#[allow(non_camel_case_types)]
#[repr(C)]
pub struct ferry_race {
    pub kind: ferry_race_kind,
    /// The buffer's name, or "host" for memory in no buffer.
    pub buffer: *const c_char,
    /// Offsets in the buffer; for "host", addresses.
    pub begin: u64,
    pub end: u64,
    pub first: *const ferry_race_access,
    pub second: *const ferry_race_access,
    pub missing_edge: *const c_char,
    /// The call that would supply the edge.
    pub remedy: *const c_char,
}

/// Runs on the thread that found the race, after the report is printed and before any abort. It may not throw.
#[allow(non_camel_case_types)]
pub type ferry_race_callback = Option<unsafe extern "C" fn(race: *const ferry_race, user_data: *mut c_void)>;

/// Turns the sanitizer on or off for the whole process, whatever `GGML_SCHED_SANITIZE` says. Work that is already
/// queued is not checked. For an unknown `mode` it logs an error, changes nothing and returns false. It also returns
/// false where calls go to stock ggml.
#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ferry_sanitizer_enable(mode: SanitizerModeValue) -> bool {
    entry_if_in_effect(|| {
        state::set_mode(match mode {
            _ if mode == FERRY_SANITIZER_OFF as c_int => state::Mode::Off,
            _ if mode == FERRY_SANITIZER_ABORT as c_int => state::Mode::Abort,
            _ if mode == FERRY_SANITIZER_CONTINUE as c_int => state::Mode::Continue,
            _ => {
                error!("{mode} is not a value of enum ferry_sanitizer_mode");
                return false;
            }
        });
        true
    })
}

/// The races reported since the last reset, without repeats. It first looks for raw writes to all that is in flight.
#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ferry_sanitizer_race_count() -> u64 {
    entry_if_in_effect(|| {
        watch::compare_all();
        state::counts().races
    })
}

/// How often a race that was already reported has recurred since the last reset.
#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ferry_sanitizer_repeat_count() -> u64 {
    entry_if_in_effect(|| state::counts().repeats)
}

/// The accesses checked since the last reset. A test that expects no races should also expect this to be above 0.
#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ferry_sanitizer_access_count() -> u64 {
    entry_if_in_effect(|| state::counts().accesses)
}

/// Zeroes the counts, and lets earlier races be reported again. What is in flight stays known, and the closing line
/// still covers the whole run.
#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ferry_sanitizer_reset() {
    entry_if_in_effect(state::reset)
}

/// Has each race, but no repeat, handed to `callback`, from any thread. NULL removes it.
#[apply(routed!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ferry_sanitizer_set_callback(callback: ferry_race_callback, user_data: *mut c_void) {
    let user_data = user_data.expose_provenance();
    entry_if_in_effect(|| {
        state::set_callback(callback.map(|callback| -> state::Callback {
            // SAFETY: the caller vouches for the callback with this data, and the report outlives the call.
            let tell = move |race: &_| unsafe { callback(race, std::ptr::with_exposed_provenance_mut(user_data)) };
            Arc::new(move |race| in_c(race, tell))
        }))
    })
}

/// Announces that the host writes these bytes through `tensor->data`, just before or just after it does. It only
/// checks: it neither writes nor waits.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_tensor_set_direct(tensor: TensorPtr, offset: usize, size: usize) {
    entry_if_in_effect(|| crate::copy::announce_write(arg!(tensor), offset, size))
}

/// For testing the sanitizer: **causes races**. The scheduler leaves out the `n`th wait from now, counting from 1; 0
/// leaves out none. Returns how many waits were still to come until the last such request was met, so 0 if it was.
#[apply(routed!)]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ferry_sched_skip_wait(sched: ggml_backend_sched_t, n: usize) -> usize {
    entry_if_in_effect(|| arg!(sched).waits_until_skip.replace(n))
}

fn in_c(race: &Race, tell: impl FnOnce(&ferry_race)) {
    let mut texts: Vec<CString> = Vec::new();
    let mut text = |text: &str| {
        texts.push(c_text(text.to_owned()));
        texts[texts.len() - 1].as_ptr()
    };
    let [first, second] = [&race.first, &race.second].map(|party: &Party| ferry_race_access {
        actor: text(&party.stamp.actor),
        clock: party.stamp.tick,
        writes: party.writes,
        split: party.split.map_or(-1, i64::from),
        op: text(&party.op),
        tensor: text(&party.tensor),
        root: party.root.as_deref().map_or(std::ptr::null(), &mut text),
    });
    tell(&ferry_race {
        kind: match race.kind {
            Kind::WriteAfterRead => ferry_race_kind::FERRY_RACE_WRITE_AFTER_READ,
            Kind::ReadAfterWrite => ferry_race_kind::FERRY_RACE_READ_AFTER_WRITE,
            Kind::WriteAfterWrite => ferry_race_kind::FERRY_RACE_WRITE_AFTER_WRITE,
            Kind::FreeInFlight => ferry_race_kind::FERRY_RACE_FREE_IN_FLIGHT,
            Kind::StaleUid => ferry_race_kind::FERRY_RACE_STALE_UID,
        },
        buffer: text(race.buffer_name()),
        begin: race.begin,
        end: race.end,
        first: &first,
        second: &second,
        missing_edge: text(&race.missing_edge),
        remedy: text(&race.remedy),
    })
}
