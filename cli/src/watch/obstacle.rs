//! The reasons why Ferry does nothing for a program, each with the way out.

use std::fmt;
use std::path::PathBuf;

/// Why Ferry is not in a process, or cannot be heard from there.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Absence {
    Cleared,
    Privileged,
    /// It was named in `LD_PRELOAD`, and the loader went on without it.
    Refused,
    /// It is there, but has nobody to report to.
    Unheard,
}

/// The most telling come first. A path is that of the file with the ggml.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    HandedOver {
        version: String,
        reason: String,
    },
    Static(PathBuf),
    DeepBound(PathBuf),
    Absent(Absence, Option<PathBuf>),
    /// No library that is loaded calls it by name.
    SelfBound(PathBuf),
    NoBuffer {
        version: String,
    },
    Uncalled(PathBuf),
    /// The command is linked to a shared ggml, and ended before Ferry's constructor ran.
    NotStarted,
    /// An engine among the command's arguments, which nothing has been seen of.
    Unreached(PathBuf),
    StaticProgram,
    NoGgml,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Obstacle {
    pub cause: Cause,
    pub program: String,
}

impl Cause {
    /// Whether it rests only on no ggml having been seen.
    pub fn is_by_default(&self) -> bool {
        matches!(self, Self::NotStarted | Self::Unreached(_) | Self::NoGgml)
    }

    /// Whether it holds however the command goes on.
    pub fn is_final(&self) -> bool {
        matches!(self, Self::HandedOver { .. } | Self::Static(_) | Self::DeepBound(_) | Self::Absent(_, Some(_)))
    }
}

const BUILD_IN: &str = "Link the engine to a shared ggml, or build it with Ferry's inject.cmake.";

/// The library's other reasons name the way out themselves.
fn way_around(reason: &str) -> &'static str {
    let ways = [
        ("FERRY_DISABLE", " Unset that variable."),
        ("unknown layout", " Use a newer Ferry, or a build of the engine with a ggml that this one knows."),
        ("not the first ggml", " Run that engine in a process of its own."),
    ];
    ways.into_iter().find(|(words, _)| reason.contains(words)).map_or("", |(_, way)| way)
}

impl fmt::Display for Absence {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Cleared => crate::os::loader::UNREACHED,
            Self::Privileged => {
                "is setuid, has capabilities or runs as another user, and the loader preloads nothing into such a \
                 program. Put `ferry run` after `sudo` or the like, or build the engine with Ferry's inject.cmake."
            }
            Self::Refused => {
                "was started without Ferry, which its loader could not load. Make the library readable where it runs, \
                 and use a Ferry for its processor and C library."
            }
            Self::Unheard => {
                "has Ferry, which may be in effect but cannot report: FERRY_NOTIFY was removed from its environment, or \
                 it has a network namespace of its own. Put `ferry run` directly ahead of the engine."
            }
        })
    }
}

/// Whole sentences but for the first letter, about "it", the program.
impl fmt::Display for Cause {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::HandedOver { version, reason } => {
                write!(out, "its ggml {version} stays on stock, since {reason}.{}", way_around(reason))
            }
            Self::Static(file) => {
                write!(
                    out,
                    "ggml is linked statically into {}, where no preload reaches it. {BUILD_IN}",
                    file.display()
                )
            }
            Self::SelfBound(file) => write!(
                out,
                "{} binds its calls to the ggml inside it, where no preload reaches them. {BUILD_IN}",
                file.display()
            ),
            Self::DeepBound(file) => write!(
                out,
                "its calls go straight to {}, which it loaded with RTLD_DEEPBIND. Have it load the engine without that.",
                file.display()
            ),
            Self::Absent(absence, Some(file)) => write!(out, "it uses {}, and {absence}", file.display()),
            Self::Absent(absence, None) => write!(out, "it {absence}"),
            Self::NoBuffer { version } => write!(
                out,
                "Ferry can serve its ggml {version}, but it allocated no buffer, as with --help or a model that is not \
                 found. Give it a model to run."
            ),
            Self::Uncalled(file) => write!(
                out,
                "it loaded {}, but no call reached Ferry. Give it a model to run. If it had one, `ferry doctor \
                 -- CMD` finds where its calls go.",
                file.display()
            ),
            Self::NotStarted => write!(
                out,
                "the dynamic loader could not start it, or could not load Ferry into it. Its own message names the library."
            ),
            Self::Unreached(file) => write!(
                out,
                "it either did not start {}, or cleared LD_PRELOAD from its environment. Put `ferry run` directly ahead of \
                 the engine.",
                file.display()
            ),
            Self::StaticProgram => write!(
                out,
                "it is linked statically, so no preload reaches it, and it shows no ggml. If it is an engine, build it \
                 with Ferry's inject.cmake."
            ),
            Self::NoGgml => write!(
                out,
                "no ggml was seen in it or in its children. If the engine runs elsewhere, as a service, in a container or \
                 with a cleared environment, put `ferry run` directly ahead of it there."
            ),
        }
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}: {}", self.program, self.cause)
    }
}
