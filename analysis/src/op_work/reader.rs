//! Makes pieces of one worker's events.

use std::collections::BTreeMap;

use fleetprof_common::{Counts, DeviceKind, Kind, LaneKind, LinkId, NodeId, SpanId, StepId, StringId, Worker};
use fleetprof_vocabulary::{categories::Category, element_types::ElementType, node, traffic};
use foldhash::HashMap;

use super::{
    calls::{Calls, Event},
    names::NodeFacts,
    piece::{Inputs, Piece},
};

/// A piece's own event, and the place of the call that is it or that launched it.
struct Source<'e> {
    event: &'e Event,
    call: Option<usize>,
}

pub(super) struct Reader<'a> {
    worker: &'a Worker,
    /// By node.
    facts: Vec<&'a NodeFacts>,
    nodes_by_name: HashMap<&'a str, NodeId>,
    calls: Calls,
}

impl<'a> Reader<'a> {
    pub(super) fn new(worker: &'a Worker, facts: Vec<&'a NodeFacts>, on_threads: Vec<Event>) -> Self {
        let names = worker.nodes.iter().map(|node| node.definition.name.as_str());
        let nodes_by_name = names.zip(NodeId::all(worker.nodes.len())).collect();
        Self { worker, calls: Calls::nest(on_threads, &facts), facts, nodes_by_name }
    }

    pub(super) fn device_pieces(&self, work: &[Event]) -> Vec<Piece<'a>> {
        let linked = self.calls.events.iter().enumerate().filter(|(_, call)| call.link != LinkId::NONE);
        let launches: HashMap<LinkId, usize> = linked.map(|(place, call)| (call.link, place)).collect();
        // A TPU runs the ops themselves, and what launches them is a whole program.
        let is_on_tpu = |event: &Event| {
            let device = self.worker.lanes[event.lane].device.and_then(|id| self.worker.devices.get(id.index()));
            device.is_some_and(|device| device.kind == DeviceKind::Tpu)
        };
        let launch = |event: &Event| launches.get(&event.link).copied().filter(|_| !is_on_tpu(event));
        self.pieces(work.iter().map(|event| Source { event, call: launch(event) }).collect())
    }

    pub(super) fn cpu_pieces(&self) -> Vec<Piece<'a>> {
        let works = |event: &Event| {
            event.counts == Counts::Cpu
                && matches!(event.kind, Kind::Op | Kind::Copy | Kind::Collective | Kind::Callback)
                && !node::is_hidden(&self.worker.nodes[event.node].definition)
        };
        let calls = self.calls.events.iter().enumerate().filter(|(_, event)| works(event));
        self.pieces(calls.map(|(place, event)| Source { event, call: Some(place) }).collect())
    }

    fn pieces(&self, sources: Vec<Source>) -> Vec<Piece<'a>> {
        let mut pieces: Vec<Piece> = sources.iter().map(|source| self.piece(source)).collect();
        self.give_flops_of_calls(&sources, &mut pieces);
        self.give_flops_of_graph(&mut pieces);
        pieces.sort_by_key(|piece| piece.run);
        pieces
    }

    fn piece(&self, &Source { event, call }: &Source) -> Piece<'a> {
        let name = |node: NodeId| self.worker.nodes[node].definition.name.as_str();
        let text = |id: StringId| Some(self.worker.string(id)).filter(|text| !text.is_empty());
        let around = call.map(|call| self.calls.around[call]).unwrap_or_default();
        // A compiled program's kernel names the compiler's op that it runs.
        let compiled_op = text(event.label).filter(|_| matches!(event.kind, Kind::Kernel | Kind::Collective));
        let run = around.op.filter(|_| compiled_op.is_none());
        let compiled_node = compiled_op.and_then(|name| self.nodes_by_name.get(name).copied());
        let op_node = run.map(|run| self.calls.events[run].node).or(compiled_node);
        let op = op_node.unwrap_or(event.node);
        let op_facts = self.facts[op.index()];
        let is_kernel = self.worker.lanes[event.lane].kind == LaneKind::Stream;
        let category = match event.kind {
            Kind::Collective => Some(Category::Communication),
            Kind::Copy | Kind::Transfer => Some(Category::Copy),
            _ if call.is_some_and(|call| self.calls.is_in_optimizer(call)) => Some(Category::Optimizer),
            // With no op, the name is a kernel's, which may hold any op's.
            Kind::Kernel if op_node.is_none() && event.id != SpanId::NONE => op_facts.as_kernel,
            _ => op_facts.as_op.or(self.facts[event.node.index()].as_kernel.filter(|_| is_kernel)),
        };
        // An op that holds others, as a loop does, may repeat their flops.
        let flops = if is_kernel && event.kind != Kind::Wrapper { event.float_ops.max(0) } else { 0 };
        let op_event = run.map_or(event, |run| &self.calls.events[run]);
        Piece {
            op: compiled_op.unwrap_or(name(op)),
            inputs: self.inputs(op_event),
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
            bytes: if flops > 0 { event.payload_bytes.max(0) } else { 0 },
            element_type: None,
        }
    }

    fn inputs(&self, op: &Event) -> Inputs<'a> {
        Inputs { shapes: self.worker.string(op.shapes), types: self.worker.string(op.input_types) }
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
        let mut known_bytes = HashMap::default();
        for (counted, pieces) in by_counted {
            let op = &self.calls.events[counted];
            let category = self.facts[op.node.index()].as_op;
            let main = pieces.into_iter().max_by_key(|it| (it.computes, Some(it.category) == category, it.ns));
            if let Some(main) = main {
                main.flops = op.float_ops;
                let Inputs { shapes, types } = self.inputs(op);
                let count_bytes = || traffic::least_bytes(category?, shapes, types, op.float_ops);
                let key = (op.node, op.shapes, op.input_types, op.float_ops);
                main.bytes = known_bytes.entry(key).or_insert_with(count_bytes).unwrap_or(0);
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
