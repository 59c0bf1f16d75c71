//! A profile as an input to a merge: its workers become records again.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use fleetprof_common::{Feed, Host, HostStatus, Profile, Record, Sink, Spans, StalledWorker, Summary};
use fleetprof_proto::{
    tensorflow::tfprof::{CodeDef, OpLogEntry, OpLogProto, code_def::Trace},
    v1::{CounterSample, GraphNode, StepNumber, StepRecord, WorkerIdentity},
};

use crate::recorder::Recorder;

/// What the profile knows of a host apart from its records.
pub(crate) fn host_facts(host: &Host) -> Host {
    let reason = if host.status == HostStatus::Idle { host.reason.clone() } else { String::new() };
    Host { reason, workers: Vec::new(), ..host.clone() }
}

/// Adds a profile's hang to the merge's. The result does not depend on the order of the profiles.
pub(crate) fn join_hang(merged: &mut Summary, added: &Summary, rename: impl Fn(&str) -> String) {
    let Some(added) = &added.hang else { return };
    let hang = merged.hang.get_or_insert_default();
    hang.stalled_ns = hang.stalled_ns.max(added.stalled_ns);
    hang.workers.extend(added.workers.iter().map(|it| StalledWorker { host: rename(&it.host), ..it.clone() }));
    hang.workers.sort_by_cached_key(|it| (it.rank, it.host.clone(), it.worker.clone(), !it.blamed, it.reason.clone()));
    hang.workers.dedup_by(|a, b| (&a.host, &a.worker) == (&b.host, &b.worker));
}

/// The steps that the profiles so far have given, by host and worker name. A step is its number and its start.
#[derive(Default)]
pub(crate) struct Replayed(BTreeMap<(String, String), BTreeSet<(i64, i64)>>);

impl Replayed {
    /// False if the worker brings nothing new, as in a copy of a session or an export of some of its steps.
    pub(crate) fn add(&mut self, host: &str, profile: &Profile, worker: usize) -> bool {
        let name = (host.to_owned(), profile.info(worker).name.clone());
        let is_new_worker = !self.0.contains_key(&name);
        let known = self.0.entry(name).or_default();
        let known_before = known.len();
        known.extend(profile.workers[worker].steps.iter().map(|step| (step.local_number, step.start_ns)));
        is_new_worker || known.len() > known_before
    }
}

pub(crate) fn worker_feed(profile: Arc<Profile>, worker: usize, host: String) -> Feed {
    Feed { host, worker: profile.info(worker).name.clone(), read: Box::new(move |sink| replay(&profile, worker, sink)) }
}

/// One feed for each host's counters. `rename` gives the host's name in the merge.
pub(crate) fn counter_feeds(profile: &Profile, rename: impl Fn(&str) -> String) -> fleetprof_common::Result<Vec<Feed>> {
    let counters = profile.counters()?;
    let feeds = counters.chunk_by(|a, b| a.host == b.host).map(|samples| {
        let counters = samples.iter().cloned().map(|it| CounterSample {
            time_ns: it.time_ns,
            device: it.device,
            name: it.name,
            value: it.value,
        });
        let record =
            Record { head: StepRecord { counters: counters.collect(), ..StepRecord::default() }, ..Record::default() };
        Feed { host: rename(&samples[0].host), worker: String::new(), read: Box::new(|sink| sink(record)) }
    });
    Ok(feeds.collect())
}

fn replay(profile: &Profile, index: usize, sink: Sink) {
    let (worker, info, mut recorder) = (&profile.workers[index], profile.info(index), Recorder::default());
    recorder.identify(WorkerIdentity {
        rank: info.rank,
        world_size: info.world_size,
        job: info.job.clone(),
        task: info.task.clone(),
        ..Default::default()
    });
    recorder.count_dropped(info.dropped);
    info.losses.iter().for_each(|loss| recorder.lose(loss.clone(), 0));
    info.caveats.iter().for_each(|caveat| recorder.caveat(caveat.clone()));

    let mut log = OpLogProto::default();
    for definition in worker.nodes.iter().map(|node| &*node.definition) {
        let (name, op) = (definition.name.clone(), definition.op.clone());
        if !op.is_empty() {
            recorder.add_node(
                GraphNode {
                    name: name.clone(),
                    op,
                    inputs: definition.inputs.clone(),
                    attrs: definition.attrs.clone(),
                },
                sink,
            );
        }
        if definition.float_ops != 0 || !definition.types.is_empty() || !definition.frames.is_empty() {
            let traces = definition.frames.iter().map(|&id| {
                let frame = &profile.frames[id as usize];
                let [file_id, function_id, line_id] = [0, 1, 2].map(|part| 3 * i64::from(id) + part);
                for (id, text) in [(file_id, &frame.file), (function_id, &frame.function), (line_id, &frame.text)] {
                    log.id_to_string.entry(id).or_insert_with(|| text.clone());
                }
                Trace {
                    file_id,
                    function_id,
                    line_id,
                    lineno: frame.line,
                    func_start_line: frame.function_line,
                    ..Trace::default()
                }
            });
            let code_def = Some(CodeDef { traces: traces.collect() }).filter(|code| !code.traces.is_empty());
            log.log_entries.push(OpLogEntry {
                name,
                float_ops: definition.float_ops,
                types: definition.types.clone(),
                code_def,
            });
        }
    }
    recorder.add_op_log(log, sink);

    let steps = worker.steps.iter().map(|step| Some(StepNumber { number: step.local_number, from_job: step.from_job }));
    let steps: Vec<Option<StepNumber>> = [None].into_iter().chain(steps).collect();
    steps[1..].iter().for_each(|&step| recorder.add_spans(step, Spans::default(), sink));
    let names: Vec<u32> = worker.nodes.iter().map(|node| recorder.intern(node.definition.name.as_bytes())).collect();
    let strings: Vec<u32> = worker.strings.iter().map(|text| recorder.intern(text.as_bytes())).collect();
    let mut replayed = 0;
    let scanned = profile.scan(index, None, None, |spans| {
        replayed += spans.rows.len() as u64;
        // A profile.pb lists events by node, and a record holds one step.
        if !profile.is_folder() {
            spans.rows.sort_by_key(|span| span.step_id);
        }
        for rows in spans.rows.chunk_by(|a, b| a.step_id == b.step_id) {
            let mut part = Spans::default();
            for row in rows {
                let mut span = *row;
                span.node = names[span.node as usize];
                span.string_ids().into_iter().for_each(|id| *id = strings[*id as usize]);
                part.push(span, spans.outputs(row), spans.allocations(row));
            }
            recorder.add_spans(steps[rows[0].step_id as usize], part, sink);
        }
    });
    if let Err(error) =
        scanned.and_then(|()| profile.xspace(index)).map(|space| recorder.add_xspace(&space.unwrap_or_default(), sink))
    {
        recorder.lose(format!("{error}."), info.events.saturating_sub(replayed));
    }
    recorder.flush(sink);
}
