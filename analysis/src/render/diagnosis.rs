//! A diagnosis as text: the verdict, the fixes by their savings, their evidence, and the mean step.

use fleetprof_common::phrase;

use super::{flops, table::table};
use crate::{
    answers::diagnosis::{Cause, Compared, DiagnosisAnswer, FindingAnswer},
    model::{Part, Parts},
    words,
};

const SHOWN_WORKERS: usize = 8;
const SHOWN_HOSTS: usize = 4;
const SHOWN_PLACE_BYTES: usize = 200;

/// As `compute on rank 3, in layers.1 at train.py:42`.
fn title(finding: &FindingAnswer) -> String {
    let whose = match (&finding.ranks[..], &finding.hosts[..]) {
        ([], []) => String::new(),
        ([], hosts) => format!(" on {}", phrase::list(hosts, SHOWN_HOSTS)),
        ([rank], _) => format!(" on rank {rank}"),
        (ranks, _) => format!(" on ranks {}", phrase::ranges(ranks)),
    };
    let module = finding.module.iter().map(|module| format!(", in {}", words::module(module, SHOWN_PLACE_BYTES)));
    let source = finding.source.iter().map(|source| format!(", at {}", words::short(source, SHOWN_PLACE_BYTES)));
    format!("{}{whose}{}", finding.cause, module.chain(source).collect::<String>())
}

fn ranked(answer: &DiagnosisAnswer) -> impl Iterator<Item = &FindingAnswer> {
    answer.ranking().into_iter().map(|place| &answer.findings[place])
}

fn fixes(answer: &DiagnosisAnswer) -> Vec<String> {
    let mut lines = vec![String::new(), "Fixes, with what each would save of a step:".into()];
    for (number, finding) in (1..).zip(ranked(answer)) {
        let saving_ns = finding.saving_ns_per_step as f64;
        let saving = match finding.cause {
            Cause::Hang => String::new(),
            _ => format!("{} ({}): ", phrase::time(saving_ns), phrase::percent(saving_ns, answer.step_ns as f64)),
        };
        lines.push(format!("  {number}. {saving}{}", title(finding)));
        lines.push(format!("     Try: {}", finding.advice));
    }
    lines
}

fn evidence(answer: &DiagnosisAnswer) -> Vec<String> {
    let mut lines = vec![String::new(), "Evidence:".into()];
    // The answer's summary has just said what a lone finding is.
    let is_told = answer.findings.len() == 1 && answer.leading_finding().is_some();
    for (number, finding) in (1..).zip(ranked(answer)) {
        let indent = if is_told { "  " } else { "     " };
        lines.extend((!is_told).then(|| format!("  {number}. {}", finding.summary)));
        lines.extend(finding.evidence.iter().map(|evidence| format!("{indent}- {evidence}")));
    }
    if lines.len() > 2 { lines } else { Vec::new() }
}

/// The layout and the MFU, as far as they are known.
pub(crate) fn facts(answer: &DiagnosisAnswer) -> Vec<String> {
    let layout = Some(answer.layout.to_string()).filter(|sizes| !sizes.is_empty());
    layout.map(|sizes| format!("Layout: {sizes}.")).into_iter().chain(flops::utilization(&answer.utilization)).collect()
}

/// The verdict, the fixes and the facts, without their evidence.
pub fn brief(answer: &DiagnosisAnswer) -> String {
    prose(answer, Vec::new())
}

fn prose(answer: &DiagnosisAnswer, evidence: Vec<String>) -> String {
    let mut lines = vec![format!("Verdict: {}", answer.verdict), answer.summary.clone()];
    lines.extend(answer.advice.iter().map(|advice| format!("Try: {advice}")));
    if !answer.findings.is_empty() {
        lines.extend(fixes(answer));
        lines.extend(evidence);
    }
    let facts = facts(answer);
    if !facts.is_empty() {
        lines.push(String::new());
        lines.extend(facts);
    }
    lines.iter().map(|line| format!("{}\n", phrase::printable(line))).collect()
}

pub fn text(answer: &DiagnosisAnswer) -> String {
    let mut text = prose(answer, evidence(answer));
    if !answer.compared.is_empty() {
        text += &format!(
            "\nThe mean of {} ({}):\n",
            phrase::count(answer.steps.len(), "step"),
            phrase::ranges(&answer.steps)
        );
        text += &workers_table(answer.compared.clone());
    }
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
