//! The permissions of every file that the daemons and the commands write.

use std::{
    fs::{File, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::OnceLock,
};

use rustix::{fs::Mode, process::umask};
use serde::{Deserialize, Serialize};

static INHERITED: OnceLock<Mode> = OnceLock::new();
static OURS: OnceLock<Umask> = OnceLock::new();

/// The permission bits that our files deny to others. A setting gives it in octal.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Umask(u32);

#[derive(Debug, thiserror::Error)]
#[error("umask is '{0}'. Give it in octal, from \"000\" to \"077\"")]
pub(crate) struct BadUmask(String);

impl Umask {
    /// The strictest: any further bit would lock the owner out.
    const OWNER_ONLY: u32 = 0o077;
}

impl Default for Umask {
    fn default() -> Self {
        Self(Self::OWNER_ONLY)
    }
}

impl TryFrom<String> for Umask {
    type Error = BadUmask;

    fn try_from(text: String) -> Result<Self, BadUmask> {
        match u32::from_str_radix(&text, 8) {
            Ok(bits @ ..=Self::OWNER_ONLY) => Ok(Self(bits)),
            _ => Err(BadUmask(text)),
        }
    }
}

impl From<Umask> for String {
    fn from(mask: Umask) -> Self {
        format!("{:03o}", mask.0)
    }
}

pub(crate) fn set(mask: Umask) {
    let _ = OURS.set(mask);
    let _ = INHERITED.set(umask(Mode::from_raw_mode(mask.0)));
}

/// As `fs::write`. The umask applies only to a new file, so one that exists is closed to others first.
pub(crate) fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = File::create(path)?;
    let metadata = file.metadata()?;
    let mode = metadata.permissions().mode();
    let denied = OURS.get().map_or(0, |mask| mask.0);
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
