//! The `--out` folder while a merge fills it.
//!
//! The merge works in a hidden draft folder inside it, and moves the session up once that is whole. So whatever a
//! killed merge leaves is known to be fleetprof's, and the next merge can remove it without touching anything else.

use std::{
    ffi::OsString,
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
};

use anyhow::bail;
use fleetprof_files::Error;
use fleetprof_store::MANIFEST;

use crate::cleanup::{self, Cleanup};

const DRAFT: &str = ".fleetprof-merge";
/// In the draft: locked for as long as a merge runs.
const LOCK: &str = "lock";
/// In the draft: all that the merge writes.
const WORK: &str = "work";
/// In the draft: the names that are being moved up, one to a line.
const MOVING: &str = "moving";

struct Unfinished {
    out: PathBuf,
    out_existed: bool,
    lock: File,
}

impl Unfinished {
    fn remove(self) {
        let _ = remove_half_moved(&self.out);
        let draft = self.out.join(DRAFT);
        // Network file systems do not remove a folder in which a file is open.
        drop(self.lock);
        cleanup::remove_folder(&draft);
        if !self.out_existed {
            let _ = fs::remove_dir(&self.out);
        }
    }
}

/// It is removed when it is dropped, and on SIGINT and SIGTERM.
pub(super) struct Draft {
    out: PathBuf,
    _cleanup: Cleanup,
}

impl Draft {
    pub(super) fn create(out: &Path) -> anyhow::Result<Self> {
        let (out_path, _cleanup) = Cleanup::after(|| {
            let unfinished = claim(out)?;
            Ok((out.into(), move || unfinished.remove()))
        })?;
        let draft = Self { out: out_path, _cleanup };
        fs::create_dir_all(draft.session()).map_err(Error::writing(out))?;
        Ok(draft)
    }

    /// Where the session is to be written.
    pub(super) fn session(&self) -> PathBuf {
        self.scratch("session")
    }

    /// A path that is removed with the draft.
    pub(super) fn scratch(&self, name: &str) -> PathBuf {
        self.out.join(DRAFT).join(WORK).join(name)
    }

    /// Moves the session into `--out`. The manifest goes last, because it says that the folder is whole.
    pub(super) fn publish(self) -> anyhow::Result<()> {
        let _not_interrupted = cleanup::delay_signals();
        let mut names = names_in(&self.session()).map_err(Error::writing(&self.out))?;
        names.sort_by_key(|name| name == MANIFEST);
        if let Some(taken) = names.iter().map(|name| self.out.join(name)).find(|path| path.symlink_metadata().is_ok()) {
            bail!("{} appeared during the merge. Give --out a new path", taken.display());
        }
        let list = names.join("\n".as_ref());
        fs::write(self.out.join(DRAFT).join(MOVING), list.as_encoded_bytes()).map_err(Error::writing(&self.out))?;
        for name in names {
            fs::rename(self.session().join(&name), self.out.join(name)).map_err(Error::writing(&self.out))?;
        }
        Ok(())
    }
}

fn names_in(folder: &Path) -> io::Result<Vec<OsString>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect()
}

/// The names in `out` that a merge had moved there when it stopped. Once the manifest is there, the session is whole.
fn half_moved(out: &Path) -> Vec<OsString> {
    let list = fs::read_to_string(out.join(DRAFT).join(MOVING)).unwrap_or_default();
    let mut names = names_in(out).unwrap_or_default();
    let is_whole = names.iter().any(|name| name == MANIFEST);
    names.retain(|name| !is_whole && list.lines().any(|listed| name == listed));
    names
}

fn remove_half_moved(out: &Path) -> io::Result<()> {
    let mut paths = half_moved(out).into_iter().map(|name| out.join(name));
    paths.try_for_each(|path| fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)))
}

fn check_is_free(out: &Path) -> anyhow::Result<()> {
    let ours = half_moved(out);
    let is_ours = |name: &OsString| (name == DRAFT && !out.join(DRAFT).is_symlink()) || ours.contains(name);
    if out.exists() && !names_in(out).is_ok_and(|names| names.iter().all(is_ours)) {
        bail!("{} exists and is not an empty folder. Give --out a new path, or remove it first", out.display());
    }
    Ok(())
}

/// Takes `out` for this merge, and clears what an earlier one has left there.
fn claim(out: &Path) -> anyhow::Result<Unfinished> {
    check_is_free(out)?;
    let out_existed = out.exists();
    let draft = out.join(DRAFT);
    fs::create_dir_all(&draft).map_err(Error::writing(out))?;
    let lock = File::options().create(true).append(true).open(draft.join(LOCK)).map_err(Error::writing(out))?;
    // Some cluster file systems have no locks. A merge must work there too, so only a lock that is held stops it.
    if let Err(TryLockError::WouldBlock) = lock.try_lock() {
        bail!("another merge is writing to {}. Wait for it, or give --out a new path", out.display());
    }
    remove_half_moved(out).map_err(Error::writing(out))?;
    for removal in [fs::remove_file(draft.join(MOVING)), fs::remove_dir_all(draft.join(WORK))] {
        if let Some(error) = removal.err().filter(|error| error.kind() != io::ErrorKind::NotFound) {
            return Err(Error::writing(out)(error).into());
        }
    }
    Ok(Unfinished { out: out.into(), out_existed, lock })
}
