//! Works out our added fields for a `ProfileProto` that tfprof saved, so that one reader serves both.

use std::collections::{BTreeMap, BTreeSet};

use fleetprof_proto::{
    tensorflow::{
        AttrValue,
        attr_value::{ListValue, Value},
        tfprof::{ProfileNode, ProfileProto},
    },
    v1::{Attribute, Frame, Lane, NodeDefinition, NodeShare, ProfileShares, WorkerStep},
};
use foldhash::HashMap;
use prost::Message;
use rayon::prelude::*;

use super::{
    HOST_PREFIX,
    execs::Exec,
    read::{Damage, RawNode},
};
use crate::{Counts, Host, HostStatus, Summary, WorkerInfo, device, merge, node, phrase};

/// Every host lists every node, so memory grows with their product and not with the file.
const MAX_HOST_NODES: usize = 1 << 24;
/// Output slots below a node's last that have no shape, in the whole file. Each still takes room.
const MAX_ABSENT_SLOTS: usize = 1 << 18;

/// Each key or device of a node, with the steps that use it.
type Uses<'a> = BTreeMap<&'a str, (Counts, Vec<i64>)>;

fn uses_of<'a>(node: &RawNode<'a>) -> Result<Uses<'a>, Damage> {
    let (mut uses, mut exec) = (Uses::new(), Exec::default());
    for &(step, bytes) in &node.execs {
        exec.read(bytes)?;
        let untimed = exec.devices.iter().map(|&key| (Counts::Presence, key));
        for (counts, key) in exec.lanes.iter().map(|lane| (lane.0, lane.1)).chain(untimed) {
            let key = str::from_utf8(key).map_err(|_| Damage("a device's name is not text".into()))?;
            uses.entry(key).or_insert((counts, Vec::new())).1.push(step);
        }
    }
    Ok(uses)
}

/// The host and the device in a key of the multi-host layout. `/host:cpu` alone is a device.
fn split_key(key: &str) -> Option<(&str, &str)> {
    let rest = key.strip_prefix(HOST_PREFIX)?;
    let (host, device) = rest.split_at(rest.find('/')?);
    Some((
        host,
        device.strip_prefix("/worker:").map_or(device, |rest| rest.trim_start_matches(|c: char| c.is_ascii_digit())),
    ))
}

pub(super) fn shares(
    tail: &ProfileProto,
    nodes: &[RawNode],
    default_host: &str,
) -> Result<(ProfileShares, Vec<Vec<NodeShare>>), Damage> {
    let uses = nodes.par_iter().map(uses_of).collect::<Result<Vec<_>, _>>()?;
    let keys: BTreeSet<&str> = uses.iter().flat_map(|uses| uses.keys().copied()).collect();
    let owner = |key| split_key(key).unwrap_or((default_host, key));
    let mut hosts: Vec<&str> = keys.iter().map(|key| owner(key).0).collect::<BTreeSet<_>>().into_iter().collect();
    hosts.extend(hosts.is_empty().then_some(default_host));
    if hosts.len() * nodes.len() > MAX_HOST_NODES {
        let (hosts, nodes) = (hosts.len(), nodes.len());
        return Err(Damage(format!("it has {hosts} hosts times {nodes} nodes, and the limit is {MAX_HOST_NODES}")));
    }
    hosts.sort_by_key(|host| format!("{host}/"));
    let worker_of: HashMap<&str, u32> = hosts.iter().copied().zip(0..).collect();

    let lanes =
        keys.iter().map(|&key| Lane { key: key.into(), worker: worker_of[owner(key).0], device: owner(key).1.into() });
    let mut shares = ProfileShares { lanes: lanes.collect(), ..ProfileShares::default() };
    let mut steps = vec![BTreeSet::new(); hosts.len()];
    for (key, (_, used)) in uses.iter().flatten() {
        steps[worker_of[owner(key).0] as usize].extend(used.iter().copied());
    }
    // A step that shows no sign of a host is the first host's.
    let listed = tail.steps.iter().copied().chain(nodes.iter().flat_map(|node| node.execs.iter().map(|exec| exec.0)));
    let ownerless: Vec<i64> = listed
        .collect::<BTreeSet<_>>()
        .into_iter()
        .filter(|step| !steps.iter().any(|own| own.contains(step)))
        .collect();
    steps[0].extend(ownerless);
    for (steps, worker) in steps.iter().zip(0..) {
        shares.steps.extend(steps.iter().map(|&step| WorkerStep {
            worker,
            step,
            local_step: step,
            from_job: true,
            ..Default::default()
        }));
    }

    let heads = nodes.par_iter().map(|node| ProfileNode::decode(&node.head[..])).collect::<Result<Vec<_>, _>>()?;
    let mut definer = Definer {
        names: nodes.iter().zip(&heads).map(|(node, head)| (node.id, &*head.name)).collect(),
        ..Definer::new(tail)
    };
    let mut device_ids: HashMap<&str, u32> = HashMap::default();
    let mut node_shares = Vec::new();
    for ((node, head), uses) in nodes.iter().zip(&heads).zip(&uses) {
        let mut devices = vec![""; hosts.len()];
        if hosts.len() == 1 {
            devices[0] = &head.canonical_device;
        }
        for (key, _) in uses.iter().filter(|(_, (counts, _))| hosts.len() > 1 && *counts == Counts::Cpu) {
            devices[worker_of[owner(key).0] as usize] = owner(key).1;
        }
        let mut id_of = |device| {
            let next = device_ids.len() as u32;
            *device_ids.entry(device).or_insert_with(|| {
                shares.devices.push(String::from(device));
                next
            })
        };
        let (workers, devices) = (0..).zip(devices.into_iter().map(&mut id_of)).unzip();
        node_shares.push(vec![NodeShare { definition: Some(definer.define(node, head)?), workers, devices }]);
    }

    let mut summary = Summary { caveats: definer.caveats(&heads), ..Summary::default() };
    if hosts.len() > 1 {
        summary
            .caveats
            .push("This file does not say which host defined which node, so every host lists them all.".into());
    }
    for ((name, steps), id) in hosts.iter().zip(steps).zip(0..) {
        let worker =
            WorkerInfo { id, name: name.to_string(), steps: steps.into_iter().collect(), ..WorkerInfo::default() };
        summary.hosts.push(Host {
            name: name.to_string(),
            status: HostStatus::Complete,
            workers: vec![worker],
            ..Host::default()
        });
    }
    shares.summary_json = serde_json::to_string(&summary).unwrap_or_default();
    shares.frames = definer.frames;
    Ok((shares, node_shares))
}

