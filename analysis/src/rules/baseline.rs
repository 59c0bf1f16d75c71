//! The job with every suspect as fast as its peers. Each rule prices its cause against that, so that no time is saved twice.

use fleetprof_common::{TimelineId, stats};
use fleetprof_files::Result;
use foldhash::HashSet;

use super::{
    suspects::{self, Suspect, Symptom},
    vetting,
};
use crate::model::{Activity, Cohort, Replay, Scenario, TimedStep, Work, WorkKey};

/// The fix of one suspect.
struct Repair {
    /// A place among the suspects.
    suspect: usize,
    /// By step: the share of its excess that stands in for work of its peers under other names.
    kept_shares: Vec<f64>,
}

pub(super) struct Baseline<'a> {
    pub(super) cohort: &'a Cohort<'a>,
    pub(super) replay: Replay<'a>,
    pub(super) suspects: Vec<Suspect>,
    /// By role: the members that are no suspects, if their data is whole. None is empty.
    pub(super) peers: Vec<Vec<TimelineId>>,
    /// By timeline.
    repairs: Vec<Vec<Repair>>,
    /// The replayed step as it was, and with every suspect fixed.
    pub(super) measured_ns: f64,
    pub(super) fixed_ns: f64,
}

fn peers_ns(suspect: &Suspect, step: usize, work: &Work) -> f64 {
    suspect.peers.work[step].time_ns(work.key) * f64::from(work.share_of_time)
}

/// Other shapes or another model of device select other kernels. A fix would replace those, not remove them.
fn kept_share(cohort: &Cohort, suspect: &Suspect, step: usize) -> f64 {
    if !suspect.steps.holds(step) {
        return 0.0;
    }
    let own = || cohort.step(suspect.member, step).work.iter().filter(|work| suspect.answers_for(step, work));
    let keys: HashSet<WorkKey> = own().map(|work| work.key).collect();
    let is_lacking = |key: &WorkKey| key.activity.is_op() && suspect.side.holds(key.activity) && !keys.contains(key);
    let lacking_ns: f64 = suspect.peers.work[step].iter().filter(|(key, _)| is_lacking(key)).map(|(_, ns)| ns).sum();
    let excess_ns: f64 = own().map(|work| (work.ns - peers_ns(suspect, step, &work)).max(0.0)).sum();
    (lacking_ns / excess_ns.max(1.0)).min(1.0)
}

/// The time in which it neither waited, compiled nor saved. A CPU's counts only where the device does not hide it.
fn visible_own_ns(step: &TimedStep) -> f64 {
    let work_ns = step.work.totals_ns();
    let idle_ns = step.parts.idle_ns as f64 - work_ns[Activity::Compile] - work_ns[Activity::Checkpoint];
    (step.parts.compute_ns + step.parts.input_ns) as f64 + idle_ns.max(0.0)
}

impl<'a> Baseline<'a> {
    pub(super) fn of(cohort: &'a Cohort<'a>) -> Result<Self> {
        let suspects = vetting::vet(cohort, suspects::find(cohort))?;
        let mut repairs: Vec<Vec<Repair>> = cohort.job.timeline_ids().map(|_| Vec::new()).collect();
        for (place, suspect) in suspects.iter().enumerate() {
            let kept_shares = cohort.all_steps().map(|step| kept_share(cohort, suspect, step)).collect();
            repairs[suspect.member].push(Repair { suspect: place, kept_shares });
        }
        let is_sound =
            |member: TimelineId| repairs[member].iter().all(|it| suspects[it.suspect].symptom == Symptom::MovingPause);
        let peers_in = |role: &Vec<TimelineId>| {
            let narrowed = |members: Vec<TimelineId>, keeps: &dyn Fn(TimelineId) -> bool| {
                let kept: Vec<TimelineId> = members.iter().copied().filter(|&member| keeps(member)).collect();
                if kept.is_empty() { members } else { kept }
            };
            narrowed(narrowed(role.clone(), &|member| !cohort.is_lossy(member)), &is_sound)
        };
        let peers = cohort.roles.iter().map(peers_in).collect();

        let replay = Replay::of(cohort);
        let measured_ns = replay.step_ns(Scenario::default());
        let mut baseline = Self { cohort, replay, suspects, peers, repairs, measured_ns, fixed_ns: measured_ns };
        if !baseline.suspects.is_empty() {
            baseline.fixed_ns = baseline.step_fixing_ns(|_| true);
        }
        Ok(baseline)
    }

    /// The time of an entry of a member's work, with every suspect fixed.
    pub(super) fn work_ns(&self, member: TimelineId, step: usize, work: &Work) -> f64 {
        self.work_fixing_ns(member, step, work, &|_| true)
    }

    fn work_fixing_ns(&self, member: TimelineId, step: usize, work: &Work, is_fixed: &impl Fn(usize) -> bool) -> f64 {
        let applies = |it: &&Repair| is_fixed(it.suspect) && self.suspects[it.suspect].answers_for(step, work);
        let Some(repair) = self.repairs[member].iter().find(applies) else { return work.ns };
        let peers_ns = peers_ns(&self.suspects[repair.suspect], step, work);
        peers_ns + repair.kept_shares[step] * (work.ns - peers_ns).max(0.0)
    }

    /// The replayed step with only some of the suspects fixed. `is_fixed` takes a place among them.
    pub(super) fn step_fixing_ns(&self, is_fixed: impl Fn(usize) -> bool + Sync) -> f64 {
        let work = |member, step, work: &Work| self.work_fixing_ns(member, step, work, &is_fixed);
        self.replay.step_ns(Scenario { work: &work, ..Scenario::default() })
    }

    /// Of the members that are no suspects, the one whose usual step is furthest above its peers', and by how much.
    pub(super) fn largest_doubtful_excess(&self) -> Option<(TimelineId, f64)> {
        let own_ns = |member| stats::median(self.cohort.steps_of(member).iter().map(|step| visible_own_ns(step)));
        let excesses = self.peers.iter().flat_map(|peers| {
            let usual_ns = stats::median(peers.iter().map(|&peer| own_ns(peer)));
            peers.iter().map(move |&peer| (peer, own_ns(peer) - usual_ns))
        });
        excesses.max_by(|(_, a), (_, b)| a.total_cmp(b))
    }
}
