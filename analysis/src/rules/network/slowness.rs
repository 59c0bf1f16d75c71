//! What a comparison of transfers yields.

use super::transfers::{GroupTransfers, Transfer};

/// What the slow transfers were held against.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Yardstick {
    LikeGroups,
    OtherSteps,
    /// The slowest link that such a job is run on.
    SlowestLink {
        gigabits_per_s: f64,
    },
}

pub(super) struct SlowTransfer<'a> {
    pub(super) transfer: &'a Transfer<'a>,
    /// It is below what the transfer took.
    pub(super) expected_ns: f64,
}

pub(super) struct Slowness<'a> {
    pub(super) yardstick: Yardstick,
    pub(super) transfers: Vec<SlowTransfer<'a>>,
    pub(super) slow_groups: Vec<&'a GroupTransfers<'a>>,
    /// The groups that would have shown the fault, and do not.
    pub(super) sound_groups: Vec<&'a GroupTransfers<'a>>,
}

impl<'a> Slowness<'a> {
    pub(super) fn against(yardstick: Yardstick) -> Self {
        Self { yardstick, transfers: Vec::new(), slow_groups: Vec::new(), sound_groups: Vec::new() }
    }

    pub(super) fn add(&mut self, group: &'a GroupTransfers<'a>, transfers: impl IntoIterator<Item = SlowTransfer<'a>>) {
        self.slow_groups.push(group);
        self.transfers.extend(transfers.into_iter().filter(|slow| slow.transfer.ns > slow.expected_ns));
    }
}

/// A group that moves data for less than this share of the time is neither slow nor sound. Its calls are so short that
/// latency and the clocks' error decide how long they seem.
const LEAST_BUSY_SHARE: f64 = 0.005;

/// `all_steps_ns` is the length of all the steps together.
pub(super) fn is_telling(transfer_ns: f64, all_steps_ns: f64) -> bool {
    transfer_ns >= LEAST_BUSY_SHARE * all_steps_ns
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_tells_from_half_a_percent_of_the_time() {
        assert!(!is_telling(4.9, 1000.0));
        assert!(is_telling(5.1, 1000.0));
    }
}
