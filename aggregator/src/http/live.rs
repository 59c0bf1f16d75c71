//! The routes that need an aggregator: its hosts, and starting and stopping sessions.

use std::{net::SocketAddr, time::Duration};

use axum::{
    Json,
    body::Bytes,
    extract::{Path, State},
    http::StatusCode,
};
use fleetprof_analysis::status::{session_json, status_json};
use fleetprof_common::Plan;
use fleetprof_proto::v1::StepsRequest;
use serde::Deserialize;
use serde_json::Value;

use super::{App, Failure, Source};
use crate::{
    rpc::Service,
    session::{self, DEFAULT_DURATION_MS},
};

const RECENT_STEPS: u32 = 40;

impl App {
    pub(super) fn live(&self) -> Result<(&Service, SocketAddr), Failure> {
        let Source::Live(service, address) = &self.source else {
            return Err(Failure(
                StatusCode::NOT_FOUND,
                "only an aggregator has this route, and this is `fleetprof ui`".into(),
            ));
        };
        Ok((service, *address))
    }
}

pub(super) async fn status(State(app): State<App>) -> Result<Json<Value>, Failure> {
    let (service, address) = app.live()?;
    let status = service.status(&StepsRequest { recent_steps: RECENT_STEPS, ..Default::default() });
    Ok(Json(status_json(&status, &address.to_string())))
}

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
struct Capture {
    steps: Option<u64>,
    duration_ms: Option<u64>,
    delay_ms: u64,
    hosts: Vec<String>,
    job: Option<String>,
    wait: bool,
    session_id: String,
    host_tracer_level: Option<u32>,
    python_tracer_level: u32,
}

pub(super) async fn start(State(app): State<App>, body: Bytes) -> Result<Json<Value>, Failure> {
    let capture: Capture = serde_json::from_slice(&body)
        .map_err(|error| Failure(StatusCode::BAD_REQUEST, format!("the body is no capture: {error}")))?;
    let duration_ms = capture.duration_ms.unwrap_or(if capture.steps.is_some() { 0 } else { DEFAULT_DURATION_MS });
    let plan = Plan {
        duration: Some(Duration::from_millis(duration_ms)),
        steps: capture.steps,
        job: capture.job.filter(|job| !job.is_empty()),
        wait_for_job: capture.wait,
        hosts: capture.hosts,
        host_level: capture.host_tracer_level.unwrap_or(2),
        device_level: 1,
        python_level: capture.python_tracer_level,
        ..Plan::default()
    };
    let mut options = plan.into_request(capture.delay_ms, None);
    options.profiler_options.get_or_insert_default().session_id = capture.session_id;
    let handle = session::start(&app.live()?.0.0, options)?;
    Ok(Json(session_json(&handle.state.borrow())))
}

pub(super) async fn stop(State(app): State<App>, Path(id): Path<String>) -> Result<Json<Value>, Failure> {
    Ok(Json(session_json(&app.live()?.0.stop(id).await?)))
}
