//! RunMetadata's records as spans, with times and bytes as tfprof works them out.

use fleetprof_common::{Counts, Kind, Span, Spans, device};
use fleetprof_proto::wire::{
    Value::{Bytes, Varint},
    fields, put_bytes, put_int, put_nested,
};
use foldhash::HashMap;

use crate::{fault::Fault, recorder::Recorder};

const MAX_LABEL_BYTES: usize = 1 << 10;
/// About eleven days. Sums of anything shorter stay far from overflow.
const MAX_DURATION_MICROS: i64 = 1_000_000_000_000;

/// The node and the kind that each record name stands for.
#[derive(Default)]
pub(super) struct Names(HashMap<Box<[u8]>, (u32, Kind)>);

#[derive(Default)]
pub(super) struct Parsed {
    pub(super) spans: Spans,
    /// Records left out for their duration.
    pub(super) impossible: u64,
}

/// None if the message has no `step_stats`.
pub(super) fn parse(run: &[u8], names: &mut Names, recorder: &mut Recorder) -> Result<Option<Parsed>, Fault> {
    let mut parser =
        Parser { names, recorder, parsed: Parsed::default(), outputs: Vec::new(), allocations: Vec::new() };
    parser.parsed.spans.rows.reserve(run.len() / 200);
    let mut traced = false;
    for field in fields(run) {
        let (1, Bytes(step_stats)) = field? else { continue };
        traced = true;
        for field in fields(step_stats) {
            if let (1, Bytes(device_stats)) = field? {
                parser.device(device_stats)?;
            }
        }
    }
    Ok(traced.then_some(parser.parsed))
}

struct Parser<'a> {
    names: &'a mut Names,
    recorder: &'a mut Recorder,
    parsed: Parsed,
    /// Of the record being read.
    outputs: Vec<u8>,
    allocations: Vec<u8>,
}

fn holds<const N: usize>(text: &[u8], part: &[u8; N]) -> bool {
    text.array_windows().any(|window| window == part)
}

