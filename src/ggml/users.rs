//! Which ggmls a process has, and which of them each of its libraries uses. A ggml goes by the library that holds its
//! tensor core.

use super::attached::CORE;
use crate::os::imports::Import;
use crate::os::library::Library;

/// In load order, and with repeats.
pub fn ggmls() -> impl Iterator<Item = Library> {
    Library::all().filter_map(|library| linked_ggml(&library))
}

/// The ggml among a library's dependencies. For the program, that is the one in the global scope.
pub fn linked_ggml(library: &Library) -> Option<Library> {
    Library::holding(library.find(CORE)?.as_ptr())
}

/// The ggml whose tensor core `library` calls. The loader prefers one that was in the global scope to the linked one.
pub fn ggml_of(library: &Library) -> Option<Library> {
    let linked = linked_ggml(library)?;
    let global = linked_ggml(&Library::program()).filter(|global| *global != linked);
    let is_bound_to_linked = || imports(library).any(|import| import.is_bound_to(&linked));
    Some(global.filter(|_| !is_bound_to_linked()).unwrap_or(linked))
}

/// What `library` calls of ggml and of Ferry by name.
pub fn imports(library: &Library) -> impl Iterator<Item = Import<'_>> {
    library
        .imports()
        .filter(|import| ["ggml_", "ferry_"].iter().any(|ours| import.name.to_bytes().starts_with(ours.as_bytes())))
}

/// Whether Ferry was built into it.
pub fn has_ferry(ggml: &Library) -> bool {
    ggml.find(c"ferry_version").is_some()
}

/// Whether some of the calls that are meant for Ferry go straight to `ggml`, as those of a library do that was loaded
/// ahead of Ferry. Stock's objects and Ferry's may not meet, so the others must then go there too.
pub fn bypass_ferry(ggml: &Library) -> bool {
    let (Some(ferry), Some(_)) = (Library::ferry(), Library::program().find(c"ferry_version")) else { return false };
    // Where stock is the first in the global scope, no call comes here by name, and none has been missed.
    let scheduler = c"ggml_backend_sched_new";
    let is_bypass = |import: Import| ferry.find(import.name).is_some() && import.is_bound_to(ggml);
    Library::program().find(scheduler) != ggml.find(scheduler)
        && Library::all().any(|user| linked_ggml(&user).is_some() && imports(&user).any(is_bypass))
}
