//! Turns the cohort's lanes and calls into the replay's graph.

use std::ops::Range;

use fleetprof_common::{
    CallId, CollectiveId, HostTime, TimeRange, TimelineId, WorkerId,
    collectives::{CallRef, Flow},
};
use foldhash::HashMap;

use super::graph::{Cost, Graph, GraphBuilder, Point};
use crate::model::{
    action::{Action, LaunchId, SyncId},
    cohort::Cohort,
    step::{LaneStep, TimedStep},
    timeline::Timeline,
};

/// Consecutive entries of a step's work.
pub(super) struct Piece {
    pub(super) member: TimelineId,
    pub(super) step: u32,
    pub(super) first: u32,
    pub(super) end: u32,
}

/// One member's way through a run of steps.
pub(super) struct MemberRun {
    pub(super) begin: Point,
    pub(super) end: Point,
}

pub(super) struct Built {
    pub(super) graph: Graph,
    pub(super) pieces: Vec<Piece>,
    /// By run of consecutive steps, then by member.
    pub(super) runs: Vec<Vec<MemberRun>>,
}

#[derive(Clone, Copy)]
struct CallPoints {
    /// When all that it needs on its own timeline is there.
    ready: Point,
    start: Point,
    end: Point,
}

/// Builds one run of consecutive steps.
struct RunBuilder<'a> {
    cohort: &'a Cohort<'a>,
    steps: Range<usize>,
    graph: &'a mut GraphBuilder,
    pieces: &'a mut Vec<Piece>,
    calls: HashMap<CallRef, CallPoints>,
    /// When all devices of a worker have reached a sync.
    syncs: HashMap<(WorkerId, SyncId), Point>,
    /// Those of the member that is being built.
    launches: HashMap<LaunchId, Point>,
}

/// Steps that were not compared may lie between two runs, so each is replayed on its own.
fn runs(cohort: &Cohort) -> Vec<Range<usize>> {
    let follows = |step: usize| {
        cohort.numbers[step - 1].checked_add(1) == Some(cohort.numbers[step])
            && cohort.members.iter().all(|&member| cohort.step(member, step).before_first_span_ns.is_some())
    };
    let mut runs = Vec::<Range<usize>>::new();
    for step in cohort.all_steps() {
        match runs.last_mut() {
            Some(run) if follows(step) => run.end = step + 1,
            _ => runs.push(step..step + 1),
        }
    }
    runs
}

pub(super) fn build(cohort: &Cohort) -> Built {
    let mut graph = GraphBuilder::new();
    let mut pieces = Vec::new();
    let mut built_runs = Vec::new();
    for steps in runs(cohort) {
        let builder = RunBuilder {
            cohort,
            steps,
            graph: &mut graph,
            pieces: &mut pieces,
            calls: HashMap::default(),
            syncs: HashMap::default(),
            launches: HashMap::default(),
        };
        built_runs.push(builder.build());
    }
    Built { graph: graph.finish(), pieces, runs: built_runs }
}

