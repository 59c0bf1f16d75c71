//! What went wrong with a live session: on an agent, on the way, or on the aggregator.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SessionCaveat {
    SharesMissing { held: Vec<u32>, count: u32 },
}

impl fmt::Display for SessionCaveat {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::SharesMissing { held, count } => write!(
                out,
                "This is only share {} of the {count} that aggregators took of this session's hosts. \
                 Join all their folders with `fleetprof merge` to see the whole job.",
                crate::phrase::list(held, 8)
            ),
        }
    }
}
