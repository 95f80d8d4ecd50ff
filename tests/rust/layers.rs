//! The core crate's imports point one way.

use std::fs;
use std::path::{Path, PathBuf};

/// From the bottom up, as in docs/architecture.md. A layer may import only those before it.
const LAYERS: [&str; 18] = [
    "error",
    "text",
    "time",
    "job",
    "wire",
    "schedule",
    "config",
    "ports",
    "backends",
    "telemetry",
    "client",
    "app",
    "engine",
    "gates",
    "setup",
    "sources",
    "flow",
    "testing",
];

fn rust_files(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| rust_files(entry.unwrap().path())).collect(),
        Err(_) => path.extension().is_some_and(|extension| extension == "rs").then_some(path).into_iter().collect(),
    }
}

fn height(layer: &str) -> usize {
    LAYERS.iter().position(|known| *known == layer).unwrap_or_else(|| panic!("`{layer}` is no layer; import from one"))
}

#[test]
fn no_layer_imports_one_above_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/core/src");
    let files = rust_files(root.clone());
    assert!(files.len() > LAYERS.len());
    for file in files.iter().filter(|file| !file.ends_with("lib.rs")) {
        let top = file.strip_prefix(&root).unwrap().iter().next().unwrap().to_str().unwrap();
        let text = fs::read_to_string(file).unwrap();
        let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        for path in code.flat_map(|line| line.split("crate::").skip(1)) {
            let imported = path.split(|c: char| !c.is_alphanumeric()).next().unwrap();
            assert!(height(imported) <= height(top.trim_end_matches(".rs")), "{} imports `{imported}`", file.display());
        }
    }
}
