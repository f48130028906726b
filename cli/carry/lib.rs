//! Puts the shared library into the command, from the one build that cargo makes of it.
//!
//! Stable cargo does not tell a package where a dependency's shared library is, and a build script runs before that
//! exists. But a macro runs inside rustc, whose arguments name the dependency's rlib, and both files lie together.

use proc_macro::TokenStream;
use std::env;
use std::path::PathBuf;

/// The bytes of the shared library. There are none under `cargo check`, which builds no library.
#[proc_macro]
pub fn library_bytes(_: TokenStream) -> TokenStream {
    let rlib = env::args().find_map(|word| word.strip_prefix("ggml_ferry=").map(PathBuf::from));
    let rlib = rlib.filter(|file| file.extension().is_some_and(|kind| kind == "rlib"));
    let files = rlib.into_iter().flat_map(|rlib| [rlib.with_extension("so"), rlib.with_file_name("ggml_ferry.dll")]);
    let library = files.into_iter().find(|file| file.exists());
    let code = library.map_or("b\"\"".into(), |file| format!("include_bytes!({file:?})"));
    code.parse().expect("both forms are expressions")
}
