//! Frames on the hook's socket: two little-endian u32 lengths, a JSON header, then a payload.
//! The other end is python/fleetprof/_link.py.

use std::{
    collections::BTreeMap,
    io::{self, Read, Write},
};

use serde::{Deserialize, Serialize};

use crate::timeline::Marker;

const MAX_HEADER_BYTES: u32 = 1 << 20;
const MAX_PAYLOAD_BYTES: u32 = 1 << 30;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct Hello {
    pub(super) pid: u32,
    pub(super) rank: Option<i64>,
    pub(super) world_size: Option<i64>,
    pub(super) job: String,
    pub(super) task: String,
    pub(super) cluster: BTreeMap<String, String>,
    /// The latest session that the process took part in, under this agent or an earlier one.
    pub(super) capture: Option<PastCapture>,
}

#[derive(Debug, Clone, Deserialize)]
pub(super) struct PastCapture {
    pub(super) session: String,
    /// The name that it was given in that session.
    pub(super) worker: String,
    /// It can still send all that it has traced, and a `Start` of that session makes it do so.
    pub(super) resumable: bool,
}

impl Hello {
    pub(super) fn name(&self) -> String {
        let Self { pid, rank, task, .. } = self;
        let role = if task.is_empty() { rank.map(|rank| format!("rank-{rank}")) } else { Some(task.clone()) };
        role.map_or_else(|| format!("pid{pid}"), |role| format!("{role}.pid{pid}"))
    }

    /// The rank that a profile gives it: its launcher's, or else its task's, where a chief comes before the workers.
    pub(super) fn rank_in_job(&self) -> Option<i64> {
        let leads = |task: &str| task == "chief-0" || task == "master-0";
        let chiefs = i64::from(self.cluster.keys().any(|task| leads(task)));
        let index = || self.task.strip_prefix("worker-")?.parse::<i32>().ok();
        self.rank.or_else(|| if leads(&self.task) { Some(0) } else { Some(i64::from(index()?) + chiefs) })
    }
}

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
    Hello(Hello),
    /// Belongs to no session. The payload is JSON.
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
        steps: Vec<Marker>,
    },
    Xspace {
        #[serde(default)]
        steps: Vec<Marker>,
    },
    Loss {
        text: String,
    },
    Caveat {
        text: String,
    },
    Done,
    /// From a newer package.
    #[serde(other)]
    Unknown,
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
    stream.write_all(&[&(header.len() as u32).to_le_bytes()[..], &[0; 4], &header].concat())
}
