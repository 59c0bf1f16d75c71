//! Seeded rounds of faults on real processes. `STORM_ROUNDS` says how many, and `STORM_SEED` where they start.
//! A seed fixes the faults and their order; the machine decides where in the daemons' work each falls.

pub(crate) mod oracle;
pub(crate) mod rig;
mod round;
mod tap;

use std::{
    collections::BTreeMap,
    process::Command,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
};

pub(crate) use tap::step_in;

use crate::support::text;

/// Rounds mostly wait.
const AT_ONCE: usize = 5;
const SKEWS_S: [i64; 2] = [300, -420];

#[test]
fn what_was_acknowledged_is_there_once_and_every_other_loss_is_told() {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (first, rounds, scratch) = (number("STORM_SEED", 0), number("STORM_ROUNDS", 20), tempfile::tempdir().unwrap());
    let clocks = SKEWS_S.map(|seconds| {
        let library = scratch.path().join(format!("skew{seconds}.so"));
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../integration-tests/support/skewed_clock.c");
        let flags = ["-shared", "-fPIC", &format!("-DSECONDS={seconds}"), "-o", text(&library), source];
        assert!(Command::new("cc").args(flags).status().unwrap().success());
        (seconds, library)
    });
    let (next, totals, failed) = (AtomicU64::new(first), Mutex::new(BTreeMap::new()), Mutex::new(Vec::new()));
    let work = || {
        for seed in std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|seed| *seed < first + rounds) {
            let named = thread::Builder::new().name(format!("seed {seed}"));
            match thread::scope(|scope| named.spawn_scoped(scope, || round::play(seed, &clocks)).unwrap().join()) {
                Ok(tally) => tally.into_iter().for_each(|(it, n)| *totals.lock().unwrap().entry(it).or_insert(0) += n),
                Err(_) => failed.lock().unwrap().push(seed),
            }
        }
    };
    thread::scope(|scope| (0..AT_ONCE).for_each(|_| drop(scope.spawn(work))));
    let (totals, failed) = (totals.into_inner().unwrap(), failed.into_inner().unwrap());
    println!("{rounds} rounds: {totals:#?}");
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    let absent: Vec<_> = round::names().filter(|name| !totals.contains_key(name)).collect();
    assert!(rounds < 20 || absent.is_empty(), "no round had {absent:?}");
}
