//! The check on a job whose steps have stopped: who waits, and who never arrived.

use std::time::Duration;

use fleetprof_common::{Hang, StalledWorker, phrase, stats};
use fleetprof_proto::v1::{AlertWorker, alert::Kind};

use super::{
    activity::{self, Activity, Observed},
    alerts::{Finding, NAMED_WORKERS},
    collectives::{Call, Counts},
    worker::{Presence, Worker},
};

/// The first steps compile and warm up, and say nothing of how long a step may take.
const WARM_UP_STEPS: u64 = 3;
/// A step is overdue after this many typical ones, and no sooner than `hang_after_s`.
const OVERDUE_STEPS: f64 = 5.0;
/// From this share of that time on, the job may be about to hang as a whole, so no single worker is reported yet.
const NEARLY_OVERDUE: f64 = 0.5;
/// A wait counts once it has lasted for this share of that time, or for this long.
const LEAST_WAIT_SHARE: f64 = 0.25;
const LONG_WAIT_NS: f64 = 2e9;
/// Of a thousand workers that wait, only the first few keep their stacks.
const MAX_STACKS: usize = 16;

/// A hang or a stall.
pub(super) struct Stop {
    pub(super) kind: Kind,
    /// The blamed come first.
    pub(super) hang: Hang,
    /// A checkpoint, a compile or an evaluation explains it.
    pub(super) is_expected: bool,
    summary: String,
}

/// What the workers' activities amount to.
#[derive(Clone, PartialEq)]
enum Explanation {
    /// The likeliest culprits are stopped, and the others of an asynchronous job go on without them.
    Frozen,
    /// The others wait for the likeliest culprits.
    NeverArrived,
    /// Every member has enqueued this collective.
    AllArrived(Call),
    /// They wait for each other, in these two collectives.
    Deadlock([Call; 2]),
    AllWait,
    /// Some wait, and it is not clear for whom.
    Unclear,
    NobodyWaits,
    /// Some save a checkpoint, compile or evaluate.
    LongTask,
}

pub(super) fn check(workers: &[&Worker], hang_after: Duration) -> Option<Stop> {
    let stepping = || workers.iter().filter(|worker| worker.runs_steps());
    let job_stalled_ns = stepping().map(|worker| worker.step_age_ns()).min()?;
    let typical_ns = stats::median(stepping().map(|worker| worker.typical_step_ns()));
    let overdue_ns = (OVERDUE_STEPS * typical_ns).max(hang_after.as_nanos() as f64);
    let least_wait_ns = (LEAST_WAIT_SHARE * overdue_ns).min(LONG_WAIT_NS) as i64;
    let is_warm = stepping().any(|worker| worker.heartbeat.finished >= WARM_UP_STEPS);

    let counts = Counts::of(workers);
    let observe = |(worker, standing)| Observed::new(worker, standing, least_wait_ns, overdue_ns as i64);
    let observed = workers.iter().copied().zip(counts.standings.iter().cloned()).map(observe);
    let mut observed: Vec<Observed> = observed.filter(Observed::matters).collect();
    if is_warm && job_stalled_ns as f64 >= overdue_ns {
        let waits_are_inferred = activity::infer_waits_from_stacks(&mut observed, least_wait_ns);
        let explanation = explain(&observed, &counts, waits_are_inferred)?;
        return Stop::new(observed, explanation, job_stalled_ns);
    }
    if (NEARLY_OVERDUE * overdue_ns..overdue_ns).contains(&(job_stalled_ns as f64)) {
        return None;
    }
    observed.retain(|one| one.activity == Activity::Stopped && one.worker.heartbeat.silent_ns as f64 >= overdue_ns);
    let frozen_ns = observed.iter().map(|frozen| frozen.worker.step_age_ns()).min()?;
    Stop::new(observed, Explanation::Frozen, frozen_ns)
}

/// For a job that has stopped as a whole. None if it is only ending.
fn explain(observed: &[Observed], counts: &Counts, waits_are_inferred: bool) -> Option<Explanation> {
    let doing = |activity| observed.iter().filter(move |one| one.activity == activity);
    let waiting = doing(Activity::Waiting).count();
    let likeliest = observed.iter().map(|one| one.activity).min()?;
    let may_wait_too = !waits_are_inferred && doing(likeliest).any(|one| one.worker.has_hidden_waits());
    if matches!(likeliest, Activity::InOwnCode | Activity::Waiting)
        && let Some(explanation) = explain_by_counts(observed, counts)
    {
        return Some(explanation);
    }
    let is_to_blame = match likeliest {
        Activity::Waiting => return Some(Explanation::AllWait),
        Activity::Busy(_) => return Some(Explanation::LongTask),
        Activity::Exited if waiting == 0 => return None,
        Activity::Stopped | Activity::Exited | Activity::Absent => true,
        Activity::InOwnCode if may_wait_too => false,
        // If most are absent, those that wait may be the ones astray.
        Activity::Silent | Activity::InOwnCode | Activity::Unreachable => doing(likeliest).count() <= waiting,
    };
    Some(if is_to_blame {
        Explanation::NeverArrived
    } else if waiting > 0 {
        Explanation::Unclear
    } else {
        Explanation::NobodyWaits
    })
}

