//! Signs that a worker's inputs do not fit together. tfprof passes over all of these in silence.

use std::collections::BTreeSet;

use fleetprof_common::{StringId, Worker, caveat::MergeCaveat};
use fleetprof_vocabulary::{
    node::is_hidden,
    uncounted::{is_uncounted, is_uncounted_accelerator},
};

/// A graph is suspect if it lacks more than this share of the nodes that ran. An optimizer renames up to about half.
const SUSPECT_UNKNOWN_SHARE: f64 = 2.0 / 3.0;
const KEPT_INPUT_NAMES: usize = 3;

/// What a fold noticed along the way.
#[derive(Default)]
pub(super) struct Tally {
    pub(super) on_second_device: u64,
    pub(super) impossible_times: u64,
    pub(super) has_nameless_frames: bool,
    pub(super) op_log_names_no_node: bool,
    pub(super) undefined_inputs: BTreeSet<String>,
}

/// Counts of the nodes that the views show.
#[derive(Default)]
struct ShownNodes {
    all: u64,
    ran: u64,
    /// Those that no graph defines.
    unknown: u64,
}

/// `ran` tells for each node whether it has a span that the views count.
pub(super) fn caveats(worker: &Worker, ran: &[bool], tally: Tally) -> Vec<MergeCaveat> {
    let mut shown = ShownNodes::default();
    for (node, &ran) in worker.nodes.iter().zip(ran).filter(|(node, _)| !is_hidden(&node.definition)) {
        shown.all += 1;
        shown.ran += u64::from(ran);
        shown.unknown += u64::from(node.definition.op.is_empty());
    }
    let mut caveats = Vec::new();
    if shown.ran > 0 && shown.unknown == shown.all {
        caveats.push(MergeCaveat::NoGraph);
    } else if shown.unknown as f64 > SUSPECT_UNKNOWN_SHARE * shown.ran as f64 {
        caveats.push(MergeCaveat::NodesNotInGraph { unknown: shown.unknown, ran: shown.ran });
    }
    if !tally.undefined_inputs.is_empty() {
        let inputs = tally.undefined_inputs.len() as u64;
        let names = tally.undefined_inputs.into_iter().take(KEPT_INPUT_NAMES).collect();
        caveats.push(MergeCaveat::InputsUndefined { inputs, names });
    }
    if tally.impossible_times > 0 {
        caveats.push(MergeCaveat::ImpossibleTimes { events: tally.impossible_times });
    }
    if tally.has_nameless_frames {
        caveats.push(MergeCaveat::FramesLackNames);
    }
    if tally.op_log_names_no_node {
        caveats.push(MergeCaveat::OpLogOfAnotherGraph);
    }
    if tally.on_second_device > 0 {
        caveats.push(MergeCaveat::RecordsOnSecondDevice { records: tally.on_second_device });
    }
    let placements = uncounted_placements(worker, shown.ran > 0);
    if !placements.is_empty() {
        caveats.push(MergeCaveat::UncountedDevices { placements });
    }
    caveats
}

/// An unknown kind of device is named only if nothing ran anywhere else, since most such lanes are harmless.
fn uncounted_placements(worker: &Worker, any_node_ran: bool) -> Vec<String> {
    let ids: BTreeSet<StringId> = worker.lanes.iter().map(|lane| lane.placement).collect();
    let placements = |is_wanted: fn(&str) -> bool| -> Vec<String> {
        ids.iter().map(|&id| worker.string(id)).filter(|text| is_wanted(text)).map(String::from).collect()
    };
    let accelerators = placements(is_uncounted_accelerator);
    let nothing_is_counted = any_node_ran && worker.nodes.iter().all(|node| node.placement == StringId::EMPTY);
    if accelerators.is_empty() && nothing_is_counted { placements(is_uncounted) } else { accelerators }
}
