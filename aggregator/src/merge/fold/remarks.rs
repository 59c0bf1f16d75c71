//! A worker's losses or caveats: each once, in the order of their arrival, and within a limit.

use fleetprof_common::{Caveat, caveat::MergeCaveat};
use foldhash::HashSet;

/// Enough for one on each file of a long capture. The manifest holds them all, and has a limit of its own.
const MAX_REMARKS: usize = 1000;

#[derive(Default)]
pub(super) struct Remarks {
    kept: Vec<Caveat>,
    known: HashSet<Caveat>,
    left_out: u64,
}

impl Remarks {
    pub(super) fn add(&mut self, remark: impl Into<Caveat>) {
        let remark = remark.into();
        if self.known.contains(&remark) {
            return;
        }
        if self.kept.len() < MAX_REMARKS {
            self.known.insert(remark.clone());
            self.kept.push(remark);
        } else {
            self.left_out += 1;
        }
    }

    pub(super) fn finish(mut self) -> Vec<Caveat> {
        if self.left_out > 0 {
            self.kept.push(MergeCaveat::RemarksLeftOut { remarks: self.left_out }.into());
        }
        self.kept
    }
}
