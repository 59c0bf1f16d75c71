//! Compiles the .proto files with protox, so that building needs no protoc.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    let mut files = Vec::new();
    for folder in ["tensorflow", "fleetprof", "export"] {
        println!("cargo::rerun-if-changed={folder}");
        for entry in fs::read_dir(folder)? {
            files.push(entry?.path());
        }
    }
    files.sort();
    let descriptors = protox::compile(files, ["."])?;
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin"), descriptors.encode_to_vec())?;
    // Sorted maps make encoding repeatable, and `Bytes` lets large payloads pass without a copy.
    tonic_prost_build::configure()
        .message_attribute(".fleetprof.v1.NodeDefinition", "#[derive(Eq, Hash)]")
        .btree_map(".")
        .bytes(".fleetprof")
        .compile_fds(descriptors)?;
    Ok(())
}
