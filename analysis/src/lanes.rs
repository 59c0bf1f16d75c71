//! One worker's spans on the common clock, laid out on lanes within which they nest properly.

use fleetprof_common::{Counts, Kind};

use crate::{QueryError, selection::Selection};

#[derive(Clone, Copy)]
pub(crate) struct Slice {
    pub(crate) start_ns: i64,
    pub(crate) end_ns: i64,
    pub(crate) node: u32,
    pub(crate) kind: Kind,
    pub(crate) on_device: bool,
    pub(crate) link: i64,
    pub(crate) step: Option<i64>,
    pub(crate) shapes: u32,
}

pub(crate) struct Lane {
    pub(crate) name: String,
    /// By start, and outer before inner.
    pub(crate) slices: Vec<Slice>,
}

/// Also returns how many spans had no time.
pub(crate) fn of_worker(
    selection: &Selection,
    index: usize,
    only_step: Option<i64>,
) -> Result<(Vec<Lane>, u64), QueryError> {
    let (profile, worker) = (selection.profile, &selection.profile.workers[index]);
    let (offsets, mut threads, mut untimed) =
        (profile.clock_offsets(index), std::collections::BTreeMap::<_, Vec<Slice>>::new(), 0);
    let steps: Vec<Option<i64>> = [None].into_iter().chain(worker.steps.iter().map(|step| Some(step.number))).collect();
    let wanted: Vec<bool> = steps.iter().map(|&step| only_step.is_none() || step == only_step).collect();
    let columns =
        ["node", "step_id", "kind", "counts", "device", "thread", "start_ns", "duration_ns", "link", "shapes"];
    profile.scan(index, Some(&columns), Some(&wanted), |spans| {
        for span in spans.rows.iter().filter(|span| {
            wanted[span.step_id as usize] && selection.includes(index, &worker.nodes[span.node as usize])
        }) {
            if span.start_ns == 0 {
                untimed += 1;
                continue;
            }
            let start_ns = span.start_ns.saturating_sub(offsets[span.device as usize]);
            threads.entry((span.device, span.thread, span.kind == Kind::Frame)).or_default().push(Slice {
                start_ns,
                end_ns: start_ns.saturating_add(span.duration_ns),
                node: span.node,
                kind: span.kind,
                on_device: span.counts == Counts::Accelerator,
                link: span.link,
                step: steps[span.step_id as usize],
                shapes: span.shapes,
            });
        }
    })?;
    let mut lanes = Vec::new();
    for ((device, thread, is_python), mut slices) in threads {
        slices.sort_by_key(|slice| (slice.start_ns, std::cmp::Reverse(slice.end_ns)));
        // For each lane of this thread, the ends of the spans that are open.
        let (first, mut open) = (lanes.len(), Vec::<Vec<i64>>::new());
        for slice in slices {
            let fits = |ends: &mut Vec<i64>| {
                while ends.pop_if(|end| *end <= slice.start_ns).is_some() {}
                ends.last().is_none_or(|&end| end >= slice.end_ns)
            };
            let lane = open.iter_mut().position(fits).unwrap_or_else(|| {
                let device = worker.string(device).trim_end_matches("/stream:all").trim_start_matches("/device:");
                let (role, more) = (
                    if slice.on_device { "stream" } else { "thread" },
                    if open.is_empty() { String::new() } else { format!(" +{}", open.len()) },
                );
                // TensorFlow's thread ids are hashes of 19 digits.
                let thread = if (0..1 << 32).contains(&thread) { thread } else { i64::from(thread as u32) };
                lanes.push(Lane {
                    name: format!("{device} {role} {thread}{}{more}", if is_python { " python" } else { "" }),
                    slices: Vec::new(),
                });
                open.push(Vec::new());
                open.len() - 1
            });
            open[lane].push(slice.end_ns);
            lanes[first + lane].slices.push(slice);
        }
    }
    Ok((lanes, untimed))
}
