//! The answer's type.

use fleetprof_common::{Caveat, caveat};
use serde::Serialize;
use ts_rs::TS;

use super::{
    causes::CauseChange,
    change::{Change, OpChange, RankChange, WorkChange},
    set_aside::SetAside,
    verdict::DiffVerdict,
};
use crate::rules::Cause;

#[derive(Debug, Serialize, TS)]
pub struct DiffAnswer {
    pub verdict: DiffVerdict,
    pub summary: String,
    /// The one of `causes` that explains a slower or faster step, if any does.
    pub cause: Option<Cause>,
    pub step: Change,
    pub parts: Vec<Change>,
    /// Null if all steps are typical.
    pub set_aside: Option<SetAside>,
    /// All that either diagnosis finds, the largest change first.
    pub causes: Vec<CauseChange>,
    /// Significant changes first, and then by size. So are the hosts and the ranks.
    pub ops: Vec<OpChange>,
    pub hosts: Vec<WorkChange>,
    pub ranks: Vec<RankChange>,
    #[serde(serialize_with = "caveat::as_sentences")]
    #[ts(type = "string[]")]
    pub caveats: Vec<Caveat>,
}
