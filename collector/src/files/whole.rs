//! Files that each hold a whole trace of one process, and may say whose it is.

use std::io::Seek;

use fleetprof_common::Sink;
use fleetprof_files::{
    Error,
    content::{self, Format},
};
use fleetprof_proto::v1::WorkerIdentity;

use super::{input::ShownPaths, sort::TraceFile};
use crate::{
    kineto,
    recorder::Recorder,
    timeline::{Spares, StepHints},
    xspace,
};

/// A compressed trace holds about this many times the bytes of its file.
const USUAL_COMPRESSION: u64 = 20;

/// How some files are to be read.
#[derive(Clone, Default)]
pub(crate) struct Reading {
    pub(crate) most_steps: Option<u64>,
    pub(crate) copies_xspaces: bool,
    pub(crate) spares: Spares,
}

/// What cannot be read is sent as a loss.
pub(crate) fn read_whole_trace(file: &TraceFile, shown: &ShownPaths, reading: &Reading, sink: Sink) {
    let mut recorder = Recorder::default();
    if let Err(error) = send(file, &shown.of(&file.path), reading, &mut recorder, sink) {
        recorder.lose(shown.loss(error), 0);
    }
    recorder.flush(sink);
}

fn send(file: &TraceFile, source: &str, reading: &Reading, recorder: &mut Recorder, sink: Sink) -> Result<(), Error> {
    let mut space = (file.format == Format::XSpace).then(|| content::open_message(&file.path)).transpose()?;
    let trace = match &mut space {
        Some((stream, size)) => xspace::read_stream(stream, *size, &reading.spares, source, recorder),
        None => {
            kineto::read(content::open_text(&file.path)?, likely_text_bytes(file), &reading.spares, source, recorder)
        }
    };
    recorder.identify(WorkerIdentity {
        rank: trace.rank,
        world_size: trace.world_size,
        host: trace.host.clone().unwrap_or_default(),
        process_id: trace.process_id,
        framework: trace.framework.clone(),
        ..WorkerIdentity::default()
    });
    trace.send(&StepHints { most: reading.most_steps, markers: Vec::new() }, recorder, sink);
    if let Some((mut stream, size)) = space.filter(|_| reading.copies_xspaces) {
        stream.rewind().and_then(|()| recorder.copy_xspace(stream, size, sink)).map_err(Error::reading(&file.path))?;
    }
    Ok(())
}

fn likely_text_bytes(file: &TraceFile) -> u64 {
    let bytes = file.path.metadata().map_or(0, |metadata| metadata.len());
    let is_plain = file.path.extension().is_some_and(|extension| extension == "json");
    if is_plain { bytes } else { bytes.saturating_mul(USUAL_COMPRESSION) }
}
