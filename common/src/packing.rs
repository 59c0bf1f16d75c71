//! Spans as columns of varints, which is how they travel and how a lone `profile.pb` keeps them in memory.

use fleetprof_proto::{
    v1::SpanColumns,
    wire::{self, WireError},
};

use crate::{Details, Field, Span, Spans};

impl Spans {
    pub fn pack(&self) -> SpanColumns {
        pack(self)
    }

    /// Fields that are not `wanted` keep their defaults.
    pub fn unpack(packed: &SpanColumns, wanted: impl Fn(Field) -> bool) -> Result<Self, WireError> {
        unpack(packed, wanted)
    }
}

fn pack(spans: &Spans) -> SpanColumns {
    let mut packed = SpanColumns { count: spans.rows.len() as u32, ..Default::default() };
    let mut cells = Vec::with_capacity(spans.rows.len());
    let mut add = |name: &str, cells: &mut Vec<i64>| {
        if cells.iter().fold(0, |any, cell| any | cell) != 0 {
            let (mut bytes, mut before) = (Vec::with_capacity(2 * cells.len()), 0i64);
            for &cell in cells.iter() {
                let change = cell.wrapping_sub(before);
                wire::put_varint(&mut bytes, ((change << 1) ^ (change >> 63)) as u64);
                before = cell;
            }
            packed.columns.insert(name.into(), bytes.into());
        }
        cells.clear();
    };
    for field in Field::INTEGERS {
        field.get(&spans.rows, &mut cells);
        add(field.name(), &mut cells);
    }
    cells.extend(spans.rows.iter().map(|span| i64::from(span.details.outputs)));
    add("outputs", &mut cells);
    cells.extend(spans.rows.iter().map(|span| i64::from(span.details.allocations)));
    add("allocations", &mut cells);
    let mut details = Vec::with_capacity(spans.details.len());
    for span in &spans.rows {
        details.extend_from_slice(spans.outputs(span));
        details.extend_from_slice(spans.allocations(span));
    }
    packed.details = details.into();
    packed
}

fn read_column(mut bytes: &[u8], count: usize) -> Result<Vec<i64>, WireError> {
    const MORE: u64 = 0x8080_8080_8080_8080;
    let (mut cells, mut cell, mut at) = (vec![0; count], 0i64, 0);
    let mut next = |zigzag: u64| {
        cell = cell.wrapping_add((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        cell
    };
    while at < count {
        // Most columns change by little, so eight values often take one byte each.
        match bytes.first_chunk().map(|&word| u64::from_le_bytes(word)) {
            Some(word) if word & MORE == 0 && at + 8 <= count => {
                cells[at..at + 8].iter_mut().zip(word.to_le_bytes()).for_each(|(cell, byte)| *cell = next(byte.into()));
                (bytes, at) = (&bytes[8..], at + 8);
            }
            _ => (cells[at], at) = (next(wire::read_varint(&mut bytes)?), at + 1),
        }
    }
    Ok(cells)
}

fn unpack(packed: &SpanColumns, wanted: impl Fn(Field) -> bool) -> Result<Spans, WireError> {
    let count = packed.count as usize;
    let cells_of = |name: &str| packed.columns.get(name).map_or(Ok(Vec::new()), |bytes| read_column(bytes, count));
    let mut spans = Spans { rows: vec![Span::default(); count], details: Vec::new() };
    for &field in Field::INTEGERS.iter().filter(|&&field| wanted(field)) {
        field.set(&mut spans.rows, &cells_of(field.name())?);
    }
    let details = ["outputs", "allocations"];
    if wanted(Field::Details) && details.iter().any(|name| packed.columns.contains_key(*name)) {
        let (outputs, allocations, mut at) = (cells_of("outputs")?, cells_of("allocations")?, 0);
        for (index, span) in spans.rows.iter_mut().enumerate() {
            let [outputs, allocations] =
                [&outputs, &allocations].map(|cells| cells.get(index).map_or(0, |&n| n as u32));
            span.details = Details { at, outputs, allocations };
            at += outputs as usize + allocations as usize;
        }
        spans.details = packed.details.get(..at).ok_or(WireError::CutShort)?.to_vec();
    }
    Ok(spans)
}
