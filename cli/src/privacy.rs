//! The permissions of every file that the daemons and the commands write.

use std::{
    fs::{File, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::OnceLock,
};

use rustix::{fs::Mode, process::umask};

static INHERITED: OnceLock<Mode> = OnceLock::new();
static OURS: OnceLock<u32> = OnceLock::new();

pub(crate) fn set(mask: u32) {
    let _ = OURS.set(mask);
    let _ = INHERITED.set(umask(Mode::from_raw_mode(mask)));
}

/// As `fs::write`. The umask applies only to a new file, so one that exists is closed to others first.
pub(crate) fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = File::create(path)?;
    let metadata = file.metadata()?;
    let mode = metadata.permissions().mode();
    let denied = OURS.get().copied().unwrap_or_default();
    if metadata.is_file()
        && mode & denied != 0
        && let Err(error) = file.set_permissions(Permissions::from_mode(mode & !denied))
    {
        crate::output::tell("warning", &format!("other users may be able to read {}: {error}", path.display()));
    }
    file.write_all(bytes)
}

/// For starting the user's job, whose files are none of our business.
pub(crate) fn as_inherited<T>(start: impl FnOnce() -> T) -> T {
    let ours = INHERITED.get().map(|&inherited| umask(inherited));
    let started = start();
    ours.map(umask);
    started
}
