//! A diagnosis in words, and as JSON.

use std::fmt::Write;

use fleetprof_common::{Profile, phrase};
use serde_json::{Map, Value, json};

use super::{Cause, Diagnosis, Finding, Verdict};
use crate::{
    job::Parts,
    selection::Selection,
    stats::mean,
    table,
    words::{self, percent, time},
};

const SHOWN_WORKERS: usize = 8;

impl Diagnosis {
    /// Keeps the findings on the selected hosts and workers, and those on the job as a whole.
    pub(crate) fn narrow(&mut self, selection: &mut Selection) {
        let (profile, all) = (selection.profile, self.findings.len());
        let is_selected = |worker: &usize| selection.includes_worker(*worker);
        let is_other_host = |name: &String| {
            let host = profile.summary.hosts.iter().position(|host| host.name == *name);
            host.is_some_and(|host| !selection.hosts.contains(&host))
        };
        self.findings.retain(|it| match it.workers[..] {
            [] => it.hosts.is_empty() || !it.hosts.iter().all(is_other_host),
            _ => it.workers.iter().any(is_selected),
        });
        self.workers.retain(|(worker, _)| is_selected(worker));
        selection.caveats.append(&mut self.caveats);
        if self.findings.len() < all {
            let hidden = phrase::count(all - self.findings.len(), "finding");
            selection
                .caveats
                .push(format!("The verdict is the whole job's. The filter hides {hidden} on other workers."));
        }
    }

    fn mean_parts(&self) -> [f64; 5] {
        std::array::from_fn(|part| mean(self.workers.iter().map(|(_, parts)| parts[part])))
    }

    fn where_time_goes(&self) -> Option<String> {
        let parts = self.mean_parts();
        let step_ns = Some(parts.iter().sum::<f64>()).filter(|&ns| ns > 0.0)?;
        let mut shares: Vec<(f64, &str)> =
            parts.into_iter().zip(Parts::NAMES).filter(|it| it.0 >= 0.005 * step_ns).collect();
        shares.sort_by(|a, b| b.0.total_cmp(&a.0));
        let shares = shares.iter().map(|(ns, name)| format!("{} {name}", percent(*ns, step_ns)));
        let mut text = format!("A step takes {}: {}.", time(step_ns), phrase::list(shares, 5));
        if let Some((name, ns)) = self.heaviest_ops.first().filter(|op| op.1 >= 0.05 * step_ns) {
            let _ = write!(text, " The heaviest op is {}, with {}.", words::short(name, 80), time(*ns));
        }
        Some(text)
    }

    fn saving(&self, finding: &Finding) -> Option<String> {
        let (saving, share) = (time(finding.saving_ns), percent(finding.saving_ns, self.step_ns));
        (finding.cause != Cause::Hang)
            .then(|| format!("A fix would save about {saving} of each {} step ({share}).", time(self.step_ns)))
    }

    /// The verdict in a few sentences.
    pub(crate) fn summary(&self) -> String {
        let sentences = match (self.verdict, self.findings.first()) {
            (Verdict::Healthy, _) => [Some("No worker holds the others up.".into()), self.where_time_goes(), None],
            (Verdict::Unknown, _) => {
                [Some("Cannot tell whether a worker is slow.".into()), self.doubt.clone(), self.where_time_goes()]
            }
            (_, None) => {
                [Some("The fault is not on the workers that were asked about.".into()), self.where_time_goes(), None]
            }
            (verdict, Some(first)) => {
                let blameless = (verdict == Verdict::Imbalance).then(|| "No host is at fault.".into());
                [blameless, Some(first.summary.clone()), self.saving(first)]
            }
        };
        sentences.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }

