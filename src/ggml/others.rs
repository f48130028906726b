//! Several ggmls in one process.
//!
//! The loader binds every library's calls to the one Ferry in the global scope, but a Ferry serves one ggml. So it loads
//! a copy of itself for each other one, and binds that ggml's users to the copy. The copies share nothing, and only ask
//! each other for optional memory.
//!
//! No lock is held while the loader is asked, since a library's constructor runs under the loader's and may get here.

use super::attached::{self, CORE};
use super::report::{Level, log_directly};
use super::summary::{self, Verdict};
use super::{stock, symbols, users};
use crate::os::fork::Lock;
use crate::os::library::{self, Library};
use std::ffi::{CStr, c_char, c_void};
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::OnceLock;

const RELEASE: &CStr = c"ferry_release_optional_memory";

/// A ggml that is not this Ferry's.
pub struct Other {
    ggml: Library,
    /// The Ferry that takes its calls, or `None` if stock must.
    ferry: OnceLock<Option<Library>>,
}

/// Whose a call is: another ggml's, or with `None` this Ferry's own.
pub type Route = Option<&'static Other>;

#[derive(Default)]
struct Routes {
    /// The loader's count when the libraries were last gone through.
    loads: u64,
    others: Vec<&'static Other>,
    /// The code of each library that uses a ggml, and of each Ferry.
    callers: Vec<(Range<usize>, Route)>,
    /// For every other caller.
    fallback: Route,
}

static ROUTES: Lock<Routes> = Lock::new(Routes { loads: 0, others: Vec::new(), callers: Vec::new(), fallback: None });

pub struct Found {
    pub route: Route,
    /// The return address alone told, so it will tell the same for as long as no library is loaded or unloaded.
    pub is_lasting: bool,
    /// One has been since the last call.
    pub is_news: bool,
}

/// Finds out whose a call is, from its return address.
///
/// A function that ends in a jump to ggml leaves only its own caller's return address, which may be an interpreter's.
/// That matters for the first call of a library, ahead of which it could not be bound to its copy. `callees` may then
/// hold the address at which it was entered.
pub fn route(return_address: usize, callees: &[usize]) -> Found {
    let is_news = refresh();
    let routes = ROUTES.lock();
    let route_at =
        |address: &usize| routes.callers.iter().find(|caller| caller.0.contains(address)).map(|caller| caller.1);
    let told = route_at(&return_address);
    let guessed = || callees.iter().filter(|_| is_news).find_map(route_at);
    Found { route: told.or_else(guessed).unwrap_or(routes.fallback), is_lasting: told.is_some(), is_news }
}

/// Goes through the libraries again if any has come or gone, and returns whether it did.
fn refresh() -> bool {
    let loads = {
        // It keeps a fork from stranding the loader's lock on its list.
        let routes = ROUTES.lock();
        Some(library::loads()).filter(|&loads| loads != routes.loads)
    };
    let Some(loads) = loads else { return false };
    let (own, ferry) = (stock::library(), Library::ferry().unwrap_or_else(Library::program));
    let route_to = |ggml: Library| (Some(&ggml) != own).then(|| Other::of(ggml));
    let mut callers = Vec::new();
    for (user, ggml) in Library::all().filter_map(|user| users::ggml_of(&user).map(|ggml| (user, ggml))) {
        let route = route_to(ggml);
        route.inspect(|other| other.take_over(&user, &ferry));
        callers.push((user.code(), route));
    }
    // Only its own ggml's users go on calling this Ferry.
    let fallback = users::ggmls().next().filter(|_| own.is_none()).and_then(route_to);
    callers.extend(all().filter_map(|other| Some((other.ferry.get()?.as_ref()?.code(), Some(other)))));
    callers.push((ferry.code(), None));
    let mut routes = ROUTES.lock();
    if loads > routes.loads {
        (routes.loads, routes.callers, routes.fallback) = (loads, callers, fallback);
    }
    true
}

