//! Answers on the reference captures, which lie in ../shared or in the folder that FLEETPROF_SHARED names.

mod diagnosis;
mod exams;
mod field;
mod one_source;
mod outputs;
#[path = "../support/mod.rs"]
mod support;
mod tfprof;
mod traces;

use std::path::PathBuf;

fn corpus(name: &str) -> PathBuf {
    let shared =
        std::env::var_os("FLEETPROF_SHARED").unwrap_or(concat!(env!("CARGO_MANIFEST_DIR"), "/../../shared").into());
    let folder = PathBuf::from(shared).join("corpus").join(name);
    assert!(folder.is_dir(), "{} is missing: set FLEETPROF_SHARED", folder.display());
    folder
}

fn entries(folder: &std::path::Path) -> Vec<PathBuf> {
    let mut entries: Vec<PathBuf> = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    entries.sort();
    entries
}

fn name_of(path: &std::path::Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}
