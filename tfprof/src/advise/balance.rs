//! Whether the load is even. The diagnosis decides that, and the advisor only reports it, so the two cannot disagree.

use fleetprof_common::{Caveat, phrase};

use super::report::Report;

const NEEDS_FOLDER: &str =
    "A profile.pb does not show who waits for whom. Give the session folder, or the trace files.";

/// What the diagnosis found, in its own sentences. It needs the job model, which lies above this crate.
#[derive(Debug, Clone)]
pub struct Diagnosed {
    pub verdict: &'static str,
    pub balance: Balance,
    pub findings: Vec<DiagnosedFinding>,
    pub caveats: Vec<Caveat>,
}

/// What a verdict says of the load.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Balance {
    Even {
        workers: usize,
    },
    UnevenWorkers,
    UnevenServers,
    /// The verdict is on something else, such as the network.
    OtherFault,
    Unknown {
        why: String,
    },
}

#[derive(Debug, Clone)]
pub struct DiagnosedFinding {
    pub cause: &'static str,
    /// With what a fix would save.
    pub summary: String,
    pub advice: String,
}

impl Diagnosed {
    /// Whether it is worth a report even for one process, which may drive several devices or have a bottleneck.
    pub(super) fn says_something(&self) -> bool {
        !self.findings.is_empty() || matches!(self.balance, Balance::Even { workers: 2.. })
    }
}

/// The verdict, and then a report for each finding. `diagnosed` is None for a profile that cannot be diagnosed.
pub(super) fn reports(diagnosed: Option<&Diagnosed>) -> Vec<Report> {
    let cannot_tell = |why: &str| Report::line(format!("cannot tell whether the load is even. {why}"));
    let Some(Diagnosed { verdict, balance, findings, .. }) = diagnosed else {
        return vec![cannot_tell(NEEDS_FOLDER)];
    };
    let with_verdict = |load: &str| Report::line(format!("{load}the verdict of `diagnose` is {verdict}"));
    let first = match balance {
        Balance::Even { workers } => {
            with_verdict(&format!("balanced load among {}: ", phrase::count(workers, "worker")))
        }
        Balance::UnevenWorkers => with_verdict("uneven load among workers: "),
        Balance::UnevenServers => with_verdict("uneven load among parameter servers: "),
        Balance::OtherFault => with_verdict(""),
        Balance::Unknown { why } => cannot_tell(why),
    };
    let report = |DiagnosedFinding { cause, summary, advice }: &DiagnosedFinding| {
        Report::line(format!("{cause}: {summary} {advice}"))
    };
    [first].into_iter().chain(findings.iter().map(report)).collect()
}