impl Parser<'_> {
    fn device(&mut self, stats: &[u8]) -> Result<(), Fault> {
        let name = fields(stats).find_map(|field| if let Ok((1, Bytes(name))) = field { Some(name) } else { None });
        let name = String::from_utf8_lossy(Fault::check_name(name.unwrap_or_default())?).to_ascii_lowercase();
        let kind = if name.contains("/stream:") { Kind::Kernel } else { Kind::Op };
        let lane = Span {
            device: self.recorder.intern(name.as_bytes()),
            counts: device::counts(&name),
            kind,
            ..Span::default()
        };
        for field in fields(stats) {
            if let (2, Bytes(record)) = field? {
                self.record(record, lane)?;
            }
        }
        Ok(())
    }

    fn record(&mut self, record: &[u8], mut span: Span) -> Result<(), Fault> {
        let (mut name, mut label) = (&[][..], &[][..]);
        let (mut start_micros, mut start_nanos, mut micros) = (0, 0, 0);
        self.outputs.clear();
        self.allocations.clear();
        for field in fields(record) {
            match field? {
                (1, Bytes(bytes)) => name = Fault::check_name(bytes)?,
                (2, Varint(value)) => start_micros = value as i64,
                (4, Varint(value)) => micros = value as i64,
                (6, Bytes(allocator)) => self.allocator(allocator, &mut span)?,
                (7, Bytes(output)) => self.output(output, &mut span)?,
                (8, Bytes(bytes)) => label = bytes,
                (10, Varint(value)) => span.thread = value as i64,
                (12, Bytes(stats)) => {
                    for field in fields(stats) {
                        match field? {
                            (1, Varint(value)) => span.temp_bytes = value as i64,
                            (3, Varint(value)) => span.persistent_bytes = value as i64,
                            _ => {}
                        }
                    }
                }
                (13, Varint(value)) => start_nanos = value as i64,
                _ => {}
            }
        }
        if start_micros <= 0 {
            span.counts = Counts::Presence;
        } else if (0..MAX_DURATION_MICROS).contains(&micros) {
            span.start_ns =
                if start_nanos / 1000 == start_micros { start_nanos } else { start_micros.saturating_mul(1000) };
            span.duration_ns = micros.max(1) * 1000;
            span.self_ns = span.duration_ns;
        } else {
            self.parsed.impossible += 1;
            return Ok(());
        }
        if span.counts != Counts::Cpu {
            self.allocations.clear();
        }
        let held = span.temp_bytes.saturating_add(span.persistent_bytes);
        span.requested_bytes = span.requested_bytes.saturating_add(held);
        span.peak_bytes = span.peak_bytes.saturating_add(held);
        span.residual_bytes = span.residual_bytes.saturating_add(span.persistent_bytes);

        let (node, kind) = self.names.0.get(name).copied().unwrap_or_else(|| self.new_name(name));
        span.node = node;
        if kind != Kind::Op {
            // Only these labels say more than the graph does: the size, the edge and both devices.
            span.kind = kind;
            span.label = self.recorder.intern(&label[..label.len().min(MAX_LABEL_BYTES)]);
            span.payload_bytes = payload_bytes(&String::from_utf8_lossy(label)).unwrap_or(0);
        }
        self.parsed.spans.push(span, &self.outputs, &self.allocations);
        Ok(())
    }

    #[cold]
    fn new_name(&mut self, name: &[u8]) -> (u32, Kind) {
        let node = name.split(|&byte| byte == b':').next().unwrap_or_default();
        let kind = match node {
            b"RecvTensor" => Kind::Transfer,
            _ if holds(name, b"MEMCPY") => Kind::Copy,
            _ => Kind::Op,
        };
        *self.names.0.entry(name.into()).or_insert((self.recorder.intern(node), kind))
    }

    fn allocator(&mut self, allocator: &[u8], span: &mut Span) -> Result<(), Fault> {
        let (mut on_gpu, mut in_use, before) = (false, 0, self.allocations.len());
        for field in fields(allocator) {
            match field? {
                (1, Bytes(name)) => on_gpu = holds(name, b"GPU"),
                (2, Varint(value)) => span.requested_bytes = span.requested_bytes.saturating_add(value as i64),
                (3, Varint(value)) => span.peak_bytes = span.peak_bytes.saturating_add(value as i64),
                (4, Varint(value)) => span.residual_bytes = span.residual_bytes.saturating_add(value as i64),
                (5, Varint(value)) => in_use = value as i64,
                (6, Bytes(record)) => {
                    fields(record).try_for_each(|field| field.map(drop))?;
                    put_bytes(&mut self.allocations, 11, record);
                }
                _ => {}
            }
        }
        if on_gpu {
            span.allocator_bytes_in_use = span.allocator_bytes_in_use.max(in_use);
        } else {
            self.allocations.truncate(before);
        }
        Ok(())
    }

    fn output(&mut self, output: &[u8], span: &mut Span) -> Result<(), Fault> {
        let (mut slot, mut allocation) = (0, None);
        for field in fields(output) {
            match field? {
                (1, Varint(value)) => slot = value as i64,
                (3, Bytes(tensor)) => {
                    for field in fields(tensor) {
                        if let (4, Bytes(bytes)) = field? {
                            allocation = Some(bytes);
                        }
                    }
                }
                _ => {}
            }
        }
        let Some(allocation) = allocation else { return Ok(()) };
        let (mut size, mut address) = (0, 0);
        for field in fields(allocation) {
            match field? {
                (1 | 2, Varint(value)) => size = size.max(value as i64),
                (6, Varint(value)) => address = value as i64,
                _ => {}
            }
        }
        span.output_bytes = span.output_bytes.saturating_add(size);
        put_nested(&mut self.outputs, 11, |out| {
            put_int(out, 1, slot);
            put_nested(out, 2, |out| {
                put_int(out, 1, size);
                put_int(out, 2, address);
            });
        });
        Ok(())
    }
}

/// Reads `[1536B] ...`, `[0.4MB] ...` (rounded by TensorFlow, in units of 2^20) and `MEMCPYHtoD 2560 bytes`.
fn payload_bytes(label: &str) -> Option<i64> {
    if let Some((size, _)) = label.strip_prefix('[').and_then(|rest| rest.split_once("B]")) {
        let (number, unit) = size.strip_suffix('M').map_or((size, 1.0), |number| (number, 1_048_576.0));
        return Some((number.parse::<f64>().ok()? * unit) as i64);
    }
    label.split_once(" bytes")?.0.rsplit(' ').next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_give_sizes() {
        assert_eq!(payload_bytes("[1536B] [12.0Mb/s] edge_3_a from /job:ps to /job:worker"), Some(1536));
        assert_eq!(payload_bytes("[0.5MB] [12.0Mb/s] edge_3_a from /job:ps to /job:worker"), Some(524_288));
        assert_eq!(payload_bytes("MEMCPYHtoD 2560 bytes"), Some(2560));
        assert_eq!(payload_bytes("a = Add(b, c)"), None);
    }
}
