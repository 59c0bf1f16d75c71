//! The rules that name a slow worker in a job that still steps.
//!
//! The diagnosis's detector compares the workers. What is added here keeps alerts rare, and keeps them from flickering.

use std::collections::{BTreeMap, BTreeSet};

use fleetprof_analysis::detector::{Row, SlowSteps, Table, Thresholds};
use fleetprof_common::{phrase::time, stats};
use fleetprof_proto::v1::AlertWorker;

use super::{
    window::{OwnShare, Window},
    worker::Worker,
};

/// A straggler's own time is above its peers' by this share of a step, not counting time without a core.
const EXCESS: f64 = 0.12;
/// Ranks that share cores take turns unevenly, so time without a core counts only from this share on.
const STARVED_EXCESS: f64 = 0.4;
/// A straggler stays one down to this part of the excess that named it, so that its alert does not flicker.
const STILL_SLOW: f64 = 0.5;
/// The least excess, in standard errors. It is high because a thousand ranks are tested twice a second.
const SIGNIFICANCE: f64 = 7.0;
/// A straggler's pauses raise its own error too, so only this part of that counts where it is above its peers'.
const OWN_ERROR_WEIGHT: f64 = 0.5;
/// A peer whose error is this many times the usual has paused. Others are not compared with it, since the pause would hide
/// their excess in that slice.
const PAUSED_ERROR_FACTOR: f64 = 2.0;
/// Workers that wait for each other have step times within this share of each other.
const LOCKSTEP: f64 = 0.1;
/// An asynchronous worker was as fast as its peers if its earlier steps were within this share of theirs.
const WAS_LIKE_PEERS: f64 = 0.25;
/// It has fallen behind them if its steps are now longer by this share.
const BEHIND_PEERS: f64 = 0.125;

pub(super) struct Straggler<'a> {
    pub(super) worker: &'a Worker,
    /// A phrase that follows its name.
    pub(super) reason: String,
}

/// The median share among `peers`.
fn usual_share(peers: &[&Window]) -> OwnShare {
    let shares = || peers.iter().map(|peer| peer.whole.own_share());
    OwnShare {
        all: stats::median(shares().map(|share| share.all)),
        on_core: stats::median(shares().map(|share| share.on_core)),
    }
}

/// Whether its whole window is above the usual by this part of the thresholds.
fn exceeds(peer: &Window, usual: &OwnShare, part_of_thresholds: f64) -> bool {
    let own = peer.whole.own_share();
    let excess = own.all - usual.all;
    let excess_on_core = own.on_core - usual.on_core;
    excess.min(excess_on_core) >= EXCESS * part_of_thresholds || excess >= STARVED_EXCESS * part_of_thresholds
}

/// The places among `peers` of those that the diagnosis's detector finds slow in every slice.
fn slow_in_every_slice(peers: &[&Window], step_ns: f64, usual_error: f64) -> BTreeSet<usize> {
    let has_paused = |peer: &Window| peer.own_share_error > Some(PAUSED_ERROR_FACTOR * usual_error);
    let slow_by = |least_excess: f64, share: fn(OwnShare) -> f64| -> BTreeSet<usize> {
        let row = |(host, peer): (usize, &&Window)| {
            let own_ns = peer.slices.iter().map(|slice| share(slice.own_share()) * step_ns).collect();
            Row { own_ns, role: 0, host, is_whole: peers.len() <= 2 || !has_paused(peer) }
        };
        // A few slices tell the noise badly. The caller measures it on the steps within them.
        let thresholds = Thresholds { least_excess, standard_errors: 0.0, in_every_step: true };
        let outliers = Table { rows: peers.iter().enumerate().map(row).collect(), step_ns, thresholds }.outliers();
        outliers.into_iter().filter(|outlier| outlier.steps == SlowSteps::All).map(|outlier| outlier.row).collect()
    };
    let slow = slow_by(EXCESS, |share| share.all);
    if slow.is_empty() {
        return slow;
    }
    let slow_on_core = &slow & &slow_by(EXCESS, |share| share.on_core);
    &slow_on_core | &slow_by(STARVED_EXCESS, |share| share.all)
}

/// In a synchronous job, the workers whose own time is well above their peers'. `step_ns` is the job's step time, and
/// `known` are the stragglers so far.
pub(super) fn holding_up_peers<'a>(windows: &'a [Window], step_ns: f64, known: &[AlertWorker]) -> Vec<Straggler<'a>> {
    let is_comparable = |window: &&Window| {
        let is_in_lockstep = (window.whole.step_ns() / step_ns - 1.0).abs() < LOCKSTEP;
        is_in_lockstep && window.own_share_error.is_some() && window.worker.heartbeat.rank.is_some()
    };
    let peers: Vec<&Window> = windows.iter().filter(is_comparable).collect();
    let ranks: BTreeSet<_> = peers.iter().map(|peer| peer.worker.heartbeat.rank).collect();
    if ranks.len() < peers.len() {
        // Two workers of one rank belong to different jobs.
        return Vec::new();
    }
    let mut roles = BTreeMap::<usize, Vec<&Window>>::new();
    peers.into_iter().for_each(|peer| roles.entry(peer.worker.role).or_default().push(peer));
    roles.into_values().flat_map(|peers| slow_in_role(peers, step_ns, known)).collect()
}

fn slow_in_role<'a>(peers: Vec<&'a Window>, step_ns: f64, known: &[AlertWorker]) -> Vec<Straggler<'a>> {
    let usual = usual_share(&peers);
    let usual_error = stats::median(peers.iter().filter_map(|peer| peer.own_share_error));
    let detected = slow_in_every_slice(&peers, step_ns, usual_error);
    let is_slow = |place: usize, peer: &Window| {
        if known.iter().any(|known| known.host == peer.worker.host && known.worker == peer.worker.heartbeat.name) {
            return exceeds(peer, &usual, STILL_SLOW);
        }
        let error = usual_error.max(peer.own_share_error.unwrap_or(0.0) * OWN_ERROR_WEIGHT);
        let is_significant = peer.whole.own_share().all - usual.all >= SIGNIFICANCE * error;
        // Beside one rank with little to do, all the others are detected.
        detected.contains(&place) && is_significant && exceeds(peer, &usual, 1.0)
    };
    let reason = |peer: &Window| {
        format!(
            "works for {} of each {} step, while its peers work for {} and then wait",
            time(peer.whole.own_share().all * step_ns),
            time(step_ns),
            time(usual.all * step_ns)
        )
    };
    let slow = peers.into_iter().enumerate().filter(|&(place, peer)| is_slow(place, peer));
    slow.map(|(_, peer)| Straggler { worker: peer.worker, reason: reason(peer) }).collect()
}

/// In an asynchronous job, the workers that were as fast as their peers and now are not.
pub(super) fn falling_behind<'a>(windows: &'a [Window], step_ns: f64) -> Vec<Straggler<'a>> {
    let mut stragglers = Vec::new();
    for window in windows {
        let Some(slowed) = window.worker.slowed else { continue };
        let own_ns = window.whole.step_ns();
        let was_like_peers = (slowed.earlier_step_ns / step_ns - 1.0).abs() < WAS_LIKE_PEERS;
        if was_like_peers && own_ns > step_ns * (1.0 + BEHIND_PEERS) {
            let earlier = time(slowed.earlier_step_ns);
            let reason = format!("takes {} a step, up from {earlier}, and its peers {}", time(own_ns), time(step_ns));
            stragglers.push(Straggler { worker: window.worker, reason });
        }
    }
    stragglers
}
