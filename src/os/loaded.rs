//! The list of the libraries in this process. They may be outside the global scope, as with ctypes, and may have any
//! file name, as in a repaired wheel.

use super::image::Image;
use super::library::Place;
use rustc_hash::FxHashMap;
use std::ffi::OsStr;

/// The program, and then the libraries in load order. The last few may not be relocated yet.
pub struct Loaded {
    pub images: Vec<Image>,
    /// For each image, the positions of the libraries that it was linked to.
    needed: Vec<Vec<usize>>,
}

impl Loaded {
    #[cfg(target_os = "linux")]
    pub(super) const NONE: Self = Self { images: Vec::new(), needed: Vec::new() };

    pub(super) fn new(images: Vec<Image>) -> Self {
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
