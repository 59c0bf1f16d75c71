//! One worker's steps: its own work, and the points in it where it starts or awaits a collective.

use fleetprof_common::{Profile, Result, collectives::Caller};
use foldhash::HashMap;

use super::{
    bands::{Band, coarsen},
    device::DeviceTime,
    fragments::{Class, Fragment, within},
    layers::{self, Window},
    reading::{Reading, Size},
};

/// A shorter gap beside a running collective is the worker's own, unless the collective's end closes it.
const LEAST_WAIT_NS: i64 = 500_000;
const LEAST_CLOSED_WAIT_NS: i64 = 50_000;
const BANDS_IN_A_STEP: i64 = 1000;

/// A class of time, and for an op its index in [`Job::ops`](super::Job::ops).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub(crate) class: Class,
    pub(crate) op: u32,
}

/// The time of one key between two marks.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Work {
    pub(crate) key: Key,
    pub(crate) ns: f64,
    /// Its part of the key's time in the step.
    pub(crate) of_time: f32,
    /// Its part of the key's runs in the step. Untraced time has no runs, and this is then `of_time`.
    pub(crate) of_runs: f32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Act {
    /// The worker cannot go on until the call has ended.
    Await,
    /// The call's input is ready.
    Issue,
    Start,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Mark {
    pub(crate) act: Act,
    pub(crate) call: usize,
    /// How many entries of the step's work come before it.
    pub(crate) after: usize,
}

/// An untraced stretch between ops, and the entry of the step's work that holds it.
#[derive(Debug, Clone, Copy)]
pub(super) struct LongGap {
    pub(super) start: i64,
    pub(super) end: i64,
    /// The node of the span that ends it.
    pub(super) before: u32,
    work: usize,
    is_wait: bool,
}

#[derive(Debug, Default)]
pub(crate) struct StepActivity {
    pub(crate) number: i64,
    /// By the worker's clock.
    pub(crate) start_ns: i64,
    pub(crate) duration_ns: i64,
    /// How long it lasts before its first span. None if no traced step comes right before it.
    pub(crate) early_ns: Option<i64>,
    pub(crate) summed_op_ns: i64,
    /// By class. They add up to the duration.
    sums: [i64; Class::ALL.len()],
    /// The length and middle of its longest untraced stretch.
    pub(crate) longest_gap: (i64, i64),
    pub(super) long_gaps: Vec<LongGap>,
    /// Their kinds are classes. Empty unless it is to be drawn.
    pub(crate) bands: Vec<Band>,
    pub(crate) work: Vec<Work>,
    pub(crate) marks: Vec<Mark>,
    /// Where only collectives ran.
    pub(super) exposed: Vec<(i64, i64)>,
    /// By server and class.
    pub(crate) served: HashMap<(u16, Class), i64>,
}

impl StepActivity {
    pub(crate) fn sum(&self, class: Class) -> i64 {
        self.sums[class as usize]
    }

    pub(super) fn untraced_wait_ns(&self) -> i64 {
        self.long_gaps.iter().filter(|gap| gap.is_wait).map(|gap| gap.end - gap.start).sum()
    }

    pub(super) fn is_untraced_wait(&self, instant: i64) -> bool {
        self.long_gaps.iter().any(|gap| gap.is_wait && (gap.start..gap.end).contains(&instant))
    }
}

/// What held a call back on its own worker.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Queueing {
    /// The call before it on its stream or thread.
    pub(crate) behind: Option<usize>,
    /// From when it could have started until it did.
    pub(crate) delay_ns: i64,
    pub(crate) size: Size,
}

#[derive(Debug)]
pub(crate) struct Activity {
    /// Its index in the profile.
    pub(crate) worker: usize,
    pub(crate) steps: Vec<StepActivity>,
    pub(crate) caller: Caller,
    /// By call.
    pub(crate) queueing: Vec<Queueing>,
    pub(crate) device: Option<DeviceTime>,
    /// The tasks that it used, each with the bytes moved. The first stands for none.
    pub(crate) servers: Vec<(String, i64)>,
    pub(super) moved_servers: bool,
    pub(super) last_work_ns: i64,
    /// The first and last instants of its spans, by its clock.
    pub(crate) reach: Option<(i64, i64)>,
}

