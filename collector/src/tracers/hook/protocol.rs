//! Frames on the hook's socket: two little-endian u32 lengths, a JSON header, then a payload.
//! The other end is python/fleetprof/_agent/link.py.

use std::io::{self, Read, Write};

use fleetprof_common::Usage;
use serde::{Deserialize, Serialize};

use super::{hello::Hello, note::Note};
use crate::timeline::Marker;

const MAX_HEADER_BYTES: u32 = 1 << 20;
const MAX_PAYLOAD_BYTES: u32 = 1 << 30;

#[derive(Debug, Deserialize)]
pub(super) struct FromHook {
    /// Empty in a hello.
    #[serde(default)]
    pub(super) session: String,
    #[serde(flatten)]
    pub(super) event: Event,
}

#[derive(Debug, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Event {
    /// Comes first, and again whenever the process learns more of who it is.
    Hello(Box<Hello>),
    /// A heartbeat. It belongs to no session, and its payload is JSON.
    Beat,
    Armed,
    /// Tracing is over, and the trace will follow once the framework has written it.
    HandingOver,
    /// The payloads are a GraphDef, an OpLogProto and a RunMetadata.
    Graph,
    OpLog,
    Run {
        step: i64,
        from_job: bool,
    },
    /// A whole trace: Kineto's JSON, perhaps gzipped, or an XSpace.
    Kineto {
        #[serde(default)]
        steps: Vec<TracedStep>,
    },
    Xspace {
        #[serde(default)]
        steps: Vec<TracedStep>,
    },
    Loss(Note),
    Caveat(Note),
    Done,
    /// From a newer package.
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Deserialize)]
pub(super) struct TracedStep {
    #[serde(flatten)]
    pub(super) marker: Marker,
    #[serde(flatten)]
    pub(super) usage: Usage,
}

#[derive(Debug, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum ToHook<'a> {
    /// The hook keeps `duration_ms` itself only when it counts from `start_step`.
    Start {
        session: &'a str,
        worker: &'a str,
        steps: Option<u64>,
        start_step: Option<i64>,
        duration_ms: Option<u64>,
        host_tracer_level: u32,
        device_tracer_level: u32,
        python_tracer_level: u32,
        include_dataset_ops: bool,
        enable_hlo_proto: bool,
    },
    Stop {
        session: &'a str,
    },
    /// All that it sent is in the spool, so it need not keep the trace for another agent.
    Received {
        session: &'a str,
    },
}

pub(super) fn read(stream: &mut impl Read, payload: &mut Vec<u8>) -> io::Result<FromHook> {
    let mut lengths = [[0; 4]; 2];
    stream.read_exact(lengths.as_flattened_mut())?;
    let [header_bytes, payload_bytes] = lengths.map(u32::from_le_bytes);
    if header_bytes > MAX_HEADER_BYTES || payload_bytes > MAX_PAYLOAD_BYTES {
        return Err(io::Error::other(format!(
            "it declared a header of {header_bytes} bytes and a payload of {payload_bytes}, and the limits are \
             {} MiB and {} GiB; capture fewer steps",
            MAX_HEADER_BYTES >> 20,
            MAX_PAYLOAD_BYTES >> 30
        )));
    }
    let mut take = |length: u32, into: &mut Vec<u8>| {
        into.clear();
        let whole = stream.take(length.into()).read_to_end(into)? == length as usize;
        if whole { Ok(()) } else { Err(io::Error::from(io::ErrorKind::UnexpectedEof)) }
    };
    take(header_bytes, payload)?;
    let header = serde_json::from_slice(payload)?;
    take(payload_bytes, payload)?;
    Ok(header)
}

pub(super) fn write(stream: &mut impl Write, message: &ToHook) -> io::Result<()> {
    let header = serde_json::to_vec(message)?;
    let lengths = [header.len() as u32, 0].map(u32::to_le_bytes);
    stream.write_all(&[lengths.as_flattened(), &header].concat())
}
