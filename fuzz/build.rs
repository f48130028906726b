//! The `calls` target runs the C suite's interpreter and mock devices over a stock ggml's tensor core.

use std::{env, fs};

fn main() {
    let [engine, stock] = ["FERRY_ENGINE", "FERRY_STOCK"].map(|name| {
        println!("cargo::rerun-if-env-changed={name}");
        env::var(name).unwrap_or_else(|_| panic!("{name} is not set: build the fuzz targets with scripts/fuzz"))
    });
    println!("cargo::rerun-if-changed=../../c-tests");
    let mock = fs::read_dir("../../c-tests/mock").unwrap().map(|entry| entry.unwrap().path());
    let support = ["calls", "check", "os/linux", "random_graph", "rig", "trial"];
    cc::Build::new()
        .files(mock.filter(|path| path.extension().is_some_and(|extension| extension == "c")))
        .file("../../c-tests/mock/os/linux.c")
        .files(support.map(|name| format!("../../c-tests/support/{name}.c")))
        .includes(["../../include", "../../c-tests/mock", "../../c-tests/support"])
        .flags(["include", "src"].map(|part| format!("-isystem{engine}/ggml/{part}")))
        .define("_GNU_SOURCE", "1")
        // The fuzzer saves an input that ends in `exit`, but cannot see `_exit`.
        .define("_exit", "exit")
        // Only that target asks for the archive.
        .cargo_metadata(false)
        .compile("calls");
    println!("cargo::rustc-link-search={}", env::var("OUT_DIR").unwrap());
    // Last on the command line, so that Ferry's definitions win.
    println!("cargo::rustc-link-arg-bin=calls={stock}/bin/libggml-base.so");
    println!("cargo::rustc-link-arg-bin=calls=-Wl,-rpath,{stock}/bin");
}
