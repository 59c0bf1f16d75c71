//! The lane of each event. On a device's events, `pid` is the device and `tid` the stream.

use std::hash::BuildHasher;

use fleetprof_common::{DeviceKind, Lane, LaneId, LaneKind};
use fleetprof_vocabulary::{placement, pytorch::Category};
use foldhash::HashMap;

use super::{header::text, json::integer, raw::Raw};
use crate::{recorder::Recorder, timeline::Timeline};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    kind: LaneKind,
    pid: i64,
    tid: i64,
}

#[derive(Default)]
pub(super) struct Lanes {
    ids: HashMap<Key, LaneId>,
    /// By pid and tid.
    names: HashMap<(i64, i64), String>,
    /// The pid of the first event on a thread, if it is a number.
    pub(super) process_id: Option<i64>,
}

impl Lanes {
    #[inline(always)]
    pub(super) fn of(
        &mut self,
        raw: &Raw,
        category: Category,
        timeline: &mut Timeline,
        recorder: &mut Recorder,
    ) -> LaneId {
        let kind = match category {
            Category::Kernel(_) | Category::Collective | Category::Copy => LaneKind::Stream,
            Category::DeviceNote => LaneKind::Notes,
            _ => LaneKind::Thread,
        };
        let key = Key { kind, pid: number(raw.pid), tid: number(raw.tid) };
        *self.ids.entry(key).or_insert_with(|| {
            let mut lane = Lane { kind, number: key.tid, ..Lane::default() };
            if kind == LaneKind::Thread {
                self.process_id = self.process_id.or(integer(raw.pid));
                lane.placement = recorder.intern(placement::CPU.as_bytes());
            } else {
                let device = timeline.device(DeviceKind::Gpu, key.pid);
                if let Category::Kernel(kind) = category {
                    timeline.devices[device].kind = kind;
                }
                lane.device = Some(device);
                lane.placement =
                    recorder.intern(placement::on_device(&format!("/device:gpu:{}", key.pid), kind).as_bytes());
            }
            timeline.lane(lane)
        })
    }

    /// Takes a `thread_name` event.
    #[cold]
    pub(super) fn add_name(&mut self, raw: &Raw) {
        if let Some(name) = text(raw.given_name) {
            self.names.insert((number(raw.pid), number(raw.tid)), name);
        }
    }

    pub(super) fn apply_names(&self, timeline: &mut Timeline) {
        let mut keys: Vec<_> = self.ids.iter().collect();
        keys.sort_unstable_by_key(|(key, _)| key.pid);
        for (key, &lane) in keys {
            if let Some(name) = self.names.get(&(key.pid, key.tid)) {
                timeline.lanes[lane].name.clone_from(name);
            }
        }
    }
}

/// A process, thread or stream as a number: itself, the one that ends `stream 7`, or one made from its name.
#[inline]
fn number(id: &[u8]) -> i64 {
    let last_word = || integer(id.rsplit(|&byte| byte == b' ').next()?);
    integer(id).or_else(last_word).unwrap_or_else(|| (foldhash::fast::FixedState::default().hash_one(id) >> 33) as i64)
}
