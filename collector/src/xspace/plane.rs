//! An XPlane with its tables read and its events left in place.

use fleetprof_proto::wire::{
    Value::{self, Bytes, Varint},
    fields, int_entry,
};
use foldhash::HashMap;

use crate::fault::Fault;

#[derive(Default)]
pub(super) struct Plane<'a> {
    pub(super) name: &'a str,
    pub(super) lines: Vec<&'a [u8]>,
    pub(super) metadata: HashMap<i64, Metadata<'a>>,
    pub(super) stat_names: HashMap<i64, &'a str>,
    pub(super) stats: Vec<&'a [u8]>,
}

/// What all events of one id share.
#[derive(Default)]
pub(super) struct Metadata<'a> {
    pub(super) name: &'a [u8],
    pub(super) display_name: &'a [u8],
    pub(super) stats: Vec<&'a [u8]>,
}

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap_or_default()
}

impl<'a> Plane<'a> {
    pub(super) fn read(bytes: &'a [u8]) -> Result<Self, Fault> {
        let mut plane = Self::default();
        for field in fields(bytes) {
            match field? {
                (2, Bytes(name)) => plane.name = text(Fault::check_name(name)?),
                (3, Bytes(line)) => plane.lines.push(line),
                (table @ (4 | 5), Bytes(entry)) => {
                    let ((id, entry), mut metadata) = (int_entry(entry)?, Metadata::default());
                    for field in fields(entry) {
                        match field? {
                            (2, Bytes(name)) => metadata.name = Fault::check_name(name)?,
                            (4, Bytes(name)) => metadata.display_name = Fault::check_name(name)?,
                            (5, Bytes(stat)) => metadata.stats.push(stat),
                            _ => {}
                        }
                    }
                    if table == 4 {
                        plane.metadata.insert(id, metadata);
                    } else {
                        plane.stat_names.insert(id, text(metadata.name));
                    }
                }
                (6, Bytes(stat)) => plane.stats.push(stat),
                _ => {}
            }
        }
        Ok(plane)
    }

    /// An XStat's name and value. A reference becomes the text that it names.
    #[inline]
    pub(super) fn stat(&self, stat: &'a [u8]) -> Option<(&'a str, Value<'a>)> {
        let (mut id, mut value) = (0, Varint(0));
        for field in fields(stat) {
            match field.ok()? {
                (1, Varint(number)) => id = number as i64,
                (7, Varint(name)) => value = Bytes(self.stat_names.get(&(name as i64))?.as_bytes()),
                (_, other) => value = other,
            }
        }
        Some((self.stat_names.get(&id)?, value))
    }
}

/// Tracers write some numbers as text.
pub(super) fn integer(value: Value) -> Option<i64> {
    match value {
        Varint(number) => Some(number as i64),
        Bytes(digits) => text(digits).parse().ok(),
        Value::Fixed64(bits) => Some(f64::from_bits(bits) as i64),
        Value::Fixed32(_) => None,
    }
}
