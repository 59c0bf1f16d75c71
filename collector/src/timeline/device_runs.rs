//! The steps of a device that runs whole programs, as a TPU does. Its ops have no launch of their own, so each goes
//! where the program run or the device's step around it goes.

use fleetprof_common::{DeviceId, HostTime, LaneId, StringId};
use foldhash::{HashMap, HashSet};

use super::{
    events::{DeviceRun, Timeline},
    launches::Launches,
    marker::{self, Marker},
};

/// Runs by device and start, each with an instant of the step that its ops belong to, or None for no step.
pub(super) type Anchors = Vec<DeviceRun<Option<HostTime>>>;

impl<T> DeviceRun<T> {
    fn with<U>(&self, of: U) -> DeviceRun<U> {
        DeviceRun { device: self.device, start: self.start, end: self.end, link: self.link, of }
    }

    /// Clocks of hosts and devices differ a little, so a run's ends may lie in the steps beside its own.
    fn middle(&self) -> HostTime {
        self.start + (self.end - self.start) / 2
    }
}

fn by_device<T>(runs: &[DeviceRun<T>]) -> impl Iterator<Item = &[DeviceRun<T>]> {
    runs.chunk_by(|a, b| a.device == b.device)
}

/// The device's last run that had begun by this instant, unless all of its runs were over.
pub(super) fn run_at<T>(runs: &[DeviceRun<T>], device: DeviceId, instant: HostTime) -> Option<&DeviceRun<T>> {
    let begun = runs.partition_point(|run| (run.device, run.start) <= (device, instant));
    let is_followed = runs.get(begun).is_some_and(|next| next.device == device);
    runs[..begun].last().filter(|run| run.device == device && (is_followed || instant <= run.end))
}

/// Gives each event inside a program run the link of that run.
pub(super) fn link_ops(timeline: &mut Timeline) {
    if timeline.program_runs.iter().all(|run| run.link.is_none()) {
        return;
    }
    for lane in LaneId::all(timeline.lanes.len()) {
        let Some(device) = timeline.lanes[lane].device else { continue };
        let places = timeline.places_on(lane);
        for event in &mut timeline.events[places] {
            let run = run_at(&timeline.program_runs, device, event.start).filter(|run| event.start <= run.end);
            event.link = event.link.or(run.and_then(|run| run.link));
        }
    }
}

/// Each program run goes to the step that launched it. None if the trace shows no launch of any.
pub(super) fn by_launch(runs: &[DeviceRun<StringId>], launches: &Launches) -> Option<Anchors> {
    runs.iter().find_map(|run| launches.of(run.link))?;
    let mut anchors = Anchors::new();
    for runs in by_device(runs) {
        // A device runs programs in order, so those before its first known launch were launched before the capture.
        let mut latest = None;
        for run in runs {
            latest = launches.of(run.link).map(|launch| launch.start).or(latest);
            anchors.push(run.with(latest));
        }
    }
    Some(anchors)
}

/// Each run goes to the host's step during which it ran.
pub(super) fn by_time<T>(runs: &[DeviceRun<T>], steps: &[Marker]) -> Anchors {
    // A marker may end as soon as its work is launched, so the last step's work can lie wholly after it.
    let starts: Vec<HostTime> = steps.iter().map(|step| step.start).collect();
    let next_start = marker::next_start(&starts);
    let anchor = |run: &DeviceRun<T>| match steps.last() {
        Some(last) if run.middle() >= last.end => Some(last.start).filter(|_| run.middle() < next_start),
        _ => Some(run.middle()),
    };
    runs.iter().map(|run| run.with(anchor(run))).collect()
}

/// Each of the devices' steps goes to the step of its number.
pub(super) fn by_number(device_steps: &[DeviceRun<i64>], steps: &[Marker]) -> Anchors {
    let starts: HashMap<i64, HostTime> = steps.iter().map(|step| (step.number, step.start)).collect();
    device_steps.iter().map(|run| run.with(starts.get(&run.of).copied())).collect()
}

/// The devices' steps go to the host's in their order, if there are equally many, and else to none.
pub(super) fn by_order(device_steps: &[DeviceRun<i64>], steps: &[Marker]) -> Anchors {
    let mut counted = markers(device_steps, false);
    if counted.len() != steps.len() {
        counted.clear();
    }
    for (device_step, step) in counted.iter_mut().zip(steps) {
        device_step.start = step.start;
    }
    by_number(device_steps, &counted)
}

/// Whether most of the devices' steps get a host's step of their own, which began before they were half done.
pub(super) fn is_one_to_one(anchors: &Anchors, steps: &[Marker]) -> bool {
    let mut taken = HashSet::default();
    for run in anchors {
        let Some(place) = run.of.and_then(|instant| marker::place_at(steps, instant)) else { continue };
        if steps[place].start > run.middle() || !taken.insert((run.device, place)) {
            return false;
        }
    }
    2 * taken.len() > anchors.len()
}

/// The steps that the devices count, each from the first device that begins it.
pub(super) fn markers(device_steps: &[DeviceRun<i64>], from_job: bool) -> Vec<Marker> {
    let marker = |run: &DeviceRun<i64>| Marker { number: run.of, from_job, start: run.start, end: run.end };
    marker::in_order(device_steps.iter().map(marker).collect())
}

/// The runs of the program that takes the most time, among those that some device runs more than once.
pub(super) fn main_program(runs: &[DeviceRun<StringId>]) -> Vec<DeviceRun<StringId>> {
    let mut total_ns = HashMap::<StringId, i64>::default();
    let mut seen = HashSet::default();
    let mut repeated = HashSet::default();
    for run in runs {
        let total = total_ns.entry(run.of).or_default();
        *total = total.saturating_add(run.end - run.start);
        if !seen.insert((run.device, run.of)) {
            repeated.insert(run.of);
        }
    }
    let main = repeated.into_iter().max_by_key(|name| (total_ns[name], *name));
    runs.iter().filter(|run| Some(run.of) == main).copied().collect()
}

/// A step for each of these runs of one program, which lasts until the device's next.
pub(super) fn as_steps(runs: &[DeviceRun<StringId>]) -> Vec<DeviceRun<i64>> {
    let fullest = by_device(runs).max_by_key(|runs| runs.len()).unwrap_or_default();
    let mut steps = Vec::new();
    for runs in by_device(runs) {
        // At the edge of a capture, a device may lack the first runs or the last.
        let begun = fullest.partition_point(|run| run.start <= runs[0].middle());
        let first_number = begun.saturating_sub(1).min(fullest.len() - runs.len());
        steps.extend(runs.iter().zip(first_number as i64..).map(|(run, number)| run.with(number)));
        let starts: Vec<HostTime> = runs.iter().map(|run| run.start).collect();
        if let Some(last) = steps.last_mut() {
            last.end = last.end.max(marker::next_start(&starts));
        }
    }
    steps
}
