//! Each piece of a worker's work, with the op, module and category that it belongs to, and its flops.
//!
//! A piece is a kernel, a copy or an op on a device. For a worker that has no device, it is an op's self time.

mod calls;
mod names;
mod sums;

use std::collections::BTreeMap;

use calls::{Calls, Event};
use fleetprof_common::{
    Counts, DeviceKind, Field, Kind, LaneId, LaneKind, LinkId, NodeId, SpanId, StepId, StringId, Worker, WorkerId,
};
use fleetprof_files::Result;
use fleetprof_store::{Modules, Profile};
use fleetprof_vocabulary::{categories::Category, element_types::ElementType, node};
use foldhash::HashMap;
pub(crate) use names::Names;
use names::NodeFacts;
pub(crate) use sums::Sums;

const FIELDS: [Field; 14] = [
    Field::Node,
    Field::Kind,
    Field::Counts,
    Field::Lane,
    Field::Step,
    Field::Start,
    Field::Duration,
    Field::SelfTime,
    Field::Id,
    Field::Parent,
    Field::Link,
    Field::Label,
    Field::InputTypes,
    Field::FloatOps,
];

pub(crate) struct Piece<'a> {
    /// The innermost op that launched it. Without one, its own name.
    pub(crate) op: &'a str,
    /// The run of that op, which its other pieces share. None if it is a run of its own.
    pub(crate) run: Option<usize>,
    /// Its module, else its name scope, else the innermost range that the job named.
    pub(crate) module: Option<&'a str>,
    pub(crate) category: Category,
    pub(crate) node: NodeId,
    pub(crate) lane: LaneId,
    pub(crate) step: StepId,
    ns: i64,
    /// False for a collective, a copy between memories, and a wait.
    pub(crate) computes: bool,
    /// Whether its op's flops are known. One of the op's pieces has them all.
    is_covered: bool,
    flops: i64,
    element_type: Option<&'static str>,
}

/// Whether a worker's pieces are the work of devices.
pub(crate) fn is_on_devices(worker: &Worker) -> bool {
    worker.lanes.iter().any(|lane| lane.kind == LaneKind::Stream)
}

/// The pieces of one run come together. Without `modules`, a piece has only its scope or range.
pub(crate) fn read<'a>(
    profile: &'a Profile,
    id: WorkerId,
    names: &'a Names,
    modules: Option<&Modules>,
) -> Result<Vec<Piece<'a>>> {
    let worker = &profile.workers[id];
    let mut on_threads = Vec::new();
    let mut on_streams = Vec::new();
    profile.scan(id, Some(&FIELDS), None, |spans| {
        for span in spans.rows.iter().filter(|span| span.kind != Kind::Frame) {
            let event = || Event::new(span, modules.map_or(StringId::EMPTY, |modules| modules.of(span)));
            match worker.lanes[span.lane].kind {
                LaneKind::Thread => on_threads.push(event()),
                LaneKind::Stream if span.counts == Counts::Accelerator => on_streams.push(event()),
                _ => {}
            }
        }
    })?;
    let facts: Vec<&NodeFacts> = worker.nodes.iter().map(|node| names.facts(&node.definition)).collect();
    let reader = Reader { worker, calls: Calls::nest(on_threads, &facts), facts };
    let sources = if is_on_devices(worker) { reader.on_devices(&on_streams) } else { reader.on_cpu() };
    let mut pieces: Vec<Piece> = sources.iter().map(|source| reader.piece(source)).collect();
    reader.give_flops_of_calls(&sources, &mut pieces);
    reader.give_flops_of_graph(&mut pieces);
    pieces.sort_by_key(|piece| piece.run);
    Ok(pieces)
}

/// A piece's own event, and the place of the call that is it or that launched it.
struct Source<'e> {
    event: &'e Event,
    call: Option<usize>,
}

struct Reader<'a> {
    worker: &'a Worker,
    /// By node.
    facts: Vec<&'a NodeFacts>,
    calls: Calls,
}

