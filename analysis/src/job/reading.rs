//! Sorts one worker's spans by what they mean for its time.

use fleetprof_common::{
    Counts, INPUT_PIPELINE, Kind, Profile, Result, Span,
    collectives::{Call, is_collective},
    device,
    limits::MAX_INSTANT_NS,
};
use fleetprof_proto::v1::NodeDefinition;
use foldhash::HashMap;

use super::{
    background::Background,
    fragments::{Class, Flattener, Fragment},
};

const COLUMNS: &[&str] = &[
    "node",
    "step_id",
    "kind",
    "counts",
    "device",
    "thread",
    "start_ns",
    "duration_ns",
    "self_ns",
    "span_id",
    "link",
    "group",
    "sequence",
    "label",
    "shapes",
    "payload_bytes",
];

/// What a node's name or op type adds to the kind of its spans.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Plain,
    Marker,
    Collective,
    /// PyTorch's call that hands a collective to its backend.
    Enqueue,
    /// It waits for a collective, or for ops on other threads.
    Wrapper,
    /// It waits for a queue: for input on a worker, and for other workers on a server.
    Dequeue,
}

pub(super) fn role(node: &NodeDefinition) -> Role {
    let (name, op) = (&node.name, node.op.as_str());
    let wrappers =
        ["while", "call", "conditional", "While", "StatelessWhile", "If", "StatelessIf", "record_param_comms"];
    match op {
        _ if name == "ProfilerStep*" => Role::Marker,
        _ if name.starts_with("c10d::") => Role::Enqueue,
        _ if name.starts_with("_c10d_functional::") || wrappers.contains(&op) => Role::Wrapper,
        "PartitionedCall" | "StatefulPartitionedCall" => Role::Wrapper,
        _ if ["QueueDequeue", "IteratorGetNext", "TakeGradient"].iter().any(|part| op.contains(part)) => Role::Dequeue,
        // PyTorch's nccl:all_reduce is only the launch.
        _ if is_collective(op) && !op.contains(':') => Role::Collective,
        _ => Role::Plain,
    }
}

/// The instants that bound one step's spans.
#[derive(Clone, Copy)]
pub(super) struct Reach {
    pub(super) first: i64,
    pub(super) last: i64,
    pub(super) last_work: i64,
    pub(super) marker: Option<(i64, i64)>,
    /// Self time of the ops on the CPU, and of the kernels.
    pub(super) summed: [i64; 2],
}

/// What a call moved: its bytes if known, and the string id of its shapes.
pub(super) type Size = (i64, u32);

/// A call, its size, its lane, and the link to its launch.
pub(super) struct Found {
    pub(super) call: Call,
    pub(super) size: Size,
    pub(super) lane: (u32, i64),
    pub(super) link: i64,
}

#[derive(Default)]
pub(super) struct Reading {
    /// Kernels and copies, each with the link to its launch.
    pub(super) device: Vec<(Fragment, i64)>,
    pub(super) devices: foldhash::HashSet<u32>,
    pub(super) launches: HashMap<i64, i64>,
    /// By thread. Those of a RunMetadata do not nest, and are under None.
    threads: HashMap<Option<i64>, Vec<(Fragment, Role)>>,
    pub(super) inputs: Vec<(i64, i64)>,
    /// In the order of their starts.
    pub(super) calls: Vec<Found>,
    /// Each one's step id and start.
    pub(super) enqueues: Vec<(u32, i64)>,
    /// Other tasks' ops, and transfers, each with its step id and whether it has the other task's clock.
    pub(super) served: Vec<(Fragment, u32, bool)>,
    /// Each task that it used, and the bytes that it moved to or from there. The first is for time that is no task's fault.
    pub(super) servers: Vec<(String, i64)>,
    /// By step id.
    pub(super) reaches: Vec<Reach>,
    /// Whether the spans of a background thread were left out.
    pub(super) has_background: bool,
    enqueuing_threads: foldhash::HashSet<i64>,
}

impl Reading {
    pub(super) fn of(profile: &Profile, index: usize) -> Result<Self> {
        let reading = Self::without(&Background::default(), profile, index)?;
        // The search reads the events again, so it is made only for the few workers that can have such a thread.
        if reading.enqueuing_threads.len() > 1 && reading.calls.iter().any(|found| !found.call.on_device) {
            let background = Background::of(profile, index)?;
            if !background.is_empty() {
                return Ok(Self { has_background: true, ..Self::without(&background, profile, index)? });
            }
        }
        Ok(reading)
    }

