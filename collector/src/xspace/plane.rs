//! The tables of an XPlane.

use fleetprof_common::DeviceKind;
use fleetprof_proto::wire::{
    Value::{self, Bytes, Varint},
    fields, int_entry,
};
use fleetprof_vocabulary::placement;
use foldhash::HashMap;

use super::{id_table::IdTable, stats::Key};
use crate::fault::Fault;

pub(super) struct Plane<'a> {
    pub(super) name: &'a str,
    pub(super) metadata: HashMap<i64, Metadata<'a>>,
    pub(super) stats: Vec<&'a [u8]>,
    /// A stat's value may refer to any of these names.
    stat_names: IdTable<&'a [u8]>,
    /// Only the stats that we use.
    stat_keys: IdTable<Key>,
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
    pub(super) fn read(tables: &'a [u8], needs_flows: bool) -> Result<Self, Fault> {
        let mut name = "";
        let mut metadata = HashMap::default();
        let mut stats = Vec::new();
        let mut stat_names = Vec::new();
        for field in fields(tables) {
            match field? {
                (2, Bytes(text)) => name = str::from_utf8(Fault::check_name(text)?).unwrap_or_default(),
                (4, Bytes(entry)) => metadata.extend([Metadata::read(entry)?]),
                (5, Bytes(entry)) => stat_names.push(Metadata::read(entry).map(|(id, stat)| (id, stat.name))?),
                (6, Bytes(stat)) => stats.push(stat),
                _ => {}
            }
        }
        let key_of = |name| Key::named(name).filter(|key| needs_flows || !key.is_of_flow());
        let stat_keys = IdTable::new(stat_names.iter().map(|&(id, name)| (id, key_of(name))));
        let stat_names = IdTable::new(stat_names.into_iter().map(|(id, name)| (id, Some(name))));
        Ok(Self { name, metadata, stats, stat_names, stat_keys })
    }

    /// An XStat's key and value, if it is one that we use. A reference becomes the text that it names.
    #[inline(always)]
    pub(super) fn stat<'s>(&self, stat: &'s [u8]) -> Option<(Key, Value<'s>)>
    where
        'a: 's,
    {
        let (id, rest) = split_id(stat);
        let key = *self.stat_keys.get(id)?;
        match fields(rest).last() {
            Some(Ok((7, Varint(name)))) => Some((key, Bytes(self.stat_names.get(name as i64)?))),
            Some(field) => Some((key, field.ok()?.1)),
            None => Some((key, Varint(0))),
        }
    }
}

/// The id of an event or a stat, and the rest of it. The id comes first, so what is not used need not be read.
#[inline(always)]
pub(super) fn split_id(message: &[u8]) -> (i64, &[u8]) {
    let mut fields = fields(message);
    match fields.next() {
        Some(Ok((1, Varint(id)))) => (id as i64, fields.rest()),
        _ => (0, message),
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
