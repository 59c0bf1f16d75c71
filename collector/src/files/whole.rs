//! Files that each hold one worker's whole trace, and may say whose it is.

use std::path::{Path, PathBuf};

use fleetprof_common::{
    Error, Sink,
    content::{self, Format},
};
use fleetprof_proto::v1::WorkerIdentity;

use crate::{kineto, recorder::Recorder, timeline::StepHints, xspace};

/// A compressed trace is about this many times its file.
const COMPRESSION: u64 = 20;

#[derive(Debug, Clone, Copy)]
pub(crate) enum HostRule {
    /// The user or an agent has said which host it is.
    Given,
    /// The file's own word counts, and then its folder's name.
    Folder,
    /// The file's own word counts, and then its rank, with this many ranks to a host.
    Rank(Option<u32>),
}

pub(crate) struct WholeTrace {
    pub(crate) path: PathBuf,
    pub(crate) format: Format,
    pub(crate) host: HostRule,
}

/// The file's name without its extensions.
pub(crate) fn stem(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let extensions = [".gz", ".zst", ".json", ".pb", ".xplane", ".trace", ".pt"];
    let mut stem = &*name;
    for extension in extensions {
        if stem.len() > extension.len() && stem.to_ascii_lowercase().ends_with(extension) {
            stem = &stem[..stem.len() - extension.len()];
        }
    }
    stem.into()
}

impl WholeTrace {
    /// Returns the number of steps.
    pub(crate) fn read(&self, most_steps: Option<u64>, sink: Sink) -> usize {
        let mut recorder = Recorder::default();
        let read = self.try_read(most_steps, &mut recorder, sink);
        let steps = read.map_err(|error| recorder.lose(format!("{error}."), 0)).unwrap_or(0);
        recorder.flush(sink);
        steps
    }

    fn try_read(&self, most: Option<u64>, recorder: &mut Recorder, sink: Sink) -> Result<usize, Error> {
        let (source, mut space) = (self.path.display().to_string(), Vec::new());
        let trace = if self.format == Format::XSpace {
            content::read_message(&self.path, self.format, &mut space)?;
            xspace::read(&space, &source, recorder)
        } else {
            let size = self.path.metadata().map_or(0, |metadata| metadata.len());
            let size = if self.path.extension().is_some_and(|extension| extension == "json") {
                size
            } else {
                size * COMPRESSION
            };
            kineto::read(content::open_text(&self.path)?, size, &source, recorder)
        };
        let host = match (self.host, trace.host.clone(), trace.rank) {
            (HostRule::Given, ..) => None,
            (_, Some(host), _) => Some(host),
            (HostRule::Rank(Some(ranks)), _, Some(rank)) => Some(format!("host{}", rank / i64::from(ranks.max(1)))),
            (HostRule::Rank(None), _, Some(rank)) => Some(format!("rank{rank}")),
            (HostRule::Rank(_), ..) if self.format == Format::XSpace => Some(stem(&self.path)),
            _ => None,
        };
        recorder.identify(WorkerIdentity {
            rank: trace.rank,
            world_size: trace.world_size,
            host: host.unwrap_or_default(),
            ..WorkerIdentity::default()
        });
        recorder.add_xspace(&std::mem::take(&mut space), sink);
        Ok(trace.send(&StepHints { most, markers: Vec::new() }, recorder, sink))
    }
}
