//! Puts the shared library into the command, from the one build that cargo makes of it.
//!
//! Stable cargo does not tell a package where a dependency's shared library is, and a build script runs before that
//! exists. But a macro runs inside rustc, whose arguments name the dependency's rlib, and both files lie together.

use proc_macro::TokenStream;
use std::env;

/// The bytes of `libggml_ferry.so`. There are none under `cargo check`, which builds no library.
#[proc_macro]
pub fn library_bytes(_: TokenStream) -> TokenStream {
    let stem = env::args().find_map(|word| Some(word.strip_prefix("ggml_ferry=")?.strip_suffix(".rlib")?.to_owned()));
    let code = stem.map_or("b\"\"".into(), |stem| format!("include_bytes!({:?})", stem + ".so"));
    code.parse().expect("both forms are expressions")
}