impl<'a> RunBuilder<'a> {
    fn timeline(&self, member: TimelineId) -> &'a Timeline {
        &self.cohort.job.timelines[member]
    }

    /// On the member's own clock.
    fn range(&self, member: TimelineId) -> TimeRange {
        let last = self.cohort.step(member, self.steps.end - 1);
        TimeRange { start: self.cohort.step(member, self.steps.start).start, end: last.start + last.duration_ns }
    }

    fn build(mut self) -> Vec<MemberRun> {
        let members = &self.cohort.members;
        let begin_of = |member: TimelineId| self.timeline(member).aligned(self.range(member).start);
        let share_a_clock = members.iter().all(|&member| self.timeline(member).clock.is_some());
        let first_begin = members.iter().map(|&member| begin_of(member)).min().filter(|_| share_a_clock);
        let late_ns: Vec<i64> =
            members.iter().map(|&member| first_begin.map_or(0, |first| begin_of(member) - first)).collect();
        let runs = members.iter().zip(late_ns).map(|(&member, late_ns)| self.add_member(member, late_ns)).collect();
        self.join_calls();
        runs
    }

    fn add_member(&mut self, member: TimelineId, late_ns: i64) -> MemberRun {
        let timeline = self.timeline(member);
        let range = self.range(member);
        let late = Cost::LateBegin { ns: late_ns as f64 };
        let begin = self.graph.after(Point::ORIGIN, late, timeline.aligned(range.start));
        let run = MemberRun { begin, end: self.graph.point(timeline.aligned(range.end)) };
        self.add_calls(member, &run);
        // The CPU comes first, since the device's lane refers to its launches.
        self.launches.clear();
        self.add_lane(member, &run, |step| step.cpu_lane.as_ref());
        self.add_lane(member, &run, |step| Some(&step.lane));
        run
    }

    /// An instant that nothing within the run decides, such as one before it.
    fn fixed_edge(&mut self, member: TimelineId, run: &MemberRun, time: HostTime, to: Point) {
        let ns = (time - self.range(member).start) as f64;
        self.graph.edge(run.begin, to, Cost::Delay { ns });
    }

    fn call(&self, timeline: TimelineId, call: CallId) -> Option<CallPoints> {
        self.calls.get(&CallRef { timeline, call }).copied()
    }

    /// Those that start in the run, and those of the step before that are still under way.
    fn add_calls(&mut self, member: TimelineId, run: &MemberRun) {
        let timeline = self.timeline(member);
        let range = self.range(member);
        let steps_before = &timeline.steps[..timeline.steps.partition_point(|step| step.start < range.start)];
        let earlier = steps_before.last().into_iter().flat_map(TimedStep::calls);
        let under_way = earlier.filter(|&call| timeline.caller.calls[call].end > range.start);
        let in_run = self.cohort.steps_of(member)[self.steps.clone()].iter().flat_map(|step| step.calls());
        for call in under_way.chain(in_run) {
            let own = timeline.caller.calls[call].range();
            let queueing = timeline.queueing[call];
            let call_ref = CallRef { timeline: member, call };
            let measured = timeline.call_range(call);
            let ready = self.graph.point(measured.start);
            let start = self.graph.after(ready, Cost::Delay { ns: queueing.delay_ns as f64 }, measured.start);
            let end = self.graph.after(start, Cost::Transfer { call: call_ref, after_members: false }, measured.end);
            if own.start < range.start {
                self.fixed_edge(member, run, own.start, start);
            }
            for ahead in queueing.behind.into_iter().chain(queueing.chained_to) {
                if let Some(ahead) = self.call(member, ahead) {
                    self.graph.edge(ahead.end, ready, Cost::NONE);
                }
            }
            if own.end <= range.end {
                self.graph.edge(end, run.end, Cost::NONE);
            }
            self.calls.insert(call_ref, CallPoints { ready, start, end });
        }
    }

    fn add_lane(&mut self, member: TimelineId, run: &MemberRun, lane_of: fn(&TimedStep) -> Option<&LaneStep>) {
        let timeline = self.timeline(member);
        let Some(first) = lane_of(self.cohort.step(member, self.steps.start)) else { return };
        let mut now = self.graph.point(timeline.aligned(first.start));
        self.fixed_edge(member, run, first.start, now);
        for step in self.steps.clone() {
            let Some(lane) = lane_of(self.cohort.step(member, step)) else { continue };
            let mut done = lane.work.start;
            for mark in &lane.marks {
                now = self.add_work(now, member, step, done..mark.work_before, mark.time);
                done = mark.work_before;
                now = self.add_action(now, member, mark.action, mark.time);
            }
            now = self.add_work(now, member, step, done..lane.work.end, lane.end);
        }
        self.graph.edge(now, run.end, Cost::NONE);
    }

    /// Returns the point at which the work is done.
    fn add_work(&mut self, now: Point, member: TimelineId, step: usize, work: Range<u32>, done: HostTime) -> Point {
        if work.is_empty() {
            return now;
        }
        let cost = Cost::Work { piece: self.pieces.len() as u32 };
        self.pieces.push(Piece { member, step: step as u32, first: work.start, end: work.end });
        self.graph.after(now, cost, self.timeline(member).aligned(done))
    }

    fn sync(&mut self, member: TimelineId, sync: SyncId) -> Point {
        let timeline = self.timeline(member);
        let done = timeline.aligned(timeline.syncs[sync.0 as usize].wait().end);
        *self.syncs.entry((timeline.worker, sync)).or_insert_with(|| self.graph.point(done))
    }

    /// Returns the point from which the lane goes on. What lies outside the run holds nothing up.
    fn add_action(&mut self, now: Point, member: TimelineId, action: Action, time: HostTime) -> Point {
        let awaited = match action {
            Action::AwaitCall(call) => self.call(member, call).map(|call| (call.end, Cost::NONE)),
            Action::AwaitLaunch(launch) => self.launches.get(&launch).map(|&launched| (launched, Cost::NONE)),
            Action::AwaitDevices(sync) => Some((self.sync(member, sync), Cost::Sync { member, sync })),
            Action::Issue(call) => {
                if let Some(call) = self.call(member, call) {
                    self.graph.edge(now, call.ready, Cost::NONE);
                }
                None
            }
            Action::Reach(sync) => {
                let reached = self.sync(member, sync);
                self.graph.edge(now, reached, Cost::NONE);
                None
            }
            Action::Launch(launch) => {
                self.launches.insert(launch, now);
                None
            }
        };
        let Some((awaited, cost)) = awaited else { return now };
        let next = self.graph.after(now, Cost::NONE, self.timeline(member).aligned(time));
        self.graph.edge(awaited, next, cost);
        next
    }

    fn join_calls(&mut self) {
        let job = self.cohort.job;
        let collective_of = |call: &CallRef| job.timelines[call.timeline].timings[call.call].collective;
        let mut collectives: Vec<CollectiveId> = self.calls.keys().filter_map(collective_of).collect();
        collectives.sort_unstable();
        collectives.dedup();
        for id in collectives {
            let members = &job.collectives[id].members;
            let start_of = |call: &CallRef| job.timelines[call.timeline].call_range(call.call).start;
            let mut present: Vec<(CallRef, CallPoints)> =
                members.iter().filter_map(|call| Some((*call, *self.calls.get(call)?))).collect();
            present.sort_by_key(|(call, _)| start_of(call));
            let Some(last_start) = members.iter().map(start_of).max() else { continue };
            let Some((last_present, last_points)) = present.last() else { continue };
            // The wait for a member that is not replayed stays as it was.
            let for_absent = Cost::Delay { ns: (last_start - start_of(last_present)) as f64 };
            let all_started = self.graph.after(last_points.start, for_absent, last_start);
            for &(call, points) in &present {
                self.graph.edge(points.start, all_started, Cost::NONE);
                let timeline = &job.timelines[call.timeline];
                let transfer = Cost::Transfer { call, after_members: true };
                if timeline.timings[call.call].waits_for_all {
                    self.graph.edge(all_started, points.end, transfer);
                } else if timeline.caller.calls[call.call].flow != Flow::Rooted {
                    // A batch of sends and receives that ends early has waited for the last member to begin by then.
                    let end = timeline.call_range(call.call).end;
                    let begun = &present[..present.partition_point(|(other, _)| start_of(other) <= end)];
                    if let Some((_, awaited)) = begun.last() {
                        self.graph.edge(awaited.start, points.end, transfer);
                    }
                }
            }
        }
    }
}
