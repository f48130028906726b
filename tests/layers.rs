//! The source keeps to the layers that `src/lib.rs` declares, and that docs/architecture.md draws.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// Each Rust file under `folder`, with its text less the comments.
fn sources(folder: &Path) -> Vec<(PathBuf, String)> {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![(path.clone(), code(&path))] }).collect()
}

fn code(file: &Path) -> String {
    let text = std::fs::read_to_string(file).unwrap();
    text.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n")
}

fn first_name(path: &str) -> &str {
    path.trim_start().split(|letter: char| !letter.is_alphanumeric() && letter != '_').next().unwrap()
}

/// The names that follow `prefix` in the paths of `code`: for `crate::{a::{b, c}, d}`, `a` and `d`.
fn named_after<'a>(prefix: &str, code: &'a str) -> BTreeSet<&'a str> {
    let mut names = BTreeSet::new();
    for rest in code.split(prefix).skip(1) {
        names.insert(first_name(rest));
        let mut depth = 0;
        for (at, letter) in rest.char_indices() {
            depth += i32::from(letter == '{') - i32::from(letter == '}');
            match (depth, letter) {
                (..=0, _) => break,
                (1, '{' | ',') => _ = names.insert(first_name(&rest[at + 1..])),
                _ => {}
            }
        }
    }
    names.remove("");
    names
}

#[test]
fn every_form_of_path_is_read() {
    let code = "use crate::{a::{b, c}, d};\nuse crate::e::{f, g};\nlet x = crate::h::i(j, k);";
    assert_eq!(named_after("crate::", code), ["a", "d", "e", "h"].into());
}

#[test]
fn no_module_imports_from_above_it() {
    let root = code("src/lib.rs".as_ref());
    let layers: Vec<_> = root.lines().filter_map(|line| line.strip_prefix("mod ")).map(first_name).collect();
    assert_eq!(layers.len() + 1, std::fs::read_dir("src").unwrap().count(), "src/lib.rs declares every module");
    // The macros that log are named at the root, and belong to `ggml`.
    let home = |name: &str| {
        String::from(if ["fatal", "ensure", "error", "warning", "info"].contains(&name) { "ggml" } else { name })
    };
    for (at, layer) in layers.iter().enumerate() {
        for (file, code) in sources(&Path::new("src").join(layer)) {
            let depth = file.components().count() - 1 - usize::from(file.ends_with("mod.rs"));
            let names = named_after("crate::", &code).into_iter().chain(named_after(&"super::".repeat(depth), &code));
            let above: Vec<_> = names.filter(|&name| layers[..at].iter().any(|&upper| upper == home(name))).collect();
            assert!(above.is_empty(), "{} imports {above:?}, which lie above {layer}", file.display());
        }
    }
}

#[test]
fn the_files_that_keep_records_and_routes_form_no_cycle() {
    for module in ["src/copy", "src/buffer", "src/queue"] {
        let files = sources(module.as_ref());
        let mut left: BTreeMap<_, _> = files
            .iter()
            .map(|(file, code)| (file.file_stem().unwrap().to_str().unwrap(), named_after("super::", code)))
            .collect();
        while let Some((&leaf, _)) =
            left.iter().find(|(_, imports)| !imports.iter().any(|name| left.contains_key(name)))
        {
            left.remove(leaf);
        }
        assert!(left.is_empty(), "in {module}, some of {:?} import each other", left.keys());
    }
}

#[test]
fn only_os_names_the_system_and_only_one_table_names_families() {
    let rules: [(&[&str], &[&str]); 2] = [
        (&["libc::", "\"/proc", "\"/sys", "object::", "windows_sys::"], &["src/os", "cli/src/os"]),
        // The doctor is a program of its own, which never links the library.
        (&["\"CUDA\"", "\"ROCm\"", "\"Vulkan\"", "\"RPC\"", "\"SYCL\"", "\"MTL\""], &["src/ggml/family.rs", "cli"]),
    ];
    for (file, code) in [sources("src".as_ref()), sources("cli/src".as_ref())].concat() {
        for (words, homes) in rules.iter().filter(|(_, homes)| !homes.iter().any(|home| file.starts_with(home))) {
            let found: Vec<_> = words.iter().filter(|word| code.contains(**word)).collect();
            assert!(found.is_empty(), "{} names {found:?}, which belongs in {}", file.display(), homes[0]);
        }
    }
}
