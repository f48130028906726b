//! Tells whose a call is, and binds its caller straight to where such calls go.
//!
//! The loader binds every library to the one Ferry in the global scope, whichever ggml it uses. A library that has been
//! bound onwards does not come back, so what still leads here has just been loaded, or just been looked up.

use super::process::{self, Process};
use crate::os::image::{Image, Import};
use crate::os::library::Place;
use crate::os::loader;
use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, Ordering};

/// A call that has reached one of this Ferry's exports.
pub struct Call<'a> {
    pub name: &'a CStr,
    pub return_address: usize,
    /// The registers that calls through a pointer tend to use. One may hold where the calling library was entered.
    pub callees: [usize; 2],
}

/// The system has refused to let an import be written. Each call is then told apart as it is made.
static CANNOT_BIND: AtomicBool = AtomicBool::new(false);

impl Call<'_> {
    /// The ggml that it is meant for, if anything tells, and whether [`Self::bind_callers`] has work.
    ///
    /// A function that ends in a jump to ggml leaves only its own caller's return address, which may be an interpreter's.
    pub fn ggml(&self) -> (Option<Place>, bool) {
        process::hold(|process| {
            let (caller, importer) = (process.holding(self.return_address), self.importers(process).next());
            let is_imported = || process.users().any(|user| self.imports(process, user).next().is_some());
            let entered = self.callees.iter().filter_map(|&callee| process.holding(callee));
            let entered = entered.filter(|&library| process.users().any(|user| user == library) && is_imported());
            let ggml = caller.into_iter().chain(entered).chain(importer).find_map(|library| process.ggml_of(library));
            (ggml.map(|ggml| process.place(ggml)), importer.is_some() && !CANNOT_BIND.load(Ordering::Relaxed))
        })
    }

    /// If it came from a user of `ggml`, binds what those have bound to this Ferry to the functions in `destinations`.
    ///
    /// # Safety
    /// Each destination must stand in for Ferry's export of that name, for that ggml and for good.
    pub unsafe fn bind_callers(&self, ggml: &Image, destinations: &[(&CStr, usize)]) {
        process::hold(|process| {
            let is_user = |&library: &usize| process.ggml_of(library).is_some_and(|at| process.images()[at] == *ggml);
            let Some(running) = self.importers(process).find(is_user) else { return };
            let imports =
                process.users_ready_by(running).filter(is_user).flat_map(|user| process.images()[user].imports());
            for import in imports.filter(|import| import.is_bound_to(process.ferry())) {
                let Some(&(_, function)) = destinations.iter().find(|known| known.0 == import.name) else { continue };
                // SAFETY: the function fits by this one's contract, the library is ready, and the list is held.
                if unsafe { import.bind(function) }.is_err() {
                    return CANNOT_BIND.store(true, Ordering::Relaxed);
                }
            }
        })
    }

    /// The libraries whose calls of this name lead here.
    fn importers(&self, process: &Process) -> impl Iterator<Item = usize> {
        let libraries = process.users().chain(process.holding(self.return_address));
        libraries.filter(|&library| self.imports(process, library).any(|import| import.is_bound_to(process.ferry())))
    }

    fn imports<'a>(&self, process: &'a Process, library: usize) -> impl Iterator<Item = Import<'a>> {
        process.images()[library].imports().filter(|import| import.name == self.name)
    }
}

/// Fails if some of the calls that are meant for Ferry go straight to `ggml`, as those of a library do that was loaded
/// ahead of Ferry. Stock's objects and Ferry's may not meet, so the others must then go there too.
pub fn claim(ggml: &Image) -> Result<(), String> {
    let has_bypass = process::hold(|process| {
        let is_bypass = |import: Import| import.is_bound_to(ggml) && process.ferry().find(import.name).is_some();
        !process.ferry().is_program() && process.users().any(|user| process.images()[user].imports().any(is_bypass))
    });
    // Where stock is the first in the global scope, no call comes here by name, and none has been missed.
    let is_bypassed = has_bypass
        && loader::find_global(c"ferry_version").is_some()
        && loader::find_global(c"ggml_backend_sched_new").is_none_or(|scheduler| !ggml.contains(scheduler));
    let reason = "the engine was loaded ahead of Ferry, or with RTLD_DEEPBIND: load or import Ferry first";
    if is_bypassed { Err(reason.into()) } else { Ok(()) }
}
