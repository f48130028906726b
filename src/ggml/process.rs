//! Which ggmls a process has, and which of them each of its libraries uses. A ggml goes by the library that holds its
//! tensor core, and a library by its position in the loader's list.

use super::attached::CORE;
use crate::os::image::Image;
use crate::os::library::{Kept, Place};
use crate::os::loaded::Loaded;
use crate::os::loader::List;

/// What follows from the list alone.
struct Survey {
    ferry: usize,
    ggmls: Vec<usize>,
    /// The ggml among each library's dependencies.
    linked: Vec<Option<usize>>,
}

pub struct Process<'a> {
    loaded: &'a Loaded,
    survey: &'a Survey,
}

/// Runs `look` while no library can come or go. It may take no lock, and may call neither the loader nor the engine.
pub fn hold<T>(look: impl FnOnce(&Process) -> T) -> T {
    const UNKNOWN: (List, Survey) = (List::UNREAD, Survey { ferry: 0, ggmls: Vec::new(), linked: Vec::new() });
    // Only there does the list last. Elsewhere, letting go of it may unload a library, which must find no lock held.
    #[cfg(target_os = "linux")]
    static KNOWN: crate::os::fork::Lock<(List, Survey)> = crate::os::fork::Lock::new(UNKNOWN);
    #[cfg(target_os = "linux")]
    let (list, survey) = &mut *KNOWN.lock();
    #[cfg(not(target_os = "linux"))]
    let (list, survey) = &mut { UNKNOWN };
    list.hold(|loaded, is_news| {
        if is_news {
            *survey = Survey::of(loaded);
        }
        look(&Process { loaded, survey })
    })
}

/// Has the library that `address` lies in stay loaded for as long as the process lives.
pub fn keep(address: usize) -> Option<Kept> {
    hold(|process| process.holding(address).map(|library| process.place(library)))?.keep()
}

impl Survey {
    fn of(loaded: &Loaded) -> Self {
        let all = 0..loaded.images.len();
        // A static engine calls its own functions, whether it exports them or not.
        let ggmls: Vec<_> = all.clone().skip(1).filter(|&at| loaded.images[at].find(CORE).is_some()).collect();
        let linked = all.map(|at| loaded.closure(at).into_iter().find(|needed| ggmls.contains(needed))).collect();
        Self { ferry: loaded.holding(Self::of as *const () as usize).expect("this code is loaded"), ggmls, linked }
    }
}

impl Process<'_> {
    pub fn images(&self) -> &[Image] {
        &self.loaded.images
    }

    pub fn holding(&self, address: usize) -> Option<usize> {
        self.loaded.holding(address)
    }

    pub fn place(&self, library: usize) -> Place {
        self.loaded.place(library)
    }

    /// The library that this code is in, or the program.
    pub fn ferry(&self) -> &Image {
        &self.images()[self.survey.ferry]
    }

    /// What was loaded ahead of this code, apart from the ggmls.
    pub fn ahead_of_ferry(&self) -> impl Iterator<Item = &Image> {
        (0..self.survey.ferry).filter(|at| !self.ggmls().contains(at)).map(|at| &self.images()[at])
    }

    pub fn ggmls(&self) -> &[usize] {
        &self.survey.ggmls
    }

    /// The ggml that the program was linked to. It is in the global scope from the start, and so hides every other.
    pub fn programs_ggml(&self) -> Option<usize> {
        self.survey.linked[0]
    }

    /// The libraries that were linked to a ggml, and the ggmls themselves.
    #[cfg(target_os = "linux")]
    pub fn users(&self) -> impl Iterator<Item = usize> {
        (0..self.images().len()).filter(|&at| self.survey.linked[at].is_some())
    }

    /// The ggml whose tensor core `library` calls.
    ///
    /// The loader may have preferred another to the linked one: one in the global scope, or one that was opened in the
    /// same group. The library's imports show that or, where none is bound yet, those of the linked ggml.
    pub fn ggml_of(&self, library: usize) -> Option<usize> {
        let images = self.images();
        let bound = |user: usize| self.ggmls().iter().copied().find(|&ggml| images[user].is_bound_to(&images[ggml]));
        let linked = self.survey.linked[library];
        if linked.is_some() && self.ggmls().len() == 1 {
            return linked;
        }
        bound(library).or_else(|| linked.map(|linked| self.programs_ggml().or_else(|| bound(linked)).unwrap_or(linked)))
    }

    /// Whether the loader must have finished relocating `library`, given that the code of `running` has been called.
    #[cfg(target_os = "linux")]
    pub fn is_relocated_by(&self, library: usize, running: usize) -> bool {
        library <= running || self.depends_on(running, library)
    }

    #[cfg(not(target_os = "macos"))]
    pub fn depends_on(&self, user: usize, library: usize) -> bool {
        self.loaded.closure(user).contains(&library)
    }
}

/// Whether Ferry was built into it.
pub fn has_ferry(ggml: &Image) -> bool {
    ggml.find(c"ferry_version").is_some()
}
