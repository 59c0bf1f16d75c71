//! Kernels and workers in the words of an answer.

use fleetprof_common::{Profile, phrase};

/// A kernel's name can fill a screen.
pub(crate) fn short(name: &str, bytes: usize) -> String {
    if name.len() > bytes { format!("{}...", &name[..name.floor_char_boundary(bytes - 3)]) } else { name.into() }
}

/// The hosts and the ranks of some workers, each in order and without repeats.
pub(crate) fn hosts_and_ranks(profile: &Profile, workers: &[usize]) -> (Vec<String>, Vec<i64>) {
    let mut hosts: Vec<String> = workers.iter().map(|&worker| profile.host_of(worker).name.clone()).collect();
    let mut ranks: Vec<i64> = workers.iter().filter_map(|&worker| profile.info(worker).rank).collect();
    hosts.sort();
    hosts.dedup();
    ranks.sort_unstable();
    ranks.dedup();
    (hosts, ranks)
}

/// `rank 3 on node-b`, `ranks 4-7 on node-c`, or where there are no ranks `node-b`.
pub(crate) fn place(hosts: &[String], ranks: &[i64]) -> String {
    match (phrase::list(hosts, 4), ranks) {
        (hosts, []) => hosts,
        (hosts, [rank]) if hosts == format!("rank{rank}") => format!("rank {rank}"),
        (hosts, [rank]) => format!("rank {rank} on {hosts}"),
        (hosts, ranks) => format!("ranks {} on {hosts}", phrase::ranges(ranks)),
    }
}

/// Takes the profile's indexes of workers.
pub(crate) fn workers(profile: &Profile, workers: &[usize]) -> String {
    match (workers, hosts_and_ranks(profile, workers)) {
        (&[one], (hosts, ranks)) if ranks.is_empty() && profile.host_of(one).workers.len() > 1 => {
            format!("worker {} on {}", profile.info(one).name, hosts[0])
        }
        (_, (hosts, ranks)) => place(&hosts, &ranks),
    }
}

/// Starts a sentence. A host's name keeps its case.
pub(crate) fn opening(workers: &str) -> String {
    match workers.split_once(' ') {
        Some(("rank", rest)) => format!("Rank {rest}"),
        Some(("ranks", rest)) => format!("Ranks {rest}"),
        Some(("worker", rest)) => format!("Worker {rest}"),
        _ => workers.into(),
    }
}
