//! How much a timeline was asked to do: its calls and their shapes. That tells more work from a slow device.

use std::{cmp::Reverse, collections::BTreeMap};

use fleetprof_common::{
    Counts, Field, HostTime, Kind, LaneKind, LinkId, Span, SpanId, StepId, StringId, TimeRange, TimelineId, stats,
};
use fleetprof_files::Result;
use foldhash::HashMap;
use serde_json::Value;

use super::side::Side;
use crate::model::Cohort;

const FIELDS: &[Field] = {
    use Field::*;
    &[Node, Step, Kind, Counts, Lane, Start, Duration, SelfTime, Id, Parent, Link, Shapes, FloatOps]
};
/// Runs are slower throughout if this share of them have the next share of their mean slowdown.
const STEADY_SHARE_OF_RUNS: f64 = 0.8;
const STEADY_SHARE_OF_SLOWDOWN: f64 = 1.0 / 3.0;
/// Of different ops that each ran once, it takes this many to make a sample.
const LEAST_SINGLE_RUNS: usize = 8;

/// The calls of one op, or of a kernel whose op is not known. Each figure is for one step.
#[derive(Debug, Clone, Copy, Default)]
struct Calls {
    count: f64,
    /// Their flops, or else the elements of their inputs. A call with neither counts as 1.
    size: f64,
    ns: f64,
    /// The part of that time whose calls have shapes.
    shaped_ns: f64,
}

#[derive(Default)]
pub(super) struct Load<'a> {
    calls: BTreeMap<&'a str, Calls>,
    /// By kernel or op: the time of each run, in order.
    runs_ns: BTreeMap<&'a str, Vec<f64>>,
    steps: f64,
}

/// One load beside others. Each figure is for one step.
#[derive(Debug, Clone, Default)]
pub(super) struct Growth {
    /// The time that its extra calls and larger shapes would take at the peers' speed, and that as a share of theirs.
    pub(super) explained_ns: f64,
    pub(super) share: f64,
    pub(super) calls: f64,
    pub(super) peer_calls: f64,
    /// The kernels or ops that those calls run. A loop is one call, however often it goes round.
    pub(super) runs: f64,
    pub(super) peer_runs: f64,
    /// Whether the trace has the shapes behind most of its time.
    pub(super) has_shapes: bool,
    /// The op that explains most.
    pub(super) op: Option<String>,
    /// The excess of those ops that are slower in nearly all their runs.
    pub(super) steady_excess_ns: f64,
}

/// Of a tensor's shape, or of a list of them.
fn elements(shape: &Value) -> f64 {
    match shape.as_array().map(Vec::as_slice) {
        Some(sizes @ [Value::Number(_), ..]) => sizes.iter().map(|size| size.as_f64().unwrap_or(0.0).abs()).product(),
        Some(shapes) => shapes.iter().map(elements).sum(),
        None => 0.0,
    }
}

/// What a load keeps of a span.
#[derive(Clone, Copy)]
struct Run<'a> {
    name: &'a str,
    start: HostTime,
    ns: f64,
    link: LinkId,
    /// None if the trace has no shapes for it.
    size: Option<f64>,
}

/// The outermost ops that run other ops, as a compiled loop does.
struct Loops<'a> {
    ranges: Vec<TimeRange>,
    /// By op: the place of the one in which it ran last.
    last_seen: HashMap<&'a str, usize>,
}

impl<'a> Loops<'a> {
    fn new(mut ranges: Vec<TimeRange>) -> Self {
        ranges.sort_by_key(|range| (range.start, Reverse(range.end)));
        ranges.dedup_by(|next, kept| next.end <= kept.end);
        Self { ranges, last_seen: HashMap::default() }
    }

    /// Whether the op has run before in the loop that began last. A loop's span may end after its first rounds, where
    /// the runtime hands the rest to other threads. Runs must come in order.
    fn repeats(&mut self, name: &'a str, start: HostTime) -> bool {
        let Some(place) = self.ranges.partition_point(|range| range.start <= start).checked_sub(1) else {
            return false;
        };
        let has_run = self.last_seen.get(name) == Some(&place);
        if start < self.ranges[place].end {
            self.last_seen.insert(name, place);
        }
        has_run
    }
}

