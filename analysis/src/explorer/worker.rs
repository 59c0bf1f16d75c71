//! One worker's steps, and one step's ops beside its peers'.

use fleetprof_common::{Caveat, TimelineId, caveat};
use fleetprof_store::Selection;
use foldhash::HashMap;
use serde::Serialize;
use ts_rs::TS;

use super::{
    heat,
    parameters::Parameters,
    session::{JobWorker, LoadedSession, as_array},
};
use crate::{
    error::{Absent, QueryError},
    model::{Activity, Parts, TimedStep, Work},
    short_names,
};

const MOST_STEPS: usize = 400;
const MOST_OPS: usize = 2000;
/// An op comes first if it takes longer than on the peers by one part in this many of the step.
const NOTABLE_PART: i64 = 100;
const SAMPLED_PEERS: usize = 32;

#[derive(Serialize, TS)]
pub(crate) struct WorkerAnswer {
    worker: JobWorker,
    /// Those around the chosen one.
    steps: Vec<WorkerStep>,
    /// The chosen step.
    step: i64,
    /// Those with a notable excess over the peers first, and then the longest. Only the device's, if `cpu_ops` has the CPU's.
    ops: Vec<StepOp>,
    /// Those of a CPU that feeds a device. They run beside `ops`, and delay the step only while the device is idle.
    cpu_ops: Vec<StepOp>,
    ops_left_out: usize,
    peer_parts: Option<[i64; 5]>,
    #[serde(serialize_with = "caveat::as_sentences")]
    #[ts(type = "string[]")]
    caveats: Vec<Caveat>,
}

#[derive(Serialize, TS)]
struct WorkerStep {
    step: i64,
    start_ns: i64,
    duration_ns: i64,
    parts: [i64; 5],
}

#[derive(Serialize, TS)]
struct StepOp {
    name: String,
    short_name: String,
    kind: StepOpKind,
    ns: i64,
    peers_ns: Option<i64>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, TS)]
#[serde(rename_all = "snake_case")]
enum StepOpKind {
    Op,
    Input,
    Gap,
}

pub(super) fn answer(
    session: &LoadedSession,
    selection: &Selection,
    parameters: &Parameters,
) -> Result<WorkerAnswer, QueryError> {
    let id = session.check_id(parameters.number("id")?.unwrap_or(0))?;
    let member = &session.members[id];
    let steps = &member.timeline.steps;
    let worker = member.label.clone();
    let chosen = match parameters.number("step")? {
        Some(step) => steps.iter().position(|it| it.number == step).ok_or(Absent::Step { worker, step })?,
        None => slowest_step(session, id).ok_or(Absent::TimedStep { worker })?,
    };
    let step = &steps[chosen];

    let others = member.peers.iter().filter(|&&peer| peer != id);
    let sample = others.step_by(member.peers.len().div_ceil(SAMPLED_PEERS).max(1));
    let peer_steps: Vec<&TimedStep> =
        sample.filter_map(|&peer| session.members[peer].step_numbered(step.number)).collect();
    let (mut ops, mut cpu_ops) = if member.timeline.has_cpu_lane() {
        let on_device = compare_ops(step, &peer_steps, |step| device_rows(session, step));
        (on_device, compare_ops(step, &peer_steps, |step| rows(session, step, |activity| !is_on_device(activity))))
    } else {
        (compare_ops(step, &peer_steps, |step| rows(session, step, |_| true)), Vec::new())
    };
    let ops_left_out = ops.len().saturating_sub(MOST_OPS) + cpu_ops.len().saturating_sub(MOST_OPS);
    ops.truncate(MOST_OPS);
    cpu_ops.truncate(MOST_OPS);

    let first_listed = chosen.saturating_sub(MOST_STEPS / 2).min(steps.len().saturating_sub(MOST_STEPS));
    let listed = steps.iter().skip(first_listed).take(MOST_STEPS).map(|step| WorkerStep {
        step: step.number,
        start_ns: session.instant_ns(member, step.start),
        duration_ns: step.duration_ns,
        parts: as_array(step.parts),
    });
    let peer_parts = Parts::mean(peer_steps.iter().map(|step| step.parts)).rounded();
    Ok(WorkerAnswer {
        worker: session.describe(id),
        steps: listed.collect(),
        step: step.number,
        ops,
        cpu_ops,
        ops_left_out,
        peer_parts: (!peer_steps.is_empty()).then(|| as_array(peer_parts)),
        caveats: selection.caveats.clone(),
    })
}

