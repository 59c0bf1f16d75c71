//! The Python package, unpacked for one run, so that the job needs nothing installed.

use std::{
    env,
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::anyhow;
use rust_embed::Embed;
use tempfile::TempDir;

const IMPORT_ROOT: &str = "python";

#[derive(Embed)]
#[folder = "../python/fleetprof"]
#[include = "*.py"]
struct PythonPackage;

/// The environment that makes a job's Python processes load the hooks.
pub(super) struct Hooks {
    /// Also holds what else the run keeps only for itself.
    pub(super) scratch: TempDir,
    python_path: OsString,
    binary: PathBuf,
}

impl Hooks {
    pub(super) fn unpack() -> anyhow::Result<Self> {
        let temporary = env::temp_dir();
        let unpack = || -> anyhow::Result<Self> {
            let scratch = tempfile::Builder::new().prefix("fleetprof-run").tempdir_in(&temporary)?;
            let import_root = scratch.path().join(IMPORT_ROOT);
            let package = import_root.join("fleetprof");
            write_package(&package)?;
            let theirs = env::var_os("PYTHONPATH").filter(|paths| !paths.is_empty());
            let ours = [package.join("_boot"), import_root];
            let python_path = env::join_paths(ours.into_iter().chain(theirs.iter().flat_map(env::split_paths)))?;
            Ok(Self { scratch, python_path, binary: env::current_exe()? })
        };
        unpack().map_err(|cause| {
            anyhow!("cannot unpack the hooks into {}: {cause}. Make room there, or set TMPDIR", temporary.display())
        })
    }

    /// The folder that has the package.
    pub(super) fn import_root(&self) -> PathBuf {
        self.scratch.path().join(IMPORT_ROOT)
    }

    /// On other nodes these hooks do not exist. A package that is installed there attaches to `aggregator`.
    pub(super) fn environment(&self, state_dir: &Path, aggregator: &str) -> Environment {
        vec![
            ("FLEETPROF_ATTACH", aggregator.into()),
            ("FLEETPROF_RUN_NODE", node_name().into()),
            ("PYTHONPATH", self.python_path.clone()),
            ("FLEETPROF_STATE_DIR", state_dir.into()),
            ("FLEETPROF_BINARY", self.binary.clone().into()),
        ]
    }
}

pub(super) fn node_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

fn write_package(folder: &Path) -> io::Result<()> {
    for name in PythonPackage::iter() {
        let file = PythonPackage::get(&name).ok_or(io::ErrorKind::NotFound)?;
        let path = folder.join(&*name);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        fs::write(&path, file.data)?;
    }
    Ok(())
}

pub(super) type Environment = Vec<(&'static str, OsString)>;