impl<'a> Load<'a> {
    /// The kernels of a member's device in some of the cohort's steps. For `Side::Cpu`, or without a device, the ops.
    pub(super) fn read(cohort: &Cohort<'a>, member: TimelineId, steps: &[usize], side: Side) -> Result<Self> {
        let profile = cohort.job.profile;
        let timeline = &cohort.job.timelines[member];
        let worker = &profile.workers[timeline.worker];
        let device = timeline.device.filter(|_| side != Side::Cpu);
        // Launching an op takes as long whatever its shapes are.
        let ignores_shapes = device.is_none() && timeline.device.is_some();
        let numbers: Vec<i64> = steps.iter().map(|&step| cohort.numbers[step]).collect();
        let is_wanted =
            |id: StepId| id.step().is_some_and(|at| numbers.binary_search(&worker.steps[at].number).is_ok());
        let wanted: Vec<bool> = StepId::all(worker.steps.len() + 1).map(is_wanted).collect();

        let mut sizes = HashMap::<StringId, f64>::default();
        let mut run_of = |span: &Span| {
            let count = || serde_json::from_str(worker.string(span.shapes)).map_or(0.0, |shapes| elements(&shapes));
            let size = match span.float_ops {
                1.. => span.float_ops as f64,
                _ => *sizes.entry(span.shapes).or_insert_with(count),
            };
            Run {
                name: &worker.nodes[span.node].definition.name,
                start: span.start,
                ns: span.self_ns as f64,
                link: span.link,
                size: (size > 0.0 && size.is_finite() && !ignores_shapes).then_some(size),
            }
        };
        let mut runs = Vec::new();
        let mut wrappers = Vec::new();
        let mut shaped_ops = HashMap::<SpanId, Run>::default();
        let mut launching_ops = HashMap::<LinkId, SpanId>::default();
        profile.scan(timeline.worker, Some(FIELDS), Some(&wanted), |spans| {
            for span in spans.rows.iter().filter(|span| wanted[span.step]) {
                let lane = &worker.lanes[span.lane];
                let is_work = matches!(span.kind, Kind::Op | Kind::Kernel | Kind::Copy | Kind::Callback)
                    && span.counts != Counts::Presence;
                let is_judged = match lane.kind {
                    LaneKind::Stream => device == Some(lane.device.unwrap_or_default()),
                    kind => kind == LaneKind::Thread && device.is_none(),
                };
                match lane.kind {
                    _ if is_judged && is_work => runs.push(run_of(span)),
                    _ if is_judged && span.kind == Kind::Wrapper => {
                        wrappers.push(TimeRange { start: span.start, end: span.end() })
                    }
                    LaneKind::Thread if is_work && span.id != SpanId::NONE => {
                        shaped_ops.extend(Some(run_of(span)).filter(|op| op.size.is_some()).map(|op| (span.id, op)))
                    }
                    LaneKind::Thread if span.kind == Kind::Launch && span.link != LinkId::NONE => {
                        launching_ops.insert(span.link, span.parent);
                    }
                    _ => {}
                }
            }
        })?;

        runs.sort_by_key(|run| run.start);
        let mut load = Self { steps: steps.len().max(1) as f64, ..Self::default() };
        let mut last_op = SpanId::NONE;
        let mut loops = Loops::new(wrappers);
        for run in runs {
            // Other shapes may select another kernel, so a kernel counts for its op. One op's kernels are one call.
            let op = launching_ops.get(&run.link).and_then(|&id| Some((id, *shaped_ops.get(&id)?)));
            let is_new_call = op.is_none_or(|(id, _)| std::mem::replace(&mut last_op, id) != id);
            let call = op.map_or(run, |(_, op)| op);
            load.add(run, call, is_new_call && !loops.repeats(call.name, run.start));
        }
        Ok(load)
    }

    fn add(&mut self, run: Run<'a>, call: Run<'a>, is_new_call: bool) {
        self.runs_ns.entry(run.name).or_default().push(run.ns);
        let calls = self.calls.entry(call.name).or_default();
        calls.ns += run.ns / self.steps;
        if call.size.is_some() {
            calls.shaped_ns += run.ns / self.steps;
        }
        if is_new_call {
            calls.count += 1.0 / self.steps;
            calls.size += call.size.unwrap_or(1.0) / self.steps;
        }
    }

    fn total(&self, figure: fn(&Calls) -> f64) -> f64 {
        self.calls.values().map(figure).sum()
    }

    fn run_count(&self) -> f64 {
        self.runs_ns.values().map(Vec::len).sum::<usize>() as f64 / self.steps
    }

    pub(super) fn growth_over(&self, peers: &[Load]) -> Growth {
        let mut usual = BTreeMap::<&str, Calls>::new();
        for (&name, calls) in peers.iter().flat_map(|peer| &peer.calls) {
            let mean = usual.entry(name).or_default();
            mean.size += calls.size / peers.len() as f64;
            mean.ns += calls.ns / peers.len() as f64;
        }
        let calls = self.total(|calls| calls.count);
        let peer_calls = stats::mean(peers.iter().map(|peer| peer.total(|calls| calls.count)));
        // As many calls under other names are the same work, as on another model of device.
        let counts_other_ops = calls.round() > peer_calls.round();
        let explained_ns = |name: &str, own: &Calls| match usual.get(name) {
            Some(usual) if usual.size > 0.0 => usual.ns * (own.size / usual.size - 1.0),
            _ if counts_other_ops => own.ns,
            _ => 0.0,
        };
        let by_op = || self.calls.iter().map(|(&name, own)| (name, explained_ns(name, own)));
        let lacking = usual.iter().filter(|(name, _)| counts_other_ops && !self.calls.contains_key(*name));
        let explained_ns = by_op().map(|(_, ns)| ns).sum::<f64>() - lacking.map(|(_, calls)| calls.ns).sum::<f64>();
        Growth {
            explained_ns,
            share: explained_ns / usual.values().map(|calls| calls.ns).sum::<f64>().max(1.0),
            calls,
            peer_calls,
            runs: self.run_count(),
            peer_runs: stats::mean(peers.iter().map(Load::run_count)),
            has_shapes: 2.0 * self.total(|calls| calls.shaped_ns) > self.total(|calls| calls.ns),
            op: by_op().max_by(|(_, a), (_, b)| a.total_cmp(b)).map(|(name, _)| name.into()),
            steady_excess_ns: self.steady_excess_ns(peers),
        }
    }

