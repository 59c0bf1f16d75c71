//! Merges files into a session folder, for `merge` and for every command that is given traces in place of a profile.

use std::{
    fs,
    path::Path,
    sync::{atomic::Ordering::Relaxed, mpsc},
    time::Duration,
};

use anyhow::bail;
use fleetprof_aggregator::merge::{self, Kept, Offline, Progress};
use fleetprof_collector::files::Input;
use fleetprof_common::{HostStatus, Summary, phrase};
use fleetprof_files::Error;
use fleetprof_store::{Manifest, Profile};

use crate::output::{self, Outcome};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
const SHOWN_INPUTS: usize = 5;

/// Where a merge goes.
pub(crate) struct Destination<'a> {
    /// An existing folder, which the caller removes if the merge fails.
    pub(crate) folder: &'a Path,
    pub(crate) session_id: String,
    pub(crate) kept: Kept,
}

impl<'a> Destination<'a> {
    pub(crate) fn temporary(folder: &'a Path, kept: Kept) -> anyhow::Result<Self> {
        Ok(Self { folder, session_id: name_of(folder)?, kept })
    }
}

/// For a temporary session that is opened later. Only its tables are read, so its profile.pb need hold no step.
pub(crate) fn into_folder(inputs: &[Input], folder: &Path) -> anyhow::Result<()> {
    let (profile, _) = merge(inputs, None, Destination::temporary(folder, Kept::Events)?)?;
    complete(&profile, 0).map(drop)
}

pub(crate) fn name_of(folder: &Path) -> anyhow::Result<String> {
    let folder = folder.canonicalize().map_err(Error::reading(folder))?;
    Ok(folder.file_name().unwrap_or_default().to_string_lossy().into())
}

/// The profile answers queries, and [`complete`] makes a whole session of its folder.
pub(crate) fn merge(
    inputs: &[Input],
    ranks_per_host: Option<u32>,
    Destination { folder, session_id, kept }: Destination,
) -> anyhow::Result<(Profile, Outcome)> {
    // The session's disk is likelier to have room for an archive's traces than TMPDIR is.
    let unpacked = folder.join(".unpacked");
    let run = |found: Offline| {
        let feeds = found.feed_count();
        let describe = |progress: &Progress| {
            let read = progress.feeds.load(Relaxed);
            format!("read {read} of {feeds} workers, {} events", progress.events.load(Relaxed))
        };
        let profile = with_progress(describe, |progress| found.run(folder, session_id.clone(), progress))?;
        if unpacked.exists() {
            fs::remove_dir_all(&unpacked).map_err(Error::writing(&unpacked))?;
        }
        anyhow::Ok(profile)
    };
    let found = Offline::find(inputs, ranks_per_host, &unpacked, kept)?;
    found.notes.iter().for_each(|note| output::tell("note", &note.to_string()));
    let has_stray_losses = found.has_stray_losses;
    let mut merged = run(found)?;
    if merged.is_none() {
        merged = run(Offline::find(inputs, ranks_per_host, &unpacked, Kept::Events)?)?;
    }
    let profile = merged.expect("a merge that keeps events gives a profile");

    let has_nodes = profile.workers.iter().any(|worker| !worker.nodes.is_empty());
    if !has_nodes && profile.summary.hang.is_none() {
        output::caveats(profile.summary.caveats_for(|_| true));
        bail!(
            "found nothing usable in {}. Give XSpace, Kineto, GraphDef, RunMetadata or OpLogProto files, saved profiles \
             or session folders, or an archive of them",
            phrase::list(inputs.iter().map(|input| input.path.display()), SHOWN_INPUTS)
        );
    }
    let outcome = if !has_stray_losses && is_whole(&profile.summary) { Outcome::Whole } else { Outcome::Partial };
    Ok((profile, outcome))
}

pub(crate) fn complete(profile: &Profile, profile_pb_bytes: u64) -> anyhow::Result<Manifest> {
    Ok(with_progress(|_| "writing the profile".into(), |_| merge::complete(profile, profile_pb_bytes))?)
}

fn is_whole(summary: &Summary) -> bool {
    // A graph alone is a whole profile of parameters and shapes. Beside hosts with steps, it lacks something.
    let has_only_graphs = summary.hang.is_none() && summary.hosts.iter().all(|host| host.status == HostStatus::Idle);
    let has_all_shares = summary.shares.iter().all(|shares| shares.caveat().is_none());
    has_all_shares && (has_only_graphs || summary.is_complete())
}

fn with_progress<T>(describe: impl Fn(&Progress) -> String + Send, work: impl FnOnce(&Progress) -> T) -> T {
    let progress = &Progress::default();
    let (running, ended) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let mut line = output::Progress::new();
            while ended.recv_timeout(PROGRESS_INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout) {
                line.set(describe(progress));
            }
        });
        let _running = running;
        work(progress)
    })
}
