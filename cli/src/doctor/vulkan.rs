//! The devices of Ferry's own Vulkan transfers (`ggml-ferry-vk.h`), which need no ggml, and their self-test.

use super::checks::{Check, Finding};
use super::ggml::{Text, find, functions};
use super::report::{self, Rates};
use super::workbench::{compare, fill, pattern, rate};
use anyhow::{Context, Result, ensure};
use std::ffi::{CStr, c_int, c_void};
use std::ptr::NonNull;

/// A device's name in the report is this and its index.
pub const BACKEND: &str = "ferry_vk";

const OK: c_int = 0;
const NO_LOADER: c_int = 2;
const NO_DEVICE: c_int = 3;
const UNSUPPORTED: c_int = 4;
const MEMORY_DEVICE: c_int = 0;
const MEMORY_DEVICE_MAPPED: c_int = 1;
const BLOCKING: c_int = 0;
const ASYNC: c_int = 1;
const ROUTE_AUTO: c_int = 0;
const ROUTE_DIRECT: c_int = 1;
const ROUTE_STAGED: c_int = 2;

/// Small, since a direct read of uncached memory may run at a few MB/s.
const BYTES: usize = 4 << 20;
const FLOATS: usize = BYTES / size_of::<f32>();

/// `struct ferry_vk *`. It is never closed.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Vulkan(NonNull<c_void>);

/// `struct ferry_vk_info`.
#[repr(C)]
pub struct Info {
    struct_size: usize,
    device_name: [u8; 256],
    shares_memory: bool,
    max_buffer_size: usize,
    import_alignment: usize,
    staging_size: usize,
    direct_transfers: u64,
    staged_transfers: u64,
}

/// `struct ferry_vk_buffer_info`.
#[derive(Default)]
#[repr(C)]
pub struct BufferInfo {
    struct_size: usize,
    handle: usize,
    size: usize,
    memory_type: u32,
    memory_flags: u32,
    read_threshold: u64,
    read_threshold_basis: c_int,
    calibration_ns: u64,
}

functions! {
    fn ferry_vk_last_error() -> Text;
    fn ferry_vk_open(index: c_int, options: Option<&c_void>, vk: &mut Option<Vulkan>) -> c_int;
    [unsafe] fn ferry_vk_get_info(vk: Vulkan, info: &mut Info) -> c_int;
    fn ferry_vk_buffer_alloc(vk: Vulkan, size: usize, memory: c_int, usage: u32, buffer: &mut u64) -> c_int;
    [unsafe] fn ferry_vk_buffer_import(vk: Vulkan, data: *mut u8, size: usize, usage: u32, buffer: &mut u64) -> c_int;
    [unsafe] fn ferry_vk_buffer_get_info(vk: Vulkan, buffer: u64, info: &mut BufferInfo) -> c_int;
    fn ferry_vk_calibrate(vk: Vulkan, buffer: u64) -> c_int;
    fn ferry_vk_set_route(vk: Vulkan, route: c_int) -> c_int;
    fn ferry_vk_synchronize(vk: Vulkan) -> c_int;
    [unsafe] fn ferry_vk_set(
        vk: Vulkan, buffer: u64, offset: usize, data: *const f32, size: usize, mode: c_int
    ) -> c_int;
    [unsafe] fn ferry_vk_get(vk: Vulkan, buffer: u64, offset: usize, data: *mut f32, size: usize, mode: c_int) -> c_int;
}

pub const CHECKS: &[Check<Vulkan>] = &[
    Check { name: "direct transfers", settings: &[], switch: None, run: direct_transfers },
    Check { name: "staged transfers", settings: &[], switch: None, run: staged_transfers },
    Check { name: "imported memory", settings: &[], switch: None, run: imported_memory },
];

fn done(status: c_int) -> Result<()> {
    ensure!(status == OK, "{}", ferry_vk_last_error().get().unwrap_or_default());
    Ok(())
}

/// Leaves out a device that lacks what Ferry needs.
pub fn devices() -> Result<Vec<report::Device>> {
    let mut found = Vec::new();
    for index in 0.. {
        let mut vk = None;
        match ferry_vk_open(index, None, &mut vk) {
            NO_LOADER | NO_DEVICE => break,
            UNSUPPORTED => eprintln!("ferry: {BACKEND}{index}: {}", ferry_vk_last_error().get().unwrap_or_default()),
            status => done(status)?,
        }
        found.extend(vk.map(|vk| vk.describe(index)).transpose()?);
    }
    Ok(found)
}

impl Vulkan {
    pub fn open(index: c_int) -> Result<Self> {
        let mut vk = None;
        done(ferry_vk_open(index, None, &mut vk))?;
        vk.context("the device has gone")
    }

    fn info(self) -> Result<Info> {
        // SAFETY: zeros are a value of each field, and the size is the structure's.
        unsafe {
            let mut info = Info { struct_size: size_of::<Info>(), ..std::mem::zeroed() };
            done(ferry_vk_get_info(self, &mut info)).map(|()| info)
        }
    }

    /// `None` if the device has no such memory.
    fn buffer(self, memory: c_int) -> Result<Option<u64>> {
        let mut buffer = 0;
        match ferry_vk_buffer_alloc(self, BYTES, memory, 0, &mut buffer) {
            UNSUPPORTED => Ok(None),
            status => done(status).map(|()| Some(buffer)),
        }
    }

