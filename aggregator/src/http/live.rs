//! The routes that need an aggregator: its hosts, and starting and stopping sessions.

use std::{net::SocketAddr, time::Duration};

use axum::{
    Json,
    body::Bytes,
    extract::{Path, State},
    http::StatusCode,
};
use fleetprof_analysis::answers::status::{FleetStatus, Session};
use fleetprof_common::{Plan, SessionRequest};
use fleetprof_proto::v1::StepsRequest;
use serde::Deserialize;

use super::{App, Failure, Source};
use crate::{
    rpc::Service,
    session::{self, DEFAULT_DURATION_MS},
};

/// The pages draw each worker's latest step times.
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

pub(super) async fn status(State(app): State<App>) -> Result<Json<FleetStatus>, Failure> {
    let (service, address) = app.live()?;
    let status = service.status(&StepsRequest { recent_steps: RECENT_STEPS, ..Default::default() });
    Ok(Json(FleetStatus::new(&status, &address.to_string())))
}

/// The body of a request for a session. docs/api.md lists its keys.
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

impl From<Capture> for SessionRequest {
    fn from(capture: Capture) -> Self {
        let usual = Plan::default();
        let duration_ms = capture.duration_ms.or(capture.steps.is_none().then_some(DEFAULT_DURATION_MS));
        let plan = Plan {
            duration: duration_ms.map(Duration::from_millis),
            steps: capture.steps,
            job: capture.job.filter(|job| !job.is_empty()),
            wait_for_job: capture.wait,
            hosts: capture.hosts,
            host_level: capture.host_tracer_level.unwrap_or(usual.host_level),
            python_level: capture.python_tracer_level,
            ..usual
        };
        Self { plan, session_id: capture.session_id, delay_ms: capture.delay_ms, ..Self::default() }
    }
}

pub(super) async fn start(State(app): State<App>, body: Bytes) -> Result<Json<Session>, Failure> {
    let capture: Capture = serde_json::from_slice(&body)
        .map_err(|error| Failure(StatusCode::BAD_REQUEST, format!("the body is no capture: {error}")))?;
    let (Service(shared), _) = app.live()?;
    let handle = session::start(shared, SessionRequest::from(capture).into_options())?;
    Ok(Json(Session::from(&*handle.state.borrow())))
}

pub(super) async fn stop(State(app): State<App>, Path(id): Path<String>) -> Result<Json<Session>, Failure> {
    let (service, _) = app.live()?;
    Ok(Json(Session::from(&service.stop(id).await?)))
}
