//! One worker's records, in order, under tfprof's AddGraph, AddOpLog and AddRunMeta.

use std::collections::BTreeSet;

use fleetprof_proto::{
    tensorflow::tfprof::{OpLogProto, code_def::Trace},
    v1::{Frame, GraphNode, NodeDefinition, StepNumber, WorkerIdentity},
};
use foldhash::HashMap;

use super::{Catalog, checks};
use crate::{
    Counter, Counts, Kind, Node, Record, Spans, Step, Worker, WorkerInfo,
    collectives::{Call, is_collective},
    device,
    store::StoredFile,
};

const UNSET: u32 = u32::MAX;
/// Enough to set a clock by, however long the session.
const KEPT_CALLS: usize = 2048;

pub struct Fold<'a> {
    catalog: &'a Catalog,
    out: Folded,
    sent: Vec<SentString>,
    node_ids: HashMap<String, u32>,
    nodes: Vec<Draft>,
    step_ids: HashMap<(i64, bool), u32>,
    /// By step id.
    seen: Vec<StepSeen>,
    tally: checks::Tally,
}

/// What one worker comes to, apart from its events.
#[derive(Debug, Default)]
pub struct Folded {
    pub host: String,
    pub info: WorkerInfo,
    pub counters: Vec<Counter>,
    /// Where its events were written.
    pub files: Vec<StoredFile>,
    pub(super) identity: WorkerIdentity,
    pub(super) worker: Worker,
    /// Its first collectives.
    pub(super) calls: Vec<Call>,
}

/// An entry of the sender's string table, with what it has come to mean here.
#[derive(Default)]
struct SentString {
    text: String,
    node: u32,
    stored: u32,
    canonical: bool,
    gpu: bool,
    /// A device of another task, whose records carry that task's clock.
    remote: bool,
}

struct StepSeen {
    gpu: bool,
    kernels: bool,
    /// The earliest start and latest end of its spans: those of this task, then those of others.
    reaches: [(i64, i64); 2],
}

impl StepSeen {
    const NOTHING: Self = Self { gpu: false, kernels: false, reaches: [(i64::MAX, 0); 2] };
}

/// A node starts as a bare name, since its graph and its op log may each come before or after its runs.
#[derive(Default)]
struct Draft {
    definition: NodeDefinition,
    device: u32,
    ran: bool,
    /// It has spans, even if no view counts them.
    stored: bool,
    /// Whether its entry in some op log has been seen.
    logged: bool,
    /// The first stack wins, even an empty one.
    has_stack: bool,
    is_collective: bool,
}

impl<'a> Fold<'a> {
    pub fn new(catalog: &'a Catalog, host: String, id: u32, name: String) -> Self {
        let worker = Worker { strings: vec![String::new()], ..Worker::default() };
        Self {
            catalog,
            out: Folded { host, info: WorkerInfo { id, name, ..WorkerInfo::default() }, worker, ..Folded::default() },
            sent: vec![SentString { node: UNSET, ..SentString::default() }],
            node_ids: HashMap::default(),
            nodes: Vec::new(),
            step_ids: HashMap::default(),
            seen: vec![StepSeen::NOTHING],
            tally: checks::Tally::default(),
        }
    }

    /// Takes in the record, and returns its spans as they are to be stored.
    pub fn add(&mut self, record: Record) -> Spans {
        let Record { head, mut spans } = record;
        let info = &mut self.out.info;
        info.dropped = info.dropped.saturating_add(head.dropped);
        info.losses.extend(head.losses);
        info.caveats.extend(head.caveats);
        if let Some(identity) = head.identity {
            if !identity.host.is_empty() {
                self.out.host.clone_from(&identity.host);
            }
            self.out.identity = identity;
        }
        self.out.counters.extend(head.counters.into_iter().map(|sample| Counter {
            host: self.out.host.clone(),
            device: sample.device,
            name: sample.name,
            time_ns: sample.time_ns,
            value: sample.value,
        }));
        // After a gap the ids would name the wrong strings. Spans that use them are then counted as dropped.
        if head.first_string_id as usize == self.sent.len() {
            self.sent.extend(head.strings.into_iter().map(|text| SentString {
                node: UNSET,
                stored: UNSET,
                text,
                ..SentString::default()
            }));
        }
        head.nodes.into_iter().for_each(|node| self.add_node(node));
        head.op_logs.into_iter().for_each(|log| self.add_op_log(log));
        self.add_spans(head.step, &mut spans);
        spans
    }

