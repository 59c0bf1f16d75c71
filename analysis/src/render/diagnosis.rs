//! A diagnosis as text.

use fleetprof_common::phrase;

use super::table::table;
use crate::{
    answers::diagnosis::{Compared, DiagnosisAnswer},
    model::{Part, Parts},
};

const SHOWN_WORKERS: usize = 8;

pub fn text(answer: &DiagnosisAnswer) -> String {
    let mut lines = vec![format!("Verdict: {}", answer.verdict), answer.summary.clone()];
    lines.extend(answer.advice.iter().map(|advice| format!("Try: {advice}")));
    for (place, finding) in answer.findings.iter().enumerate() {
        lines.push(String::new());
        lines.push(if place == 0 {
            "Evidence:".into()
        } else {
            format!("Also: {}", finding.with_saving(answer.step_ns))
        });
        lines.extend(finding.evidence.iter().map(|evidence| format!("  - {evidence}")));
        lines.push(format!("Try: {}", finding.advice));
    }
    let mut text: String = lines.iter().map(|line| format!("{}\n", phrase::printable(line))).collect();
    if !answer.compared.is_empty() {
        text += &format!(
            "\nThe mean of {} ({}):\n",
            phrase::count(answer.steps.len(), "step"),
            phrase::ranges(&answer.steps)
        );
        text += &workers_table(answer.compared.clone());
    }
    text.extend(super::flops::utilization(&answer.utilization).map(|line| line + "\n"));
    text
}

/// Of many workers, it shows the blamed and then those that wait least.
fn workers_table(mut shown: Vec<Compared>) -> String {
    if shown.len() > SHOWN_WORKERS {
        shown.sort_by(|a, b| b.is_blamed.cmp(&a.is_blamed).then(a.mean_step.wait_ns.total_cmp(&b.mean_step.wait_ns)));
    }
    let rest = shown.split_off(shown.len().min(SHOWN_WORKERS));
    let row = |name: String, parts: Parts<f64>| {
        [name].into_iter().chain(Part::ALL.map(|part| phrase::time(parts[part]))).collect()
    };
    let rows =
        shown.iter().map(|it| row(format!("{} {}", if it.is_blamed { '>' } else { ' ' }, it.label), it.mean_step));
    let others = (!rest.is_empty()).then(|| row(format!("  {} others", rest.len()), Compared::mean_step(&rest)));
    table(&["  WORKER", "COMPUTE", "INPUT", "TRANSFER", "WAIT", "IDLE"], rows.chain(others))
}
