//! The `diagnose` answer: why the step is slow, where in the code, and what each fix would save.

use std::{borrow::Borrow, cmp::Reverse};

use fleetprof_common::{
    Caveat, HostId, OpId,
    caveat::{self, JobCaveat},
    phrase::{self, percent, time},
    stats,
};
use fleetprof_store::Selection;
use serde::Serialize;
use ts_rs::TS;

use crate::{
    model::{Activity, Timeline},
    rules::{Diagnosis, Finding},
    short_names,
};
pub use crate::{
    model::{LayoutSizes, Part, Parts},
    rules::{Cause, Verdict},
    utilization::Utilization,
};

const HEAVIEST_OPS: usize = 3;
/// The summary names the parts, the op and the capture's edges that take at least these shares of a step.
const LEAST_SHOWN_PART: f64 = 0.005;
const LEAST_SHOWN_OP: f64 = 0.05;
const LEAST_SHOWN_EDGES: f64 = 0.1;
/// A healthy job gets advice on a part that takes more than this share of its step.
const LEAST_ADVISED_PART: f64 = 0.25;
const ADVICE_ON_PARTS: [(Part, &str); 2] = [
    (Part::Transfer, "Much of the step is communication that nothing hides: overlap it with compute, or send less."),
    (
        Part::Idle,
        "Much of the step is outside any op: look at the Python code with --python-tracer-level 1, or compile the step.",
    ),
];

#[derive(Debug, Clone, Serialize, TS)]
pub struct DiagnosisAnswer {
    /// The whole job's, whatever the filter.
    pub verdict: Verdict,
    pub summary: String,
    /// What would speed up a healthy job.
    pub advice: Option<String>,
    pub step_ns: i64,
    pub ideal_step_ns: i64,
    pub slowdown: f64,
    /// The one that gives the verdict first, and then the largest saving.
    pub findings: Vec<FindingAnswer>,
    /// The steps that were compared.
    pub steps: Vec<i64>,
    /// A worker's mean step.
    pub parts: Parts,
    pub heaviest_ops: Vec<HeavyOp>,
    pub layout: LayoutSizes,
    /// The whole job's, whatever the filter.
    pub utilization: Utilization,
    #[serde(serialize_with = "caveat::as_sentences")]
    #[ts(type = "string[]")]
    pub caveats: Vec<Caveat>,
    /// For the text's table. The `steps` answer has them as JSON.
    #[serde(skip)]
    pub compared: Vec<Compared>,
}

#[derive(Debug, Clone, Serialize, TS)]
pub struct FindingAnswer {
    /// The job's verdict, if no other finding takes precedence.
    #[serde(skip)]
    pub verdict: Verdict,
    pub cause: Cause,
    pub hosts: Vec<String>,
    pub ranks: Vec<i64>,
    pub workers: Vec<String>,
    /// As `gpu:1`.
    pub devices: Vec<String>,
    pub op: Option<String>,
    /// As `transformer.h.1.mlp`.
    pub module: Option<String>,
    /// As `train.py:42`, in the user's own code.
    pub source: Option<String>,
    pub steps: Vec<i64>,
    pub saving_ns_per_step: i64,
    pub summary: String,
    pub evidence: Vec<String>,
    pub advice: String,
}

#[derive(Debug, Clone, Serialize, TS)]
pub struct HeavyOp {
    pub name: String,
    pub ns_per_step: i64,
}

/// A device, or a worker that has none.
#[derive(Debug, Clone)]
pub struct Compared {
    pub label: String,
    pub is_blamed: bool,
    pub mean_step: Parts<f64>,
}

