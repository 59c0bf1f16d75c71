//! The rules for a job that still steps: who holds up the others, and whether step time rose.
//!
//! The last few seconds are cut into slices, and a finding must hold in every one. A lone pause thus raises nothing.

use std::time::Duration;

use fleetprof_common::phrase;
use fleetprof_proto::v1::{AlertWorker, alert::Kind};
use tokio::time::Instant;

use super::{
    alerts::Finding,
    median, time,
    worker::{Steps, Worker},
};

const SLICES: usize = 4;
const LEAST_SLICE_NS: f64 = 1.5e9;
/// A straggler's own time is above its peers' by this share of a step, not counting time without a core.
const EXCESS: f64 = 0.12;
/// Ranks that share cores take turns unevenly, so time without a core counts only from this share on.
const STARVED_EXCESS: f64 = 0.4;
/// In standard errors. It is high because a thousand ranks are tested twice a second.
const SIGNIFICANCE: f64 = 7.0;
/// Workers that wait for each other have step times within this share of each other.
const LOCKSTEP: f64 = 0.1;
const RISE: f64 = 0.25;
/// A rise that has lasted this long is the job's new pace.
const ACCEPTED_AFTER: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, Copy, Default)]
struct Sums {
    count: f64,
    duration: f64,
    own: f64,
    queued: f64,
}

impl Sums {
    fn add(&mut self, steps: &Steps) {
        self.count += f64::from(steps.count);
        self.duration += f64::from(steps.duration_ns);
        self.own += f64::from(steps.duration_ns - steps.wait_ns.unwrap_or(0.0));
        self.queued += f64::from(steps.queued_ns);
    }

    fn step(&self) -> f64 {
        self.duration / self.count
    }

    /// Shares of the time, since two workers' slices need not hold the same steps.
    fn shares(&self) -> [f64; 2] {
        [self.own / self.duration, (self.own - self.queued) / self.duration]
    }
}

struct Window<'a> {
    worker: &'a mut Worker,
    slices: [Sums; SLICES],
    whole: Sums,
    /// The standard error of the own time's share. None where some waits are not known.
    error: Option<f64>,
    /// The step time before the window.
    before: Option<f64>,
}

impl<'a> Window<'a> {
    fn new(worker: &'a mut Worker, end_ns: i64, slice_ns: i64) -> Option<Self> {
        let mut slices = vec![Sums::default(); SLICES + 40];
        let (mut whole, mut shares) = (Sums::default(), Vec::new());
        for steps in worker.history.iter().filter(|steps| steps.end_ns <= end_ns) {
            let index = ((end_ns - steps.end_ns) / slice_ns) as usize;
            slices.get_mut(index).into_iter().for_each(|slice| slice.add(steps));
            if index < SLICES {
                whole.add(steps);
                shares.push(steps.wait_ns.map(|wait| f64::from(steps.duration_ns - wait) / f64::from(steps.count)));
            }
        }
        let earlier: Vec<f64> = slices[SLICES..].iter().filter(|slice| slice.count > 0.0).map(Sums::step).collect();
        let before = median(earlier.iter().copied()).filter(|_| earlier.len() >= 2);
        let error = shares.into_iter().collect::<Option<Vec<f64>>>().map(|owns| {
            let (count, mean) = (owns.len() as f64, whole.own / whole.count);
            let variance = owns.iter().map(|own| (own - mean).powi(2)).sum::<f64>() / (count - 1.0);
            (variance / count).sqrt() / whole.step()
        });
        let slices: [Sums; SLICES] = slices[..SLICES].try_into().ok()?;
        slices.iter().all(|slice| slice.count > 0.0).then_some(Self { worker, slices, whole, error, before })
    }

    fn note_rise(&mut self, now: Instant) {
        let step = self.whole.step();
        self.worker.slowed = match self.worker.slowed {
            Some((usual, since)) => (step > usual * (1.0 + RISE / 2.0) && now.duration_since(since) < ACCEPTED_AFTER)
                .then_some((usual, since)),
            None => (self.before)
                .filter(|usual| self.slices.iter().all(|slice| slice.step() > usual * (1.0 + RISE)))
                .map(|usual| (usual, now)),
        };
    }

    fn blame(&self, reason: String) -> (String, AlertWorker) {
        let (worker, beat) = (&self.worker, &self.worker.beat);
        let (host, name, rank, last_step) = (worker.host.clone(), beat.name.clone(), beat.rank, beat.step);
        let sentence = format!("{} {reason}", worker.title());
        (sentence, AlertWorker { host, worker: name, rank, last_step, blamed: true, reason, stack: Vec::new() })
    }
}

pub(super) enum Verdict {
    /// Too few steps have run of late to change anything.
    Unchanged,
    Steady,
    Found(Finding),
}