    fn read_threshold(self, buffer: u64) -> Result<u64> {
        let mut info = BufferInfo { struct_size: size_of::<BufferInfo>(), ..BufferInfo::default() };
        done(ferry_vk_calibrate(self, buffer))?;
        // SAFETY: the size is the structure's.
        done(unsafe { ferry_vk_buffer_get_info(self, buffer, &mut info) }).map(|()| info.read_threshold)
    }

    fn describe(self, index: c_int) -> Result<report::Device> {
        let info = self.info()?;
        Ok(report::Device {
            name: format!("{BACKEND}{index}"),
            description: CStr::from_bytes_until_nul(&info.device_name)?.to_string_lossy().into_owned(),
            backend: BACKEND.to_owned(),
            kind: if info.shares_memory { "integrated GPU" } else { "GPU" }.to_owned(),
            budget: None,
            read_threshold: self.buffer(MEMORY_DEVICE_MAPPED)?.map(|buffer| self.read_threshold(buffer)).transpose()?,
            tests: Vec::new(),
        })
    }

    fn set(self, buffer: u64, values: &[f32], mode: c_int) -> Result<()> {
        // SAFETY: `values` has that size, and has been read when the call returns.
        done(unsafe { ferry_vk_set(self, buffer, 0, values.as_ptr(), size_of_val(values), mode) })
    }

    fn get(self, buffer: u64, values: &mut [f32], mode: c_int) -> Result<()> {
        // SAFETY: `values` has that size, and is delivered before the borrow ends.
        done(unsafe { ferry_vk_get(self, buffer, 0, values.as_mut_ptr(), size_of_val(values), mode) })?;
        done(ferry_vk_synchronize(self))
    }

    /// Writes by one route and reads by another, blocking and queued.
    fn round_trips(self, buffer: u64, up: c_int, down: c_int) -> Result<()> {
        let mut values = vec![0.0; FLOATS];
        [(BLOCKING, ASYNC), (ASYNC, BLOCKING)].into_iter().try_for_each(|(up_mode, down_mode)| {
            let salt = (4 * up + 2 * up_mode) as usize + 16 * down as usize;
            fill(&mut values, salt);
            done(ferry_vk_set_route(self, up)).and_then(|()| self.set(buffer, &values, up_mode))?;
            values.fill(f32::NAN);
            done(ferry_vk_set_route(self, down)).and_then(|()| self.get(buffer, &mut values, down_mode))?;
            compare("a write and a read", &values, |index| pattern(salt, index))
        })
    }

    /// `count` tells how many transfers have taken `route`.
    fn check_route(self, memory: c_int, route: c_int, count: fn(Info) -> u64) -> Result<Finding> {
        let ordinary = self.buffer(MEMORY_DEVICE)?.context("the device has no memory")?;
        done(ferry_vk_calibrate(self, ordinary))?;
        let at_start = count(self.info()?);
        self.round_trips(ordinary, ROUTE_AUTO, ROUTE_AUTO)?;
        let unforced = count(self.info()?);
        let Some(buffer) = self.buffer(memory)? else { return Ok(Finding::default()) };
        // A missing barrier or flush shows only between the host's accesses and the device's.
        for (up, down) in [(route, ROUTE_STAGED), (ROUTE_STAGED, route), (route, route)] {
            self.round_trips(buffer, up, down)?;
        }
        let (mut values, mut outcome) = (vec![0.0; FLOATS], Ok(()));
        let upload = rate(BYTES, || _ = self.set(buffer, &values, BLOCKING).map_err(|error| outcome = Err(error)));
        let download =
            rate(BYTES, || _ = self.get(buffer, &mut values, BLOCKING).map_err(|error| outcome = Err(error)));
        outcome?;
        let rates = Rates::from([("upload".to_owned(), upload), ("download".to_owned(), download)]);
        Ok(Finding { took_route: count(self.info()?) > unforced, forced: unforced == at_start, rates })
    }
}

fn direct_transfers(vk: &Vulkan) -> Result<Finding> {
    vk.check_route(MEMORY_DEVICE_MAPPED, ROUTE_DIRECT, |info| info.direct_transfers)
}

fn staged_transfers(vk: &Vulkan) -> Result<Finding> {
    vk.check_route(MEMORY_DEVICE, ROUTE_STAGED, |info| info.staged_transfers)
}

/// The device writes imported memory and the host reads it, and the reverse.
fn imported_memory(vk: &Vulkan) -> Result<Finding> {
    let alignment = vk.info()?.import_alignment;
    if alignment == 0 {
        return Ok(Finding::default());
    }
    let (size, mut buffer) = (BYTES.next_multiple_of(alignment), 0);
    let memory = vec![0; size + alignment].leak().as_mut_ptr();
    // SAFETY: the memory is never freed, and has `size` bytes from its first aligned address on.
    done(unsafe { ferry_vk_buffer_import(*vk, memory.add(memory.align_offset(alignment)), size, 0, &mut buffer) })?;
    vk.round_trips(buffer, ROUTE_STAGED, ROUTE_DIRECT)?;
    vk.round_trips(buffer, ROUTE_DIRECT, ROUTE_STAGED)?;
    Ok(Finding { took_route: true, forced: true, rates: Rates::new() })
}
