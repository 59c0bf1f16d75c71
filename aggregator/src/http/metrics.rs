//! Step times, waits and losses, for Prometheus.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use axum::{
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
};
use fleetprof_common::{HostStatus, Summary, phrase::printable};
use fleetprof_proto::v1::{Status, StepsRequest, WorkerPace, alert::Kind};
use prometheus::{
    Encoder, TextEncoder,
    proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType},
};

use super::{App, Failure};

/// Over the sessions that have ended since the start.
#[derive(Default)]
pub(crate) struct Totals {
    /// Complete, partial and failed.
    sessions: [AtomicU64; 3],
    events: AtomicU64,
    dropped_events: AtomicU64,
    incomplete_hosts: AtomicU64,
}

impl Totals {
    /// None for a session that failed.
    pub(crate) fn count(&self, summary: Option<&Summary>) {
        self.sessions[summary.map_or(2, |it| usize::from(!it.is_complete()))].fetch_add(1, Relaxed);
        for host in summary.iter().flat_map(|summary| &summary.hosts) {
            self.events.fetch_add(host.events(), Relaxed);
            host.workers.iter().for_each(|worker| _ = self.dropped_events.fetch_add(worker.dropped, Relaxed));
            self.incomplete_hosts.fetch_add((host.status != HostStatus::Complete).into(), Relaxed);
        }
    }
}

type Sample = (Vec<(&'static str, String)>, f64);

/// A name that ends in `_total` is a counter's.
fn family(name: &str, help: &str, samples: impl IntoIterator<Item = Sample>) -> MetricFamily {
    let (mut family, is_counter) = (MetricFamily::default(), name.ends_with("_total"));
    family.set_name(format!("fleetprof_{name}"));
    family.set_help(help.into());
    family.set_field_type(if is_counter { MetricType::COUNTER } else { MetricType::GAUGE });
    let label = |(name, value): (&str, String)| {
        let mut label = LabelPair::default();
        label.set_name(name.into());
        label.set_value(printable(&value).into_owned());
        label
    };
    let metric = |(labels, value): Sample| {
        let (mut metric, mut counter, mut gauge) = (Metric::default(), Counter::default(), Gauge::default());
        metric.set_label(labels.into_iter().map(label).collect());
        counter.set_value(value);
        gauge.set_value(value);
        if is_counter {
            metric.set_counter(counter)
        } else {
            metric.set_gauge(gauge)
        }
        metric
    };
    family.set_metric(samples.into_iter().map(metric).collect());
    family
}

fn families(status: &Status, totals: &Totals) -> Vec<MetricFamily> {
    let by_worker = |value: fn(&WorkerPace) -> Option<f64>| {
        status.paces.iter().filter_map(move |pace| {
            let rank = pace.rank.map(|rank| rank.to_string()).unwrap_or_default();
            let labels = [("job", &pace.job), ("host", &pace.host), ("worker", &pace.worker), ("rank", &rank)];
            Some((labels.map(|(name, value)| (name, value.clone())).into(), value(pace)?))
        })
    };
    let hosts = || status.agents.iter().map(|agent| (vec![("host", agent.host.clone())], agent));
    let alerts = [Kind::Slowdown, Kind::Straggler, Kind::Stall, Kind::Hang].map(|kind| {
        let open = status.alerts.iter().filter(|alert| alert.kind() == kind && alert.cleared_ns.is_none());
        (vec![("kind", kind.as_str_name().to_lowercase())], open.count() as f64)
    });
    let states = ["complete", "partial", "failed"].into_iter().zip(&totals.sessions);
    let total = |count: &AtomicU64| [(Vec::new(), count.load(Relaxed) as f64)];
    vec![
        family("step_seconds", "Mean time of the latest steps.", by_worker(|it| Some(it.step_ns? as f64 / 1e9))),
        family(
            "wait_seconds",
            "Mean wait for other ranks in the latest steps.",
            by_worker(|it| Some(it.wait_ns? as f64 / 1e9)),
        ),
        family(
            "last_step_age_seconds",
            "Time since the last step began.",
            by_worker(|it| it.last_step.map(|_| it.last_step_age_ns as f64 / 1e9)),
        ),
        family("steps_total", "Steps that have ended.", by_worker(|it| Some(it.finished_steps as f64))),
        family(
            "dropped_steps_total",
            "Steps whose summaries were lost.",
            by_worker(|it| Some(it.dropped_steps as f64)),
        ),
        family(
            "agent_connected",
            "Whether the agent is connected.",
            hosts().map(|(host, it)| (host, it.connected.into())),
        ),
        family(
            "clock_offset_seconds",
            "The host's clock less the aggregator's.",
            hosts().map(|(host, it)| (host, it.clock_offset_ns as f64 / 1e9)),
        ),
        family("alerts", "Open alerts.", alerts),
        family(
            "sessions_total",
            "Sessions that have ended.",
            states.map(|(state, count)| (vec![("state", state.into())], count.load(Relaxed) as f64)),
        ),
        family("events_total", "Events in stored sessions.", total(&totals.events)),
        family("dropped_events_total", "Events that stored sessions lost.", total(&totals.dropped_events)),
        family(
            "incomplete_hosts_total",
            "Partial, idle or failed hosts of stored sessions.",
            total(&totals.incomplete_hosts),
        ),
    ]
}

pub(super) async fn serve(State(app): State<App>) -> Result<impl IntoResponse, Failure> {
    let (service, encoder) = (app.live()?.0, TextEncoder::new());
    let mut families = families(&service.status(&StepsRequest::default()), &service.0.totals);
    families.retain(|family| !family.get_metric().is_empty());
    let text = encoder
        .encode_to_string(&families)
        .map_err(|error| Failure(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    Ok(([(header::CONTENT_TYPE, format!("{}; charset=utf-8", encoder.format_type()))], text))
}