fn all() -> impl Iterator<Item = &'static Other> {
    (0..).map_while(|at| ROUTES.lock().others.get(at).copied())
}

impl Other {
    fn of(ggml: Library) -> &'static Self {
        let mut routes = ROUTES.lock();
        if let Some(&known) = routes.others.iter().find(|other| other.ggml == ggml) {
            return known;
        }
        let other = &*Box::leak(Box::new(Self { ggml, ferry: OnceLock::new() }));
        routes.others.push(other);
        other
    }

    /// Binds each call that `user` would make to `ferry` to where this ggml's calls go. One that cannot be bound is
    /// still routed, each time it is made.
    fn take_over(&self, user: &Library, ferry: &Library) {
        let program = Library::program();
        for import in users::imports(user) {
            // The Vulkan calls have no ggml.
            let Some(ours) = ferry.find(import.name).filter(|_| !import.name.to_bytes().starts_with(b"ferry_vk_"))
            else {
                continue;
            };
            if import.is_bound_to(ferry) || (import.is_unbound() && program.find(import.name) == Some(ours)) {
                let function = self.function(import.name);
                // Two threads may not change one page's protection at once.
                let _routes = ROUTES.lock();
                // SAFETY: it is the function of that name in another Ferry or in stock, and neither is ever unloaded.
                _ = unsafe { import.bind(function) };
            }
        }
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

    fn ferry(&self) -> Option<&Library> {
        if self.ferry.get().is_none() {
            let is_built_in = users::has_ferry(&self.ggml);
            let ferry = if is_built_in { Ok(self.ggml.clone()) } else { self.load_copy() };
            let failure = ferry.as_ref().err().cloned();
            match (self.ferry.set(ferry.ok()), failure) {
                (Ok(()), None) => self.introduce(),
                (Ok(()), Some(failure)) => self.explain(&failure),
                // Another thread was faster.
                (Err(_), _) => {}
            }
        }
        self.ferry.get()?.as_ref()
    }

    fn load_copy(&self) -> Result<Library, String> {
        let ferry = Library::ferry().ok_or("Ferry is part of the program")?;
        let copy = ferry.load_copy().map_err(|why| why.to_string())?;
        if copy.find(RELEASE).is_none() {
            return Err(format!("{} has been replaced since it was loaded", ferry.path().display()));
        }
        attach(&copy, CORE, &self.ggml);
        Ok(copy)
    }

    /// Has its Ferry and each of the others learn of one another.
    fn introduce(&self) {
        let (Some(Some(new)), first) = (self.ferry.get(), Library::ferry()) else { return };
        let later = all().filter_map(|other| other.ferry.get()?.as_ref());
        for known in first.iter().chain(later).filter(|&known| known != new) {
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
fn attach(ferry: &Library, name: &CStr, owner: &Library) {
    type Attach = extern "C" fn(*const c_char, Option<NonNull<c_void>>);
    // SAFETY: the type is that of the export.
    if let Ok(attach) = unsafe { ferry.function::<Attach>("ferry_attach_symbol") } {
        attach(name.as_ptr(), owner.find(name));
    }
}

/// Has each other ggml judged by its Ferry.
pub(super) fn judge() {
    if attached::symbol(CORE).is_none() {
        refresh();
        for ferry in all().filter_map(Other::ferry) {
            // SAFETY: the type is that of the export.
            _ = unsafe { ferry.function::<extern "C" fn() -> *const c_char>("ferry_hand_over_reason") }
                .map(|ask| ask());
        }
    }
}

/// How many other Ferries this one knows of.
pub fn count() -> usize {
    attached::symbols(RELEASE).count()
}

/// Has them give back their optional memory, and returns its bytes.
pub fn release_optional_memory() -> usize {
    // SAFETY: the type is that of the export.
    let call = |release| unsafe { std::mem::transmute::<NonNull<c_void>, extern "C-unwind" fn() -> usize>(release) }();
    attached::symbols(RELEASE).map(call).sum()
}
