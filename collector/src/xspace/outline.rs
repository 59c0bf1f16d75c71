//! A first pass over an XSpace, which keeps all but its events.

use std::{
    io::{Read, Seek},
    ops::Range,
};

use fleetprof_proto::wire::WireError;

use super::window::{FieldPlace, Window};

const LINES: u32 = 3;

#[derive(Default)]
pub(super) struct PlaneOutline {
    /// An XPlane without lines.
    pub(super) tables: Vec<u8>,
    /// Where each line lies in the source.
    pub(super) lines: Vec<Range<u64>>,
}

impl PlaneOutline {
    pub(super) fn read(window: &mut Window<impl Read + Seek>, mut plane: Range<u64>) -> Result<Self, WireError> {
        let mut outline = Self::default();
        while let Some(field) = window.skip_field(&mut plane)? {
            match field {
                FieldPlace { number: LINES, body: Some(line), .. } => outline.lines.push(line),
                FieldPlace { whole, .. } => outline.tables.extend_from_slice(window.read(whole)?),
            }
        }
        Ok(outline)
    }
}