    /// Compares each run with the peers' runs in the same place.
    fn steady_excess_ns(&self, peers: &[Load]) -> f64 {
        let mut excess_ns = 0.0;
        let mut single_runs = Vec::new();
        for (name, own) in &self.runs_ns {
            let theirs: Vec<_> =
                peers.iter().filter_map(|peer| peer.runs_ns.get(name)).filter(|runs| runs.len() == own.len()).collect();
            let pair = |(place, &own_ns): (usize, &f64)| Pair {
                own_ns,
                usual_ns: stats::median(theirs.iter().map(|runs| runs[place])),
            };
            let pairs: Vec<Pair> = own.iter().enumerate().filter(|_| !theirs.is_empty()).map(pair).collect();
            match pairs[..] {
                [only] => single_runs.push(only),
                _ => excess_ns += excess_if_steady_ns(&pairs),
            }
        }
        if single_runs.len() >= LEAST_SINGLE_RUNS {
            excess_ns += excess_if_steady_ns(&single_runs);
        }
        excess_ns / self.steps
    }
}

#[derive(Clone, Copy)]
struct Pair {
    own_ns: f64,
    usual_ns: f64,
}

/// A slow device slows every run. A long batch or a hiccup slows a few. Runs count by their length.
fn excess_if_steady_ns(pairs: &[Pair]) -> f64 {
    let usual_ns: f64 = pairs.iter().map(|pair| pair.usual_ns).sum();
    let excess_ns = pairs.iter().map(|pair| pair.own_ns).sum::<f64>() - usual_ns;
    let least_factor = 1.0 + STEADY_SHARE_OF_SLOWDOWN * excess_ns / usual_ns.max(1.0);
    let slower = pairs.iter().filter(|pair| pair.own_ns > least_factor * pair.usual_ns);
    let is_steady = slower.map(|pair| pair.usual_ns).sum::<f64>() >= STEADY_SHARE_OF_RUNS * usual_ns;
    if is_steady { excess_ns.max(0.0) } else { 0.0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One step of runs, each with its name, time and size.
    fn load(runs: &[(&'static str, f64, Option<f64>)]) -> Load<'static> {
        let mut load = Load { steps: 1.0, ..Load::default() };
        for &(name, ns, size) in runs {
            let run = Run { name, start: HostTime::UNKNOWN, ns, link: LinkId::NONE, size };
            load.add(run, run, true);
        }
        load
    }

    #[test]
    fn larger_shapes_and_more_calls_explain_time_and_a_slow_device_does_not() {
        let peers = [load(&[("mm", 100.0, Some(8.0)), ("add", 10.0, None)])];
        let explained_ns = |runs: &[_]| load(runs).growth_over(&peers).explained_ns;
        assert_eq!(explained_ns(&[("mm", 150.0, Some(8.0)), ("add", 15.0, None)]), 0.0);
        assert_eq!(explained_ns(&[("mm", 150.0, Some(12.0)), ("add", 15.0, None)]), 50.0);
        assert_eq!(explained_ns(&[("mm", 100.0, Some(8.0)), ("add", 10.0, None), ("sort", 70.0, None)]), 70.0);
        assert_eq!(explained_ns(&[("mm", 100.0, Some(8.0)), ("older_add", 70.0, None)]), 0.0);
    }

    #[test]
    fn four_runs_in_five_must_be_slower() {
        let peers = [load(&[("mm", 10.0, None); 10])];
        let steady_ns = |slow: usize| {
            let runs: Vec<_> = (0..10).map(|run| ("mm", if run < slow { 15.0 } else { 10.0 }, None)).collect();
            load(&runs).growth_over(&peers).steady_excess_ns
        };
        assert_eq!([steady_ns(7), steady_ns(8)], [0.0, 40.0]);
    }

    #[test]
    fn an_op_counts_once_in_each_run_of_a_loop() {
        let at = HostTime::from_unix_ns;
        let range = |(start, end)| TimeRange { start: at(start), end: at(end) };
        let mut loops = Loops::new([(12, 14), (10, 20), (30, 40)].map(range).into());
        let repeats = [1, 2, 11, 13, 19, 31, 32, 41].map(|start| loops.repeats("mm", at(start)));
        assert_eq!(repeats, [false, false, false, true, true, false, true, true]);
        assert_eq!([42, 43].map(|start| loops.repeats("add", at(start))), [false; 2]);
    }

    #[test]
    fn lists_of_tensors_and_scalars_have_their_elements() {
        assert_eq!(elements(&serde_json::json!([[2, 3], [], [[4], [5, 2]]])), 20.0);
    }
}
