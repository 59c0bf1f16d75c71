//! One worker's records, in order, under tfprof's AddGraph, AddOpLog and AddRunMeta.
//!
//! A record may be forged, so every id in it is checked, and a span with an unknown one is counted as dropped.

mod checks;
mod nodes;
mod remarks;
mod steps;
mod tables;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use checks::Tally;
use fleetprof_common::{
    Counter, Counts, HostTime, Kind, LinkId, Record, Spans, StringId, Worker, WorkerInfo, caveat::MergeCaveat,
    collectives::Call,
};
use fleetprof_proto::v1::{StepNumber, WorkerIdentity};
use fleetprof_vocabulary::node::is_hidden;
use nodes::Nodes;
use remarks::Remarks;
use steps::Steps;
use tables::Tables;

use super::{catalog::Catalog, folded::Folded};

/// Enough to set a clock by, however long the session.
const KEPT_CALLS: usize = 2048;
/// The manifest holds every worker's command and framework, and must stay within its own limit.
const MAX_COMMAND_BYTES: usize = 32 << 10;
const MAX_FRAMEWORK_BYTES: usize = 256;

pub(super) struct Fold {
    catalog: Arc<Catalog>,
    /// Its tables and remarks are filled in at the end.
    folded: Folded,
    tables: Tables,
    nodes: Nodes,
    steps: Steps,
    losses: Remarks,
    caveats: Remarks,
    tally: Tally,
    least_link: LinkId,
    greatest_link: LinkId,
}

impl Fold {
    pub(super) fn new(catalog: Arc<Catalog>, host: String, name: String, table_key: u32) -> Self {
        Self {
            catalog,
            folded: Folded { host, info: WorkerInfo { table_key, name, ..WorkerInfo::default() }, ..Folded::default() },
            tables: Tables::default(),
            nodes: Nodes::default(),
            steps: Steps::default(),
            losses: Remarks::default(),
            caveats: Remarks::default(),
            tally: Tally::default(),
            least_link: LinkId(i64::MAX),
            greatest_link: LinkId(i64::MIN),
        }
    }

    /// Takes in the record, and returns its spans as they are to be stored.
    pub(super) fn add(&mut self, Record { head, mut spans }: Record) -> Spans {
        self.count_dropped(head.dropped);
        head.losses.into_iter().for_each(|loss| self.losses.add(loss));
        head.caveats.into_iter().for_each(|caveat| self.caveats.add(caveat));
        if let Some(identity) = head.identity {
            self.folded.identity = identity;
        }
        self.folded.counters.extend(head.counters.into_iter().map(|sample| Counter {
            host: self.folded.host.clone(),
            device: sample.device,
            name: sample.name,
            time: HostTime::from_unix_ns(sample.time_ns),
            value: sample.value,
        }));
        self.tables.add_strings(head.first_string_id, head.strings);
        head.devices.into_iter().for_each(|device| self.tables.define_device(device));
        head.groups.into_iter().for_each(|group| self.tables.define_group(group));
        head.lanes.into_iter().for_each(|lane| self.tables.define_lane(lane));
        head.nodes.into_iter().for_each(|node| self.nodes.add_graph_node(node));
        head.op_logs.into_iter().for_each(|log| self.nodes.add_op_log(log, &self.catalog, &mut self.tally));
        head.stack_logs.into_iter().for_each(|log| self.nodes.add_stacks(log, &self.catalog));
        head.usages.into_iter().for_each(|usage| self.steps.add_usage(usage));
        self.add_spans(head.step, &mut spans);
        spans
    }

    fn count_dropped(&mut self, spans: u64) {
        self.folded.info.dropped = self.folded.info.dropped.saturating_add(spans);
    }

    fn add_spans(&mut self, step: Option<StepNumber>, spans: &mut Spans) {
        let offered = spans.rows.len();
        spans.rows.retain(|span| self.tables.defines(span));
        self.count_dropped((offered - spans.rows.len()) as u64);
        self.folded.info.events += spans.rows.len() as u64;

        let step = self.steps.id_of(step);
        let mut seen = self.steps.seen(step);
        for span in &mut spans.rows {
            self.tally.impossible_times += u64::from(span.bound_times());
            span.step = step;
            span.node = self.tables.node_named(StringId(span.node.0), |name| self.nodes.id_of(name));
            let lane = self.tables.lane_facts(span.lane, &self.folded.identity.task);
            span.string_ids_mut().into_iter().for_each(|id| *id = self.tables.stored_id(*id));

            let node = &mut self.nodes[span.node];
            node.has_spans = true;
            node.ran |= span.counts != Counts::Nothing;
            // tfprof counts a node only on the first CPU or GPU that it ran on.
            if span.counts != Counts::Nothing && lane.is_canonical && node.placement != lane.placement {
                if node.placement == StringId::EMPTY {
                    node.placement = lane.placement;
                } else {
                    span.counts = Counts::Nothing;
                    self.tally.on_second_device += u64::from(!is_hidden(&node.definition));
                }
            }
            seen.add(span, lane);
            if span.link != LinkId::NONE {
                self.least_link = self.least_link.min(span.link);
                self.greatest_link = self.greatest_link.max(span.link);
            }
            if span.kind == Kind::Collective && span.start.is_known() && self.folded.calls.len() < KEPT_CALLS {
                self.folded.calls.push(Call::new(span));
            }
        }
        self.steps.update(step, seen, spans.rows.len());
    }

    /// Keeps only what is this worker's own, for a fold that waits for more records among thousands of others.
    pub(super) fn rest(&mut self) {
        self.nodes.share(&self.catalog);
        self.tables.share_names(|node| self.nodes[node].definition.clone());
    }

    pub(super) fn finish(mut self) -> Folded {
        let mut folded = self.folded;
        folded.links = Some(self.least_link..=self.greatest_link).filter(|links| !links.is_empty());
        folded.info.lacks_kernel_times = self.steps.lack_kernel_times();
        copy_identity(&folded.identity, &mut folded.info);
        if self.tables.refused > 0 {
            self.losses.add(MergeCaveat::DefinitionsRefused { definitions: self.tables.refused });
        }
        self.nodes.check(&mut self.tally);
        let ran = self.nodes.ran();
        folded.worker =
            Worker { nodes: self.nodes.finish(&self.catalog), steps: self.steps.finish(), ..self.tables.finish() };
        for caveat in checks::caveats(&folded.worker, &ran, self.tally) {
            self.caveats.add(caveat);
        }
        if folded.info.lacks_kernel_times {
            self.caveats.add(MergeCaveat::NoKernelTimes);
        }
        folded.info.losses = self.losses.finish();
        folded.info.caveats = self.caveats.finish();
        folded
    }
}

fn copy_identity(identity: &WorkerIdentity, info: &mut WorkerInfo) {
    let cut = |text: &str, bytes: usize| text[..text.floor_char_boundary(bytes)].to_owned();
    info.rank = identity.rank;
    info.world_size = identity.world_size;
    info.job.clone_from(&identity.job);
    info.task.clone_from(&identity.task);
    info.framework = cut(&identity.framework, MAX_FRAMEWORK_BYTES);
    info.framework_version = cut(&identity.framework_version, MAX_FRAMEWORK_BYTES);
    let mut room = MAX_COMMAND_BYTES;
    for argument in &identity.command {
        if argument.len() >= room {
            info.command.push(cut(argument, room) + "…");
            break;
        }
        room -= argument.len() + 1;
        info.command.push(argument.clone());
    }
}
