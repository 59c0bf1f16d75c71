//! Step times, waits and losses, for Prometheus. docs/api.md lists the metrics.

use std::sync::atomic::AtomicU64;

use axum::{
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
};
use fleetprof_common::phrase::printable;
use fleetprof_proto::v1::{AgentStatus, Alert, StepsRequest, WorkerPace, alert::Kind};
use prometheus_client::{
    encoding::{EncodeLabelSet, prometheus_text},
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::{Metric, Registry},
};

use super::{App, Failure};
use crate::totals::Totals;

type Seconds = Gauge<f64, AtomicU64>;

#[derive(Debug, Clone, PartialEq, Eq, Hash, EncodeLabelSet)]
struct WorkerLabels {
    job: String,
    host: String,
    worker: String,
    rank: Option<i64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, EncodeLabelSet)]
struct HostLabels {
    host: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, EncodeLabelSet)]
struct AlertLabels {
    kind: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, EncodeLabelSet)]
struct SessionLabels {
    state: &'static str,
}

fn seconds(ns: i64) -> f64 {
    ns as f64 / 1e9
}

/// The library adds the full stop to `help`, and `_total` to a counter's name.
fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

fn add_workers(registry: &mut Registry, workers: &[WorkerPace]) {
    let step: Family<_, Seconds> = add(registry, "step_seconds", "Mean time of the latest steps");
    let wait: Family<_, Seconds> = add(registry, "wait_seconds", "Mean wait for other ranks in the latest steps");
    let age: Family<_, Seconds> = add(registry, "last_step_age_seconds", "Time since the last step began");
    let finished: Family<_, Counter> = add(registry, "steps", "Steps that have ended");
    let dropped: Family<_, Counter> = add(registry, "dropped_steps", "Steps whose summaries were lost");
    for worker in workers {
        let labels = WorkerLabels {
            job: printable(&worker.job).into(),
            host: printable(&worker.host).into(),
            worker: printable(&worker.worker).into(),
            rank: worker.rank,
        };
        let age_ns = worker.last_step.map(|_| worker.last_step_age_ns);
        for (family, ns) in [(&step, worker.step_ns), (&wait, worker.wait_ns), (&age, age_ns)] {
            if let Some(ns) = ns {
                family.get_or_create(&labels).set(seconds(ns));
            }
        }
        finished.get_or_create(&labels).inc_by(worker.finished_steps);
        dropped.get_or_create(&labels).inc_by(worker.dropped_steps);
    }
}

fn add_hosts(registry: &mut Registry, agents: &[AgentStatus]) {
    let connected: Family<_, Gauge> = add(registry, "agent_connected", "Whether the agent is connected");
    let offset: Family<_, Seconds> = add(registry, "clock_offset_seconds", "The host's clock less the aggregator's");
    for agent in agents {
        let labels = HostLabels { host: printable(&agent.host).into() };
        connected.get_or_create(&labels).set(agent.connected.into());
        offset.get_or_create(&labels).set(seconds(agent.clock_offset_ns));
    }
}

fn add_alerts(registry: &mut Registry, alerts: &[Alert]) {
    let open: Family<_, Gauge> = add(registry, "alerts", "Open alerts");
    for kind in [Kind::Slowdown, Kind::Straggler, Kind::Stall, Kind::Hang] {
        let count = alerts.iter().filter(|alert| alert.kind() == kind && alert.cleared_ns.is_none()).count();
        open.get_or_create(&AlertLabels { kind: kind.as_str_name().to_lowercase() }).set(count as i64);
    }
}

fn add_totals(registry: &mut Registry, totals: &Totals) {
    let sessions: Family<_, Counter> = add(registry, "sessions", "Sessions that have ended");
    for (state, count) in [
        ("complete", &totals.complete_sessions),
        ("partial", &totals.partial_sessions),
        ("failed", &totals.failed_sessions),
    ] {
        sessions.get_or_create(&SessionLabels { state }).inc_by(count.get());
    }
    registry.register("events", "Events in stored sessions", totals.events.clone());
    registry.register("dropped_events", "Events that stored sessions lost", totals.dropped_events.clone());
    let help = "Partial, idle or failed hosts of stored sessions";
    registry.register("incomplete_hosts", help, totals.incomplete_hosts.clone());
    let help = "Changes of alerts that did not reach the webhook";
    registry.register("undelivered_alerts", help, totals.undelivered_alerts.clone());
}

/// Each scrape fills a new registry, so that a worker or host that has gone leaves no series behind.
pub(super) async fn serve(State(app): State<App>) -> Result<impl IntoResponse, Failure> {
    let (service, _) = app.live()?;
    let status = service.status(&StepsRequest::default());
    let mut registry = Registry::with_prefix("fleetprof");
    add_workers(&mut registry, &status.paces);
    add_hosts(&mut registry, &status.agents);
    add_alerts(&mut registry, &status.alerts);
    add_totals(&mut registry, &service.0.totals);
    let mut text = String::new();
    prometheus_text::encode(&mut text, &registry)
        .map_err(|error| Failure(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    Ok(([(header::CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text))
}