impl HeavyOp {
    /// The ops that compute longest in the mean step of the selected workers. `op_names` is by op.
    pub(crate) fn heaviest(
        diagnosis: &Diagnosis,
        timelines: &[impl Borrow<Timeline>],
        op_names: &[impl AsRef<str>],
        selection: &Selection,
    ) -> Vec<Self> {
        let members = diagnosis.members.iter().filter(|member| selection.includes_worker(member.worker));
        let all_steps = members.flat_map(|member| &timelines[member.timeline.index()].borrow().steps);
        let mut sums_ns = vec![0.0; op_names.len()];
        let mut steps = 0.0;
        for step in all_steps.filter(|step| diagnosis.steps.binary_search(&step.number).is_ok()) {
            steps += 1.0;
            for work in step.work.iter().filter(|work| work.key.activity == Activity::Compute) {
                sums_ns[work.key.op] += work.ns;
            }
        }
        let mut ops: Vec<OpId> = OpId::all(op_names.len()).filter(|&op| sums_ns[op] > 0.0).collect();
        ops.sort_by(|&a, &b| sums_ns[b].total_cmp(&sums_ns[a]));
        let heavy = |op: OpId| Self {
            name: op_names[op.index()].as_ref().into(),
            ns_per_step: (sums_ns[op] / steps).round() as i64,
        };
        ops.into_iter().take(HEAVIEST_OPS).map(heavy).collect()
    }
}

impl Compared {
    pub(crate) fn mean_step(all: &[Self]) -> Parts<f64> {
        Parts::from_fn(|part| stats::mean(all.iter().map(|compared| compared.mean_step[part])))
    }
}

impl FindingAnswer {
    fn new(finding: &Finding, selection: &Selection) -> Self {
        Self {
            verdict: finding.verdict,
            cause: finding.cause,
            hosts: finding.hosts.clone(),
            ranks: finding.ranks.clone(),
            workers: finding.workers.iter().map(|&worker| selection.profile.info(worker).name.clone()).collect(),
            devices: finding.devices.clone(),
            op: finding.op.clone(),
            module: finding.module.clone(),
            source: finding.source.clone(),
            steps: finding.steps.clone(),
            saving_ns_per_step: finding.saving_ns.round() as i64,
            summary: finding.summary.clone(),
            evidence: finding.evidence.clone(),
            advice: finding.advice.clone(),
        }
    }

    /// Its summary, and what a fix would save.
    pub(crate) fn with_saving(&self, step_ns: i64) -> String {
        if self.cause == Cause::Hang {
            return self.summary.clone();
        }
        let saving = time(self.saving_ns_per_step as f64);
        let share = percent(self.saving_ns_per_step as f64, step_ns as f64);
        format!("{} A fix would save about {saving} of each {} step ({share}).", self.summary, time(step_ns as f64))
    }
}

/// Whether it is on a selected worker or host, or on the job as a whole.
pub(crate) fn is_selected(finding: &Finding, selection: &Selection) -> bool {
    if !finding.workers.is_empty() {
        return finding.workers.iter().any(|&worker| selection.includes_worker(worker));
    }
    let is_other_host = |name: &String| {
        let place = selection.profile.summary.hosts.iter().position(|host| host.name == *name);
        place.is_some_and(|place| !selection.hosts.contains(&HostId::at(place)))
    };
    finding.hosts.is_empty() || !finding.hosts.iter().all(is_other_host)
}

impl DiagnosisAnswer {
    pub(crate) fn new(
        diagnosis: &Diagnosis,
        utilization: Utilization,
        heaviest_ops: Vec<HeavyOp>,
        selection: &Selection,
    ) -> Self {
        let findings: Vec<&Finding> =
            diagnosis.findings.iter().filter(|finding| is_selected(finding, selection)).collect();
        let mut caveats = [&selection.caveats[..], &diagnosis.caveats, utilization.caveat.as_slice()].concat();
        if findings.len() < diagnosis.findings.len() {
            caveats.push(JobCaveat::FindingsHidden { findings: diagnosis.findings.len() - findings.len() }.into());
        }
        let members = diagnosis.members.iter().filter(|member| selection.includes_worker(member.worker));
        let compared = members.map(|member| Compared {
            label: member.label.clone(),
            is_blamed: findings.iter().any(|finding| finding.timelines.contains(&member.timeline)),
            mean_step: member.mean_step,
        });
        let compared: Vec<Compared> = compared.collect();
        let mut answer = Self {
            verdict: diagnosis.verdict,
            summary: String::new(),
            advice: None,
            step_ns: diagnosis.step_ns.round() as i64,
            ideal_step_ns: diagnosis.ideal_step_ns.round() as i64,
            slowdown: if diagnosis.ideal_step_ns > 0.0 { diagnosis.step_ns / diagnosis.ideal_step_ns } else { 1.0 },
            findings: findings.into_iter().map(|finding| FindingAnswer::new(finding, selection)).collect(),
            steps: diagnosis.steps.clone(),
            parts: Compared::mean_step(&compared).rounded(),
            heaviest_ops,
            layout: diagnosis.layout,
            utilization,
            caveats,
            compared,
        };
        answer.summary = answer.summarize(diagnosis);
        answer.advice = answer.advice_on_parts(diagnosis.edges_ns).map(Into::into);
        answer
    }