/// `blamed` are the stragglers so far, which stay so on weaker evidence.
pub(super) fn judge(mut workers: Vec<&mut Worker>, blamed: &[AlertWorker], now: Instant) -> Verdict {
    let Some(typical) = median(workers.iter().map(|worker| worker.typical_ns())) else { return Verdict::Unchanged };
    let slice_ns = LEAST_SLICE_NS.max(2.0 * typical).min(1e15) as i64;
    let last_end = |worker: &&mut Worker| worker.history.back().map(|steps| steps.end_ns);
    let latest = workers.iter().filter_map(last_end).max().unwrap_or(0);
    workers.retain(|worker| last_end(worker).is_some_and(|end| end > latest - 2 * slice_ns));
    let end_ns = workers.iter().filter_map(last_end).min().unwrap_or(0);
    let mut windows: Vec<_> = workers.into_iter().filter_map(|worker| Window::new(worker, end_ns, slice_ns)).collect();
    let Some(step) = median(windows.iter().map(|window| window.whole.step())) else { return Verdict::Unchanged };
    windows.iter_mut().for_each(|window| window.note_rise(now));

    let slowed: Vec<f64> = windows.iter().filter_map(|window| Some(window.worker.slowed?.0)).collect();
    let usual = median(slowed.iter().copied()).filter(|_| 2 * slowed.len() > windows.len());
    let rise = usual.map(|usual| format!("Step time rose from {} to {}.", time(usual), time(step)));
    let mut stragglers = holding_up(&windows, step, blamed);
    if stragglers.is_empty() && usual.is_none() {
        stragglers = falling_behind(&windows, step);
    }
    let (sentences, workers): (Vec<_>, Vec<_>) = stragglers.into_iter().unzip();
    match (sentences.first(), rise) {
        (None, None) => Verdict::Steady,
        (None, Some(summary)) => Verdict::Found(Finding { kind: Kind::Slowdown, summary, workers }),
        (Some(first), rise) => {
            let more = (workers.len() > 1).then(|| format!(" The same goes for {}.", listed(&workers[1..])));
            let rise = rise.map(|rise| format!(" {rise}"));
            let summary = format!("Slow: {first}.{}{}", more.unwrap_or_default(), rise.unwrap_or_default());
            Verdict::Found(Finding { kind: Kind::Straggler, summary, workers })
        }
    }
}

pub(super) fn listed(workers: &[AlertWorker]) -> String {
    phrase::list(workers.iter().map(|worker| format!("{} on {}", worker.worker, worker.host)), 4)
}

/// In a synchronous job, the workers whose own time, a step less its wait, is well above their peers'.
fn holding_up(windows: &[Window], step: f64, blamed: &[AlertWorker]) -> Vec<(String, AlertWorker)> {
    let in_step = |window: &&Window| (window.whole.step() / step - 1.0).abs() < LOCKSTEP;
    let peers = windows.iter().filter(|it| it.error.is_some() && it.worker.beat.rank.is_some()).filter(in_step);
    let peers: Vec<&Window> = peers.collect();
    let mut ranks = std::collections::BTreeSet::new();
    // Two workers of one rank belong to different jobs.
    if !peers.iter().all(|peer| ranks.insert(peer.worker.beat.rank)) {
        return Vec::new();
    }
    let usual = |sums: &dyn Fn(&Window) -> Sums| {
        [0, 1].map(|part| median(peers.iter().map(|peer| sums(peer).shares()[part])).unwrap_or(0.0))
    };
    let usual_slices: [_; SLICES] = std::array::from_fn(|slice| usual(&|peer| peer.slices[slice]));
    let (usual_whole, usual_error) = (usual(&|peer| peer.whole), median(peers.iter().filter_map(|peer| peer.error)));
    let exceeds = |sums: &Sums, usual: &[f64; 2], scale: f64| {
        let [gross, net] = [0, 1].map(|part| sums.shares()[part] - usual[part]);
        gross.min(net) >= EXCESS * scale || gross >= STARVED_EXCESS * scale
    };
    let is_slow = |peer: &&&Window| {
        if blamed.iter().any(|it| it.host == peer.worker.host && it.worker == peer.worker.beat.name) {
            return exceeds(&peer.whole, &usual_whole, 0.5);
        }
        let error = usual_error.unwrap_or(0.0).max(peer.error.unwrap_or(0.0) / 2.0);
        peer.slices.iter().zip(&usual_slices).all(|(sums, usual)| exceeds(sums, usual, 1.0))
            && peer.whole.shares()[0] - usual_whole[0] >= SIGNIFICANCE * error
    };
    let blame = |peer: &&Window| {
        let [own, theirs, step] = [peer.whole.shares()[0], usual_whole[0], 1.0].map(|share| time(share * step));
        peer.blame(format!("works for {own} of each {step} step, while its peers work for {theirs} and then wait"))
    };
    peers.iter().filter(is_slow).map(blame).collect()
}

/// In an asynchronous job, the workers that kept their peers' pace and now do not.
fn falling_behind(windows: &[Window], step: f64) -> Vec<(String, AlertWorker)> {
    let blame = |window: &Window| {
        let ((usual, _), own) = (window.worker.slowed?, window.whole.step());
        ((usual / step - 1.0).abs() < RISE && own > step * (1.0 + RISE / 2.0)).then(|| {
            window.blame(format!("takes {} a step, up from {}, and its peers {}", time(own), time(usual), time(step)))
        })
    };
    windows.iter().filter_map(blame).collect()
}
