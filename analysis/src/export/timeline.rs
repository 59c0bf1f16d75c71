//! All selected workers on one timeline. It is written a worker at a time, so only one is ever in memory.

use std::{io, path::Path};

use fleetprof_common::{Caveat, caveat::AnswerCaveat};
use fleetprof_files::Error;
use fleetprof_store::Selection;

use super::process::Process;
use crate::{error::QueryError, tracks::Tracks};

/// A timeline's file format.
pub(super) trait TimelineWriter {
    fn add(&mut self, process: &Process) -> io::Result<()>;
    fn finish(self, caveats: &[Caveat]) -> io::Result<()>;
}

/// `path` is where the writer writes, for its errors.
pub(super) fn write(
    selection: Selection,
    only_step: Option<i64>,
    mut writer: impl TimelineWriter,
    path: &Path,
) -> Result<Vec<Caveat>, QueryError> {
    if !selection.profile.is_folder() {
        return Err(QueryError::needs_folder("a timeline"));
    }
    let mut all_untimed = 0;
    for (&worker, pid) in selection.workers.iter().zip(1..) {
        let Tracks { tracks, untimed } = Tracks::read(&selection, worker, only_step, |_| true)?;
        all_untimed += untimed;
        writer.add(&Process::new(selection.profile, worker, pid, tracks)).map_err(Error::writing(path))?;
    }
    let mut caveats = selection.caveats;
    if all_untimed > 0 {
        caveats.push(AnswerCaveat::UntimedEvents { events: all_untimed }.into());
    }
    writer.finish(&caveats).map_err(Error::writing(path))?;
    Ok(caveats)
}
