//! What any folder that looks whole must hold.

use std::{collections::BTreeMap, path::Path};

use fleetprof_common::HostStatus;
use fleetprof_store::Profile;

use super::rig::Host;

/// Returns what the profile says of the host, and the steps of it that are there.
pub(crate) fn check(folder: &Path, host: &Host) -> (fleetprof_common::Host, Vec<i64>) {
    let profile = Profile::open(folder).unwrap();
    fleetprof_tfprof::open(&folder.join("profile.pb")).unwrap();
    let mut found = BTreeMap::<i64, Vec<i64>>::new();
    for worker in profile.worker_ids().filter(|&worker| profile.host_of(worker).name == host.name) {
        let steps = &profile.workers[worker].steps;
        let scanned = profile.scan(worker, None, None, |spans| {
            for span in &spans.rows {
                found.entry(steps[span.step.step().unwrap()].number).or_default().push(span.duration_ns / 1000);
            }
        });
        scanned.unwrap();
    }
    let said = profile.summary.hosts.iter().find(|it| it.name == host.name).unwrap().clone();
    for (step, micros) in &found {
        assert_eq!(micros, &[1, host.micros + step, 10], "step {step} is not there exactly once: {said:?}");
    }
    let ledger = host.tap.ledger().clone();
    let lost: Vec<_> = ledger.acknowledged_steps.iter().filter(|step| !found.contains_key(step)).collect();
    assert!(lost.is_empty(), "steps {lost:?} were acknowledged and are missing: {said:?}");
    if found.len() as i64 != host.steps {
        let is_told = matches!(said.status, HostStatus::Partial | HostStatus::Failed) && !said.reasons().is_empty();
        assert!(is_told, "only {:?} of {} steps are there, in silence: {said:?}", found.keys(), host.steps);
    }
    (said, found.into_keys().collect())
}
