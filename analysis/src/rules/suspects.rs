//! Finds the timelines whose own work takes longer than their peers', by more than noise explains.

use fleetprof_common::{TimelineId, stats};

use crate::model::Cohort;

/// The least excess that is worth a name, as a share of the step.
const LEAST_EXCESS: f64 = 0.05;
/// The same where most of the members have it, and the odd ones out are the fast ones.
const LEAST_EXCESS_OF_MOST: f64 = 0.2;
/// The least that a slow step must add to count as one, and the least if it is the only one.
const LEAST_SPIKE: f64 = 0.2;
const LEAST_LONE_SPIKE: f64 = 0.8;
/// Those shares are of this quantile of the steps, which slow steps do not raise.
const CALM_STEP_QUANTILE: f64 = 0.25;
/// An excess is steady if this share of the steps have the next share of its median.
const STEADY_SHARE_OF_STEPS: f64 = 0.8;
const STEADY_SHARE_OF_EXCESS: f64 = 1.0 / 3.0;
/// A steady excess must be this many standard errors, and the next over the number of steps more, since few steps
/// tell the noise badly.
const STANDARD_ERRORS: f64 = 3.5;
const STANDARD_ERRORS_FOR_FEW_STEPS: f64 = 6.0;
/// Turns a median absolute deviation into a standard deviation.
const DEVIATION_SCALE: f64 = 1.48;
/// A slow step first stands out by this many deviations, and must then be the next times the most that a peer's does.
const SPIKE_DEVIATIONS: f64 = 5.0;
const SPIKE_OVER_PEERS: f64 = 2.0;
/// Slow steps on more hosts than this go round the job, and are no host's fault.
const MOST_SPIKING_HOSTS: usize = 2;

#[derive(Debug, Clone, PartialEq)]
pub(super) enum SlowSteps {
    All,
    /// Places among the cohort's steps.
    Only(Vec<usize>),
}

pub(super) struct Suspect {
    pub(super) member: TimelineId,
    pub(super) steps: SlowSteps,
}

/// One role's members, as they were judged.
pub(super) struct Judgement {
    pub(super) suspects: Vec<Suspect>,
    /// The rest, if their data is whole.
    pub(super) peers: Vec<TimelineId>,
}

/// One member's own time by step, and its excess over the peers that it was last compared with.
struct Row {
    member: TimelineId,
    own_ns: Vec<f64>,
    excess_ns: Vec<f64>,
    is_peer: bool,
}

/// What an excess must pass.
struct Bar {
    step_ns: f64,
    /// A usual member's standard deviation.
    noise_ns: f64,
    /// The most that a usual step adds.
    spike_ns: f64,
    least_share: f64,
}

impl Bar {
    fn judge(&self, excess_ns: &[f64]) -> Option<SlowSteps> {
        let count = excess_ns.len() as f64;
        let least_ns = self.least_share * self.step_ns;
        let usual_ns = stats::median(excess_ns.iter().copied());
        let steps_with_it = excess_ns.iter().filter(|&&ns| ns > STEADY_SHARE_OF_EXCESS * usual_ns).count();
        let chance_ns = (STANDARD_ERRORS + STANDARD_ERRORS_FOR_FEW_STEPS / count) * self.noise_ns / count.sqrt();
        if usual_ns >= least_ns && usual_ns > chance_ns && steps_with_it as f64 >= STEADY_SHARE_OF_STEPS * count {
            return Some(SlowSteps::All);
        }
        let spike_ns = self.spike_ns.max(LEAST_SPIKE * self.step_ns);
        let steps: Vec<usize> = (0..excess_ns.len()).filter(|&step| excess_ns[step] > spike_ns).collect();
        let lost_ns: f64 = steps.iter().map(|&step| excess_ns[step]).sum();
        let stands_out = steps.len() > 1 || lost_ns >= LEAST_LONE_SPIKE * self.step_ns;
        (!steps.is_empty() && stands_out && lost_ns >= least_ns * count).then_some(SlowSteps::Only(steps))
    }
}

/// Sets each row's excess to its own time less the mean of the other peers'.
fn compare_with(rows: &mut [Row], peers: &[TimelineId]) {
    let mut sums_ns = vec![0.0; rows[0].own_ns.len()];
    for row in rows.iter_mut() {
        row.is_peer = peers.contains(&row.member);
        if row.is_peer {
            sums_ns.iter_mut().zip(&row.own_ns).for_each(|(sum, own)| *sum += own);
        }
    }
    for row in rows {
        let own_weight = f64::from(row.is_peer && peers.len() > 1);
        let excess = |(own, sum): (&f64, &f64)| own - (sum - own_weight * own) / (peers.len() as f64 - own_weight);
        row.excess_ns = row.own_ns.iter().zip(&sums_ns).map(excess).collect();
    }
}

