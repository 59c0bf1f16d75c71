//! Sessions whose hosts are shared out among several aggregators.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{Summary, phrase};

const MAX_SHARES: u32 = 10_000;

/// One aggregator's part in a capture.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Share {
    /// The same for every share of one capture, and for no other.
    pub capture: String,
    /// Counts from 1.
    pub number: u32,
    pub count: u32,
    /// This aggregator's clock less the first one's, and a bound on the error of that.
    pub clock_offset_ns: i64,
    pub clock_error_ns: i64,
}

/// Those shares of one capture that a profile holds.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HeldShares {
    pub capture: String,
    pub count: u32,
    pub held: BTreeSet<u32>,
}

impl Share {
    pub(crate) fn from_json(json: &str) -> Option<Self> {
        let is_sound = |it: &Self| (1..=it.count).contains(&it.number) && it.count <= MAX_SHARES;
        serde_json::from_str(json).ok().filter(|it| is_sound(it) && it.clock_error_ns >= 0)
    }

    /// Says that the summary is only this share, and puts its hosts on the first aggregator's clock.
    pub fn mark(&self, summary: &mut Summary) {
        summary.shares =
            vec![HeldShares { capture: self.capture.clone(), count: self.count, held: [self.number].into() }];
        for host in &mut summary.hosts {
            if let Some(error_ns) = &mut host.clock_error_ns {
                *error_ns = error_ns.saturating_add(self.clock_error_ns);
                host.clock_offset_ns = host.clock_offset_ns.saturating_add(self.clock_offset_ns);
            }
            for armed_ns in host.tracers.iter_mut().filter_map(|tracer| tracer.armed_ns.as_mut()) {
                *armed_ns = armed_ns.saturating_sub(self.clock_offset_ns);
            }
        }
    }
}

impl HeldShares {
    /// None once every share is here.
    pub fn caveat(&self) -> Option<String> {
        (self.held.len() < self.count as usize).then(|| {
            format!(
                "This is only share {} of the {} that aggregators took of this session's hosts. \
                 Join all their folders with `fleetprof merge` to see the whole job.",
                phrase::list(&self.held, 8),
                self.count
            )
        })
    }
}

impl Summary {
    /// The result does not depend on the order in which profiles are added.
    pub fn join_shares(&mut self, added: &Summary) {
        for shares in &added.shares {
            match self.shares.binary_search_by_key(&&shares.capture, |known| &known.capture) {
                Ok(place) => self.shares[place].held.extend(&shares.held),
                Err(place) => self.shares.insert(place, shares.clone()),
            }
        }
    }
}
