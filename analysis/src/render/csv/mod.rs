//! Each answer's table as CSV. The headings are the keys of its JSON.

mod sheet;

use fleetprof_tfprof::{FlatRow, ViewAnswer};

use self::sheet::{Cell, sheet};
use crate::answers::{
    collectives::CollectivesAnswer,
    diagnosis::DiagnosisAnswer,
    diff::DiffAnswer,
    hosts::HostsAnswer,
    status::{FleetStatus, SessionList},
    steps::StepsAnswer,
    top::TopAnswer,
    top_by::TopByAnswer,
};

pub(crate) fn diagnosis(answer: &DiagnosisAnswer) -> String {
    sheet!(&answer.findings, |finding| {
        "cause" => finding.cause.name(),
        "saving_ns_per_step" => finding.saving_ns_per_step,
        "hosts" => finding.hosts,
        "ranks" => finding.ranks,
        "devices" => finding.devices,
        "steps" => finding.steps,
        "op" => finding.op,
        "module" => finding.module,
        "source" => finding.source,
        "summary" => finding.summary,
        "evidence" => finding.evidence,
        "advice" => finding.advice,
    })
}

pub(crate) fn steps(answer: &StepsAnswer) -> String {
    sheet!(&answer.steps, |row| {
        "step" => row.step,
        "host" => row.place.host,
        "rank" => row.place.rank,
        "worker" => row.place.worker,
        "device" => row.place.device,
        "start_ns" => row.start.unix_ns(),
        "duration_ns" => row.duration_ns,
        "compute_ns" => row.parts.compute_ns,
        "input_ns" => row.parts.input_ns,
        "transfer_ns" => row.parts.transfer_ns,
        "wait_ns" => row.parts.wait_ns,
        "idle_ns" => row.parts.idle_ns,
        "summed_op_ns" => row.summed_op_ns,
        "peak_memory_bytes" => row.peak_memory_bytes,
        "throttled_ns" => row.throttled_ns,
    })
}

pub(crate) fn collectives(answer: &CollectivesAnswer) -> String {
    sheet!(&answer.collectives, |row| {
        "kind" => row.kind,
        "group" => row.group,
        "description" => row.description,
        "axis" => row.axis,
        "ranks" => row.ranks,
        "members" => row.members,
        "dtype" => row.dtype,
        "bytes" => row.bytes,
        "count" => row.count,
        "duration_ns" => row.duration_ns,
        "exposed_ns" => row.exposed_ns,
        "whole_count" => row.whole_count,
        "transfer_ns" => row.transfer_ns,
        "wait_ns" => row.wait_ns,
        "bus_bytes_per_s" => row.bus_bytes_per_s,
        "least_bus_bytes_per_s" => row.least_bus_bytes_per_s,
        "last_rank" => row.last_rank,
        "last_host" => row.last_host,
        "last_device" => row.last_device,
        "last_count" => row.last_count,
    })
}

/// Each item with each of its parts, or once with None if it has no part.
fn with_parts<'a, T, P: 'a>(items: &'a [T], parts_of: fn(&T) -> &[P]) -> impl Iterator<Item = (&'a T, Option<&'a P>)> {
    items.iter().flat_map(move |item| {
        let parts = parts_of(item);
        parts.iter().map(Some).chain(parts.is_empty().then_some(None)).map(move |part| (item, part))
    })
}

pub(crate) fn hosts(answer: &HostsAnswer) -> String {
    sheet!(with_parts(&answer.hosts, |host| &host.workers), |(host, worker)| {
        "host" => host.name,
        "status" => host.status.name(),
        "clock_offset_ns" => host.clock_offset_ns,
        "clock_error_ns" => host.clock_error_ns,
        "worker" => worker.map(|it| &it.name),
        "rank" => worker.and_then(|it| it.rank),
        "steps" => worker.map(|it| &it.steps),
        "events" => worker.map(|it| it.events),
        "dropped" => worker.map(|it| it.dropped),
        "devices" => worker.map(|it| it.devices.iter().map(|device| &device.name).collect::<Vec<_>>()),
        "framework" => worker.map(|it| &it.framework),
        "framework_version" => worker.map(|it| &it.framework_version),
        "command" => worker.map(|it| &it.command),
    })
}

pub(crate) fn top(answer: &TopAnswer) -> String {
    sheet!(&answer.ops, |op| {
        "name" => op.name,
        "on" => op.on.name(),
        "count" => op.runs.count,
        "total_ns" => op.runs.total_ns,
        "self_ns" => op.runs.self_ns,
        "spread_ns" => op.spread_ns,
    })
}

pub(crate) fn top_by(answer: &TopByAnswer) -> String {
    sheet!(&answer.ops, |row| {
        "name" => row.name,
        "count" => row.count,
        "device_ns" => row.figures.device_ns,
        "flops" => row.figures.flops,
        "flops_per_s" => row.figures.flops_per_s,
        "peak_share" => row.figures.peak_share,
        "covered" => row.figures.covered,
        "flops_per_byte" => row.figures.flops_per_byte,
    })
}

pub(crate) fn diff(answer: &DiffAnswer) -> String {
    let mut rows = vec![("step", &answer.step)];
    rows.extend(answer.parts.iter().map(|part| ("part", part)));
    rows.extend(answer.set_aside.iter().map(|steps| ("set_aside", &steps.per_step)));
    rows.extend(answer.hosts.iter().map(|host| ("host", &host.own_work)));
    rows.extend(answer.ranks.iter().map(|rank| ("rank", &rank.work.own_work)));
    rows.extend(answer.ops.iter().map(|op| ("op", &op.mean)));
    sheet!(rows, |(of, change)| {
        "of" => of,
        "name" => change.name,
        "before_ns" => change.before_ns,
        "after_ns" => change.after_ns,
        "change_ns" => change.change_ns,
        "noise_ns" => change.noise_ns,
        "significant" => change.significant,
    })
}

pub(crate) fn view(answer: &ViewAnswer) -> String {
    let mut headings = vec!["name".to_owned(), "depth".to_owned()];
    headings.extend(FlatRow::headings().map(String::from));
    headings.extend(FlatRow::headings().map(|heading| format!("total_{heading}")));
    let cells = |row: FlatRow| {
        let values = row.own.iter().chain(&row.total).map(Cell::cell);
        [row.name.cell(), row.depth.cell()].into_iter().chain(values).collect()
    };
    sheet::write(&headings, answer.flat_rows().map(cells))
}

pub fn sessions(list: &SessionList) -> String {
    sheet!(&list.sessions, |session| {
        "session_id" => session.session_id,
        "state" => session.state.name(),
        "created_ns" => session.created_ns,
        "hosts" => session.hosts.len(),
        "events" => session.events(),
        "error" => session.error,
    })
}

pub fn fleet(status: &FleetStatus) -> String {
    sheet!(with_parts(&status.hosts, |host| &host.workers), |(host, worker)| {
        "host" => host.name,
        "connected" => host.connected,
        "worker" => worker.map(|it| &it.name),
        "rank" => worker.and_then(|it| it.rank),
        "job" => worker.map(|it| &it.job),
        "last_step" => worker.and_then(|it| it.last_step),
        "last_step_age_ns" => worker.and_then(|it| it.last_step_age_ns),
        "step_ns" => worker.and_then(|it| it.step_ns),
        "wait_ns" => worker.and_then(|it| it.wait_ns),
    })
}