/// When each call's input was ready: the end of the last kernel launched before it, or its handing over to gloo.
fn issue_times(reading: &Reading) -> Vec<i64> {
    let launched =
        |(work, link): &(Fragment, i64)| Some((*reading.launches.get(link).filter(|_| *link != 0)?, work.end));
    let mut done: Vec<(i64, i64)> = reading.device.iter().filter_map(launched).collect();
    done.sort_unstable();
    (1..done.len()).for_each(|at| done[at].1 = done[at].1.max(done[at - 1].1));
    let mut on_cpu = HashMap::<u32, (usize, usize)>::default();
    reading
        .calls
        .iter()
        .filter(|it| !it.call.on_device)
        .for_each(|it| on_cpu.entry(it.call.step_id).or_default().1 += 1);
    let issues = reading.calls.iter().map(|found| {
        let step = found.call.step_id;
        let issue = if found.call.on_device {
            let launch = reading.launches.get(&found.link).filter(|_| found.link != 0);
            launch.map(|&launch| {
                done[..done.partition_point(|it| it.0 <= launch)].last().map_or(launch, |it| it.1.max(launch))
            })
        } else {
            let from = &reading.enqueues[reading.enqueues.partition_point(|it| it.0 < step)..];
            let (seen, calls) = on_cpu.entry(step).or_default();
            *seen += 1;
            (from.partition_point(|it| it.0 == step) == *calls).then(|| from[*seen - 1].1)
        };
        issue.unwrap_or(i64::MAX).min(found.call.start_ns)
    });
    issues.collect()
}

impl Activity {
    /// `ops` gives each node's index among the job's ops.
    pub(super) fn of(profile: &Profile, index: usize, ops: &[u32], with_bands: bool) -> Result<Self> {
        let (worker, mut reading) = (&profile.workers[index], Reading::of(profile, index)?);
        let moved_servers = layers::place_servers(&mut reading);
        let timeline = layers::lay(&mut reading, worker);
        let (windows, issues) = (layers::windows(&reading, worker), issue_times(&reading));

        let mut ends: Vec<(i64, i64)> = reading.calls.iter().map(|it| (it.call.end_ns, it.call.start_ns)).collect();
        ends.sort_unstable();
        // A call's end may be recorded a little after the worker has gone on.
        let is_wait = |stretch: &Fragment| {
            let closing = ends.get(ends.partition_point(|end| end.0 <= stretch.start));
            let closing = closing.filter(|end| end.0 <= stretch.end.saturating_add(stretch.len()));
            stretch.class == Class::Collective
                && (stretch.len() >= LEAST_WAIT_NS
                    || closing.is_some_and(|end| stretch.len() >= LEAST_CLOSED_WAIT_NS || end.1 >= stretch.start))
        };
        let waits: Vec<Fragment> = timeline.iter().copied().filter(is_wait).collect();

        let (mut marks, mut lanes, mut queueing) = (vec![Vec::new(); windows.len()], HashMap::default(), Vec::new());
        for (at, (found, issue)) in reading.calls.iter().zip(issues).enumerate() {
            let (start, end) = (found.call.start_ns, found.call.end_ns);
            let behind = lanes.insert(found.lane, at).filter(|&before: &usize| {
                // Clocks round, so a call may seem to start just before the one ahead of it has ended.
                reading.calls[before].call.end_ns <= start.saturating_add(LEAST_WAIT_NS)
                    && (found.call.on_device || issue < start)
            });
            let first = windows.partition_point(|window| window.end <= start);
            let issue = windows.get(first).map_or(issue, |window| issue.max(window.start.min(start)));
            let ready = behind.map_or(issue, |before| issue.max(reading.calls[before].call.end_ns));
            queueing.push(Queueing { behind, delay_ns: start - ready, size: found.size });
            if windows.get(first).is_some_and(|window| window.start <= start) {
                marks[first].extend([(issue, Act::Issue, at), (start, Act::Start, at)]);
                let last = windows.partition_point(|window| window.end < end).clamp(first, windows.len() - 1);
                let was_awaited = within(&waits, start, end).next().is_some();
                marks[last].push((
                    if was_awaited { end.max(start.saturating_add(1)) } else { i64::MAX },
                    Act::Await,
                    at,
                ));
            }
        }
        let step = |(window, mut marks): (&Window, Vec<_>)| {
            marks.sort_unstable();
            let mut step = StepActivity {
                number: worker.steps[window.step_id - 1].number,
                start_ns: window.start,
                duration_ns: window.end - window.start,
                early_ns: window.early,
                summed_op_ns: reading.reaches[window.step_id].summed[usize::from(!reading.devices.is_empty())],
                ..StepActivity::default()
            };
            let stretches = stretches(&timeline, window);
            step.fill(&stretches, &waits, &marks, ops);
            if with_bands {
                let bands = stretches.iter().map(|it| Band { start: it.start, end: it.end, kind: it.class as u8 });
                step.bands = coarsen(bands, step.duration_ns / BANDS_IN_A_STEP + 1);
            }
            step
        };
        Ok(Self {
            worker: index,
            steps: windows.iter().zip(marks).map(step).collect(),
            caller: Caller::new(reading.calls.iter().map(|it| it.call).collect(), worker, &profile.info(index).job),
            queueing,
            device: DeviceTime::of(&reading),
            last_work_ns: timeline.last().map_or(0, |last| last.end),
            reach: reading
                .reaches
                .iter()
                .filter(|it| it.last > 0)
                .map(|it| (it.first, it.last))
                .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))),
            servers: reading.servers,
            moved_servers,
        })
    }
}

