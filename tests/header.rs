//! The committed headers are what cbindgen makes of the exports.

use std::path::Path;

fn check(config: &str, source: &str, header: &str) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(root.join(config)).unwrap();
    let bindings = cbindgen::Builder::new().with_config(config).with_src(root.join(source)).generate().unwrap();
    let mut generated = Vec::new();
    bindings.write(&mut generated);

    let path = root.join(header);
    if std::env::var_os("FERRY_BLESS").is_some() {
        std::fs::write(&path, &generated).unwrap();
    }
    assert!(
        std::fs::read(&path).unwrap() == generated,
        "{} is stale: run `FERRY_BLESS=1 cargo test --test header`",
        path.display()
    );
}

#[test]
fn the_header_is_current() {
    check("cbindgen.toml", "src/abi/mod.rs", "include/ggml-ferry.h");
}

#[test]
fn the_vulkan_header_is_current() {
    check("cbindgen-vk.toml", "src/abi/vulkan/mod.rs", "include/ggml-ferry-vk.h");
}
