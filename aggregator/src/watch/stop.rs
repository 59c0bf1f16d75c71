//! The rules for a job whose steps have stopped: who waits, and who never arrived.

use std::{collections::BTreeMap, time::Duration};

use fleetprof_analysis::monitor;
use fleetprof_common::{Hang, StalledWorker, phrase};
use fleetprof_proto::v1::{AlertWorker, alert::Kind};

use super::{
    alerts::Finding,
    median, time,
    worker::{Presence, Worker},
};

/// The first steps compile and warm up, and say nothing of how long a step may take.
const WARM_STEPS: u64 = 3;
const OVERDUE_STEPS: f64 = 5.0;
/// Of a thousand workers that wait, only the first few keep their stacks.
const MAX_STACKS: usize = 16;

pub(super) struct Stop {
    pub(super) kind: Kind,
    /// The blamed come first.
    pub(super) hang: Hang,
    summary: String,
}

/// In order of how surely it is the cause.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Doing {
    Stopped,
    Exited,
    Silent,
    Elsewhere,
    Unreachable,
    Waiting,
}

fn reason(worker: &Worker, doing: Doing) -> String {
    let place = monitor::own_frame(&worker.beat.stack).map(|frame| format!(", at {frame}")).unwrap_or_default();
    match (doing, worker.beat.process_state.as_str()) {
        (Doing::Stopped, _) => "is stopped by a signal or a debugger, and gives no stack".into(),
        (Doing::Exited, _) => "has exited".into(),
        (Doing::Silent, "D") => "does not answer, and is blocked in the kernel, as on a disk or a device".into(),
        (Doing::Silent, "R") => "does not answer and is running: native code may hold Python's GIL".into(),
        (Doing::Silent, _) => "does not answer: native code may hold Python's GIL, or the process is frozen".into(),
        (Doing::Elsewhere, _) => format!("is in its own code{place}"),
        (Doing::Unreachable, _) => "cannot be reached: its agent does not answer".into(),
        (Doing::Waiting, _) => format!("waits{place}"),
    }
}