    /// What would speed up a job that has no fault.
    fn advice(&self) -> Option<&'static str> {
        let [compute, input, transfer, wait, idle] = Some(self.mean_parts()).filter(|_| self.findings.is_empty())?;
        let step_ns = compute + input + transfer + wait + idle;
        let options = [
            (input, "Every worker waits for input: give the loaders more workers, or prefetch."),
            (transfer, "Much of the step is communication that nothing hides: overlap it with compute, or send less."),
            (
                idle,
                "Much of the step is outside any op: look at the Python code with --python-tracer-level 1, or compile the step.",
            ),
        ];
        let largest = options.into_iter().max_by(|a, b| a.0.total_cmp(&b.0));
        largest.filter(|it| self.verdict == Verdict::Healthy && it.0 > 0.25 * step_ns).map(|it| it.1)
    }

    pub(crate) fn json(&self, profile: &Profile) -> Value {
        let whole = |ns: f64| ns.round() as i64;
        let findings = self.findings.iter().map(|it| {
            json!({
                "cause": it.cause.name(), "hosts": it.hosts, "ranks": it.ranks, "op": it.op, "steps": it.steps,
                "saving_ns_per_step": whole(it.saving_ns), "summary": it.summary, "evidence": it.evidence,
                "advice": it.advice, "workers": it.workers.iter().map(|&it| &profile.info(it).name).collect::<Vec<_>>(),
            })
        });
        let parts =
            Parts::NAMES.iter().zip(self.mean_parts()).map(|(name, ns)| (format!("{name}_ns"), whole(ns).into()));
        let ops = self.heaviest_ops.iter().map(|(name, ns)| json!({"name": name, "ns_per_step": whole(*ns)}));
        json!({
            "verdict": self.verdict.name(), "summary": self.summary(), "step_ns": whole(self.step_ns),
            "ideal_step_ns": whole(self.ideal_step_ns),
            "slowdown": if self.ideal_step_ns > 0.0 { self.step_ns / self.ideal_step_ns } else { 1.0 },
            "findings": findings.collect::<Vec<_>>(), "steps": self.steps, "parts": parts.collect::<Map<_, _>>(),
            "heaviest_ops": ops.collect::<Vec<_>>(), "advice": self.advice(),
        })
    }

    pub(crate) fn text(&self, profile: &Profile) -> String {
        let mut text = String::new();
        let mut line = |line: String| _ = writeln!(text, "{}", phrase::printable(&line));
        line(format!("Verdict: {}", self.verdict.name()));
        line(self.summary());
        self.advice().into_iter().for_each(|advice| line(format!("Try: {advice}")));
        for (index, finding) in self.findings.iter().enumerate() {
            line(String::new());
            line(match index {
                0 => "Evidence:".into(),
                _ => format!("Also: {} {}", finding.summary, self.saving(finding).unwrap_or_default()),
            });
            finding.evidence.iter().for_each(|evidence| line(format!("  - {evidence}")));
            line(format!("Try: {}", finding.advice));
        }
        if self.workers.is_empty() {
            return text;
        }
        // The blamed come first, then those that wait least.
        let is_blamed = |worker: usize| self.findings.iter().any(|finding| finding.workers.contains(&worker));
        let mut workers: Vec<_> = self.workers.iter().collect();
        if workers.len() > SHOWN_WORKERS {
            workers.sort_by(|a, b| is_blamed(b.0).cmp(&is_blamed(a.0)).then(a.1[3].total_cmp(&b.1[3])));
        }
        let rest = workers.split_off(workers.len().min(SHOWN_WORKERS));
        let row = |name: String, parts: [f64; 5]| [name].into_iter().chain(parts.map(time)).collect();
        let rows = workers.iter().map(|&&(worker, parts)| {
            row(format!("{} {}", if is_blamed(worker) { '>' } else { ' ' }, words::workers(profile, &[worker])), parts)
        });
        let mean_of_rest = std::array::from_fn(|part| mean(rest.iter().map(|it| it.1[part])));
        let others = (!rest.is_empty()).then(|| row(format!("  {} others", rest.len()), mean_of_rest));
        let table = table::render(&["  WORKER", "COMPUTE", "INPUT", "TRANSFER", "WAIT", "IDLE"], rows.chain(others));
        format!(
            "{text}\nThe mean of {} ({}):\n{table}",
            phrase::count(self.steps.len(), "step"),
            phrase::ranges(&self.steps)
        )
    }
}
