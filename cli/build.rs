//! Puts the Python package inside the binary, so that `fleetprof run` needs nothing installed.

use std::{env, fs, io, path::PathBuf};

fn main() -> io::Result<()> {
    let root = PathBuf::from("../python").canonicalize()?;
    let (mut folders, mut entries) = (vec![root.join("fleetprof")], Vec::new());
    println!("cargo::rerun-if-changed={}", folders[0].display());
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            if path.is_dir() {
                folders.push(path);
            } else if path.extension().is_some_and(|extension| extension == "py") {
                entries.push(format!("({:?}, include_str!({path:?})),", path.strip_prefix(&root).unwrap_or(&path)));
            }
        }
    }
    entries.sort();
    fs::write(
        PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default()).join("python.rs"),
        format!("&[{}]", entries.concat()),
    )
}
