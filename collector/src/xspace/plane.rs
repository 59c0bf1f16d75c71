//! An XPlane with its tables read and its events left in place.

use fleetprof_common::DeviceKind;
use fleetprof_proto::wire::{
    Value::{self, Bytes, Varint},
    fields, int_entry,
};
use fleetprof_vocabulary::placement;
use foldhash::HashMap;

use super::stats::Key;
use crate::fault::Fault;

#[derive(Default)]
pub(super) struct Plane<'a> {
    pub(super) name: &'a str,
    pub(super) lines: Vec<&'a [u8]>,
    pub(super) metadata: HashMap<i64, Metadata<'a>>,
    pub(super) stats: Vec<&'a [u8]>,
    /// A stat's value may refer to any of these names.
    stat_names: HashMap<i64, &'a [u8]>,
    /// Only the stats that we use.
    stat_keys: HashMap<i64, Key>,
}

/// What all events of one id share.
#[derive(Default)]
pub(super) struct Metadata<'a> {
    pub(super) name: &'a [u8],
    pub(super) display_name: &'a [u8],
    pub(super) stats: Vec<&'a [u8]>,
}

impl<'a> Metadata<'a> {
    /// Reads an entry of the table of events' metadata, or of that of stats', which has only names.
    fn read(entry: &'a [u8]) -> Result<(i64, Self), Fault> {
        let (id, message) = int_entry(entry)?;
        let mut metadata = Self::default();
        for field in fields(message) {
            match field? {
                (2, Bytes(name)) => metadata.name = Fault::check_name(name)?,
                (4, Bytes(name)) => metadata.display_name = Fault::check_name(name)?,
                (5, Bytes(stat)) => metadata.stats.push(stat),
                _ => {}
            }
        }
        Ok((id, metadata))
    }
}

impl<'a> Plane<'a> {
    pub(super) fn read(bytes: &'a [u8]) -> Result<Self, Fault> {
        let mut plane = Self::default();
        for field in fields(bytes) {
            match field? {
                (2, Bytes(name)) => plane.name = str::from_utf8(Fault::check_name(name)?).unwrap_or_default(),
                (3, Bytes(line)) => plane.lines.push(line),
                (4, Bytes(entry)) => plane.metadata.extend([Metadata::read(entry)?]),
                (5, Bytes(entry)) => {
                    let (id, Metadata { name, .. }) = Metadata::read(entry)?;
                    plane.stat_names.insert(id, name);
                    plane.stat_keys.extend(Key::named(name).map(|key| (id, key)));
                }
                (6, Bytes(stat)) => plane.stats.push(stat),
                _ => {}
            }
        }
        Ok(plane)
    }

    /// An XStat's key and value, if it is one that we use. A reference becomes the text that it names.
    #[inline]
    pub(super) fn stat(&self, stat: &'a [u8]) -> Option<(Key, Value<'a>)> {
        let mut id = 0;
        let mut value = Varint(0);
        let mut reference = None;
        for field in fields(stat) {
            match field.ok()? {
                (1, Varint(number)) => id = number as i64,
                (7, Varint(name)) => reference = Some(name as i64),
                (_, other) => value = other,
            }
        }
        let key = *self.stat_keys.get(&id)?;
        match reference {
            Some(name) => Some((key, Bytes(self.stat_names.get(&name)?))),
            None => Some((key, value)),
        }
    }
}

/// `/device:tpu:0` for the plane `/device:TPU:0 SparseCore 1`.
pub(super) fn device_name(plane_name: &str) -> String {
    plane_name.split(' ').next().unwrap_or_default().to_ascii_lowercase()
}

/// The device whose plane this is, without reading the rest of it.
pub(super) fn device_of(plane: &[u8]) -> Option<(DeviceKind, i64)> {
    let name = fields(plane).find_map(|field| if let Ok((2, Bytes(name))) = field { Some(name) } else { None })?;
    placement::device(&device_name(str::from_utf8(name).ok()?))
}