fn robust_deviation(values: &[f64]) -> f64 {
    let usual = stats::median(values.iter().copied());
    DEVIATION_SCALE * stats::median(values.iter().map(|value| (value - usual).abs()))
}

/// The members to compare with, fastest first. One that lost events may look faster or slower than it is, and is left
/// out unless all did.
fn whole_members(cohort: &Cohort, rows: &[Row]) -> Vec<TimelineId> {
    let all_are_lossy = rows.iter().all(|row| cohort.is_lossy(row.member));
    let whole = rows.iter().filter(|row| all_are_lossy || !cohort.is_lossy(row.member));
    let mut means: Vec<_> = whole.map(|row| (stats::mean(row.own_ns.iter().copied()), row.member)).collect();
    means.sort_by(|(a, _), (b, _)| a.total_cmp(b));
    means.into_iter().map(|(_, member)| member).collect()
}

/// Slow steps that go round the members are the job's, not a host's.
fn spikes_go_round(cohort: &Cohort, suspects: &[Suspect], members: usize) -> bool {
    let spiking = suspects.iter().filter(|suspect| suspect.steps != SlowSteps::All);
    let mut hosts: Vec<_> = spiking.map(|suspect| cohort.job.host_of(suspect.member)).collect();
    let count = hosts.len();
    hosts.dedup();
    hosts.len() > MOST_SPIKING_HOSTS || 2 * count > members
}

pub(super) fn judge(cohort: &Cohort, role: &[TimelineId]) -> Judgement {
    let row = |&member: &TimelineId| {
        let own_ns = cohort.steps_of(member).iter().map(|step| step.own_work_ns()).collect();
        Row { member, own_ns, excess_ns: Vec::new(), is_peer: false }
    };
    let mut rows: Vec<Row> = role.iter().map(row).collect();
    let mut whole = whole_members(cohort, &rows);

    // As many as half may be slow together, so the first comparison is with the faster half.
    let faster = &whole[..whole.len().div_ceil(2)];
    compare_with(&mut rows, faster);
    let compared = || rows.iter().filter(|row| faster != [row.member]).map(|row| &row.excess_ns);
    let calm_ns = stats::median(compared().map(|excess| robust_deviation(excess)));
    // A slow member's own unevenness is no noise, unless there is no third member to tell.
    let noise_ns =
        if role.len() > 2 { stats::median(compared().map(|excess| stats::variance(excess).sqrt())) } else { calm_ns };
    let step_ns = stats::quantile(cohort.durations_ns(), CALM_STEP_QUANTILE);
    let bar = Bar { step_ns, noise_ns, spike_ns: SPIKE_DEVIATIONS * calm_ns, least_share: LEAST_EXCESS };
    let odd: Vec<TimelineId> =
        rows.iter().filter(|row| bar.judge(&row.excess_ns).is_some()).map(|row| row.member).collect();
    let peers: Vec<TimelineId> = whole.iter().copied().filter(|member| !odd.contains(member)).collect();
    if peers.is_empty() {
        return Judgement { suspects: Vec::new(), peers: whole };
    }

    // The second is with all that did not stand out in the first.
    compare_with(&mut rows, &peers);
    let odd_rows = || rows.iter().filter(|row| odd.contains(&row.member));
    let peers_spike_ns = match peers.len() {
        // A lone peer's slow steps show as the others' fast ones.
        1 => stats::most(odd_rows().flat_map(|row| &row.excess_ns).map(|ns| -ns)),
        _ => stats::most(rows.iter().filter(|row| row.is_peer).flat_map(|row| row.excess_ns.iter().copied())),
    };
    let least_share = if 2 * odd.len() > role.len() { LEAST_EXCESS_OF_MOST } else { LEAST_EXCESS };
    let bar = Bar { spike_ns: SPIKE_OVER_PEERS * peers_spike_ns, least_share, ..bar };
    let mut suspects: Vec<Suspect> =
        odd_rows().filter_map(|row| Some(Suspect { member: row.member, steps: bar.judge(&row.excess_ns)? })).collect();
    if spikes_go_round(cohort, &suspects, role.len()) {
        suspects.retain(|suspect| suspect.steps == SlowSteps::All);
    }
    whole.retain(|&member| suspects.iter().all(|suspect| suspect.member != member));
    Judgement { suspects, peers: whole }
}
