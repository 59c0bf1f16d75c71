//! Two sessions at once on three hosts: steps and faults in a random order, then an ending with a fault of its own.

use std::{collections::BTreeMap, fs, path::PathBuf, process::Stdio, thread::sleep, time::Duration};

use fastrand::Rng;
use fleetprof_common::{HostStatus, caveat::SessionCaveat};
use rustix::process::Signal;

use super::{
    oracle,
    rig::{Host, Rig, limit_files},
};
use crate::support::{Daemon, wait_until};

#[derive(Debug, Clone, Copy)]
enum Fault {
    KillAggregator,
    KillAgent,
    Cut,
    Stall,
    FillAggregator,
    FillAgent,
    Twin,
    OverlappingCapture,
    Heal,
}

#[derive(Debug, Clone, Copy)]
enum Ending {
    Stop,
    Terminate,
    KillInMerge,
    KillBeforeSync,
    FillInMerge,
}

const FAULTS: [Fault; 9] = {
    use Fault::*;
    [KillAggregator, KillAgent, Cut, Stall, FillAggregator, FillAgent, Twin, OverlappingCapture, Heal]
};
const ENDINGS: [Ending; 5] =
    [Ending::Stop, Ending::Terminate, Ending::KillInMerge, Ending::KillBeforeSync, Ending::FillInMerge];
/// By host.
const SESSIONS: [&str; 3] = ["one", "one", "two"];

pub(super) fn names() -> impl Iterator<Item = String> {
    FAULTS.iter().map(|it| format!("{it:?}")).chain(ENDINGS.iter().map(|it| format!("{it:?}")))
}

struct Round {
    random: Rng,
    rig: Rig,
    hosts: [Host; 3],
    /// A second agent under the first host's name, with other steps.
    twin: Host,
    killed: [bool; 3],
    filled: [bool; 3],
    tally: BTreeMap<String, usize>,
}

pub(super) fn play(seed: u64, clocks: &[(i64, PathBuf); 2]) -> BTreeMap<String, usize> {
    let (rig, [ahead, behind]) = (Rig::new(&[]), clocks.each_ref().map(|clock| Some(&*clock.1)));
    let hosts = [rig.joined("a", 1000, None), rig.joined("b", 2000, ahead), rig.joined("c", 3000, behind)];
    let (mut twin, (killed, filled, tally)) = (rig.host("a", 9000, None), Default::default());
    twin.run_step();
    rig.open("one", "a,b").exits(0);
    rig.open("two", "c").exits(0);
    let mut round = Round { random: Rng::with_seed(seed), rig, hosts, twin, killed, filled, tally };
    for _ in 0..10 {
        round.hosts.iter_mut().for_each(Host::run_step);
        sleep(Duration::from_millis(round.random.u64(0..250)));
        let fault = FAULTS[round.random.usize(..FAULTS.len())];
        round.inflict(fault);
    }
    round.twin.agent = None;
    round.heal();
    // No other fault may cost a step.
    for index in 0..3 {
        wait_until("its steps are acknowledged", || round.is_harmed(index) || round.hosts[index].is_all_acknowledged());
    }
    // These are on their way while the sessions end.
    round.hosts.iter_mut().for_each(Host::run_step);
    round.end(ENDINGS[seed as usize % ENDINGS.len()]);
    for (index, skew_s) in [0, clocks[0].0, clocks[1].0].into_iter().enumerate() {
        round.judge(index, skew_s);
    }
    round.tally
}

impl Round {
    fn count(&mut self, what: &str, count: usize) {
        *self.tally.entry(what.into()).or_default() += count;
    }

    fn is_harmed(&self, index: usize) -> bool {
        self.killed[index] || self.filled[index] || (index == 0 && self.twin.tap.ledger().welcomes > 0)
    }

    fn inflict(&mut self, fault: Fault) {
        self.count(&format!("{fault:?}"), 1);
        let (index, bytes) = (self.random.usize(..3), self.random.u64(..300));
        let host = &mut self.hosts[index];
        match fault {
            Fault::KillAggregator => self.restart(),
            Fault::KillAgent => (self.killed[index], ()) = (true, host.start()),
            Fault::Cut => host.tap.cut(),
            Fault::Stall => host.tap.stall(bytes % 3 != 0, bytes % 3 != 1),
            Fault::FillAggregator => {
                let journal = self.rig.session(SESSIONS[index]).join("journal");
                self.rig.limit_files(Some(journal.metadata().map_or(0, |file| file.len()) + bytes));
            }
            Fault::FillAgent => {
                (self.filled[index], ()) = (true, limit_files(host.agent.as_ref().unwrap(), Some(bytes)))
            }
            Fault::Twin => self.twin.start(),
            Fault::OverlappingCapture => {
                // A host is free again once a restart has ended its part.
                if !self.is_harmed(index) {
                    self.rig.open("three", self.hosts[index].name).exits(1);
                }
            }
            Fault::Heal => self.heal(),
        }
    }

