//! Tells whose a call is, and binds its caller straight to where such calls go.
//!
//! The loader binds every library to the one Ferry in the global scope, whichever ggml it uses. A library that has been
//! bound onwards does not come back, so what still leads here has just been loaded, or just been looked up.

use super::attached::CORE;
use super::process::{self, Process};
use crate::os::image::{Image, Import};
use crate::os::library::Place;
use crate::os::loader;
use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, Ordering};

/// A call that has reached one of this Ferry's exports.
pub struct Call<'a> {
    name: &'a CStr,
    pub return_address: usize,
    /// The registers that calls through a pointer tend to use. One may hold where the calling library was entered.
    callees: [usize; 2],
    /// An address in the ggml that the caller relies on, if that calls it by name and was linked to none.
    unlinked: Option<usize>,
}

/// The system has refused to let an import be written. Each call is then told apart as it is made.
static CANNOT_BIND: AtomicBool = AtomicBool::new(false);

impl<'a> Call<'a> {
    pub fn new(name: &'a CStr, return_address: usize, callees: [usize; 2]) -> Self {
        let call = Self { name, return_address, callees, unlinked: None };
        let cores = process::hold(|process| {
            let caller = process.holding(return_address).filter(|&caller| process.ggml_of(caller).is_none());
            let core = |&ggml: &usize| process.images()[ggml].find(CORE).map(|core| core.addr().get());
            let is_importer = caller.is_some_and(|caller| call.imports(process, caller).next().is_some());
            process.ggmls().iter().filter(|_| is_importer).filter_map(core).collect::<Vec<_>>()
        });
        let global = (cores.len() > 1).then(|| loader::find_global(CORE)).flatten();
        Self { unlinked: global.or(cores.first().copied()), ..call }
    }

    /// The ggml that it is meant for, if anything tells, and whether [`Self::bind_callers`] has work.
    ///
    /// A function that ends in a jump to ggml leaves only its own caller's return address, which may be an interpreter's.
    /// Then the libraries that could have jumped are asked, and a register decides between them, or else their age.
    pub fn ggml(&self) -> (Option<Place>, bool) {
        process::hold(|process| {
            let ggml_of = |library| self.ggml_of(process, library);
            let users = process.users().chain(process.holding(self.return_address));
            let importers: Vec<_> = users.filter(|&user| self.imports(process, user).next().is_some()).collect();
            let possible: Vec<_> = importers.iter().copied().filter_map(ggml_of).collect();
            // There is none if another thread has just bound the one that jumped.
            let is_possible = |ggml: &usize| possible.is_empty() || possible.contains(ggml);
            let entered = || self.entered(process).filter_map(ggml_of).find(is_possible);
            let told = process.holding(self.return_address).and_then(ggml_of);
            let ggml = told.or_else(entered).or(possible.last().copied());

            let can_bind =
                |&user: &usize| self.imports(process, user).any(|import| self.may_write(process, user, &import));
            let has_work = importers.iter().filter(|&&user| ggml_of(user) == ggml).any(can_bind);
            (ggml.map(|ggml| process.place(ggml)), has_work && !CANNOT_BIND.load(Ordering::Relaxed))
        })
    }

    /// Binds what the users of `ggml` have bound to this Ferry to the functions in `destinations`.
    ///
    /// # Safety
    /// Each destination must stand in for Ferry's export of that name, for that ggml and for good.
    pub unsafe fn bind_callers(&self, ggml: &Image, destinations: &[(&CStr, usize)]) {
        process::hold(|process| {
            let is_user = |&user: &usize| self.ggml_of(process, user).is_some_and(|at| process.images()[at] == *ggml);
            for user in process.users().chain(process.holding(self.return_address)).filter(is_user) {
                let imports = process.images()[user].imports().filter(|import| import.is_bound_to(process.ferry()));
                for import in imports.filter(|import| self.may_write(process, user, import)) {
                    let Some(&(_, function)) = destinations.iter().find(|known| known.0 == import.name) else {
                        continue;
                    };
                    // SAFETY: the function fits by this one's contract, the word may be written, and the list is held.
                    if unsafe { import.bind(function) }.is_err() {
                        return CANNOT_BIND.store(true, Ordering::Relaxed);
                    }
                }
            }
        })
    }

    fn ggml_of(&self, process: &Process, library: usize) -> Option<usize> {
        let is_caller = process.images()[library].contains(self.return_address);
        process.ggml_of(library).or_else(|| process.holding(self.unlinked.filter(|_| is_caller)?))
    }

    fn entered(&self, process: &Process) -> impl Iterator<Item = usize> {
        self.callees.iter().filter_map(|&callee| process.holding(callee))
    }

    /// A sealed word's page is made read-only again, which the loader does not survive while it relocates the library.
    fn may_write(&self, process: &Process, library: usize, import: &Import) -> bool {
        let mut running = process.holding(self.return_address).into_iter().chain(self.entered(process));
        !import.is_sealed() || running.any(|running| process.is_relocated_by(library, running))
    }

    /// The imports of this name through which `library` comes here.
    fn imports<'p>(&self, process: &'p Process, library: usize) -> impl Iterator<Item = Import<'p>> {
        process.images()[library]
            .imports()
            .filter(|import| import.name == self.name && import.is_bound_to(process.ferry()))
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
