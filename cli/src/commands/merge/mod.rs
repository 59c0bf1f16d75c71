//! `merge`.

mod draft;

use std::{
    fs,
    path::Path,
    sync::{atomic::Ordering::Relaxed, mpsc},
    time::Duration,
};

use anyhow::bail;
use fleetprof_aggregator::{
    bucket_url,
    merge::{self, Merge},
};
use fleetprof_collector::files::{self, Collected, Input};
use fleetprof_common::{Error, Host, HostStatus, phrase, store::Manifest};

use self::draft::Draft;
use super::fetch;
use crate::{
    args::MergeArgs,
    output::{self, Outcome, Progress},
    settings::Settings,
};

pub(crate) fn run(args: MergeArgs, settings: &Settings) -> anyhow::Result<Outcome> {
    let mut inputs: Vec<Input> = args.inputs.iter().map(|argument| Input::parse(argument)).collect();
    let draft = Draft::create(&args.out)?;
    for (index, input) in inputs.iter_mut().enumerate() {
        if let Some(url) = bucket_url(&input.path) {
            let download = draft.scratch(&format!("download-{index}"));
            fs::create_dir(&download).map_err(Error::writing(&download))?;
            crate::block_on(fetch::from_bucket(url, &download, settings))?;
            input.path = download;
        }
    }
    let profile_pb_bytes =
        args.size.max_profile_mb.unwrap_or(settings.aggregator.max_profile_mb).saturating_mul(1 << 20);
    let destination = Destination { folder: &draft.session(), session_id: name_of(&args.out)?, profile_pb_bytes };
    let (manifest, outcome) = merge_inputs(&inputs, args.ranks_per_host, destination)?;
    draft.publish()?;
    output::caveats(manifest.summary.caveats_for(|_| true).iter().chain(&manifest.profile_pb_caveat));
    let (hosts, events) = (&manifest.summary.hosts, manifest.summary.hosts.iter().map(Host::events).sum::<u64>());
    output::tell("merged", &format!("{}, {}", phrase::count(hosts.len(), "host"), phrase::count(events, "event")));
    output::print_path(&args.out).map(|()| outcome)
}

pub(crate) fn into_folder(
    inputs: &[Input],
    ranks_per_host: Option<u32>,
    folder: &Path,
    profile_pb_bytes: u64,
) -> anyhow::Result<(Manifest, Outcome)> {
    merge_inputs(inputs, ranks_per_host, Destination { folder, session_id: name_of(folder)?, profile_pb_bytes })
}

fn name_of(folder: &Path) -> anyhow::Result<String> {
    Ok(folder.canonicalize()?.file_name().unwrap_or_default().to_string_lossy().into())
}

struct Destination<'a> {
    /// An existing folder, which the caller removes if the merge fails.
    folder: &'a Path,
    session_id: String,
    profile_pb_bytes: u64,
}

fn merge_inputs(
    inputs: &[Input],
    ranks_per_host: Option<u32>,
    Destination { folder, session_id, profile_pb_bytes }: Destination,
) -> anyhow::Result<(Manifest, Outcome)> {
    // The session's disk is likelier to have room for an archive's traces than TMPDIR is.
    let unpacked = folder.join(".unpacked");
    let Collected { summary, feeds, notes, stray_losses } =
        files::collect_with_archives(inputs, ranks_per_host, &unpacked)?;
    notes.iter().for_each(|note| output::tell("note", note));
    let progress = &merge::Progress::default();
    let manifest = with_progress(Merge {
        folder,
        manifest: Manifest::new(session_id, None),
        summary,
        feeds,
        profile_pb_bytes,
        progress,
    })?;
    if unpacked.exists() {
        fs::remove_dir_all(&unpacked).map_err(Error::writing(&unpacked))?;
    }
    let hung = manifest.summary.hang.is_some();
    if !hung && !manifest.files.iter().any(|file| file.path == "nodes.parquet" && file.rows > 0) {
        output::caveats(&manifest.summary.caveats_for(|_| true));
        let inputs = phrase::list(inputs.iter().map(|input| input.path.display()), 5);
        bail!(
            "found nothing usable in {inputs}. Give XSpace, Kineto, GraphDef, RunMetadata or OpLogProto files, saved profiles or session folders, or an archive of them"
        );
    }
    // A graph alone is a whole profile of parameters and shapes. Beside hosts with steps, it lacks something.
    let graphs_only = !hung && manifest.summary.hosts.iter().all(|host| host.status == HostStatus::Idle);
    let has_all_shares = manifest.summary.shares.iter().all(|shares| shares.caveat().is_none());
    let is_whole = stray_losses.is_empty() && has_all_shares && (graphs_only || manifest.summary.is_complete());
    Ok((manifest, if is_whole { Outcome::Whole } else { Outcome::Partial }))
}

fn with_progress(merge: Merge) -> fleetprof_common::Result<Manifest> {
    let (counts, feeds, (running, ended)) = (merge.progress, merge.feeds.len() as u64, mpsc::channel::<()>());
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let mut progress = Progress::new();
            while ended.recv_timeout(Duration::from_millis(100)) == Err(mpsc::RecvTimeoutError::Timeout) {
                let (read, events) = (counts.feeds.load(Relaxed), counts.events.load(Relaxed));
                progress.set(if read < feeds {
                    format!("read {read} of {feeds} workers, {events} events")
                } else {
                    "writing the profile".into()
                });
            }
        });
        let _running = running;
        merge.run()
    })
}
