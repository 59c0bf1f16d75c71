//! Makes one worker of each process. Most have one trace, which is that worker already. The events of the others are
//! read back from the session folder, which is quicker than reading their files again, and are folded anew.

use std::sync::Arc;

use fleetprof_common::{Caveat, Feed, Host, HostId, Summary, Worker, WorkerId, caveat::MergeCaveat};
use fleetprof_files::Result;
use fleetprof_proto::v1::WorkerIdentity;
use fleetprof_store::{Events, Profile};

use super::{
    cycles::{links_advance, numbers_advance},
    replay::{Changes, Replay, Steps},
    trace::{Process, Trace},
};
use crate::merge::{
    folded::Folded,
    writer::{Progress, SessionWriter},
};

/// How one process is put together from the workers of a temporary profile.
struct Recipe {
    host: String,
    name: String,
    identity: WorkerIdentity,
    parts: Vec<(WorkerId, Changes)>,
    caveats: Vec<MergeCaveat>,
}

/// The folded traces that are to be read back, as the tables of a profile with one host.
#[derive(Default)]
struct Parts {
    host: Host,
    workers: Vec<Worker>,
    events: Vec<Events>,
}

impl Parts {
    fn add(&mut self, Folded { info, worker, files, .. }: Folded) -> WorkerId {
        let place = self.workers.len();
        self.host.workers.push(info);
        self.workers.push(Worker { host: HostId::at(0), place, ..worker });
        self.events.push(Events::Files(files));
        WorkerId::at(place)
    }
}

pub(super) fn into_workers(processes: Vec<Process>, writer: &mut SessionWriter) -> Result<Vec<Folded>> {
    let (plain, composite): (Vec<_>, Vec<_>) = processes.into_iter().partition(Process::is_one_worker_already);
    let mut workers: Vec<Folded> =
        plain.into_iter().flat_map(|process| process.cycles).map(|trace| trace.folded).collect();
    if composite.is_empty() {
        return Ok(workers);
    }
    let cycles = composite.iter().flat_map(|process| &process.cycles);
    let old_files: Vec<_> = cycles.flat_map(|cycle| cycle.folded.files.clone()).collect();
    let mut parts = Parts::default();
    let recipes: Vec<Recipe> = composite.into_iter().map(|process| Recipe::new(process, &mut parts)).collect();
    let summary = Summary { hosts: vec![parts.host], ..Summary::default() };
    let profile = Arc::new(Profile::new(&writer.folder, summary, parts.workers, writer.frames(), parts.events));
    let feeds = recipes.into_iter().map(|recipe| recipe.into_feed(profile.clone())).collect();
    workers.extend(writer.fold_all(feeds, &Progress::default())?);
    writer.discard(&old_files)?;
    Ok(workers)
}

impl Recipe {
    fn new(mut process: Process, parts: &mut Parts) -> Self {
        let Folded { host, info, identity, .. } = &process.first().folded;
        let mut recipe = Self {
            host: host.clone(),
            name: info.name.clone(),
            identity: identity.clone(),
            parts: Vec::new(),
            caveats: Vec::new(),
        };
        let mut changes = changes_of(&process.cycles);
        if process.is_front_end {
            changes.iter_mut().for_each(|changes| changes.steps = Steps::Removed);
            for cycle in &mut process.cycles {
                let is_on_steps = |caveat: &Caveat| matches!(caveat, Caveat::Trace(it) if it.means_inferred_steps());
                cycle.folded.info.caveats.retain(|caveat| !is_on_steps(caveat));
            }
            recipe.caveats.push(MergeCaveat::FrontEnd { worker: recipe.name.clone() });
        }
        let has_xspace = |cycle: &&Trace| cycle.folded.files.iter().any(|file| file.xspace_of.is_some());
        if process.cycles.iter().filter(has_xspace).count() > 1 {
            recipe.caveats.push(MergeCaveat::OnlyLastXSpaceKept);
        }
        recipe.parts = process.cycles.into_iter().map(|cycle| parts.add(cycle.folded)).zip(changes).collect();
        recipe
    }

    fn into_feed(self, profile: Arc<Profile>) -> Feed {
        let Self { host, name, identity, parts, caveats } = self;
        let read = move |sink: fleetprof_common::Sink| {
            let mut replay = Replay::new(&profile, identity);
            caveats.into_iter().for_each(|caveat| replay.caveat(caveat));
            for (part, changes) in parts {
                if let Err(error) = replay.add(part, changes, sink) {
                    replay.lose(error);
                }
            }
            replay.finish(sink);
        };
        Feed { host, worker: name, read: Box::new(read) }
    }
}

/// A cycle whose step numbers or links start over is moved past the one before it.
fn changes_of(cycles: &[Trace]) -> Vec<Changes> {
    let mut step_offset = 0i64;
    let mut link_offset = 0i64;
    let mut greatest_link = 0i64;
    let mut all = Vec::new();
    for (place, cycle) in cycles.iter().enumerate() {
        if let Some(earlier) = cycles[..place].last() {
            if !numbers_advance(earlier.steps(), cycle.steps()) {
                let last = earlier.steps().iter().map(|step| step.local_number).max().unwrap_or(0);
                let first = cycle.steps().iter().map(|step| step.local_number).min().unwrap_or(0);
                step_offset = step_offset.saturating_add(last.saturating_sub(first)).saturating_add(1);
            }
            if !links_advance(earlier, cycle) {
                link_offset = greatest_link;
            }
        }
        if let Some(links) = &cycle.folded.links {
            greatest_link = greatest_link.max(links.end().0.saturating_add(link_offset));
        }
        let keeps_xspace = place + 1 == cycles.len();
        all.push(Changes { steps: Steps::CountMovedBy(step_offset), link_offset, keeps_xspace });
    }
    all
}
