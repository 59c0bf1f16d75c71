//! `hosts` as text.

use std::collections::BTreeMap;

use fleetprof_common::phrase;

use super::table::{clock, or_dash, table};
use crate::{
    answers::hosts::{HostsAnswer, ListedDevice, ListedHost, ListedWorker},
    words,
};

const COMMAND_WIDTH: usize = 80;
const SHOWN_HOSTS: usize = 3;

pub fn text(answer: &HostsAnswer) -> String {
    let mut rows = Vec::new();
    for host in &answer.hosts {
        if host.workers.is_empty() {
            rows.push(row(host, None));
        }
        rows.extend(host.workers.iter().map(|worker| row(host, Some(worker))));
    }
    let header = ["HOST", "STATUS", "WORKER", "RANK", "STEPS", "EVENTS", "DROPPED", "CLOCK", "DEVICES"];
    table(&header, rows) + &programs(answer)
}

fn row(host: &ListedHost, worker: Option<&ListedWorker>) -> Vec<String> {
    let steps = worker.map(|worker| &worker.steps).filter(|steps| !steps.is_empty());
    vec![
        host.name.clone(),
        host.status.name().into(),
        or_dash(worker.map(|worker| &worker.name)),
        or_dash(worker.and_then(|worker| worker.rank)),
        or_dash(steps.map(|steps| phrase::ranges(steps))),
        or_dash(worker.map(|worker| worker.events)),
        or_dash(worker.map(|worker| worker.dropped)),
        clock(host.clock_offset_ns, host.clock_error_ns),
        or_dash(worker.and_then(|worker| devices(&worker.devices))),
    ]
}

/// As `gpu:0-7 (MODEL)`.
fn devices(devices: &[ListedDevice]) -> Option<String> {
    let is_alike = |a: &ListedDevice, b: &ListedDevice| {
        a.properties.kind == b.properties.kind && a.properties.model == b.properties.model
    };
    let describe = |alike: &[ListedDevice]| {
        let first = &alike[0].properties;
        let indexes: Vec<i64> = alike.iter().map(|device| device.properties.index).collect();
        let model = first.model.as_ref().map(|model| format!(" ({model})")).unwrap_or_default();
        format!("{}:{}{model}", first.kind.name(), phrase::ranges(&indexes))
    };
    let groups: Vec<String> = devices.chunk_by(is_alike).map(describe).collect();
    (!groups.is_empty()).then(|| groups.join(", "))
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Program<'a> {
    framework: Option<&'a str>,
    version: Option<&'a str>,
    command: Option<&'a [String]>,
}

/// What the workers ran, or nothing if none says. Workers mostly run the same, so they share rows.
fn programs(answer: &HostsAnswer) -> String {
    let mut hosts_by_program = BTreeMap::<Program, Vec<&str>>::new();
    for host in &answer.hosts {
        for worker in host.workers.iter().filter(|worker| worker.framework.is_some() || worker.command.is_some()) {
            let program = Program {
                framework: worker.framework.as_deref(),
                version: worker.framework_version.as_deref(),
                command: worker.command.as_deref(),
            };
            hosts_by_program.entry(program).or_default().push(&host.name);
        }
    }
    if hosts_by_program.is_empty() {
        return String::new();
    }
    let rows = hosts_by_program.into_iter().map(|(program, mut hosts)| {
        hosts.dedup();
        vec![
            or_dash(program.framework),
            or_dash(program.version),
            phrase::list(hosts, SHOWN_HOSTS),
            or_dash(program.command.map(|command| words::short(&command.join(" "), COMMAND_WIDTH))),
        ]
    });
    format!("\n{}", table(&["FRAMEWORK", "VERSION", "ON", "COMMAND"], rows))
}