    fn heal(&self) {
        self.rig.limit_files(None);
        for host in self.hosts.iter() {
            host.tap.stall(false, false);
            limit_files(host.agent.as_ref().unwrap(), None);
        }
    }

    fn check_what_looks_whole(&self) {
        for (host, folder) in self.hosts.iter().zip(SESSIONS.map(|id| self.rig.session(id))) {
            if folder.join("manifest.json").exists() {
                oracle::check(&folder, host);
            }
        }
    }

    fn restart(&mut self) {
        drop(self.rig.take_aggregator());
        self.check_what_looks_whole();
        self.rig.start();
    }

    fn end(&mut self, ending: Ending) {
        self.count(&format!("{ending:?}"), 1);
        let folder = self.rig.session("one");
        match ending {
            Ending::Stop => {}
            Ending::Terminate => {
                let aggregator = self.rig.aggregator.as_mut().unwrap();
                aggregator.signal(Signal::TERM);
                assert!(aggregator.0.wait().unwrap().success());
                assert!(SESSIONS.iter().all(|id| !self.rig.session(id).join("journal").exists()));
                self.restart();
            }
            Ending::KillInMerge | Ending::KillBeforeSync => {
                let mut stop = self.rig.command(&["stop", "one"]);
                let _stop = Daemon(stop.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
                let is_time = || match ending {
                    Ending::KillInMerge => fs::read_dir(&folder).unwrap().count() > 1,
                    _ => folder.join("manifest.json").exists(),
                };
                let is_soon = |_| (sleep(Duration::from_millis(1)), is_time()).1;
                assert!((0..60_000).any(is_soon), "the merge never began");
                self.rig.aggregator.as_ref().unwrap().signal(Signal::KILL);
                self.count("kills that left a closed journal", folder.join("journal").exists().into());
                self.restart();
            }
            Ending::FillInMerge => {
                self.rig.limit_files(Some(self.random.u64(..1000)));
                let stopped = self.rig.run(&["stop", "one"]);
                // Restarts of both its agents may have ended it before.
                if !folder.join("manifest.json").exists() {
                    stopped.exits(1).says(&["cannot write", "journal is kept"]);
                }
                self.check_what_looks_whole();
                if self.random.bool() { self.restart() } else { self.rig.limit_files(None) }
            }
        }
        for id in ["one", "two"] {
            wait_until("the session is stored", || self.rig.run(&["stop", id]).code == 0);
            wait_until("its journal is retired", || !self.rig.session(id).join("journal").exists());
        }
    }

    fn judge(&mut self, index: usize, skew_s: i64) {
        let host = &self.hosts[index];
        let ((said, steps), ledger) =
            (oracle::check(&self.rig.session(SESSIONS[index]), host), host.tap.ledger().clone());
        let (missing, dropped) =
            (host.steps as usize - steps.len(), said.workers.iter().map(|it| it.dropped).sum::<u64>());
        assert!((said.clock_offset_ns - skew_s * 1_000_000_000).abs() <= said.clock_error_ns.unwrap(), "{said:?}");
        // What died with an aggregator whose disk was full is told, but nobody can count it.
        let can_count = !self.killed[index] && !said.losses.contains(&SessionCaveat::EndNotSaved.into());
        if ledger.finished.is_some_and(|finished| finished.losses.is_empty()) && can_count {
            assert_eq!(dropped, 3 * missing as u64, "what a full spool drops is counted: {said:?}");
            assert!(self.is_harmed(index) || said.status == HostStatus::Complete, "{said:?}");
        }
        let repeats =
            ledger.sent_steps.len() - ledger.sent_steps.iter().collect::<std::collections::BTreeSet<_>>().len();
        self.count("steps acknowledged", ledger.acknowledged_steps.len());
        self.count("steps sent again", repeats);
        self.count("steps lost and reported", missing);
        self.count("hosts complete", (said.status == HostStatus::Complete).into());
    }
}
