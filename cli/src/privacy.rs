//! The permissions of what the daemons and the commands store.

use std::sync::OnceLock;

use rustix::{fs::Mode, process::umask};

static INHERITED: OnceLock<Mode> = OnceLock::new();

pub(crate) fn set(mask: u32) {
    let _ = INHERITED.set(umask(Mode::from_raw_mode(mask)));
}

/// For starting the user's job, whose files are none of our business.
pub(crate) fn as_inherited<T>(start: impl FnOnce() -> T) -> T {
    let ours = INHERITED.get().map(|&inherited| umask(inherited));
    let started = start();
    ours.map(umask);
    started
}
