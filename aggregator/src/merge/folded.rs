//! What one worker's records come to.

use std::ops::RangeInclusive;

use fleetprof_common::{Counter, LinkId, Worker, WorkerInfo, collectives::Call};
use fleetprof_proto::v1::WorkerIdentity;
use fleetprof_store::{RunsByNode, StoredFile};

#[derive(Debug, Default)]
pub(super) struct Folded {
    pub(super) host: String,
    pub(super) identity: WorkerIdentity,
    pub(super) info: WorkerInfo,
    pub(super) worker: Worker,
    pub(super) counters: Vec<Counter>,
    /// Where its events were written.
    pub(super) files: Vec<StoredFile>,
    /// In place of the files, if only these are kept.
    pub(super) sums: Option<RunsByNode>,
    /// Its first collectives.
    pub(super) calls: Vec<Call>,
    /// The least and the greatest link of its spans.
    pub(super) links: Option<RangeInclusive<LinkId>>,
}

impl Folded {
    /// The worker with no name stands for the host itself, which sends only counters and losses.
    pub(super) fn is_host_itself(&self) -> bool {
        self.info.name.is_empty()
    }
}