pub(super) fn judge(workers: &[&Worker], hang_after: Duration) -> Option<Stop> {
    let stepping = || workers.iter().filter(|worker| worker.is_present() && worker.beat.step.is_some());
    let limit = median(stepping().map(|worker| OVERDUE_STEPS * worker.typical_ns()))?.max(hang_after.as_nanos() as f64);
    let mut stalled_ns = stepping().map(|worker| worker.quiet_ns()).min()?;
    let all_stopped = stalled_ns as f64 >= limit && stepping().any(|worker| worker.beat.finished >= WARM_STEPS);

    let settled_ns = (limit / 4.0).min(2e9) as i64;
    let doing = |worker: &Worker| match worker.presence {
        _ if worker.is_stopped() => Doing::Stopped,
        Presence::Exited => Doing::Exited,
        Presence::Unreachable => Doing::Unreachable,
        Presence::Silent => Doing::Silent,
        Presence::Answers if worker.beat.waiting_ns >= settled_ns => Doing::Waiting,
        Presence::Answers => Doing::Elsewhere,
    };
    let mut states: Vec<(&Worker, Doing)> = workers.iter().map(|&worker| (worker, doing(worker))).collect();
    // A parameter server has no steps to miss.
    states.retain(|(worker, doing)| worker.beat.step.is_some() || matches!(doing, Doing::Stopped | Doing::Silent));
    if !all_stopped && (limit / 2.0..limit).contains(&(stalled_ns as f64)) {
        return None;
    } else if !all_stopped {
        // The others of an asynchronous job go on without it.
        states.retain(|(worker, doing)| *doing == Doing::Stopped && worker.beat.silent_ns as f64 >= limit);
        stalled_ns = states.iter().map(|(worker, _)| worker.quiet_ns()).min()?;
    }
    let by_stack = find_waiters_by_stack(&mut states, settled_ns);
    states.sort_by_key(|(worker, doing)| (*doing, worker.beat.rank));

    let count = |wanted: Doing| states.iter().filter(|(_, doing)| *doing == wanted).count();
    let (waiting, likeliest) = (count(Doing::Waiting), states.iter().map(|(_, doing)| *doing).min()?);
    // If most are absent, those that wait may be the ones astray.
    let culprit = match likeliest {
        Doing::Stopped => Some(likeliest),
        Doing::Exited if waiting == 0 => return None,
        Doing::Waiting => None,
        Doing::Exited => Some(likeliest),
        Doing::Elsewhere if !by_stack && states[..count(likeliest)].iter().any(|(it, _)| it.waits_unseen()) => None,
        _ => (count(likeliest) <= waiting).then_some(likeliest),
    };

    let tell = |(worker, doing): &(&Worker, Doing)| {
        let step = worker.beat.step.map(|step| format!(" (last step {step})")).unwrap_or_default();
        format!("{}{step} {}", worker.title(), reason(worker, *doing))
    };
    let (first, stalled) = (tell(&states[0]), time(stalled_ns as f64));
    let also = || phrase::list(states[1..count(likeliest)].iter().map(|(worker, _)| worker.title()), 4);
    let more = if count(likeliest) > 1 { format!(" The same goes for {}.", also()) } else { String::new() };
    let summary = match culprit {
        Some(_) if !all_stopped => format!("Frozen for {stalled}: {first}.{more}"),
        Some(_) => format!("No step for {stalled}. Never arrived: {first}.{more}"),
        None if waiting == states.len() => format!(
            "No step for {stalled}. Every attached worker waits, so the cause may be the network, a deadlock or a \
             process that is not attached: {first}."
        ),
        None if waiting > 0 => format!("No step for {stalled}. It is not clear who holds up whom: {first}."),
        None => format!("No step for {stalled}, and no worker is known to wait for another: {first}."),
    };
    let describe = |(place, (worker, doing)): (usize, &(&Worker, Doing))| {
        let has_stack = place < MAX_STACKS && worker.presence == Presence::Answers;
        StalledWorker {
            host: worker.host.clone(),
            worker: worker.beat.name.clone(),
            rank: worker.beat.rank,
            last_step: worker.beat.step,
            blamed: culprit == Some(*doing),
            reason: reason(worker, *doing),
            stack: if has_stack { worker.beat.stack.clone() } else { Vec::new() },
        }
    };
    let kind = if culprit.is_some() || waiting > 0 { Kind::Hang } else { Kind::Stall };
    Some(Stop { kind, hang: Hang { stalled_ns, workers: states.iter().enumerate().map(describe).collect() }, summary })
}

/// For waits that no hook brackets, as on a device's queue: nearly all stand still in one place, and a few do not.
fn find_waiters_by_stack(states: &mut [(&Worker, Doing)], settled_ns: i64) -> bool {
    let mut places = BTreeMap::<&[String], Vec<usize>>::new();
    for (index, &(worker, doing)) in states.iter().enumerate() {
        if doing == Doing::Elsewhere && worker.beat.still_ns >= settled_ns && !worker.beat.stack.is_empty() {
            places.entry(&worker.beat.stack).or_default().push(index);
        }
    }
    let most = places.into_values().find(|same| 4 * same.len() >= 3 * states.len() && same.len() < states.len());
    let most = most.filter(|_| states.iter().all(|(_, doing)| *doing != Doing::Waiting));
    most.iter().flatten().for_each(|&index| states[index].1 = Doing::Waiting);
    most.is_some()
}

impl Stop {
    pub(super) fn finding(&self) -> Finding {
        let worker = |StalledWorker { host, worker, rank, last_step, blamed, reason, stack }| AlertWorker {
            host,
            worker,
            rank,
            last_step,
            blamed,
            reason,
            stack,
        };
        let listed = self.hang.workers.iter().enumerate().take_while(|(place, it)| it.blamed || *place < MAX_STACKS);
        Finding {
            kind: self.kind,
            summary: self.summary.clone(),
            workers: listed.map(|(_, it)| worker(it.clone())).collect(),
        }
    }
}
