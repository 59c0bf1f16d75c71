//! The files of TensorFlow's graph mode, of which one worker has many: graphs, op logs, and a RunMetadata for each step.

use std::collections::BTreeMap;

use fleetprof_common::{Feed, Sink, caveat::FileCaveat};
use fleetprof_files::content::{self, Format};
use fleetprof_proto::v1::StepNumber;

use super::{input::ShownPaths, names, place::Place, sort::TraceFile};
use crate::{
    fault::Fault,
    recorder::NAME_LIMIT,
    tensorflow::{Outcome, Reader},
};

/// A file that was meant as a trace or a profile, and lies beside no usable file of its worker.
pub struct UnusableFile {
    pub host: String,
    /// The host is only the name of the folder that the file was given in.
    pub host_is_guess: bool,
    pub loss: FileCaveat,
}

/// The files in each worker's folder, by host and worker.
#[derive(Default)]
pub(super) struct WorkerFolders(BTreeMap<(String, String), WorkerFolder>);

#[derive(Default)]
pub(super) struct WorkerFolder {
    pub(super) files: Vec<TraceFile>,
    /// Why its other files cannot be used.
    pub(super) losses: Vec<FileCaveat>,
    host_is_guess: bool,
}

impl WorkerFolder {
    fn has_steps(&self) -> bool {
        self.files.iter().any(|file| file.format == Format::RunMetadata)
    }

    fn read(mut self, shown: &ShownPaths, sink: Sink) {
        let mut reader = Reader::default();
        let mut buffer = Vec::new();
        self.losses.into_iter().for_each(|loss| reader.recorder.lose(loss, 0));
        self.files.sort();
        for file in &self.files {
            if let Err(loss) = read_file(file, shown, &mut reader, &mut buffer, sink) {
                reader.recorder.lose(loss, 0);
            }
        }
        reader.recorder.flush(sink);
    }
}

impl WorkerFolders {
    pub(super) fn at(&mut self, place: &Place) -> &mut WorkerFolder {
        let new = || WorkerFolder { host_is_guess: place.host_is_guess(), ..WorkerFolder::default() };
        self.0.entry((place.host(), place.worker_folders().join("/"))).or_insert_with(new)
    }

    /// A graph or op log that lies beside the hosts' folders is meant for them all.
    fn share_loose_graphs(&mut self) {
        if !self.0.values().any(WorkerFolder::has_steps) {
            return;
        }
        let is_shared = |folder: &WorkerFolder| folder.host_is_guess && !folder.has_steps() && folder.losses.is_empty();
        let loose = self.0.extract_if(.., |_, folder| is_shared(folder));
        let shared: Vec<TraceFile> = loose.flat_map(|(_, folder)| folder.files).map(TraceFile::shared).collect();
        for folder in self.0.values_mut().filter(|folder| folder.has_steps()) {
            folder.files.extend_from_slice(&shared);
        }
    }

    /// A feed for each folder with a usable file, and the losses of the other folders.
    pub(super) fn into_feeds(mut self, shown: &ShownPaths) -> (Vec<Feed>, Vec<UnusableFile>) {
        self.share_loose_graphs();
        let mut feeds = Vec::new();
        let mut unusable = Vec::new();
        for ((host, worker), folder) in self.0 {
            if folder.files.is_empty() {
                let of_host = |loss| UnusableFile { host: host.clone(), host_is_guess: folder.host_is_guess, loss };
                unusable.extend(folder.losses.into_iter().map(of_host));
            } else {
                let worker = if worker.is_empty() { host.clone() } else { worker };
                let shown = shown.clone();
                feeds.push(Feed { host, worker, read: Box::new(move |sink| folder.read(&shown, sink)) });
            }
        }
        (feeds, unusable)
    }
}

/// `buffer` is only there to be reused.
pub(crate) fn read_file(
    file: &TraceFile,
    shown: &ShownPaths,
    reader: &mut Reader,
    buffer: &mut Vec<u8>,
    sink: Sink,
) -> Result<(), FileCaveat> {
    content::read_message(&file.path, file.format, buffer).map_err(|error| shown.loss(error))?;
    let name = names::file_name(&file.path);
    let step = file.number.map(|number| StepNumber { number, from_job: true });
    let outcome = match file.format {
        Format::Graph => reader.add_graph(buffer, sink).map(|()| Outcome::Added),
        Format::OpLog => reader.add_op_log(buffer, sink).map(|()| Outcome::Added),
        _ => reader.add_run(buffer, step, &name, sink),
    };
    let path = || shown.of(&file.path);
    match outcome {
        Ok(Outcome::Added) => {}
        Ok(Outcome::Repeat) => reader.recorder.caveat(FileCaveat::RepeatedRuns { name: name.into() }),
        Ok(Outcome::Untraced) => return Err(FileCaveat::Untraced { path: path() }),
        Err(Fault::LongName) => return Err(FileCaveat::PastLimit { path: path(), limit: NAME_LIMIT }),
        Err(Fault::Wire(error)) => {
            let cause = format!("this {} is cut short or corrupt ({error})", file.format.short_name());
            return Err(FileCaveat::Damaged { path: path(), cause });
        }
    }
    Ok(())
}
