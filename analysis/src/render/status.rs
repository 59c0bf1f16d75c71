//! `status`, `sessions` and alerts as text.

use std::collections::BTreeMap;

use fleetprof_common::{Health, phrase};
use fleetprof_proto::v1::{self, WorkerPace};

use super::table::{clock, or_dash, table, time};
use crate::answers::status::{Alert, AlertKind, FleetStatus, LiveHost, Session, is_in_library};

const SHOWN_IN_A_CELL: usize = 8;
const SHOWN_HOSTS: usize = 3;
const SHOWN_STACKS: usize = 3;

pub fn sessions(sessions: &[Session]) -> String {
    let rows = sessions.iter().map(|session| {
        let created = jiff::Timestamp::from_nanosecond(session.created_ns.into()).ok();
        vec![
            session.session_id.clone(),
            session.state.name().into(),
            or_dash(created.filter(|_| session.created_ns > 0).map(|instant| instant.strftime("%F %T"))),
            session.hosts.len().to_string(),
            session.events().to_string(),
        ]
    });
    table(&["SESSION", "STATE", "CREATED (UTC)", "HOSTS", "EVENTS"], rows)
}

pub fn fleet(status: &FleetStatus) -> String {
    let alerts = status.alerts.iter().flat_map(lines_of).map(|line| format!("{}\n", phrase::printable(&line)));
    let open_sessions =
        if status.sessions.is_empty() { "No session is open.\n".into() } else { sessions(&status.sessions) };
    let mut sections = vec![
        alerts.collect(),
        step_times(&status.step_times),
        agents(&status.hosts),
        inactive_tracers(&status.hosts),
        open_sessions,
    ];
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

fn with_job(worker: &str, job: &str) -> String {
    if job.is_empty() { worker.into() } else { format!("{worker} ({job})") }
}

fn step_times(workers: &[WorkerPace]) -> String {
    let row = |times: &WorkerPace| {
        Some(vec![
            with_job(&times.worker, &times.job),
            times.host.clone(),
            times.last_step?.to_string(),
            format!("{} ago", time(times.last_step_age_ns)),
            or_dash(times.step_ns.map(time)),
            or_dash(times.wait_ns.map(time)),
        ])
    };
    let rows: Vec<_> = workers.iter().filter_map(row).collect();
    if rows.is_empty() {
        return String::new();
    }
    table(&["WORKER", "ON", "STEP", "BEGAN", "STEP TIME", "WAITING"], rows)
}

fn agents(hosts: &[LiveHost]) -> String {
    let rows = hosts.iter().map(|host| {
        let active = host.tracers.iter().filter(|tracer| tracer.reason.is_empty());
        let workers = if host.workers.is_empty() {
            "none: start the job with `fleetprof run`".into()
        } else {
            phrase::list(host.workers.iter().map(|worker| with_job(&worker.name, &worker.job)), SHOWN_IN_A_CELL)
        };
        vec![
            host.name.clone(),
            if host.connected { "connected" } else { "disconnected" }.into(),
            clock(host.clock_offset_ns, Some(host.clock_error_ns)),
            phrase::list(active.map(|tracer| &tracer.name), SHOWN_IN_A_CELL),
            workers,
        ]
    });
    table(&["HOST", "AGENT", "CLOCK", "ACTIVE TRACERS", "ATTACHED WORKERS"], rows)
}

/// Hosts whose tracer is off for the same reason share a row.
fn inactive_tracers(hosts: &[LiveHost]) -> String {
    let mut hosts_by_reason = BTreeMap::<(&str, Health, &str), Vec<&str>>::new();
    for host in hosts {
        for tracer in host.tracers.iter().filter(|tracer| !tracer.reason.is_empty()) {
            hosts_by_reason.entry((&tracer.name, tracer.health, &tracer.reason)).or_default().push(&host.name);
        }
    }
    if hosts_by_reason.is_empty() {
        return String::new();
    }
    let rows = hosts_by_reason.into_iter().map(|((tracer, health, reason), hosts)| {
        vec![tracer.into(), health.name().into(), phrase::list(hosts, SHOWN_HOSTS), reason.into()]
    });
    table(&["TRACER", "STATE", "ON", "REASON"], rows)
}

/// A headline, and below it the capture and the stacks. Names in it are not escaped.
pub fn alert_lines(alert: &v1::Alert) -> Vec<String> {
    lines_of(&alert.into())
}

fn lines_of(alert: &Alert) -> Vec<String> {
    let job = if alert.job.is_empty() { String::new() } else { format!(", job {}", alert.job) };
    let title = format!("alert {} ({}{job})", alert.id, alert.kind.name());
    let is_open = alert.cleared_ns.is_none();
    let mut lines = vec![match alert.kind {
        _ if is_open => format!("{title}: {}", alert.summary),
        AlertKind::Stall => format!("{title} has cleared. {}", alert.summary),
        _ => format!("{title} has cleared."),
    }];
    match (&alert.session_id, &alert.verdict) {
        (None, _) => {}
        (Some(id), None) => lines.push(format!("  Session {id} is capturing it.")),
        (Some(id), Some(verdict)) => {
            let diagnosis = alert.diagnosis.as_deref().unwrap_or_default();
            lines.push(format!("  Session {id} has the verdict {verdict}. {diagnosis}"));
        }
    }
    let mut shown_stacks = Vec::new();
    for worker in alert.workers.iter().filter(|worker| is_open && !worker.stack.is_empty()) {
        if shown_stacks.len() < SHOWN_STACKS && !shown_stacks.contains(&&worker.stack) {
            shown_stacks.push(&worker.stack);
            let role = if worker.blamed { ", which never arrived" } else { "" };
            lines.push(format!("  Stack of {} on {}{role}:", worker.worker, worker.host));
            lines.extend(stack_lines(&worker.stack));
        }
    }
    lines
}

/// Of several frames in a row that are inside libraries, only the innermost is shown.
fn stack_lines(stack: &[String]) -> Vec<String> {
    let mut lines = Vec::new();
    for frames in stack.chunk_by(|outer, inner| is_in_library(outer) && is_in_library(inner)) {
        if frames.len() > 1 {
            lines.push("    ...".into());
        }
        lines.extend(frames.last().map(|frame| format!("    {frame}")));
    }
    lines
}

/// The innermost frame of the job's own code, or else the innermost of all.
pub fn own_frame(stack: &[String]) -> Option<&String> {
    stack.iter().rfind(|frame| !is_in_library(frame)).or(stack.last())
}
