//! Sessions whose hosts are shared out among several aggregators.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{Caveat, caveat::SessionCaveat};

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
}

impl HeldShares {
    /// None once every share is here.
    pub fn caveat(&self) -> Option<Caveat> {
        let held = self.held.iter().copied().collect();
        (self.held.len() < self.count as usize).then(|| SessionCaveat::SharesMissing { held, count: self.count }.into())
    }
}
