//! The entry point of the `ferry` command.
// Rust's own start-up ignores SIGPIPE and reopens closed streams, which the command that `run` becomes would inherit.
#![no_main]

#[unsafe(no_mangle)]
extern "C" fn main() -> std::ffi::c_int {
    #[cfg(not(target_os = "macos"))]
    return ggml_ferry_cli::main();
    #[cfg(target_os = "macos")]
    {
        eprintln!("ferry: on macOS, Ferry cannot be put into an engine");
        1
    }
}
