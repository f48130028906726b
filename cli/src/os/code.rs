//! What a program's or a library's file shows of ggml.

use memchr::memmem;
use std::fs::File;
use std::path::Path;

/// A message of every ggml's tensor core, which stays when symbols are stripped. It is in capitals here, or this program
/// would seem to hold a ggml.
const CORE_MESSAGE: &str = "NOT ENOUGH SPACE IN THE CONTEXT'S MEMORY POOL";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Core {
    Exported,
    Hidden,
    /// Ferry is built into it.
    WithFerry,
}

#[derive(Default)]
pub struct Code {
    /// Whether it holds a ggml's tensor core, and how.
    pub core: Option<Core>,
    /// It names a shared ggml that is to be loaded with it.
    pub needs_ggml: bool,
    /// It exports ggml's registry of backends.
    pub has_registry: bool,
    /// Where the loader puts the address of each replaced function that it calls by name, from the library's start.
    pub imports: Vec<u64>,
    /// As a program, it starts without the dynamic loader.
    pub is_static: bool,
    pub is_setuid: bool,
}

impl Core {
    /// The core of a file with these constants.
    pub(super) fn among(constants: &[u8], is_exported: bool) -> Option<Self> {
        let holds = |text: &str| memmem::find(constants, text.as_bytes()).is_some();
        holds(&CORE_MESSAGE.to_lowercase()).then(|| match (holds("FERRY_NOTIFY"), is_exported) {
            (true, _) => Self::WithFerry,
            (false, true) => Self::Exported,
            (false, false) => Self::Hidden,
        })
    }
}

impl Code {
    /// `None` for a script, a file that is gone, or code that Ferry could not be loaded beside.
    pub fn read(path: &Path) -> Option<Self> {
        let file = path.is_file().then(|| File::open(path).ok())??;
        // SAFETY: the bytes are only read. A file that is rewritten meanwhile would break the process that runs it too.
        super::system::code::parse(&file, &unsafe { memmap2::Mmap::map(&file) }.ok()?)
    }
}