/// Its place among the member's steps.
fn slowest_step(session: &LoadedSession, id: TimelineId) -> Option<usize> {
    let times = heat::own_times(session, &[id]).pop()?;
    (0..times.len()).max_by_key(|&step| times[step])
}

/// The row that some work counts in. Time in collectives has none, since it is not the worker's own.
fn row_of<'a>(session: &'a LoadedSession, work: &Work) -> Option<(&'a str, StepOpKind)> {
    Some(match work.key.activity {
        activity if activity.is_op() || activity == Activity::Sync => {
            (session.op_names[work.key.op].as_str(), StepOpKind::Op)
        }
        Activity::Input => ("(waiting for input)", StepOpKind::Input),
        Activity::BeforeFirstOp => ("(untraced, before the first op)", StepOpKind::Gap),
        Activity::BetweenOps => ("(untraced, between ops)", StepOpKind::Gap),
        Activity::Compile => ("(compiling)", StepOpKind::Gap),
        Activity::Checkpoint => ("(saving a checkpoint)", StepOpKind::Gap),
        _ => return None,
    })
}

/// Some of a row's time in one step.
struct Entry<'a> {
    row: (&'a str, StepOpKind),
    ns: f64,
}

fn is_on_device(activity: Activity) -> bool {
    matches!(activity, Activity::Compute | Activity::Copy | Activity::DeviceGap)
}

fn rows<'a>(session: &'a LoadedSession, step: &TimedStep, includes: impl Fn(Activity) -> bool) -> Vec<Entry<'a>> {
    let work = step.work.iter().filter(|work| includes(work.key.activity));
    work.filter_map(|work| Some(Entry { row: row_of(session, &work)?, ns: work.ns })).collect()
}

/// The device's ops, and the time that it stood idle for no other worker's sake.
fn device_rows<'a>(session: &'a LoadedSession, step: &TimedStep) -> Vec<Entry<'a>> {
    let mut entries = rows(session, step, is_on_device);
    entries.push(Entry {
        row: ("(device idle, until its input comes)", StepOpKind::Input),
        ns: step.parts.input_ns as f64,
    });
    entries.push(Entry { row: ("(device idle)", StepOpKind::Gap), ns: step.parts.idle_ns as f64 });
    entries.retain(|entry| entry.ns > 0.0);
    entries
}

#[derive(Default)]
struct RowTimes {
    own_ns: f64,
    peers_ns: f64,
}

fn compare_ops<'a>(
    step: &TimedStep,
    peer_steps: &[&TimedStep],
    entries: impl Fn(&TimedStep) -> Vec<Entry<'a>>,
) -> Vec<StepOp> {
    let mut rows = HashMap::<(&str, StepOpKind), RowTimes>::default();
    for entry in entries(step) {
        rows.entry(entry.row).or_default().own_ns += entry.ns;
    }
    for entry in peer_steps.iter().flat_map(|step| entries(step)) {
        rows.entry(entry.row).or_default().peers_ns += entry.ns / peer_steps.len() as f64;
    }
    let short_names = short_names::of_long(rows.keys().map(|&(name, _)| name));
    let ops = rows.iter().zip(short_names).map(|((&(name, kind), times), short_name)| StepOp {
        name: name.into(),
        short_name,
        kind,
        ns: times.own_ns as i64,
        peers_ns: (!peer_steps.is_empty()).then_some(times.peers_ns as i64),
    });
    let mut ops: Vec<StepOp> = ops.collect();
    let notable_ns = step.duration_ns / NOTABLE_PART;
    let weight = |op: &StepOp| (Some(op.ns - op.peers_ns.unwrap_or(0)).filter(|&ns| ns > notable_ns), op.ns);
    ops.sort_by(|a, b| weight(b).cmp(&weight(a)).then_with(|| (&a.name, a.kind).cmp(&(&b.name, b.kind))));
    ops
}
