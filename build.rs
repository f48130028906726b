fn main() {
    // Buffers, vtables and copy threads point into this library for as long as the process lives,
    // also when an engine loaded it as a backend and later closes it.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
