//! Which host of the later profile stands for which of the earlier. A scheduler rarely gives a job the same ones twice.

use std::collections::{BTreeMap, BTreeSet};

use super::side::Side;

#[derive(Clone, Copy)]
pub(super) struct HostPair<'a> {
    pub(super) before: &'a str,
    pub(super) after: &'a str,
}

/// The hosts that `other` lacks, by the ranks that they hold, and in the order of their names.
fn unshared_hosts<'a>(side: &Side<'a>, other: &Side) -> BTreeMap<BTreeSet<i64>, Vec<&'a str>> {
    let mut ranks_by_host = BTreeMap::<&str, BTreeSet<i64>>::new();
    for (&number, rank) in &side.ranks {
        ranks_by_host.entry(rank.host).or_default().insert(number);
    }
    let mut hosts = BTreeMap::<_, Vec<_>>::new();
    for &name in side.hosts.keys().filter(|&&name| !other.hosts.contains_key(name)) {
        hosts.entry(ranks_by_host.remove(name).unwrap_or_default()).or_default().push(name);
    }
    hosts
}

/// Hosts pair up by name, and then by the ranks that they hold. Those with no ranks do if both sides have as many.
pub(super) fn find<'a>(before: &Side<'a>, after: &Side<'a>) -> Vec<HostPair<'a>> {
    let shared = before.hosts.keys().filter(|&&name| after.hosts.contains_key(name));
    let mut pairs: Vec<HostPair> = shared.map(|&name| HostPair { before: name, after: name }).collect();
    let later_hosts = unshared_hosts(after, before);
    for (ranks, earlier) in unshared_hosts(before, after) {
        if let Some(later) = later_hosts.get(&ranks).filter(|later| later.len() == earlier.len()) {
            pairs.extend(earlier.iter().zip(later).map(|(&before, &after)| HostPair { before, after }));
        }
    }
    pairs
}
