//! `merge`.

mod draft;

use std::fs;

use draft::Draft;
use fleetprof_aggregator::{bucket_url, merge::Kept};
use fleetprof_collector::files::Input;
use fleetprof_common::{Host, phrase};
use fleetprof_files::Error;

use super::fetch;
use crate::{
    args::MergeArgs,
    offline::{self, Destination},
    output::{self, Outcome},
    runtime::block_on,
    settings::Settings,
};

pub(crate) fn run(args: MergeArgs, settings: &Settings) -> anyhow::Result<Outcome> {
    let profile_pb_bytes = args.size.over(settings.aggregator.profile_size)?.bytes();
    let mut inputs: Vec<Input> = args.inputs.iter().map(|argument| Input::parse(argument)).collect();
    let draft = Draft::create(&args.out)?;
    for (index, input) in inputs.iter_mut().enumerate() {
        if let Some(url) = bucket_url(&input.path) {
            let download = draft.scratch(&format!("download-{index}"));
            fs::create_dir(&download).map_err(Error::writing(&download))?;
            block_on(fetch::from_bucket(url, &download, settings))?;
            input.path = download;
        }
    }
    let destination =
        Destination { folder: &draft.session(), session_id: offline::name_of(&args.out)?, kept: Kept::All };
    let (profile, outcome) = offline::merge(&inputs, args.ranks_per_host, destination)?;
    let manifest = offline::complete(&profile, profile_pb_bytes)?;
    draft.publish()?;
    output::caveats(manifest.summary.caveats_for(|_| true).iter().chain(&manifest.profile_pb_caveats));
    let hosts = &manifest.summary.hosts;
    let events: u64 = hosts.iter().map(Host::events).sum();
    output::tell("merged", &format!("{}, {}", phrase::count(hosts.len(), "host"), phrase::count(events, "event")));
    output::print_path(&args.out).map(|()| outcome)
}