    fn node_id(&mut self, name: &str) -> u32 {
        if let Some(&id) = self.node_ids.get(name) {
            return id;
        }
        let id = self.nodes.len() as u32;
        self.node_ids.insert(name.into(), id);
        self.nodes
            .push(Draft { definition: NodeDefinition { name: name.into(), ..Default::default() }, ..Draft::default() });
        id
    }

    fn add_node(&mut self, node: GraphNode) {
        let id = self.node_id(&node.name);
        let Draft { definition, is_collective: flag, .. } = &mut self.nodes[id as usize];
        if definition.op.is_empty() {
            *flag = is_collective(&node.op);
            (definition.op, definition.inputs, definition.attrs) = (node.op, node.inputs, node.attrs);
        }
    }

    fn add_op_log(&mut self, log: OpLogProto) {
        let mut frame_ids = HashMap::default();
        for entry in log.log_entries {
            let id = self.node_id(&entry.name);
            let node = &mut self.nodes[id as usize];
            node.logged = true;
            let definition = &mut node.definition;
            if !entry.types.is_empty() {
                definition.types =
                    definition.types.drain(..).chain(entry.types).collect::<BTreeSet<_>>().into_iter().collect();
            }
            if entry.float_ops != 0 {
                definition.float_ops = entry.float_ops;
            }
            if let Some(code) = entry.code_def.filter(|_| !node.has_stack) {
                node.has_stack = true;
                definition.frames.extend(code.traces.into_iter().map(|trace| {
                    let inline = (!trace.file.is_empty())
                        .then(|| [trace.file.clone(), trace.function.clone(), trace.line.clone()]);
                    let key =
                        (trace.file_id, trace.function_id, trace.line_id, trace.lineno, trace.func_start_line, inline);
                    *frame_ids.entry(key).or_insert_with(|| {
                        let (frame, whole) = resolve(&trace, &log.id_to_string);
                        self.tally.nameless_frames |= !whole;
                        self.catalog.frame_id(frame)
                    })
                }));
            }
        }
    }

    fn step_id(&mut self, step: StepNumber) -> u32 {
        *self.step_ids.entry((step.number, step.from_job)).or_insert_with(|| {
            let steps = &mut self.out.worker.steps;
            steps.push(Step {
                number: step.number,
                local_number: step.number,
                from_job: step.from_job,
                ..Step::default()
            });
            self.seen.push(StepSeen::NOTHING);
            steps.len() as u32
        })
    }

    #[cold]
    fn store_string(&mut self, id: u32) {
        let (sent, strings) = (&mut self.sent[id as usize], &mut self.out.worker.strings);
        (sent.stored, sent.canonical, sent.gpu) =
            (strings.len() as u32, device::is_canonical(&sent.text), sent.text.contains("gpu"));
        let own = &self.out.identity.task;
        sent.remote = device::task(&sent.text)
            .is_some_and(|task| if own.is_empty() { device::only_serves(&task) } else { task != *own });
        strings.push(sent.text.clone());
    }

