//! The timeline of the graph view: each run of the shown nodes in one step, the data that crosses devices, and the
//! accelerators' memory.

use std::collections::BTreeMap;

use fleetprof_files::Result;
use fleetprof_vocabulary::placement;
use foldhash::HashMap;

use super::{
    activity::{self, Activity, Run},
    memory,
    trace::{Args, Event, FlowPoint, Trace},
};
use crate::{nodes::Nodes, profile_pb::key_prefix, views::row::Row};

/// A run, and where it was drawn.
#[derive(Clone, Copy)]
struct Drawn {
    run: Run,
    pid: usize,
    tid: usize,
}

/// By node: its runs on a CPU or GPU itself, and not on a stream. Arrows join those.
type Scheduled = HashMap<usize, Vec<Drawn>>;

pub(crate) fn of_step(rows: &[Row], nodes: &Nodes, step: i64) -> Result<Vec<u8>> {
    let workers = activity::read(rows, nodes, step)?;
    let mut trace = Trace::default();
    for (&worker, activities) in &workers {
        let prefix = if workers.len() > 1 { key_prefix(nodes.graph.profile(), worker) } else { String::new() };
        let scheduled = draw_runs(&mut trace, nodes, activities, &prefix);
        draw_flows(&mut trace, nodes, activities, &scheduled);
        memory::plot(&mut trace, nodes, activities, &prefix);
    }
    Ok(trace.finish())
}

/// Each device or stream is a process, with as many threads as it takes to keep its runs from overlapping.
fn draw_runs(trace: &mut Trace, nodes: &Nodes, activities: &[Activity], prefix: &str) -> Scheduled {
    let mut processes: BTreeMap<&str, (usize, Vec<Run>)> = BTreeMap::new();
    for (device, runs) in activities.iter().flat_map(|activity| &activity.runs) {
        let (_, all_runs) = processes.entry(device).or_insert_with(|| {
            let role = if device.contains("stream") { "execution" } else { "scheduling" };
            (trace.add_process(&format!("Op {role} threads: {prefix}{device}")), Vec::new())
        });
        all_runs.extend(runs);
    }
    let mut scheduled = Scheduled::default();
    for (device, (pid, mut runs)) in processes {
        runs.sort_by_key(|run| run.start);
        let is_stream = !placement::is_canonical(device);
        let mut thread_ends: Vec<i64> = Vec::new();
        for run in runs {
            let tid = thread_ends.iter().position(|&end| end <= run.start).unwrap_or(thread_ends.len());
            match thread_ends.get_mut(tid) {
                Some(end) => *end = run.end(),
                None => thread_ends.push(run.end()),
            }
            let name = nodes.name(run.node);
            let args = Args { name, op: None };
            trace.add(Event::Slice { cat: "Op", name, pid, tid, ts: run.start, dur: run.duration, args });
            if !is_stream {
                scheduled.entry(run.node).or_default().push(Drawn { run, pid, tid });
            }
        }
    }
    scheduled
}

/// An arrow from each input that ran on another device than its consumer.
fn draw_flows(trace: &mut Trace, nodes: &Nodes, activities: &[Activity], scheduled: &Scheduled) {
    for to in activities.iter().filter_map(|activity| scheduled.get(&activity.node)).flatten() {
        let inputs = nodes.inputs(to.run.node).filter_map(|input| scheduled.get(&input)).flatten();
        for from in inputs.filter(|from| from.pid != to.pid) {
            let name = &format!("{}_flow", nodes.name(from.run.node));
            let id = trace.new_flow_id();
            let start = FlowPoint { cat: "DataFlow", name, id, pid: from.pid, tid: from.tid, ts: from.run.end() };
            trace.add(Event::FlowStart(start));
            trace.add(Event::FlowStep(FlowPoint { pid: to.pid, tid: to.tid, ts: to.run.start, ..start }));
        }
    }
}
