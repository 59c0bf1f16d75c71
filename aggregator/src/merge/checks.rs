//! Signs that a worker's inputs do not fit together. tfprof passes over all of these in silence.

use std::collections::BTreeSet;

use crate::{Worker, WorkerInfo, node, phrase};

/// What a fold noticed along the way.
#[derive(Default)]
pub(super) struct Tally {
    pub(super) on_second_device: u64,
    pub(super) impossible_times: u64,
    pub(super) nameless_frames: bool,
    pub(super) idle_op_log: bool,
    pub(super) absent_inputs: BTreeSet<String>,
}

/// `ran` tells for each node whether it has a span.
pub(super) fn add_caveats(info: &mut WorkerInfo, worker: &Worker, ran: &[bool], tally: &Tally) {
    let caveats = &mut info.caveats;
    let shown = || worker.nodes.iter().zip(ran).filter(|(node, _)| !node::is_hidden(&node.definition));
    let executed = shown().filter(|(_, ran)| **ran).count();
    let unknown = shown().filter(|(node, _)| node.definition.op.is_empty()).count();
    if executed > 0 && unknown == shown().count() {
        caveats.push(
            "No graph was read, so each node is its own op type, with no shape or parameters. Add the job's GraphDef."
                .into(),
        );
    } else if 3 * unknown > 2 * executed {
        // Grappler renames up to about half of what runs, so only a clear majority is a sign.
        caveats.push(format!(
            "{unknown} of the {executed} nodes that ran are not in the graph, which may be another model's or cut short. \
             Each of them is its own op type. Use the GraphDef of the same run."
        ));
    }
    if !tally.absent_inputs.is_empty() {
        caveats.push(format!(
            "The graph names {} that it never defines ({}), so it is incomplete. Add the rest of the GraphDef.",
            phrase::count(tally.absent_inputs.len(), "input"),
            phrase::list(&tally.absent_inputs, 3)
        ));
    }
    if tally.impossible_times > 0 {
        caveats.push(format!(
            "{} began outside the limits of 1970 to 2116, or did not last 0 to 11 days. Such a start is left out, and \
             such a length is cut to the limit. Check the host's clock, and trace again.",
            phrase::count(tally.impossible_times, "event")
        ));
    }
    if tally.nameless_frames {
        caveats.push(
            "The op log lacks the strings that its stack frames name, so it may be cut short: frames show as '?', \
             and float_ops may be too low. Write the op log again."
                .into(),
        );
    }
    if tally.idle_op_log {
        caveats
            .push("The op log names no node of the graph, so it adds nothing. Use the op log of the same run.".into());
    }
    if tally.on_second_device > 0 {
        caveats.push(format!(
            "Views leave out {} of nodes that first ran on another device, as tfprof does. \
             If the files come from several workers, give each worker its own folder.",
            phrase::count(tally.on_second_device, "record")
        ));
    }
    let is_uncounted = |text: &&String| {
        text.starts_with('/')
            && !text.ends_with("/stream:all")
            && !text.ends_with("/notes")
            && ["tpu:", "tpu_system:", "xla_cpu:", "xla_gpu:"].iter().any(|kind| text.contains(kind))
    };
    let mut uncounted: Vec<&String> = worker.strings.iter().filter(is_uncounted).collect();
    if uncounted.is_empty() && executed > 0 && worker.nodes.iter().all(|node| node.device == 0) {
        uncounted = worker
            .strings
            .iter()
            .filter(|text| {
                text.starts_with('/')
                    && !text.contains("stream:all")
                    && !text.ends_with("/notes")
                    && !crate::device::is_canonical(text)
            })
            .collect();
    }
    if !uncounted.is_empty() {
        caveats.push(format!(
            "Records on device {} add no time to the views, because tfprof's rules count only CPU and GPU devices. \
             Read their times from the session folder's events table.",
            phrase::list(uncounted, 3)
        ));
    }
    if info.lacks_kernel_times {
        caveats.push(
            "Ops ran on a GPU, but the trace has no accelerator stream records, so accelerator time is missing. \
             Make libcupti loadable by the job and trace again."
                .into(),
        );
    }
    for sentences in [caveats, &mut info.losses] {
        let mut seen = BTreeSet::new();
        sentences.retain(|sentence| seen.insert(sentence.clone()));
    }
}
