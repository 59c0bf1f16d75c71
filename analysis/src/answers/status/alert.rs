//! An alert of the live watch.

use fleetprof_proto::v1;
use serde::Serialize;
use ts_rs::TS;

/// In the path of an installed package, of Python's own library, or of code that the compiler has generated.
const LIBRARY_FOLDERS: [&str; 5] =
    ["/site-packages/", "/dist-packages/", "/lib/python3", "/lib64/python3", "/torchinductor_"];

/// For a frame of a worker's stack.
pub(crate) fn is_in_library(frame: &str) -> bool {
    frame.starts_with("<frozen") || LIBRARY_FOLDERS.iter().any(|folder| frame.contains(folder))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, TS)]
#[serde(rename_all = "snake_case")]
pub enum AlertKind {
    Slowdown,
    Straggler,
    Stall,
    Hang,
}

impl AlertKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Slowdown => "slowdown",
            Self::Straggler => "straggler",
            Self::Stall => "stall",
            Self::Hang => "hang",
        }
    }
}

#[derive(Debug, Serialize, TS)]
pub struct Alert {
    pub id: u64,
    pub kind: AlertKind,
    pub job: String,
    pub raised_ns: i64,
    /// Absent while it is open.
    pub cleared_ns: Option<i64>,
    pub summary: String,
    pub workers: Vec<AlertWorker>,
    /// The capture that the aggregator started for it. Once that is stored, its verdict and diagnosis follow.
    pub session_id: Option<String>,
    pub verdict: Option<String>,
    pub diagnosis: Option<String>,
}

#[derive(Debug, Serialize, TS)]
pub struct AlertWorker {
    pub host: String,
    pub worker: String,
    pub rank: Option<i64>,
    pub last_step: Option<i64>,
    pub blamed: bool,
    pub reason: String,
    /// Outermost first.
    pub stack: Vec<String>,
    /// The places in `stack` of the frames that are in the job's own code.
    pub own_frames: Vec<usize>,
}

impl From<&v1::Alert> for Alert {
    fn from(alert: &v1::Alert) -> Self {
        let given = |text: &String| (!text.is_empty()).then(|| text.clone());
        let workers = alert.workers.iter().map(|worker| AlertWorker {
            host: worker.host.clone(),
            worker: worker.worker.clone(),
            rank: worker.rank,
            last_step: worker.last_step,
            blamed: worker.blamed,
            reason: worker.reason.clone(),
            stack: worker.stack.clone(),
            own_frames: (0..worker.stack.len()).filter(|&place| !is_in_library(&worker.stack[place])).collect(),
        });
        Self {
            id: alert.id,
            kind: match alert.kind() {
                v1::alert::Kind::Slowdown => AlertKind::Slowdown,
                v1::alert::Kind::Straggler => AlertKind::Straggler,
                v1::alert::Kind::Stall => AlertKind::Stall,
                v1::alert::Kind::Hang => AlertKind::Hang,
            },
            job: alert.job.clone(),
            raised_ns: alert.raised_ns,
            cleared_ns: alert.cleared_ns,
            summary: alert.summary.clone(),
            workers: workers.collect(),
            session_id: given(&alert.session_id),
            verdict: given(&alert.verdict),
            diagnosis: given(&alert.diagnosis),
        }
    }
}