/// Turns `ProfileNode`s into definitions, and notes what does not fit.
struct Definer<'a> {
    tail: &'a ProfileProto,
    names: HashMap<i64, &'a str>,
    frames: Vec<Frame>,
    frame_ids: HashMap<Frame, u32>,
    absent_inputs: BTreeSet<i64>,
    absent_slots: usize,
    nameless_frames: bool,
}

impl<'a> Definer<'a> {
    fn new(tail: &'a ProfileProto) -> Self {
        let (names, frames, frame_ids, absent_inputs) = Default::default();
        Self { tail, names, frames, frame_ids, absent_inputs, absent_slots: 0, nameless_frames: false }
    }

    fn define(&mut self, raw: &RawNode, head: &ProfileNode) -> Result<NodeDefinition, Damage> {
        let mut definition =
            NodeDefinition { name: head.name.clone(), float_ops: head.float_ops, ..NodeDefinition::default() };
        for id in head.inputs.values() {
            let slot = head.src_output_index.get(id).copied().unwrap_or(0);
            definition.inputs.push(match self.names.get(id) {
                Some(name) if slot == 0 => name.to_string(),
                Some(name) => format!("{name}:{slot}"),
                None => {
                    self.absent_inputs.insert(*id);
                    format!("<node {id}>")
                }
            });
        }
        definition.attrs = raw.attrs.iter().map(|&attr| Attribute::decode(attr)).collect::<Result<_, _>>()?;
        // The saved shapes are what tfprof shows, whatever the attributes say.
        let slots = head.output_shapes.keys().next_back().map_or(0, |&last| last.clamp(-1, 1 << 16) + 1);
        self.absent_slots += (slots as usize).saturating_sub(head.output_shapes.len());
        if self.absent_slots > MAX_ABSENT_SLOTS {
            return Err(Damage(format!("its nodes skip more than the limit of {MAX_ABSENT_SLOTS} output slots")));
        }
        let outputs: Vec<_> =
            (0..slots).map(|slot| head.output_shapes.get(&slot).cloned().unwrap_or_default().int64_values).collect();
        if node::shape(&definition) != head.shape {
            set_attr(&mut definition, node::SHAPE_ATTR, Value::Shape(node::shape_proto(&head.shape)));
        }
        if node::output_shapes(&definition) != outputs {
            let shape = outputs.iter().map(|shape| node::shape_proto(shape)).collect();
            set_attr(
                &mut definition,
                node::OUTPUT_SHAPES_ATTR,
                Value::List(ListValue { shape, ..ListValue::default() }),
            );
        }
        definition.attrs.sort_by(|a, b| a.name.cmp(&b.name));
        let in_no_graph = head.op == head.name
            && !raw.execs.is_empty()
            && definition.inputs.is_empty()
            && definition.attrs.is_empty();
        if !in_no_graph {
            definition.op = head.op.clone();
        }
        let logged = head.op_types.iter().filter(|&kind| *kind != head.op && !device::is_canonical(kind));
        definition.types = logged.cloned().collect::<BTreeSet<_>>().into_iter().collect();
        for trace in head.trace.iter().flat_map(|code| &code.traces) {
            let (frame, whole) = merge::resolve_frame(trace, &self.tail.id_to_string);
            self.nameless_frames |= !whole;
            definition.frames.push(*self.frame_ids.entry(frame).or_insert_with_key(|frame| {
                self.frames.push(frame.clone());
                self.frames.len() as u32 - 1
            }));
        }
        Ok(definition)
    }

    fn caveats(&self, heads: &[ProfileNode]) -> Vec<String> {
        let repeated = heads.len() - heads.iter().map(|head| &head.name).collect::<BTreeSet<_>>().len();
        let caveats = [
            (!self.absent_inputs.is_empty()).then(|| {
                format!(
                    "The profile names {} that it does not hold (node id {}), so their shapes are unknown. \
                     Save it again with the whole graph.",
                    phrase::count(self.absent_inputs.len(), "input"),
                    phrase::list(&self.absent_inputs, 3)
                )
            }),
            self.nameless_frames.then(|| {
                "The profile lacks the strings that its stack frames name, so it may be cut short. Copy or save it again.".into()
            }),
            (repeated > 0).then(|| format!("The profile repeats {}; runs under one name are added up.", phrase::count(repeated, "node name"))),
            self.tail.miss_accelerator_stream.then(|| {
                "Ops ran on a GPU, but some trace had no accelerator stream records, so accelerator time is missing. \
                 Make libcupti loadable by the job and trace again."
                    .into()
            }),
        ];
        caveats.into_iter().flatten().collect()
    }
}

fn set_attr(definition: &mut NodeDefinition, name: &str, value: Value) {
    definition.attrs.retain(|attr| attr.name != name);
    definition
        .attrs
        .push(Attribute { name: name.into(), value: AttrValue { value: Some(value) }.encode_to_vec().into() });
}
