//! The diagnosis as plain data for tfprof's advisor, whose crate lies below this one.

use fleetprof_tfprof::{Balance, Diagnosed, DiagnosedFinding};

use crate::answers::diagnosis::{DiagnosisAnswer, FindingAnswer, Verdict};

pub(crate) fn diagnosed(diagnosis: DiagnosisAnswer) -> Diagnosed {
    let finding = |finding: &FindingAnswer| DiagnosedFinding {
        cause: finding.cause.name(),
        summary: finding.with_saving(diagnosis.step_ns),
        advice: finding.advice.clone(),
    };
    Diagnosed {
        verdict: diagnosis.verdict.name(),
        balance: balance(&diagnosis),
        findings: diagnosis.findings.iter().map(finding).collect(),
        caveats: diagnosis.caveats,
    }
}

fn balance(diagnosis: &DiagnosisAnswer) -> Balance {
    let leading = diagnosis.findings.iter().find(|finding| finding.verdict == diagnosis.verdict);
    // Only a parameter server is blamed by its host alone.
    let blames_a_server = leading.is_some_and(|finding| finding.workers.is_empty() && !finding.hosts.is_empty());
    match diagnosis.verdict {
        Verdict::Healthy => Balance::Even { workers: diagnosis.compared.len() },
        Verdict::Straggler if blames_a_server => Balance::UnevenServers,
        Verdict::Straggler | Verdict::Imbalance => Balance::UnevenWorkers,
        Verdict::Hang | Verdict::Network | Verdict::Bottleneck => Balance::OtherFault,
        Verdict::Unknown => Balance::Unknown { why: diagnosis.summary.clone() },
    }
}
