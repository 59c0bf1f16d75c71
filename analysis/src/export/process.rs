//! One worker as a process of an exported timeline.

use fleetprof_common::{Kind, LinkId, Worker, WorkerId};
use fleetprof_store::Profile;
use foldhash::HashSet;

use crate::tracks::{Slice, Track};

pub(super) struct Process<'a> {
    /// Counts from 1.
    pub(super) pid: u32,
    pub(super) name: String,
    pub(super) worker: &'a Worker,
    pub(super) tracks: Vec<Track>,
    /// The links that have both their launch and their device work here.
    arrows: HashSet<LinkId>,
}

impl<'a> Process<'a> {
    pub(super) fn new(profile: &'a Profile, id: WorkerId, pid: u32, tracks: Vec<Track>) -> Self {
        let slices = tracks.iter().flat_map(|track| &track.slices);
        let launches = slices.filter(|slice| slice.kind == Kind::Launch && slice.link != LinkId::NONE);
        let launched: HashSet<LinkId> = launches.map(|slice| slice.link).collect();
        let device_work = tracks.iter().filter(|track| track.is_stream).flat_map(|track| &track.slices);
        let arrows = device_work.map(|slice| slice.link).filter(|link| launched.contains(link)).collect();

        let host = &profile.host_of(id).name;
        let name = match profile.info(id).rank {
            Some(rank) => format!("{host} rank {rank}"),
            None => format!("{host} {}", profile.info(id).name),
        };
        Self { pid, name, worker: &profile.workers[id], tracks, arrows }
    }

    /// Workers number their tracks and launches alike, so each has a range of ids to itself.
    pub(super) fn unique_id(&self, own_id: u32) -> u64 {
        u64::from(self.pid) << 32 | u64::from(own_id)
    }

    /// The id of the arrow that starts or ends at the slice.
    pub(super) fn arrow_at(&self, track: &Track, slice: &Slice) -> Option<u64> {
        let has_arrow = (track.is_stream || slice.kind == Kind::Launch) && self.arrows.contains(&slice.link);
        has_arrow.then(|| self.unique_id(slice.link.0 as u32))
    }

    pub(super) fn name_of(&self, slice: &Slice) -> &'a str {
        &self.worker.nodes[slice.node].definition.name
    }
}

pub(super) fn category(kind: Kind) -> &'static str {
    if kind == Kind::Frame { "python" } else { kind.name() }
}