    /// The places of the findings in the order in which to fix them: a hang first, and then the largest saving.
    pub(crate) fn ranking(&self) -> Vec<usize> {
        let mut places: Vec<usize> = (0..self.findings.len()).collect();
        places.sort_by_key(|&place| {
            let finding = &self.findings[place];
            (finding.cause != Cause::Hang, Reverse(finding.saving_ns_per_step))
        });
        places
    }

    /// The finding that gives the verdict, unless a filter hides it.
    pub fn leading_finding(&self) -> Option<&FindingAnswer> {
        self.findings.iter().find(|finding| finding.verdict == self.verdict && self.verdict != Verdict::Unknown)
    }

    fn summarize(&self, diagnosis: &Diagnosis) -> String {
        let doubt = diagnosis.doubt.as_ref().map(ToString::to_string);
        let leading = self.leading_finding().map(|finding| finding.with_saving(self.step_ns));
        let opening = |text: &str| Some(text.to_owned());
        let is_alone = diagnosis.members.len() == 1;
        let sentences = match self.verdict {
            Verdict::Healthy if is_alone => vec![opening("No bottleneck was found."), self.where_time_goes(diagnosis)],
            Verdict::Healthy => vec![opening("No worker holds the others up."), self.where_time_goes(diagnosis)],
            Verdict::Unknown => {
                vec![opening("Cannot tell what holds the job up."), doubt, self.where_time_goes(diagnosis)]
            }
            _ if leading.is_none() => {
                vec![opening("The fault is not on the workers that were asked about."), self.where_time_goes(diagnosis)]
            }
            // A stage of one worker has no peer that would clear its hardware.
            Verdict::Imbalance
                if self.findings.first().is_some_and(|it| it.cause == Cause::Stage && it.workers.len() == 1) =>
            {
                vec![leading]
            }
            Verdict::Imbalance => vec![opening("No host is at fault."), leading],
            Verdict::Bottleneck => vec![leading, doubt],
            Verdict::Hang | Verdict::Straggler | Verdict::Network => vec![leading],
        };
        sentences.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }

    fn where_time_goes(&self, diagnosis: &Diagnosis) -> Option<String> {
        let step_ns = Some(self.parts.total_ns() as f64).filter(|&ns| ns > 0.0)?;
        let mut parts = Vec::from(Part::ALL);
        parts.retain(|&part| self.parts[part] as f64 >= LEAST_SHOWN_PART * step_ns);
        parts.sort_by_key(|&part| Reverse(self.parts[part]));
        let shares = parts.iter().map(|&part| format!("{} {}", percent(self.parts[part] as f64, step_ns), part.name()));
        let mut text = format!("A step takes {}: {}.", time(step_ns), phrase::list(shares, Part::ALL.len()));
        if diagnosis.edges_ns >= LEAST_SHOWN_EDGES * step_ns {
            let edges = time(diagnosis.edges_ns);
            text += &format!(" {edges} of that lies before the capture's first kernel or after its last.");
        }
        if let Some(op) = self.heaviest_ops.first().filter(|op| op.ns_per_step as f64 >= LEAST_SHOWN_OP * step_ns) {
            let name = short_names::of(&op.name);
            text += &format!(" The heaviest op is {name}, with {}.", time(op.ns_per_step as f64));
        }
        Some(text)
    }

    fn advice_on_parts(&self, edges_ns: f64) -> Option<&'static str> {
        let parts = Parts { idle_ns: self.parts.idle_ns - edges_ns as i64, ..self.parts };
        let (part, advice) = ADVICE_ON_PARTS.into_iter().max_by_key(|&(part, _)| parts[part])?;
        let is_large = parts[part] as f64 > LEAST_ADVISED_PART * self.parts.total_ns() as f64;
        (self.verdict == Verdict::Healthy && is_large).then_some(advice)
    }
}
