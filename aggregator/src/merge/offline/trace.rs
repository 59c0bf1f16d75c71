//! A Kineto trace or an XSpace that has been folded, and the process that wrote one or more of them.

use std::collections::BTreeSet;

use fleetprof_collector::files::{FolderName, Origin};
use fleetprof_common::{HostTime, Step};

use crate::merge::folded::Folded;

pub(super) struct Trace {
    pub(super) folded: Folded,
    pub(super) origin: Origin,
    /// From the start of its first step to the end of its last. None if no step has a time.
    pub(super) period: Option<Period>,
}

#[derive(Clone, Copy)]
pub(super) struct Period {
    pub(super) start: HostTime,
    pub(super) end: HostTime,
}

impl Trace {
    pub(super) fn new((mut folded, origin): (Folded, Origin)) -> Self {
        folded.host = origin.host(&folded.identity);
        let timed = || folded.worker.steps.iter().filter(|step| step.start.is_known());
        let start = timed().map(|step| step.start).min();
        let end = timed().map(|step| step.end).max();
        Self { period: start.zip(end).map(|(start, end)| Period { start, end }), folded, origin }
    }

    pub(super) fn steps(&self) -> &[Step] {
        &self.folded.worker.steps
    }

    /// Its rank, if that tells it from other processes. Every job of one process has a rank 0.
    pub(super) fn rank_among_several(&self) -> Option<i64> {
        self.folded.identity.rank.filter(|_| self.folded.identity.world_size != Some(1))
    }
}

pub(super) struct Process {
    /// In the order of their times, and never empty. Only a process of one cycle can lack a period.
    pub(super) cycles: Vec<Trace>,
    pub(super) is_front_end: bool,
}

impl Process {
    /// Otherwise its events have to be folded again.
    pub(super) fn is_one_worker_already(&self) -> bool {
        self.cycles.len() == 1 && !self.is_front_end
    }

    pub(super) fn first(&self) -> &Trace {
        &self.cycles[0]
    }

    pub(super) fn last(&self) -> &Trace {
        &self.cycles[self.cycles.len() - 1]
    }

    pub(super) fn period(&self) -> Option<Period> {
        Some(Period { start: self.first().period?.start, end: self.last().period?.end })
    }

    /// Processes are compared with each other only within one input. Files that are given one by one count as one.
    pub(super) fn input(&self) -> (Option<usize>, Option<&str>) {
        (self.first().origin.folder_input, self.first().origin.given_host())
    }

    /// The folders that only some of its cycles lie in.
    pub(super) fn cycle_folders(&self) -> impl Iterator<Item = FolderName> {
        self.cycles.iter().flat_map(|cycle| cycle.origin.differing_folders(&self.first().origin))
    }

    /// Gives the first cycle the host and name of the whole process. The `ignored` folders play no part in them.
    pub(super) fn name_without(&mut self, ignored: &BTreeSet<FolderName>) {
        let mut origin = self.first().origin.clone();
        origin.ignore_folders(ignored);
        self.cycles.iter().skip(1).for_each(|cycle| origin.cover(&cycle.origin));
        let folded = &mut self.cycles[0].folded;
        folded.host = origin.host(&folded.identity);
        folded.info.name = origin.worker();
    }
}