/// For a job in which no worker is absent from a collective but those that wait in another.
fn explain_by_counts(observed: &[Observed], counts: &Counts) -> Option<Explanation> {
    if let Some(calls) = &counts.mismatch {
        return Some(Explanation::Deadlock(calls.clone()));
    }
    if let Some(call) = &counts.complete {
        return Some(Explanation::AllArrived(call.clone()));
    }
    // A worker in its own code may be the one that a receive waits for.
    if observed.iter().any(|one| one.activity != Activity::Waiting) {
        return None;
    }
    let waits_elsewhere = |one: &Observed| Some([one.standing.has_not_called.clone()?, one.standing.waits_in.clone()?]);
    let mut elsewhere = observed.iter().filter_map(waits_elsewhere);
    let first = elsewhere.next()?;
    elsewhere.any(|other| other[0] != first[0]).then_some(Explanation::Deadlock(first))
}

impl Explanation {
    /// What the counts of collectives say where they blame nobody.
    fn by_counts(&self) -> Option<String> {
        match self {
            Self::AllArrived(call) => Some(format!(
                "Every member has enqueued {call} and it does not finish, so the cause is a device or the network."
            )),
            Self::Deadlock([one, other]) => {
                Some(format!("The ranks wait for each other in different collectives: {one}, and {other}."))
            }
            _ => None,
        }
    }
}

/// `alike` are the other workers that do the same as `first`.
fn summary(explanation: &Explanation, stalled_ns: i64, first: &Observed, alike: &[Observed]) -> String {
    let stalled = phrase::time(stalled_ns as f64);
    let step = first.worker.heartbeat.step.map(|step| format!(" (last step {step})")).unwrap_or_default();
    let first = format!("{}{step} {}", first.worker.title(), first.reason());
    let others = phrase::list(alike.iter().map(|other| other.worker.title()), NAMED_WORKERS);
    let more = if alike.is_empty() { String::new() } else { format!(" The same goes for {others}.") };
    match explanation {
        Explanation::Frozen => format!("Frozen for {stalled}: {first}.{more}"),
        Explanation::NeverArrived => format!("No step for {stalled}. Never arrived: {first}.{more}"),
        Explanation::AllArrived(_) | Explanation::Deadlock(_) => {
            format!("No step for {stalled}. {}", explanation.by_counts().unwrap_or_default())
        }
        Explanation::AllWait => format!(
            "No step for {stalled}. Every attached worker waits, so the cause may be the network, a deadlock or a \
             process that is not attached: {first}."
        ),
        Explanation::Unclear => format!("No step for {stalled}. It is not clear who holds up whom: {first}."),
        Explanation::LongTask => format!("No step for {stalled}, while {first}.{more}"),
        Explanation::NobodyWaits => {
            format!("No step for {stalled}, and no worker is known to wait for another: {first}.")
        }
    }
}

impl Stop {
    /// None for no workers.
    fn new(mut observed: Vec<Observed>, explanation: Explanation, stalled_ns: i64) -> Option<Self> {
        observed.sort_by_key(|one| (one.activity, one.worker.heartbeat.rank));
        let likeliest = observed.chunk_by(|a, b| a.activity == b.activity).next()?;
        let (first, alike) = likeliest.split_first()?;
        let names_culprits = matches!(explanation, Explanation::Frozen | Explanation::NeverArrived);
        let is_stall = matches!(explanation, Explanation::NobodyWaits | Explanation::LongTask);
        let is_expected = explanation == Explanation::LongTask;
        // Where the others wait for a checkpoint is of no interest.
        let listed = if is_expected { likeliest } else { &observed };
        let describe = |(place, one): (usize, &Observed)| {
            let heartbeat = &one.worker.heartbeat;
            let has_stack = place < MAX_STACKS && one.worker.presence == Presence::Answers;
            StalledWorker {
                host: one.worker.host.clone(),
                worker: heartbeat.name.clone(),
                rank: heartbeat.rank,
                last_step: heartbeat.step,
                blamed: names_culprits && place < likeliest.len(),
                reason: one.reason(),
                stack: if has_stack { heartbeat.stack.clone() } else { Vec::new() },
            }
        };
        Some(Self {
            kind: if is_stall { Kind::Stall } else { Kind::Hang },
            hang: Hang {
                stalled_ns,
                explanation: explanation.by_counts(),
                workers: listed.iter().enumerate().map(describe).collect(),
            },
            is_expected,
            summary: summary(&explanation, stalled_ns, first, alike),
        })
    }

    /// It lists all the blamed, and of the others only those that kept their stacks.
    pub(super) fn finding(&self) -> Finding {
        let blamed = self.hang.workers.iter().filter(|worker| worker.blamed).count();
        let listed = self.hang.workers.iter().take(blamed.max(MAX_STACKS)).cloned();
        let workers = listed.map(|StalledWorker { host, worker, rank, last_step, blamed, reason, stack }| {
            AlertWorker { host, worker, rank, last_step, blamed, reason, stack }
        });
        Finding { kind: self.kind, summary: self.summary.clone(), workers: workers.collect() }
    }
}
