fn main() {
    let [system, processor] = ["OS", "ARCH"].map(|part| std::env::var(format!("CARGO_CFG_TARGET_{part}")).unwrap());
    // Buffers, vtables and copy threads point into this library for as long as the process lives,
    // also when an engine loaded it as a backend and later closes it.
    if system == "linux" {
        println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    }
    // The targets for which src/abi/hand_over/jump.rs and src/os/catch/ have machine code.
    println!("cargo::rustc-check-cfg=cfg(has_stubs)");
    if matches!((&*system, &*processor), ("linux", "x86_64" | "aarch64") | ("windows", "x86_64")) {
        println!("cargo::rustc-cfg=has_stubs");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
