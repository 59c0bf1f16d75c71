//! The values beside a trace's events, which say whose it is, and what its groups and devices are.

use fleetprof_common::{Device, Group};
use foldhash::HashMap;

use super::json::{for_each_field, items, unescape, whole_number};
use crate::{recorder::MAX_NAME_BYTES, timeline::Timeline};

/// Far more ranks than any job has, and few enough to fit a record.
pub(super) const MAX_MEMBERS: usize = 1 << 18;

#[derive(Default)]
pub(super) struct Header {
    pub(super) host: Option<String>,
    pub(super) rank: Option<i64>,
    pub(super) world_size: Option<i64>,
    pub(super) base_ns: i64,
    /// The groups that this rank is in, and how many the whole job has.
    pub(super) groups: Vec<Group>,
    pub(super) group_count: Option<i64>,
    /// By index.
    devices: HashMap<i64, Device>,
}

impl Header {
    pub(super) fn set(&mut self, key: &[u8], value: &[u8], is_string: bool) {
        match key {
            b"baseTimeNanoseconds" => self.base_ns = whole_number(value).unwrap_or(0),
            b"host_name" => self.host = text(value).filter(|_| is_string),
            b"distributedInfo" => for_each_field(value, |key, value| self.set_distributed(key, value)),
            b"deviceProperties" | b"computeProperties" => {
                let devices = items(value).zip(0..).map(|(properties, place)| device(properties, place));
                self.devices = devices.map(|device| (device.index, device)).collect();
            }
            _ => {}
        }
    }

    /// PyTorch gives -1 for the rank and the world size outside a process group.
    fn set_distributed(&mut self, key: &[u8], value: &[u8]) {
        match key {
            b"rank" => self.rank = whole_number(value).filter(|&rank| rank >= 0),
            b"world_size" => self.world_size = whole_number(value).filter(|&size| size > 0),
            b"pg_count" => self.group_count = whole_number(value),
            b"pg_config" => self.groups = items(value).map(group).filter(|it| *it != Group::default()).collect(),
            _ => {}
        }
    }

    /// The trace lists every device that the process could see, and the timeline has those that it used.
    pub(super) fn describe_devices(&self, timeline: &mut Timeline) {
        for used in &mut timeline.devices {
            if let Some(listed) = self.devices.get(&used.index) {
                *used = Device { kind: used.kind, ..listed.clone() };
            }
        }
    }
}

/// A blank name is no name.
pub(super) fn text(value: &[u8]) -> Option<String> {
    let text = (value.len() <= MAX_NAME_BYTES).then(|| unescape(value))?;
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

pub(super) fn count<T: TryFrom<i64>>(value: &[u8]) -> Option<T> {
    whole_number(value).filter(|&count| count > 0)?.try_into().ok()
}

/// Reads `[0, 1, 2]`. A list that was cut short, as `[0, 1, ..., 99]`, gives the ranks that are left.
pub(super) fn ranks(list: &[u8]) -> Vec<i64> {
    items(list).filter_map(whole_number).take(MAX_MEMBERS).collect()
}

fn group(config: &[u8]) -> Group {
    let mut group = Group::default();
    for_each_field(config, |key, value| match key {
        b"pg_name" => group.name = text(value).unwrap_or_default(),
        b"pg_desc" => group.description = text(value).unwrap_or_default(),
        b"pg_size" => group.size = count(value),
        b"ranks" => group.members = ranks(value),
        _ => {}
    });
    group
}

fn device(properties: &[u8], place: i64) -> Device {
    let mut device = Device { index: place, ..Device::default() };
    let mut major = None;
    let mut minor = 0;
    for_each_field(properties, |key, value| match key {
        b"id" => device.index = whole_number(value).unwrap_or(place),
        b"name" => device.model = text(value),
        b"uuid" => device.uuid = text(value),
        b"totalGlobalMem" => device.memory_bytes = count(value),
        b"numSms" => device.multiprocessors = count(value),
        b"computeMajor" => major = whole_number(value),
        b"computeMinor" => minor = whole_number(value).unwrap_or(0),
        _ => {}
    });
    device.compute_capability = major.map(|major| format!("{major}.{minor}"));
    device
}
