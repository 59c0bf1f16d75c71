//! Groups whose bus bandwidth is far below that of groups that move the same over the same number of hosts.

use std::collections::{BTreeMap, BTreeSet};

use fleetprof_common::stats;

use super::{
    slowness::{SlowTransfer, Slowness, Yardstick, is_telling},
    transfers::{GroupTransfers, Position, Signature, Size, Transfer},
};

/// A group is slow if its transfers take this many times as long as those of like groups. Sharing a link with other
/// traffic, or a device with kernels, explains less.
const SLOW_FACTOR: f64 = 2.0;
/// It clears its hosts if they take at most this many times as long.
const SOUND_FACTOR: f64 = 1.5;
/// Most groups may be slow, so the fast ones set the pace. Among many, this quantile stands for them, and no outlier.
const FAST_QUANTILE: f64 = 0.1;
/// Some slow group must have this many transfers. Fewer may be one hiccup.
const LEAST_TRANSFERS: usize = 3;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Likeness<'a> {
    signature: Signature<'a>,
    members: usize,
    /// Links inside a host are many times faster than those between hosts.
    hosts: usize,
    /// Where sizes or hosts are unknown, only siblings are sure to be alike.
    positions: Option<&'a BTreeSet<Position>>,
}

/// One group's transfers of one signature.
struct Series<'a> {
    group: usize,
    transfers: Vec<&'a Transfer<'a>>,
    usual_ns_per_amount: f64,
}

/// The transfers of one group that others have the like of.
#[derive(Default)]
struct Compared<'a> {
    transfers: Vec<SlowTransfer<'a>>,
    /// What they take at the group's usual bandwidth.
    usual_ns: f64,
    expected_ns: f64,
}

impl Compared<'_> {
    fn factor(&self) -> f64 {
        self.usual_ns / self.expected_ns
    }

    fn lost_ns(&self) -> f64 {
        self.usual_ns - self.expected_ns
    }
}

#[derive(Debug, PartialEq)]
enum Speed {
    Slow,
    Unclear,
    Sound,
}

/// The median of the groups that are not slow beside the fast ones.
fn expected(ns_per_amount: &[f64]) -> f64 {
    let fast = stats::quantile(ns_per_amount.iter().copied(), FAST_QUANTILE);
    stats::median(ns_per_amount.iter().copied().filter(|&it| it <= SLOW_FACTOR * fast))
}

/// Both factors are times over the expected ones. `worst_factor` is that of the group that loses the most time. One that
/// is nearer to the fast groups than to that one does not have its fault, and would only hide the host that does.
fn speed(factor: f64, worst_factor: f64) -> Speed {
    if factor > SLOW_FACTOR.max(worst_factor.sqrt()) {
        Speed::Slow
    } else if factor > SOUND_FACTOR {
        Speed::Unclear
    } else {
        Speed::Sound
    }
}

/// By group.
fn compare<'a>(groups: &'a [GroupTransfers<'a>], knows_hosts: bool) -> Vec<Compared<'a>> {
    let mut alike = BTreeMap::<Likeness, Vec<Series>>::new();
    for (place, group) in groups.iter().enumerate() {
        for (signature, transfers) in group.by_signature() {
            let only_siblings = !knows_hosts || matches!(signature.size, Size::Nth { .. });
            let likeness = Likeness {
                signature,
                members: group.members.len(),
                hosts: group.hosts.len(),
                positions: only_siblings.then_some(&group.positions),
            };
            let usual_ns_per_amount = stats::median(transfers.iter().map(|transfer| transfer.ns_per_amount()));
            // A transfer that takes no time shows only that the clocks are off.
            if usual_ns_per_amount > 0.0 {
                alike.entry(likeness).or_default().push(Series { group: place, transfers, usual_ns_per_amount });
            }
        }
    }
    let mut compared: Vec<Compared> = groups.iter().map(|_| Compared::default()).collect();
    for all_series in alike.into_values().filter(|all_series| all_series.len() > 1) {
        let usual: Vec<f64> = all_series.iter().map(|series| series.usual_ns_per_amount).collect();
        let expected_ns_per_amount = expected(&usual);
        for series in all_series {
            let of_group = &mut compared[series.group];
            for transfer in series.transfers {
                of_group.usual_ns += series.usual_ns_per_amount * transfer.amount();
                let expected_ns = expected_ns_per_amount * transfer.amount();
                of_group.expected_ns += expected_ns;
                of_group.transfers.push(SlowTransfer { transfer, expected_ns });
            }
        }
    }
    compared
}

pub(super) fn find<'a>(groups: &'a [GroupTransfers<'a>], all_steps_ns: f64, knows_hosts: bool) -> Option<Slowness<'a>> {
    let mut slowness = Slowness::against(Yardstick::LikeGroups);
    let mut most_transfers = 0;
    let mut all: Vec<_> = groups.iter().zip(compare(groups, knows_hosts)).collect();
    all.retain(|(_, compared)| is_telling(compared.usual_ns, all_steps_ns));
    let worst = all.iter().map(|(_, compared)| compared).max_by(|a, b| a.lost_ns().total_cmp(&b.lost_ns()))?;
    let worst_factor = worst.factor();
    for (group, compared) in all {
        match speed(compared.factor(), worst_factor) {
            Speed::Slow => {
                most_transfers = most_transfers.max(compared.transfers.len());
                slowness.add(group, compared.transfers);
            }
            Speed::Sound => slowness.sound_groups.push(group),
            Speed::Unclear => {}
        }
    }
    (most_transfers >= LEAST_TRANSFERS).then_some(slowness)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_is_slow_from_twice_the_time_and_sound_up_to_one_and_a_half() {
        let speeds = [1.49, 1.51, 1.99, 2.01].map(|factor| speed(factor, 2.01));
        assert_eq!(speeds, [Speed::Sound, Speed::Unclear, Speed::Unclear, Speed::Slow]);
    }

    #[test]
    fn beside_a_far_slower_group_a_group_must_be_nearer_to_that_than_to_the_fast_ones() {
        assert_eq!([4.9, 5.1].map(|factor| speed(factor, 25.0)), [Speed::Unclear, Speed::Slow]);
    }

    #[test]
    fn the_fast_groups_set_the_pace_even_as_a_minority_but_one_outlier_among_many_does_not() {
        assert_eq!(expected(&[40.0, 10.0, 41.0, 39.0]), 10.0);
        assert_eq!(expected(&[10.0, 11.0, 12.0, 40.0]), 11.0);
        assert_eq!(expected(&[[1.0].as_slice(), &[10.0; 15]].concat()), 10.0);
    }
}
