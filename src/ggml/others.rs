//! Several ggmls in one process.
//!
//! A Ferry serves one ggml. So it loads a copy of itself for each other one, at that one's first call. The copies share
//! nothing, and only ask each other for optional memory.
//!
//! No lock is held while the loader is asked, since a library's constructor runs under the loader's and may get here.

use super::attached::{CORE, RELEASE};
use super::callers::Call;
use super::report::{Level, log_directly};
use super::summary::{self, Verdict};
use super::{process, stock, symbols};
use crate::os::fork::Lock;
use crate::os::image::Image;
use crate::os::library::{Kept, Place};
use crate::os::loader;
use std::ffi::{CStr, c_char, c_void};
use std::ptr::NonNull;
use std::sync::OnceLock;

/// A ggml that is not this Ferry's.
pub struct Other {
    pub ggml: Kept,
    /// The Ferry that takes its calls, or `None` if stock must.
    ferry: OnceLock<Option<Kept>>,
}

static OTHERS: Lock<Vec<&'static Other>> = Lock::new(Vec::new());

/// Whose `call` is: another ggml's, or with `None` this Ferry's own. Also whether its callers are yet to be bound.
pub fn route(call: &Call) -> (Option<&'static Other>, bool) {
    let (own, (ggml, is_unbound)) = (stock::library(), call.ggml());
    // A Ferry has called a backend, which ended in a jump.
    let is_caller = |ferry: &Image| ferry.contains(call.return_address);
    if let Some(other) = all().find(|other| other.loaded_ferry().is_some_and(is_caller)) {
        return (Some(other), is_unbound);
    }
    if own.is_some() && process::hold(|process| is_caller(process.ferry()) && !process.ferry().is_program()) {
        return (None, is_unbound);
    }
    let first = || process::hold(|process| process.ggmls().first().map(|&ggml| process.place(ggml)));
    (ggml.or_else(|| own.is_none().then(first)?).and_then(Other::at), is_unbound)
}

fn all() -> impl Iterator<Item = &'static Other> {
    (0..).map_while(|at| OTHERS.lock().get(at).copied())
}

/// `None` if this Ferry is part of the program.
fn this_ferry() -> Option<Kept> {
    process::keep(this_ferry as *const () as usize).filter(|ferry| !ferry.is_program())
}

impl Other {
    /// `None` if that is this Ferry's own ggml.
    fn at(ggml: Place) -> Option<&'static Self> {
        if stock::library().is_some_and(|own| ggml.is(own)) {
            return None;
        }
        all().find(|other| ggml.is(&other.ggml)).or_else(|| {
            let ggml = ggml.keep()?;
            let mut others = OTHERS.lock();
            others.iter().copied().find(|other| other.ggml == ggml).or_else(|| {
                others.push(Box::leak(Box::new(Self { ggml, ferry: OnceLock::new() })));
                others.last().copied()
            })
        })
    }

    /// Where this ggml's calls to Ferry's export `name` go.
    pub fn function(&self, name: &CStr) -> NonNull<c_void> {
        /// As Ferry's own functions do wherever it is not in effect.
        extern "C" fn nothing() -> usize {
            0
        }
        // A Ferry that is built in has it under this name only.
        let name = if name == c"ggml_backend_init" { c"ferry_sim_reg" } else { name };
        let function = self.ferry().unwrap_or(&self.ggml).find(name);
        function.unwrap_or(NonNull::new(nothing as *mut c_void).expect("no function is at 0"))
    }

    fn loaded_ferry(&self) -> Option<&Image> {
        self.ferry.get()?.as_deref()
    }

    fn ferry(&self) -> Option<&Image> {
        if self.ferry.get().is_none() {
            let ferry = self.load_ferry();
            let failure = ferry.as_ref().err().cloned();
            match (self.ferry.set(ferry.ok()), failure) {
                (Ok(()), None) => self.introduce(),
                (Ok(()), Some(failure)) => self.explain(&failure),
                // Another thread was faster.
                (Err(_), _) => {}
            }
        }
        self.loaded_ferry()
    }

    /// The one that is built in, or else a copy of this one.
    fn load_ferry(&self) -> Result<Kept, String> {
        if let Some(built_in) =
            self.ggml.find(c"ferry_version").and_then(|function| process::keep(function.addr().get()))
        {
            return Ok(built_in);
        }
        let ferry = this_ferry().ok_or("Ferry is part of the program")?;
        let copy = loader::load_copy(ferry.path()).map_err(|why| why.to_string())?;
        // SAFETY: the address is not followed.
        let release = unsafe { copy.function::<*const c_void>(&RELEASE.to_string_lossy()) }.ok();
        let copy = release.and_then(|release| process::keep(release.addr()));
        let copy = copy.ok_or_else(|| format!("{} has been replaced since it was loaded", ferry.path().display()))?;
        attach(&copy, CORE, &self.ggml);
        Ok(copy)
    }

    /// Has its Ferry and each of the others learn of one another.
    fn introduce(&self) {
        let (Some(new), first) = (self.loaded_ferry(), this_ferry()) else { return };
        let later = all().filter_map(|other| other.loaded_ferry().filter(|&known| known != new));
        for known in later.map(|known| -> &Image { known }).chain(first.as_deref().filter(|&first| first != new)) {
            attach(new, RELEASE, known);
            attach(known, RELEASE, new);
        }
    }

    fn explain(&self, failure: &str) {
        let (path, version) = (self.ggml.path(), &symbols::version(|name| self.ggml.find(name)));
        let reason = &format!("it is not the first ggml in this process, and no second Ferry can be loaded: {failure}");
        log_directly(Level::Warn, format_args!("leaving ggml {version} in {} on stock: {reason}", path.display()));
        summary::judged(Verdict { library: Some(path), version, outcome: Err(reason) });
    }
}

/// Hands the function `name` of `owner` to `ferry`.
fn attach(ferry: &Image, name: &CStr, owner: &Image) {
    type Attach = extern "C" fn(*const c_char, Option<NonNull<c_void>>);
    // SAFETY: the type is that of the export.
    if let Some(attach) = unsafe { ferry.function::<Attach>(c"ferry_attach_symbol") } {
        attach(name.as_ptr(), owner.find(name));
    }
}
