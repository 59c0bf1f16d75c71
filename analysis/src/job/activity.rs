//! One worker's steps: its own work, and the points in it where it starts or awaits a collective.

use fleetprof_common::{Profile, Result, collectives::Caller};
use foldhash::HashMap;

use super::{
    bands::{Band, coarsen},
    device::DeviceTime,
    fragments::{Class, Fragment, within},
    layers::{self, Window},
    reading::{Reading, Size},
    step::{Act, StepActivity, stretches},
};

/// A shorter gap beside a running collective is the worker's own, unless the collective's end closes it.
const LEAST_WAIT_NS: i64 = 500_000;
const LEAST_CLOSED_WAIT_NS: i64 = 50_000;
const BANDS_IN_A_STEP: i64 = 1000;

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
    pub(super) has_background: bool,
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
            has_background: reading.has_background,
        })
    }
}