    fn without(background: &Background, profile: &Profile, index: usize) -> Result<Self> {
        let (worker, own) = (&profile.workers[index], &profile.info(index).task);
        let roles: Vec<Role> = worker.nodes.iter().map(|node| role(&node.definition)).collect();
        let (offsets, own_offset) = (profile.clock_offsets(index), profile.host_of(index).clock_offset_ns);
        let nothing = Reach { first: i64::MAX, last: 0, last_work: 0, marker: None, summed: [0; 2] };
        let mut reading = Self {
            reaches: vec![nothing; worker.steps.len() + 1],
            servers: vec![Default::default()],
            ..Self::default()
        };
        // By string id: the other task that a device, or a transfer's label, names.
        let other_task = |text: &String| {
            let tasks = text.split(' ').filter(|word| word.starts_with("/job:")).filter_map(device::task);
            let mut others = tasks.filter(|task| if own.is_empty() { device::only_serves(task) } else { task != own });
            let Some(task) = others.next() else { return 0 };
            let known = reading.servers.iter().position(|server| server.0 == task);
            known.unwrap_or_else(|| (reading.servers.push((task, 0)), reading.servers.len() - 1).1) as u16
        };
        let servers: Vec<u16> = worker.strings.iter().map(other_task).collect();
        let input_pipeline = worker.strings.iter().position(|text| text == INPUT_PIPELINE).map(|id| id as u32);

        profile.scan(index, Some(COLUMNS), None, |spans| {
            let timed = spans.rows.iter().filter(|span| span.start_ns > 0 && span.duration_ns >= 0);
            for span in timed.filter(|span| span.kind != Kind::Frame && Some(span.label) != input_pipeline) {
                if !background.is_empty() && background.holds(span) {
                    continue;
                }
                let (role, device) = (roles[span.node as usize], span.device as usize);
                let mut fragment =
                    Fragment { node: span.node, ..Fragment::new(span.start_ns, span.end_ns(), Class::Server) };
                if span.kind == Kind::Transfer {
                    (fragment.class, fragment.server) = (Class::Fetch, servers[span.label as usize]);
                    let moved = &mut reading.servers[fragment.server as usize].1;
                    *moved = moved.saturating_add(span.payload_bytes);
                } else if servers[device] == 0 {
                    reading.add_own(span, role, fragment);
                    continue;
                } else if role != Role::Dequeue {
                    fragment.server = servers[device];
                }
                let shift = own_offset.saturating_sub(offsets[device]);
                let shift = shift.clamp(-fragment.start, MAX_INSTANT_NS - fragment.start);
                (fragment.start, fragment.end) = (fragment.start + shift, fragment.end + shift);
                reading.served.push((fragment, span.step_id, servers[device] != 0));
            }
        })?;
        // A device's collective also shows as the CPU op that launches it.
        if reading.calls.iter().any(|found| found.call.on_device) {
            let is_gloo = |call: &Call| worker.nodes[call.node() as usize].definition.name.starts_with("gloo:");
            reading.calls.retain(|found| found.call.on_device || is_gloo(&found.call));
        }
        reading.calls.sort_by_key(|found| found.call.start_ns);
        reading.enqueues.sort_unstable();
        Ok(reading)
    }

    fn add_own(&mut self, span: &Span, role: Role, mut fragment: Fragment) {
        let reach = &mut self.reaches[span.step_id as usize];
        let (on_device, nests) = (span.counts == Counts::Accelerator, span.span_id != 0);
        (reach.first, reach.last) = (reach.first.min(fragment.start), reach.last.max(fragment.end));
        fragment.class = match (span.kind, role) {
            (_, Role::Marker) => {
                reach.marker = reach.marker.or((span.counts == Counts::Cpu).then_some((fragment.start, fragment.end)));
                return;
            }
            (Kind::Launch, _) => {
                self.launches.insert(span.link, fragment.start);
                return;
            }
            (Kind::Input, _) | (Kind::Op, Role::Dequeue) => Class::Input,
            (Kind::Annotation, _) => return,
            _ if span.counts == Counts::Presence => return,
            (Kind::Collective, _) => Class::Collective,
            (_, Role::Collective) if !nests => Class::Collective,
            (Kind::Copy, _) => Class::Copy,
            (_, Role::Enqueue | Role::Wrapper) => Class::Host,
            _ => Class::Compute,
        };
        match fragment.class {
            Class::Input => self.inputs.push((fragment.start, fragment.end)),
            Class::Collective => {
                let (size, lane) = ((span.payload_bytes, span.shapes), (span.device, span.thread));
                self.calls.push(Found { call: Call::new(span), size, lane, link: span.link });
            }
            Class::Compute | Class::Host => {
                let summed = &mut reach.summed[usize::from(on_device)];
                *summed = summed.saturating_add(span.self_ns);
            }
            _ => {}
        }
        if role == Role::Enqueue {
            self.enqueues.push((span.step_id, fragment.start));
            self.enqueuing_threads.insert(span.thread);
        }
        if on_device {
            self.devices.insert(span.device);
            self.device.extend((fragment.class != Class::Collective).then_some((fragment, span.link)));
            reach.last_work = reach.last_work.max(fragment.end);
        } else {
            self.threads.entry(nests.then_some(span.thread)).or_default().push((fragment, role));
            if fragment.class == Class::Collective {
                reach.last_work = reach.last_work.max(fragment.end);
            }
        }
    }

    /// The self time of each CPU op, thread after thread. What runs inside an input or a collective belongs to that.
    pub(super) fn take_cpu_ops(&mut self) -> Vec<Fragment> {
        let mut threads: Vec<_> = std::mem::take(&mut self.threads).into_iter().collect();
        threads.sort_by_key(|(thread, _)| *thread);
        let mut ops = Vec::new();
        for (thread, mut spans) in threads {
            if thread.is_none() {
                ops.extend(spans.into_iter().map(|(span, _)| span));
                continue;
            }
            spans.sort_by_key(|(span, _)| (span.start, std::cmp::Reverse(span.end)));
            let mut flattener = Flattener::default();
            for (span, role) in spans {
                flattener.advance(span.start);
                if flattener.open.last().is_some_and(|outer| !outer.class.is_op() && outer.end >= span.end) {
                    continue;
                }
                if role == Role::Enqueue {
                    flattener.open.iter_mut().filter(|it| it.class.is_op()).for_each(|it| it.class = Class::Host);
                }
                flattener.open.push(span);
            }
            flattener.advance(i64::MAX);
            ops.append(&mut flattener.out);
        }
        ops.retain(|op| op.class.is_op());
        ops
    }
}
