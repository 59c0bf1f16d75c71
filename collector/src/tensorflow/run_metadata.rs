//! RunMetadata's records as spans, with times and bytes as tfprof works them out.

use fleetprof_common::{
    Counts, Device, HostTime, Kind, Lane, LaneId, LaneKind, Span, Spans, StringId, limits::MAX_DURATION_NS,
};
use fleetprof_proto::wire::{
    Value::{Bytes, Varint},
    fields,
};
use fleetprof_vocabulary::placement;
use foldhash::HashMap;

use super::{memory::RecordMemory, names::Names};
use crate::{fault::Fault, recorder::Recorder};

const MAX_LABEL_BYTES: usize = 1 << 10;
const USUAL_RECORD_BYTES: usize = 200;
const NS_PER_MICRO: i64 = 1000;

#[derive(Default)]
pub(super) struct Parsed {
    pub(super) spans: Spans,
    /// Records left out for their duration.
    pub(super) impossible: u64,
}

/// None if the message has no `step_stats`.
pub(super) fn parse(run: &[u8], names: &mut Names, recorder: &mut Recorder) -> Result<Option<Parsed>, Fault> {
    let mut parser = Parser {
        names,
        recorder,
        parsed: Parsed::default(),
        memory: RecordMemory::default(),
        has_device_collectives: false,
    };
    parser.parsed.spans.rows.reserve(run.len() / USUAL_RECORD_BYTES);
    let mut is_traced = false;
    for field in fields(run) {
        let (1, Bytes(step_stats)) = field? else { continue };
        is_traced = true;
        for field in fields(step_stats) {
            if let (1, Bytes(device_stats)) = field? {
                parser.read_device(device_stats)?;
            }
        }
    }
    if parser.has_device_collectives {
        // The op on the CPU only launches the kernel.
        for span in
            parser.parsed.spans.rows.iter_mut().filter(|it| it.kind == Kind::Collective && it.counts == Counts::Cpu)
        {
            span.kind = Kind::Enqueue;
        }
    }
    Ok(is_traced.then_some(parser.parsed))
}

struct Parser<'a> {
    names: &'a mut Names,
    recorder: &'a mut Recorder,
    parsed: Parsed,
    memory: RecordMemory,
    has_device_collectives: bool,
}

/// What the records under one device name share.
struct Placement {
    name: String,
    counts: Counts,
    holds_kernels: bool,
    /// By thread.
    lanes: HashMap<i64, LaneId>,
}

impl Placement {
    #[inline]
    fn lane(&mut self, thread: i64, recorder: &mut Recorder) -> LaneId {
        self.lanes.get(&thread).copied().unwrap_or_else(|| self.add_lane(thread, recorder))
    }

    #[cold]
    fn add_lane(&mut self, thread: i64, recorder: &mut Recorder) -> LaneId {
        let kind = placement::lane_kind(&self.name);
        let device = placement::device(&self.name).filter(|_| kind != LaneKind::Thread);
        let lane = Lane {
            kind,
            device: device.map(|(kind, index)| recorder.device(Device { kind, index, ..Device::default() })),
            number: thread,
            name: String::new(),
            placement: recorder.intern(self.name.as_bytes()),
            task: placement::task(&self.name).unwrap_or_default(),
        };
        *self.lanes.entry(thread).or_insert(recorder.lane(lane))
    }
}

impl Parser<'_> {
    /// Takes a `DeviceStepStats`.
    fn read_device(&mut self, stats: &[u8]) -> Result<(), Fault> {
        let name = fields(stats).find_map(|field| if let Ok((1, Bytes(name))) = field { Some(name) } else { None });
        let name = String::from_utf8_lossy(Fault::check_name(name.unwrap_or_default())?).to_ascii_lowercase();
        let mut placement = Placement {
            counts: placement::counts(&name),
            holds_kernels: name.contains("/stream:"),
            lanes: HashMap::default(),
            name,
        };
        for field in fields(stats) {
            if let (2, Bytes(record)) = field? {
                self.read_record(record, &mut placement)?;
            }
        }
        Ok(())
    }

    /// Takes a `NodeExecStats`.
    fn read_record(&mut self, record: &[u8], placement: &mut Placement) -> Result<(), Fault> {
        let mut name = &[][..];
        let mut label = &[][..];
        let mut thread = 0;
        let mut start_micros = 0;
        let mut start_ns = 0;
        let mut micros = 0;
        self.memory.clear();
        for field in fields(record) {
            match field? {
                (1, Bytes(bytes)) => name = Fault::check_name(bytes)?,
                (2, Varint(value)) => start_micros = value as i64,
                (4, Varint(value)) => micros = value as i64,
                (6, Bytes(allocator)) => self.memory.add_allocator(allocator)?,
                (7, Bytes(output)) => self.memory.add_output(output)?,
                (8, Bytes(bytes)) => label = bytes,
                (10, Varint(value)) => thread = value as i64,
                (12, Bytes(stats)) => self.memory.add_stats(stats)?,
                (13, Varint(value)) => start_ns = value as i64,
                _ => {}
            }
        }
        let mut span = Span { memory: self.memory.totals(), ..Span::default() };
        if start_micros > 0 {
            if !(0..MAX_DURATION_NS / NS_PER_MICRO).contains(&micros) {
                self.parsed.impossible += 1;
                return Ok(());
            }
            let has_exact_start = start_ns / NS_PER_MICRO == start_micros;
            span.start = HostTime::from_unix_ns(if has_exact_start {
                start_ns
            } else {
                start_micros.saturating_mul(NS_PER_MICRO)
            });
            span.duration_ns = micros.max(1) * NS_PER_MICRO;
            span.self_ns = span.duration_ns;
            span.counts = placement.counts;
        }
        span.lane = placement.lane(thread, self.recorder);

        let named = self.names.of(name, label, self.recorder);
        span.node = named.node;
        span.kind = named.meaning.kind;
        match span.kind {
            Kind::Transfer | Kind::Copy => {
                // Only these labels say more than the graph does: the size, the edge and both devices.
                span.label = self.recorder.intern(&label[..label.len().min(MAX_LABEL_BYTES)]);
                span.payload_bytes = payload_bytes(&String::from_utf8_lossy(label)).unwrap_or(0);
            }
            Kind::Collective => {
                span.label = StringId(named.node.0);
                span.call.kind = named.meaning.collective;
                self.has_device_collectives |= span.counts == Counts::Accelerator;
            }
            _ if placement.holds_kernels => span.kind = Kind::Kernel,
            _ => {}
        }
        let allocations = if span.counts == Counts::Cpu { &self.memory.allocations[..] } else { &[] };
        self.parsed.spans.push(span, &self.memory.outputs, allocations);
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
