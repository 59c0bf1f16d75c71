//! The tables that SQL cannot get from the stored ones, because the job model works them out.

use std::{
    fs::File,
    io::{BufWriter, Write},
    path::Path,
};

use fleetprof_common::Caveat;
use fleetprof_files::Error;
use fleetprof_store::{Profile, Selection};
use serde::Serialize;

use crate::{
    answers::{collectives::CallRow, steps::StepsAnswer},
    error::QueryError,
    model::Job,
    render,
};

/// The job model may know a clock more exactly than the stored tables do.
#[derive(Serialize)]
struct ClockRow {
    /// As in the stored tables.
    worker: u32,
    /// What to add to the stored offset.
    correction_ns: i64,
}

/// Writes `steps.jsonl`, `collectives.jsonl` and `clocks.jsonl` into a folder. Returns the caveats that go with them.
pub fn write_derived_tables(profile: &Profile, folder: &Path) -> Result<Vec<Caveat>, QueryError> {
    let job = Job::read(profile, "SQL")?;
    let steps = StepsAnswer::new(&job, &Selection::all(profile));
    let of_workers = job.timelines.chunk_by(|a, b| a.worker == b.worker).map(|timelines| &timelines[0]);
    let clocks = of_workers.map(|timeline| ClockRow {
        worker: profile.info(timeline.worker).table_key,
        correction_ns: timeline.offset_ns() - profile.host_of(timeline.worker).clock_offset_ns,
    });
    write_lines(&folder.join("steps.jsonl"), &steps.steps)?;
    write_lines(&folder.join("collectives.jsonl"), CallRow::all(&job))?;
    write_lines(&folder.join("clocks.jsonl"), clocks)?;
    Ok(steps.caveats)
}

fn write_lines(path: &Path, rows: impl IntoIterator<Item: Serialize>) -> Result<(), Error> {
    let write = || {
        let mut file = BufWriter::new(File::create(path)?);
        rows.into_iter().try_for_each(|row| file.write_all(render::json(&row).as_bytes()))?;
        file.flush()
    };
    write().map_err(Error::writing(path))
}
