//! A merge of files. Unlike a live session's workers, files may repeat each other, split one process into cycles, or
//! come from several runs. All that shows only once they have been read, so each file is first folded by itself.

mod cycles;
mod front_ends;
mod refold;
mod repeats;
mod replay;
mod runs;
mod stored;
mod trace;

use std::{collections::BTreeSet, path::Path};

use fleetprof_collector::files::{self, Input, Origin};
use fleetprof_common::{Feed, Summary, caveat::FileCaveat};
use fleetprof_files::Result;
use fleetprof_store::{Manifest, Profile};
use stored::StoredInputs;
use trace::{Process, Trace};

use super::{
    folded::Folded,
    writer::{Kept, Progress, SessionWriter},
};

/// The files of a merge, found but not yet read.
pub struct Offline {
    /// What was passed over, and loses nothing.
    pub notes: Vec<FileCaveat>,
    /// Whether something was unusable that belongs to no host, so that no host's status shows it.
    pub has_stray_losses: bool,
    kept: Kept,
    summary: Summary,
    /// The whole traces come first, in the order of their `origins`.
    feeds: Vec<Feed>,
    origins: Vec<Origin>,
}

impl Offline {
    /// `ranks_per_host` groups the traces that name only a rank. Archives are unpacked under `scratch`, which must not
    /// exist yet, and which the caller removes after [`Self::run`].
    pub fn find(inputs: &[Input], ranks_per_host: Option<u32>, scratch: &Path, kept: Kept) -> Result<Self> {
        let is_own_profile = &|path: &Path| fleetprof_tfprof::open(path).is_ok_and(|profile| profile.names_its_hosts());
        let options = files::Options { ranks_per_host, scratch, copies_xspaces: kept == Kept::All, is_own_profile };
        let mut found = files::collect(inputs, &options)?;
        let mut stored = StoredInputs::open(found.profiles, &found.shown);
        found.unusable.append(&mut stored.unusable);
        for file in found.unusable {
            if file.host_is_guess && !stored.has_host(&file.host) {
                found.stray_losses.push(file.loss);
            } else {
                stored.host_named(&file.host).losses.push(file.loss.into());
            }
        }
        let (mut feeds, origins): (Vec<_>, _) =
            found.traces.into_iter().map(|trace| (trace.feed, trace.origin)).unzip();
        feeds.append(&mut stored.feeds);
        feeds.append(&mut found.graph_mode);
        found.notes.append(&mut stored.notes);
        let has_stray_losses = !found.stray_losses.is_empty();
        let mut summary = stored.into_summary();
        summary.caveats.extend(found.stray_losses.into_iter().map(Into::into));
        Ok(Self { notes: found.notes, has_stray_losses, kept, summary, feeds, origins })
    }

    /// The number that [`Progress::feeds`] will reach.
    pub fn feed_count(&self) -> u64 {
        self.feeds.len() as u64
    }

    /// Fills an existing folder. Blocks, and uses the current rayon pool. Only a failure to write is an error.
    ///
    /// None if only sums were to be kept, and it turns out that putting the files together takes their events.
    pub fn run(self, folder: &Path, session_id: String, progress: &Progress) -> Result<Option<Profile>> {
        let Self { kept, mut summary, feeds, origins, .. } = self;
        let mut writer = SessionWriter::new(folder, kept);
        let mut folded = writer.fold_all(feeds, progress)?;
        let mut others = folded.split_off(origins.len());
        let mut traces: Vec<Trace> = folded.into_iter().zip(origins).map(Trace::new).collect();
        // A copy would pass for a second process, so copies go first.
        let mut left_out = repeats::take(&mut traces, |trace| &mut trace.folded);

        let mut processes = cycles::group(traces);
        let mut run_folders: BTreeSet<_> = processes.iter().flat_map(Process::cycle_folders).collect();
        let earlier = runs::take_earlier(&mut processes, &mut run_folders);
        summary.caveats.extend(runs::caveat(&earlier).map(Into::into));
        left_out.extend(earlier.into_iter().flat_map(|process| process.cycles));
        processes.iter_mut().for_each(|process| process.name_without(&run_folders));
        front_ends::mark(&mut processes);
        if kept == Kept::Sums && !processes.iter().all(Process::is_one_worker_already) {
            return Ok(None);
        }

        let mut workers = refold::into_workers(processes, &mut writer)?;
        workers.append(&mut others);
        make_names_unique(&mut workers);
        let repeats = repeats::take(&mut workers, |worker| worker);
        for worker in left_out.into_iter().map(|trace| trace.folded).chain(repeats) {
            writer.discard(&worker.files)?;
        }
        writer.finish(summary, workers, Manifest::new(session_id, None)).map(Some)
    }
}

/// A second worker of one name on one host is called `name#2`.
fn make_names_unique(workers: &mut [Folded]) {
    let mut taken = BTreeSet::new();
    for worker in workers.iter_mut().filter(|worker| !worker.is_host_itself()) {
        let own_name = worker.info.name.clone();
        let mut copy = 1;
        while !taken.insert((worker.host.clone(), worker.info.name.clone())) {
            copy += 1;
            worker.info.name = format!("{own_name}#{copy}");
        }
    }
}