/// The window's fragments, with the untraced time between them filled in.
fn stretches(timeline: &[Fragment], window: &Window) -> Vec<Fragment> {
    let traced = || within(timeline, window.start, window.end);
    // A loop may run a few tiny ops, such as reading the loss, before it fetches its batch.
    let mut trifle = traced().filter(|it| it.class == Class::Compute).map(|it| it.len()).sum::<i64>() / 100;
    let has_ops = trifle > 0 || traced().any(|it| it.class != Class::Input);
    let (mut all, mut reached, mut has_begun) = (Vec::new(), window.start, false);
    for fragment in traced() {
        let class = match fragment.class {
            Class::Server | Class::Fetch if has_begun => Class::Server,
            _ if trifle >= 0 && has_ops => Class::Lead,
            _ => Class::Gap,
        };
        let gap =
            Fragment { server: fragment.server, node: fragment.node, ..Fragment::new(reached, fragment.start, class) };
        all.extend([gap, fragment].into_iter().filter(|it| it.len() > 0));
        trifle -= if fragment.class == Class::Compute { fragment.len() } else { 0 };
        (reached, has_begun) = (fragment.end, has_begun || fragment.class != Class::Input);
    }
    let class = if has_ops { Class::Lead } else { Class::Gap };
    all.extend((reached < window.end).then(|| Fragment::new(reached, window.end, class)));
    all
}

impl StepActivity {
    fn fill(&mut self, stretches: &[Fragment], waits: &[Fragment], marks: &[(i64, Act, usize)], ops: &[u32]) {
        let (mut marks, mut places) = (marks.iter().peekable(), HashMap::<Key, usize>::default());
        for &stretch in stretches {
            self.sums[stretch.class as usize] += stretch.len();
            let op = || ops.get(stretch.node as usize).copied().unwrap_or(0);
            let key = match stretch.class {
                Class::Collective => {
                    self.exposed.push((stretch.start, stretch.end));
                    within(waits, stretch.start, stretch.end).next().is_none().then_some((Class::Gap, 0))
                }
                Class::Server | Class::Fetch => {
                    *self.served.entry((stretch.server, stretch.class)).or_default() += stretch.len();
                    Some((stretch.class, 0))
                }
                Class::Lead | Class::Gap => {
                    self.longest_gap = self.longest_gap.max((stretch.len(), stretch.start.midpoint(stretch.end)));
                    Some((stretch.class, 0))
                }
                class => Some((class, if class.is_op() { op() } else { 0 })),
            };
            let mut from = stretch.start;
            while from < stretch.end {
                while let Some(&(_, act, call)) = marks.next_if(|mark| mark.0 <= from) {
                    self.marks.push(Mark { act, call, after: self.work.len() });
                    places.clear();
                }
                let to = marks.peek().map_or(stretch.end, |mark| mark.0.min(stretch.end));
                if let Some((class, op)) = key {
                    let key = Key { class, op };
                    let place = *places.entry(key).or_insert_with(|| {
                        self.work.push(Work { key, ns: 0.0, of_time: 0.0, of_runs: 0.0 });
                        self.work.len() - 1
                    });
                    if class == Class::Gap && to - from > (self.duration_ns / 100).max(4 * LEAST_WAIT_NS) {
                        self.long_gaps.push(LongGap {
                            start: from,
                            end: to,
                            before: stretch.node,
                            work: place,
                            is_wait: false,
                        });
                    }
                    self.work[place].ns += (to - from) as f64;
                    self.work[place].of_runs += (to - from) as f32 / stretch.span_ns.max(1.0);
                }
                from = to;
            }
        }
        let after = self.work.len();
        self.marks.extend(marks.map(|&(_, act, call)| Mark { act, call, after }));

        self.set_shares();
    }

    pub(super) fn count_as_waits(&mut self, precedes: impl Fn(u32) -> bool) {
        for gap in self.long_gaps.iter_mut().filter(|gap| precedes(gap.before)) {
            self.work[gap.work].ns -= (gap.end - gap.start) as f64;
            gap.is_wait = true;
        }
        self.set_shares();
    }

    fn set_shares(&mut self) {
        let mut totals = HashMap::<Key, (f64, f32)>::default();
        for work in &self.work {
            let total = totals.entry(work.key).or_default();
            *total = (total.0 + work.ns, total.1 + work.of_runs);
        }
        for work in &mut self.work {
            let (ns, runs) = totals[&work.key];
            work.of_time = (work.ns / ns.max(1.0)) as f32;
            work.of_runs = if work.key.class.is_op() { work.of_runs / runs } else { work.of_time };
        }
    }
}