    fn add_spans(&mut self, step: Option<StepNumber>, spans: &mut Spans) {
        let (offered, known) = (spans.rows.len(), self.sent.len() as u32);
        spans.rows.retain_mut(|span| span.node < known && span.string_ids().iter().all(|id| **id < known));
        self.out.info.dropped = self.out.info.dropped.saturating_add((offered - spans.rows.len()) as u64);
        self.out.info.events += spans.rows.len() as u64;

        let step_id = step.map_or(0, |step| self.step_id(step));
        let mut reaches = self.seen[step_id as usize].reaches;
        for span in &mut spans.rows {
            self.tally.impossible_times += u64::from(span.bound_times());
            let (name, device) = (span.node as usize, span.device as usize);
            if self.sent[name].node == UNSET {
                self.sent[name].node = self.node_id(&self.sent[name].text.clone());
            }
            (span.node, span.step_id) = (self.sent[name].node, step_id);
            for id in span.string_ids() {
                if self.sent[*id as usize].stored == UNSET {
                    self.store_string(*id);
                }
                *id = self.sent[*id as usize].stored;
            }
            let (node, device) = (&mut self.nodes[span.node as usize], &self.sent[device]);
            node.stored = true;
            node.ran |= span.counts != Counts::Nothing;
            if span.counts == Counts::Nothing {
                // It is only stored.
            } else if device.canonical && node.device == 0 {
                node.device = span.device;
            } else if device.canonical && node.device != span.device {
                span.counts = Counts::Nothing;
                self.tally.on_second_device += u64::from(!crate::node::is_hidden(&node.definition));
            }
            if device.gpu && span.counts != Counts::Nothing {
                let seen = &mut self.seen[step_id as usize];
                (seen.gpu, seen.kernels) = (true, seen.kernels || span.counts == Counts::Accelerator);
            }
            if span.start_ns > 0 {
                let reach = &mut reaches[usize::from(device.remote)];
                *reach = (reach.0.min(span.start_ns), reach.1.max(span.end_ns()));
                let is_call = span.kind == Kind::Collective || (node.is_collective && span.counts == Counts::Cpu);
                if is_call && self.out.calls.len() < KEPT_CALLS {
                    self.out.calls.push(Call::new(span));
                }
            }
        }
        if let Some(step) = self.out.worker.steps.get_mut((step_id as usize).wrapping_sub(1)) {
            step.events += spans.rows.len() as u64;
            (step.start_ns, step.end_ns) = reaches.into_iter().find(|reach| reach.1 > 0).unwrap_or_default();
        }
        self.seen[step_id as usize].reaches = reaches;
    }

    pub fn finish(mut self) -> Folded {
        self.tally.idle_op_log = self.nodes.iter().any(|node| node.logged)
            && !self.nodes.iter().any(|node| node.logged && (node.ran || !node.definition.op.is_empty()));
        let ran: Vec<bool> = self.nodes.iter().map(|node| node.ran).collect();
        let exists = |name: &str| {
            let node = self.node_ids.get(name).map(|&id| &self.nodes[id as usize]);
            node.is_some_and(|node| node.ran || !node.definition.op.is_empty())
        };
        let inputs =
            self.nodes.iter().flat_map(|node| &node.definition.inputs).map(|input| crate::node::source(input).0);
        self.tally.absent_inputs = inputs.filter(|name| !exists(name)).map(String::from).collect();

        let mut out = self.out;
        out.worker.nodes = (self.nodes.into_iter())
            .map(|Draft { mut definition, device, ran, stored, .. }| {
                // An op log entry for a name that never appeared keeps its id but becomes a node that no view shows.
                let exists = stored || !definition.op.is_empty();
                definition.only_stored = stored && !ran && definition.op.is_empty();
                Node {
                    definition: self.catalog.share(if exists { definition } else { NodeDefinition::default() }),
                    device,
                }
            })
            .collect();
        out.info.lacks_kernel_times = self.seen[1..].iter().any(|seen| seen.gpu && !seen.kernels);
        checks::add_caveats(&mut out.info, &out.worker, &ran, &self.tally);
        out
    }
}

/// The frame, and whether the log held the strings that it names.
pub(crate) fn resolve(trace: &Trace, strings: &std::collections::BTreeMap<i64, String>) -> (Frame, bool) {
    let inline = !trace.file.is_empty();
    let text = |id: i64, own: &String| if inline { Some(own.clone()) } else { strings.get(&id).cloned() };
    let (file, function) = (text(trace.file_id, &trace.file), text(trace.function_id, &trace.function));
    let whole = file.is_some() && function.is_some();
    let frame = Frame {
        file: file.unwrap_or_else(|| "?".into()),
        function: function.unwrap_or_else(|| "?".into()),
        text: text(trace.line_id, &trace.line).unwrap_or_default(),
        line: trace.lineno,
        function_line: trace.func_start_line,
    };
    (frame, whole)
}
