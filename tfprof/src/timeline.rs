//! tfprof's timelines, as Chrome's trace JSON.

use std::collections::BTreeMap;

use fleetprof_common::{Counts, device};
use fleetprof_proto::tensorflow::tfprof::ExecProfile;
use foldhash::HashMap;
use prost::Message;
use serde_json::{Value, json};

use super::{Nodes, Row, metrics::Metric, significant};
use crate::QueryError;

const TOP_ALLOCATIONS: usize = 10;
/// Memory is plotted no more densely than this.
const MEMORY_SPACING_MICROS: i64 = 100;

#[derive(Default)]
struct Trace(Vec<u8>);

impl Trace {
    fn add(&mut self, event: Value) {
        self.0.extend(if self.0.is_empty() { &br#"{"traceEvents":["#[..] } else { b",\n" });
        let _ = serde_json::to_writer(&mut self.0, &event);
    }

    fn process(&mut self, pid: usize, name: String) {
        self.add(json!({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}));
    }

    fn finish(mut self) -> Vec<u8> {
        self.0.extend(if self.0.is_empty() { &b"{\"traceEvents\":[]}\n"[..] } else { b"]}\n" });
        self.0
    }
}

/// For the scope and code views: a flame graph of total times, with one process for each depth.
pub(super) fn of_tree(rows: &[Row]) -> Vec<u8> {
    // By depth: where the next row starts.
    let (mut trace, mut starts, mut depths) = (Trace::default(), vec![0], 0);
    for row in rows.iter().filter(|row| row.depth == 0 || row.total[Metric::Micros] > 0) {
        starts.truncate(row.depth + 1);
        let (Some(start), duration) = (starts.get_mut(row.depth), row.total[Metric::Micros]) else { continue };
        let ts = std::mem::replace(start, duration.saturating_add(*start));
        starts.push(ts);
        if row.depth == depths {
            trace.process(depths, format!("Scope:{depths}"));
            depths += 1;
        }
        let args = json!({"name": row.name, "op": row.name});
        trace.add(json!({"ph": "X", "cat": "Op", "name": row.name, "pid": row.depth, "tid": 0, "ts": ts, "dur": duration, "args": args}));
    }
    trace.finish()
}

#[derive(Clone, Copy)]
struct Run {
    node: usize,
    start: i64,
    micros: i64,
    tid: usize,
}

/// What one worker's node did in the step.
#[derive(Default)]
struct Activity {
    /// By device.
    runs: BTreeMap<String, Vec<Run>>,
    /// Bytes taken and freed, and the allocator's bytes in use, by time.
    changes: BTreeMap<i64, i64>,
    in_use: Vec<(i64, i64)>,
    /// By step id, over all steps.
    persistent: BTreeMap<u32, i64>,
    timed: bool,
}

/// A node, its canonical device on one worker, and what it did there.
type Placed = (usize, String, Activity);

/// Each shown node's activity on each worker, in the order of the rows.
fn activities(rows: &[Row], nodes: &Nodes, step: i64) -> Result<BTreeMap<usize, Vec<Placed>>, QueryError> {
    let profile = nodes.graph.profile();
    let mut wanted: BTreeMap<usize, Vec<(usize, fleetprof_common::merge::Member)>> = BTreeMap::new();
    for &node in rows.iter().flat_map(|row| &row.nodes) {
        nodes.graph.nodes[node]
            .members
            .iter()
            .for_each(|&member| wanted.entry(member.worker as usize).or_default().push((node, member)));
    }
    let mut all = BTreeMap::new();
    for (index, members) in wanted {
        let (worker, offsets) = (&profile.workers[index], profile.clock_offsets(index));
        let places: HashMap<u32, usize> = members.iter().map(|(_, member)| member.node).zip(0..).collect();
        let mut found: Vec<Activity> = members.iter().map(|_| Activity::default()).collect();
        profile.scan(index, None, None, |spans| {
            for span in spans.rows.iter().filter(|span| span.counts != Counts::Nothing && span.step_id > 0) {
                let Some(&place) = places.get(&span.node) else { continue };
                let (activity, offset) = (&mut found[place], offsets[span.device as usize] / 1000);
                if span.counts == Counts::Cpu {
                    let held = activity.persistent.entry(span.step_id).or_default();
                    *held = held.saturating_add(span.persistent_bytes);
                }
                if worker.steps[span.step_id as usize - 1].number != step {
                    continue;
                }
                for record in ExecProfile::decode(spans.allocations(span)).unwrap_or_default().allocations {
                    let change = activity.changes.entry(record.alloc_micros.saturating_sub(offset)).or_default();
                    *change = change.saturating_add(record.alloc_bytes);
                }
                if span.start_ns == 0 {
                    continue;
                }
                let run = Run {
                    node: members[place].0,
                    start: span.start_ns / 1000 - offset,
                    micros: span.duration_ns / 1000,
                    tid: 0,
                };
                activity.timed = true;
                if span.counts != Counts::Presence {
                    activity.runs.entry(worker.string(span.device).into()).or_default().push(run);
                }
                activity.in_use.extend(
                    (span.counts == Counts::Cpu).then_some((run.start + run.micros, span.allocator_bytes_in_use)),
                );
            }
        })?;
        let placed = members
            .into_iter()
            .zip(found)
            .map(|((node, member), activity)| (node, nodes.graph.device(member).to_string(), activity));
        all.insert(index, placed.filter(|(_, device, activity)| activity.timed && !device.is_empty()).collect());
    }
    Ok(all)
}

/// For the graph view: each run of the shown nodes in one step, the data that crosses devices, and GPU memory.
pub(super) fn of_step(rows: &[Row], nodes: &Nodes, step: i64) -> Result<Vec<u8>, QueryError> {
    let workers = activities(rows, nodes, step)?;
    let (mut trace, mut pids, mut flows) = (Trace::default(), 0.., 1..);
    for (&worker, active) in &workers {
        let prefix = if workers.len() > 1 { nodes.graph.profile().key_prefix(worker) } else { String::new() };
        let mut devices: BTreeMap<&str, (usize, Vec<Run>)> = BTreeMap::new();
        for (device, runs) in active.iter().flat_map(|(.., activity)| &activity.runs) {
            let (_, all) = devices.entry(device).or_insert_with(|| {
                let (pid, role) =
                    (pids.next().unwrap_or(0), if device.contains("stream") { "execution" } else { "scheduling" });
                trace.process(pid, format!("Op {role} threads: {prefix}{device}"));
                (pid, Vec::new())
            });
            all.extend(runs);
        }
        let mut launches: HashMap<usize, Vec<(usize, Run)>> = HashMap::default();
        for (device, (pid, runs)) in &mut devices {
            runs.sort_by_key(|run| run.start);
            let mut ends: Vec<i64> = Vec::new();
            for run in runs {
                run.tid = ends.iter().position(|&end| end <= run.start).unwrap_or(ends.len());
                ends.resize(ends.len().max(run.tid + 1), 0);
                ends[run.tid] = run.start + run.micros;
                let name = nodes.name(run.node);
                trace.add(json!({"ph": "X", "cat": "Op", "name": name, "pid": pid, "tid": run.tid, "ts": run.start, "dur": run.micros, "args": {"name": name}}));
                if device::is_canonical(device) {
                    launches.entry(run.node).or_default().push((*pid, *run));
                }
            }
        }
        for (to_pid, to) in active.iter().filter_map(|(node, ..)| launches.get(node)).flatten() {
            for (pid, from) in nodes
                .inputs(to.node)
                .filter_map(|input| launches.get(&input))
                .flatten()
                .filter(|(pid, _)| pid != to_pid)
            {
                let (name, id) = (format!("{}_flow", nodes.name(from.node)), flows.next());
                for (phase, pid, tid, ts) in
                    [("s", pid, from.tid, from.start + from.micros), ("t", to_pid, to.tid, to.start)]
                {
                    trace.add(json!({"ph": phase, "cat": "DataFlow", "name": name, "id": id, "pid": pid, "tid": tid, "ts": ts}));
                }
            }
        }
        let mut accelerators: BTreeMap<&str, Vec<(&str, &Activity)>> = BTreeMap::new();
        for (node, device, activity) in active.iter().filter(|(_, device, _)| !device.contains("cpu")) {
            accelerators.entry(device).or_default().push((nodes.name(*node), activity));
        }
        for (device, users) in accelerators {
            let pid = pids.nth(1).unwrap_or(1) - 1;
            trace.process(pid, format!("mem usage on:{prefix}{device}"));
            trace.process(pid + 1, format!("mem usage on:{prefix}{device} allocations"));
            plot_memory(&mut trace, pid, &users);
        }
    }
    Ok(trace.finish())
}

fn plot_memory(trace: &mut Trace, pid: usize, users: &[(&str, &Activity)]) {
    let in_use: BTreeMap<i64, i64> = users.iter().flat_map(|(_, activity)| activity.in_use.iter().copied()).collect();
    let mut last = 0;
    for (ts, mut bytes) in in_use {
        if ts - last < MEMORY_SPACING_MICROS {
            continue;
        }
        last = ts;
        let counter = |pid, name, args| json!({"ph": "C", "cat": "Memory", "name": name, "pid": pid, "tid": 0, "ts": ts, "args": args});
        trace.add(counter(pid, "Allocated Bytes", json!({"Allocator Bytes in Use": bytes})));

        let held = |activity: &Activity| {
            let persistent = activity.persistent.values().copied().max().unwrap_or(0);
            activity.changes.range(..ts).fold(persistent, |held, (_, &change)| held.saturating_add(change))
        };
        let mut holders: Vec<(i64, &str)> =
            users.iter().map(|(name, activity)| (held(activity), *name)).filter(|(held, _)| *held > 0).collect();
        holders.sort_unstable_by_key(|&(held, name)| (std::cmp::Reverse(held), name));
        let slot = |place: usize| format!("Top Allocation {place:02}");
        let (mut args, mut place) =
            ((1..TOP_ALLOCATIONS).map(|place| (slot(place), "N/A".into())).collect::<serde_json::Map<_, _>>(), 0);
        for (held, name) in holders {
            if held <= bytes && place < TOP_ALLOCATIONS {
                args.insert(slot(place), format!("{} MB from {name}", megabytes(held)).into());
                (place, bytes) = (place + 1, bytes - held);
            }
        }
        args.insert("Not Displayed".into(), format!("{:.2} MB", bytes as f64 / 1e6).into());
        trace.add(counter(pid + 1, "Top Allocations", args.into()));
    }
}

/// As C's `%g` prints it.
fn megabytes(bytes: i64) -> String {
    let value = significant(bytes as f64 / 1e6);
    if (1e-4..1e6).contains(&value) { value.to_string() } else { format!("{value:e}").replace("e-", "e-0") }
}
