//! Files that each hold a whole trace of one process, and may say whose it is.

use fleetprof_common::Sink;
use fleetprof_files::{
    Error,
    content::{self, Format},
};
use fleetprof_proto::v1::WorkerIdentity;

use super::{input::ShownPaths, sort::TraceFile};
use crate::{kineto, recorder::Recorder, timeline::StepHints, xspace};

/// A compressed trace holds about this many times the bytes of its file.
const USUAL_COMPRESSION: u64 = 20;

/// Sends at most `most_steps` steps. What cannot be read is sent as a loss.
pub(crate) fn read_whole_trace(file: &TraceFile, shown: &ShownPaths, most_steps: Option<u64>, sink: Sink) {
    let mut recorder = Recorder::default();
    let hints = StepHints { most: most_steps, markers: Vec::new() };
    if let Err(error) = send(file, &shown.of(&file.path), &hints, &mut recorder, sink) {
        recorder.lose(shown.loss(error), 0);
    }
    recorder.flush(sink);
}

fn send(file: &TraceFile, source: &str, hints: &StepHints, recorder: &mut Recorder, sink: Sink) -> Result<(), Error> {
    let mut space = Vec::new();
    let trace = if file.format == Format::XSpace {
        content::read_message(&file.path, file.format, &mut space)?;
        xspace::read(&space, source, recorder)
    } else {
        kineto::read(content::open_text(&file.path)?, likely_text_bytes(file), source, recorder)
    };
    recorder.identify(WorkerIdentity {
        rank: trace.rank,
        world_size: trace.world_size,
        host: trace.host.clone().unwrap_or_default(),
        process_id: trace.process_id,
        framework: trace.framework.clone(),
        ..WorkerIdentity::default()
    });
    recorder.add_xspace(&space, sink);
    drop(space);
    trace.send(hints, recorder, sink);
    Ok(())
}

fn likely_text_bytes(file: &TraceFile) -> u64 {
    let bytes = file.path.metadata().map_or(0, |metadata| metadata.len());
    let is_plain = file.path.extension().is_some_and(|extension| extension == "json");
    if is_plain { bytes } else { bytes.saturating_mul(USUAL_COMPRESSION) }
}
