//! The list of the libraries in this process. They may be outside the global scope, as with ctypes, and may have any
//! file name, as in a repaired wheel.

use super::image::Image;
use super::library::Place;
use rustc_hash::FxHashMap;
use std::ffi::{OsStr, c_int, c_void};
use std::ops::ControlFlow;

/// The list as it was last read. Its owner holds a [`Lock`](super::fork::Lock) around [`Self::hold`], since a fork would
/// strand the loader's.
pub struct List {
    /// How often a library had been loaded or unloaded by then.
    changes: u64,
    loaded: Loaded,
}

/// The program, and then the libraries in load order. The last few may not be relocated yet.
pub struct Loaded {
    pub images: Vec<Image>,
    /// For each image, the positions of the libraries that it was linked to.
    needed: Vec<Vec<usize>>,
}

impl List {
    pub const UNREAD: Self = Self { changes: 0, loaded: Loaded { images: Vec::new(), needed: Vec::new() } };

    /// Runs `look` while no library can come or go, and tells it whether one has since the last time. It may not load
    /// one, and may not call the engine.
    pub fn hold<T>(&mut self, look: impl FnOnce(&Loaded, bool) -> T) -> T {
        let (mut look, mut result) = (Some(look), None);
        visit(&mut |first| {
            let changes = first.dlpi_adds + first.dlpi_subs;
            let is_news = std::mem::replace(&mut self.changes, changes) != changes;
            if is_news {
                self.loaded = Loaded::read();
            }
            result = look.take().map(|look| look(&self.loaded, is_news));
            ControlFlow::Break(())
        });
        result.expect("the program is on the list")
    }
}

impl Loaded {
    fn read() -> Self {
        let mut images = Vec::new();
        visit(&mut |entry| {
            // SAFETY: the list is held during a visit.
            images.push(unsafe { Image::read(entry) });
            ControlFlow::Continue(())
        });
        // The loader takes the first that has the name, and otherwise looks for a file of that name.
        let (mut named, mut files) = (FxHashMap::default(), FxHashMap::<&OsStr, Vec<usize>>::default());
        for (at, image) in images.iter().enumerate() {
            for name in image.soname().into_iter().chain([image.path().as_os_str()]) {
                named.entry(name).or_insert(at);
            }
            files.entry(image.path().file_name().unwrap_or_default()).or_default().push(at);
        }
        let needed = images.iter().enumerate().map(|(user, image)| {
            let file = |name| files.get(name).and_then(|files| files.iter().find(|&&at| at > user).or(files.first()));
            image.needed().filter_map(|name| named.get(name).or_else(|| file(name)).copied()).collect()
        });
        Self { needed: needed.collect(), images }
    }

    /// The position of the image that `address` lies in.
    pub fn holding(&self, address: usize) -> Option<usize> {
        self.images.iter().position(|image| image.contains(address))
    }

    /// The image at `root` and all that it depends on, in the order in which the loader searches them.
    pub fn closure(&self, root: usize) -> Vec<usize> {
        let (mut found, mut next) = (vec![root], 0);
        while let Some(&user) = found.get(next) {
            for &at in &self.needed[user] {
                if !found.contains(&at) {
                    found.push(at);
                }
            }
            next += 1;
        }
        found
    }

    /// Where the image at that position is, for use once the list is let go.
    pub fn place(&self, at: usize) -> Place {
        // What was preloaded lies ahead of what the program was linked to.
        let came_with_program = self.closure(0).into_iter().any(|linked| linked >= at);
        Place::new(self.images[at].duplicate(), came_with_program)
    }
}

type Visit<'a> = &'a mut dyn FnMut(&libc::dl_phdr_info) -> ControlFlow<()>;

/// Under the lock that guards the list alone, which is recursive, and under which no library's code runs.
fn visit(mut each: Visit) {
    unsafe extern "C" fn call(entry: *mut libc::dl_phdr_info, _: usize, each: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid entry, and `each` is the argument below.
        unsafe { (*each.cast::<Visit>())(&*entry) }.is_break().into()
    }
    // SAFETY: `call` takes this argument, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(call), (&raw mut each).cast()) };
}