impl<'a> Reader<'a> {
    fn on_devices<'e>(&self, work: &'e [Event]) -> Vec<Source<'e>> {
        let linked = self.calls.events.iter().enumerate().filter(|(_, call)| call.link != LinkId::NONE);
        let launches: HashMap<LinkId, usize> = linked.map(|(place, call)| (call.link, place)).collect();
        // A TPU runs the ops themselves, and what launches them is a whole program.
        let is_on_tpu = |event: &Event| {
            let device = self.worker.lanes[event.lane].device.and_then(|id| self.worker.devices.get(id.index()));
            device.is_some_and(|device| device.kind == DeviceKind::Tpu)
        };
        let source = |event| Source { event, call: launches.get(&event.link).copied().filter(|_| !is_on_tpu(event)) };
        work.iter().map(source).collect()
    }

    fn on_cpu(&self) -> Vec<Source<'_>> {
        let works = |event: &Event| {
            event.counts == Counts::Cpu
                && matches!(event.kind, Kind::Op | Kind::Copy | Kind::Collective | Kind::Callback)
                && !node::is_hidden(&self.worker.nodes[event.node].definition)
        };
        let calls = self.calls.events.iter().enumerate().filter(|(_, event)| works(event));
        calls.map(|(place, event)| Source { event, call: Some(place) }).collect()
    }

    fn piece(&self, &Source { event, call }: &Source) -> Piece<'a> {
        let name = |node: NodeId| self.worker.nodes[node].definition.name.as_str();
        let text = |id: StringId| Some(self.worker.string(id)).filter(|text| !text.is_empty());
        let around = call.map(|call| self.calls.around[call]).unwrap_or_default();
        // A compiled program's kernel names the compiler's op that it runs.
        let compiled_op = text(event.label).filter(|_| matches!(event.kind, Kind::Kernel | Kind::Collective));
        let run = around.op.filter(|_| compiled_op.is_none());
        let op = run.map_or(event.node, |run| self.calls.events[run].node);
        let op_facts = self.facts[op.index()];
        let is_kernel = self.worker.lanes[event.lane].kind == LaneKind::Stream;
        let category = match event.kind {
            Kind::Collective => Some(Category::Communication),
            Kind::Copy | Kind::Transfer => Some(Category::Copy),
            _ if call.is_some_and(|call| self.calls.is_in_optimizer(call)) => Some(Category::Optimizer),
            // With no op, the name is a kernel's, which may hold any op's.
            Kind::Kernel if run.is_none() && event.id != SpanId::NONE => op_facts.as_kernel,
            _ => op_facts.as_op.or(self.facts[event.node.index()].as_kernel.filter(|_| is_kernel)),
        };
        // An op that holds others, as a loop does, may repeat their flops.
        let flops = if is_kernel && event.kind != Kind::Wrapper { event.float_ops.max(0) } else { 0 };
        Piece {
            op: compiled_op.unwrap_or(name(op)),
            run,
            module: text(event.module).or(op_facts.scope.as_deref()).or(around.range.map(name)),
            category: category.unwrap_or(Category::Other),
            node: event.node,
            lane: event.lane,
            step: event.step,
            ns: event.self_ns,
            computes: matches!(event.kind, Kind::Op | Kind::Kernel),
            is_covered: flops > 0,
            flops,
            element_type: None,
        }
    }

    /// An op's flops go to its longest piece of the op's own category, and not to the copies that it makes on the way.
    fn give_flops_of_calls(&self, sources: &[Source], pieces: &mut [Piece]) {
        let mut by_counted = BTreeMap::<usize, Vec<&mut Piece>>::new();
        for (source, piece) in sources.iter().zip(pieces) {
            let counted = source.call.and_then(|call| self.calls.around[call].counted);
            if let Some(counted) = counted.filter(|&counted| self.calls.events[counted].float_ops > 0) {
                piece.is_covered = true;
                by_counted.entry(counted).or_default().push(piece);
            }
        }
        let mut element_types = HashMap::default();
        for (counted, pieces) in by_counted {
            let op = &self.calls.events[counted];
            let category = self.facts[op.node.index()].as_op;
            let main = pieces.into_iter().max_by_key(|it| (it.computes, Some(it.category) == category, it.ns));
            if let Some(main) = main {
                main.flops = op.float_ops;
                let types = self.worker.string(op.input_types);
                main.element_type = *element_types.entry(op.input_types).or_insert_with(|| first_type(types));
            }
        }
    }

    /// A graph's trace, whose spans do not nest, counts flops for one run of each node.
    fn give_flops_of_graph(&self, pieces: &mut [Piece]) {
        let mut runs = HashMap::<(NodeId, StepId), i64>::default();
        for event in self.calls.events.iter().filter(|event| event.id == SpanId::NONE && event.counts == Counts::Cpu) {
            *runs.entry((event.node, event.step)).or_default() += 1;
        }
        for piece in pieces {
            let flops = self.worker.nodes[piece.node].definition.float_ops;
            if let Some(runs) = runs.get_mut(&(piece.node, piece.step)).filter(|_| flops > 0) {
                piece.is_covered = true;
                piece.flops = flops.saturating_mul(std::mem::take(runs));
            }
        }
    }
}

/// Of the first tensor in a JSON list of an op's input types.
fn first_type(types: &str) -> Option<&'static str> {
    let types: Vec<String> = serde_json::from_str(types).ok()?;
    types.iter().find_map(|name| ElementType::named(name)).map(|element_type| element_type.name)
}
