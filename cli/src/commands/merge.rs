//! `merge`.

use std::{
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
use fleetprof_common::{Host, HostStatus, phrase, store::Manifest};

use super::fetch;
use crate::{
    args::MergeArgs,
    output::{self, NewFolder, Outcome, Progress},
    settings::Settings,
    source,
};

pub(crate) fn run(args: MergeArgs, settings: &Settings) -> anyhow::Result<Outcome> {
    let mut inputs: Vec<Input> = args.inputs.iter().map(|argument| Input::parse(argument)).collect();
    let (folder, mut downloads) = (NewFolder::create(&args.out)?, Vec::new());
    for input in &mut inputs {
        if let Some(url) = bucket_url(&input.path) {
            let scratch = source::scratch()?;
            crate::block_on(fetch::from_bucket(url, scratch.path(), settings))?;
            input.path = scratch.path().into();
            downloads.push(scratch);
        }
    }
    let profile_pb_bytes =
        args.size.max_profile_mb.unwrap_or(settings.aggregator.max_profile_mb).saturating_mul(1 << 20);
    let (manifest, outcome) = into_folder(&inputs, args.ranks_per_host, &args.out, profile_pb_bytes)?;
    folder.keep();
    output::caveats(manifest.summary.caveats_for(|_| true).iter().chain(&manifest.profile_pb_caveat));
    let (hosts, events) = (&manifest.summary.hosts, manifest.summary.hosts.iter().map(Host::events).sum::<u64>());
    output::tell("merged", &format!("{}, {}", phrase::count(hosts.len(), "host"), phrase::count(events, "event")));
    output::print(format!("{}\n", args.out.display())).map(|()| outcome)
}

pub(crate) fn into_folder(
    inputs: &[Input],
    ranks_per_host: Option<u32>,
    folder: &Path,
    profile_pb_bytes: u64,
) -> anyhow::Result<(Manifest, Outcome)> {
    let Collected { summary, feeds, notes, stray_losses } = files::collect(inputs, ranks_per_host)?;
    notes.iter().for_each(|note| output::tell("note", note));
    let name = folder.canonicalize()?.file_name().unwrap_or_default().to_string_lossy().into();
    let progress = &merge::Progress::default();
    let manifest = with_progress(Merge {
        folder,
        manifest: Manifest::new(name, None),
        summary,
        feeds,
        profile_pb_bytes,
        progress,
    })?;
    let hung = manifest.summary.hang.is_some();
    if !hung && !manifest.files.iter().any(|file| file.path == "nodes.parquet" && file.rows > 0) {
        output::caveats(&manifest.summary.caveats_for(|_| true));
        let inputs = phrase::list(inputs.iter().map(|input| input.path.display()), 5);
        bail!(
            "found nothing usable in {inputs}. Give XSpace, Kineto, GraphDef, RunMetadata or OpLogProto files, saved profiles or session folders"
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
