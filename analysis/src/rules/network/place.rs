//! Where the slow link is, as far as the slow and the sound groups tell.

use std::collections::BTreeSet;

use fleetprof_common::HostId;

#[derive(Debug, PartialEq)]
pub(super) enum Place {
    /// Among the devices of these hosts.
    Inside(BTreeSet<HostId>),
    /// The link of the one host that every slow group has.
    Host(HostId),
    /// Every slow group has all of these, so any may be at fault.
    OneOf(BTreeSet<HostId>),
    /// Every slow group has all of these, and each is fast with others.
    Between(BTreeSet<HostId>),
    /// No one host is in all slow groups. These are in some, and in no sound one.
    Several(BTreeSet<HostId>),
    /// No host can be told from the rest.
    Anywhere,
}

impl Place {
    /// `slow` has the hosts of each slow group. `cleared` are the hosts that are fast with others, and `all_hosts` is
    /// how many the job has.
    pub(super) fn of(slow: &[&BTreeSet<HostId>], cleared: &BTreeSet<HostId>, all_hosts: usize) -> Self {
        let involved: BTreeSet<HostId> = slow.iter().copied().flatten().copied().collect();
        if slow.iter().all(|hosts| hosts.len() == 1) {
            return Self::Inside(involved);
        }
        let is_shared = |host: &HostId| slow.iter().all(|hosts| hosts.contains(host));
        let shared: BTreeSet<HostId> = involved.iter().copied().filter(is_shared).collect();
        let suspects = if shared.is_empty() { &involved - cleared } else { &shared - cleared };
        match (shared.first(), suspects.first()) {
            (Some(&host), _) if shared.len() == 1 => Self::Host(host),
            (Some(_), Some(&host)) if suspects.len() == 1 => Self::Host(host),
            _ if suspects.len() >= all_hosts => Self::Anywhere,
            (Some(_), Some(_)) => Self::OneOf(suspects),
            (Some(_), None) => Self::Between(shared),
            (None, Some(_)) => Self::Several(suspects),
            (None, None) => Self::Anywhere,
        }
    }

    /// The hosts to look at.
    pub(super) fn hosts(&self) -> BTreeSet<HostId> {
        match self {
            Self::Host(host) => [*host].into(),
            Self::Inside(hosts) | Self::OneOf(hosts) | Self::Between(hosts) | Self::Several(hosts) => hosts.clone(),
            Self::Anywhere => BTreeSet::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hosts(places: &[usize]) -> BTreeSet<HostId> {
        places.iter().map(|&place| HostId::at(place)).collect()
    }

    fn among_four(slow: &[&[usize]], cleared: &[usize]) -> Place {
        let slow: Vec<_> = slow.iter().map(|group| hosts(group)).collect();
        Place::of(&slow.iter().collect::<Vec<_>>(), &hosts(cleared), 4)
    }

    #[test]
    fn a_host_is_named_alone_only_if_no_other_explains_the_slow_groups() {
        assert_eq!(among_four(&[&[0, 1], &[1, 3]], &[]), Place::Host(HostId::at(1)));
        assert_eq!(among_four(&[&[0, 1]], &[0, 2]), Place::Host(HostId::at(1)));
        assert_eq!(among_four(&[&[0, 1]], &[2, 3]), Place::OneOf(hosts(&[0, 1])));
        assert_eq!(among_four(&[&[0, 1]], &[0, 1, 2, 3]), Place::Between(hosts(&[0, 1])));
        assert_eq!(among_four(&[&[0, 1], &[2, 3]], &[1, 3]), Place::Several(hosts(&[0, 2])));
        assert_eq!(among_four(&[&[0, 1, 2, 3]], &[]), Place::Anywhere);
        assert_eq!(among_four(&[&[2], &[2]], &[]), Place::Inside(hosts(&[2])));
    }
}
