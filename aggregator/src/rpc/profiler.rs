//! `tensorflow.ProfilerService`, so that one address stands for the whole cluster.

use fleetprof_common::{names, terminal::printable};
use fleetprof_proto::{
    tensorflow::{
        ContinuousProfilingResponse, GetSnapshotRequest, MonitorRequest, MonitorResponse, ProfileOptions,
        ProfileRequest, ProfileResponse, StopContinuousProfilingRequest, StopContinuousProfilingResponse,
        TerminateRequest, TerminateResponse, profiler_service_server::ProfilerService,
    },
    v1::{Alert, SessionState, StepsRequest, alert::Kind, session_state::Phase},
};
use fleetprof_store::Profile;
use tonic::{Code, Request, Response, Status};

use super::{Reply, Service, analysis::session_options, monitor, reply};
use crate::session::{self, Event, Handle};

const DEFAULT_MONITOR_MS: u64 = 2000;

/// An open-ended run of sessions: each snapshot ends one and begins the next.
pub(crate) struct Continuous {
    request: ProfileRequest,
    session: Handle,
}

/// Stops the session when its caller goes away, so that its hosts are free again.
struct StopOnDrop(Handle);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        let _ = self.0.events.try_send(Event::Stop);
    }
}

fn stored(state: SessionState) -> Result<SessionState, Status> {
    if state.phase() == Phase::Stored { Ok(state) } else { Err(Status::internal(state.error)) }
}

fn not_started() -> Status {
    Status::not_found("continuous profiling is not running. Call StartContinuousProfiling first")
}

impl Service {
    /// Stock clients name a session by the second and try again under the same name, so a taken id gets a suffix.
    fn begin(&self, request: &ProfileRequest) -> Result<Handle, Status> {
        let mut options = session_options(request.clone(), String::new(), Vec::new());
        let asked = options.profiler_options.get_or_insert_default().session_id.clone();
        for attempt in 2..100 {
            match session::start_for_caller(&self.0, options.clone()) {
                Err(status) if status.code() == Code::AlreadyExists => {
                    options.profiler_options.get_or_insert_default().session_id = format!("{asked}_{attempt}")
                }
                started => return started,
            }
        }
        Err(Status::already_exists(format!("there are too many sessions named '{asked}'. Choose another id")))
    }

    async fn trace_briefly(&self, request: MonitorRequest) -> Result<MonitorResponse, Status> {
        let duration_ms = if request.duration_ms == 0 { DEFAULT_MONITOR_MS } else { request.duration_ms };
        let session = self.begin(&ProfileRequest { duration_ms, ..Default::default() })?;
        let service = self.clone();
        // On a task of its own, so that the folder is removed even if the caller has gone.
        let summarize = async move {
            let state = stored(session.settled().await)?;
            let work = move |shared: &crate::Shared| {
                let summary = Profile::open(state.path.as_ref())
                    .map_err(Into::into)
                    .and_then(|profile| monitor::summarize(&profile, request.monitoring_level > 1));
                shared.repository.remove(&state.session_id);
                summary.map_err(|error| Status::internal(error.to_string()))
            };
            service.blocking(work).await
        };
        tokio::spawn(summarize).await.map_err(|error| Status::internal(error.to_string()))?
    }

    async fn respond(&self, state: SessionState, request: ProfileRequest) -> Result<ProfileResponse, Status> {
        let state = stored(state)?;
        self.blocking(move |_| {
            reply::profile_response(&state, &request).map_err(|error| Status::internal(error.to_string()))
        })
        .await
    }
}

#[tonic::async_trait]
impl ProfilerService for Service {
    async fn profile(&self, request: Request<ProfileRequest>) -> Reply<ProfileResponse> {
        let request = request.into_inner();
        let session = StopOnDrop(self.begin(&request)?);
        self.respond(session.0.clone().outcome().await, request).await.map(Response::new)
    }

    /// Always succeeds, as TensorFlow's does. Unlike there, an unknown id is not held against a later session.
    async fn terminate(&self, request: Request<TerminateRequest>) -> Reply<TerminateResponse> {
        if let Some(open) = self.0.sessions.get(&request.into_inner().session_id) {
            let _ = open.events.send(Event::Stop).await;
        }
        Ok(Response::new(TerminateResponse {}))
    }

    /// A short session that is not kept, and then what the heartbeats say. Those answer alone where no session can
    /// start, or where it would wait on a job that has stopped.
    async fn monitor(&self, request: Request<MonitorRequest>) -> Reply<MonitorResponse> {
        let request = request.into_inner();
        let paces = || self.0.watch.step_times(&StepsRequest::default());
        let is_stop = |alert: &Alert| alert.cleared_ns.is_none() && alert.kind() == Kind::Hang;
        let traced = if self.0.watch.alerts().iter().any(is_stop) {
            Ok(MonitorResponse::default())
        } else {
            self.trace_briefly(request).await
        };
        let mut response = match traced {
            Err(status) if paces().iter().any(|pace| pace.last_step.is_some()) => MonitorResponse {
                data: format!("caveat: Nothing was traced: {}.\n", printable(status.message())),
                ..Default::default()
            },
            traced => traced?,
        };
        monitor::add_live(&mut response, &paces(), &self.0.watch.alerts(), request.monitoring_level > 1);
        if request.timestamp {
            response.data.insert_str(0, &format!("Timestamp: {}\n", jiff::Timestamp::now().strftime("%F %T UTC")));
        }
        Ok(Response::new(response))
    }

    async fn start_continuous_profiling(&self, request: Request<ProfileRequest>) -> Reply<ContinuousProfilingResponse> {
        let mut continuous = self.0.continuous.lock().await;
        if continuous.as_ref().is_some_and(|running| !session::is_over(&running.session.state.borrow())) {
            return Err(Status::already_exists(
                "continuous profiling is running already. Call StopContinuousProfiling first",
            ));
        }
        let mut request = ProfileRequest { duration_ms: 0, ..request.into_inner() };
        request.opts = request.opts.map(|opts| ProfileOptions { duration_ms: 0, ..opts });
        *continuous = Some(Continuous { session: self.begin(&request)?, request });
        Ok(Response::new(ContinuousProfilingResponse {}))
    }

    async fn get_snapshot(&self, request: Request<GetSnapshotRequest>) -> Reply<ProfileResponse> {
        let id = request.into_inner().snapshot_session_id;
        let mut guard = self.0.continuous.lock().await;
        let continuous = guard.as_mut().ok_or_else(not_started)?;
        if !id.is_empty() {
            names::check("session id", &id).map_err(|fault| Status::invalid_argument(fault.to_string()))?;
            if self.0.repository.has(&id) {
                return Err(Status::already_exists(format!("there is a session '{id}' already. Choose another id")));
            }
        }
        let _ = continuous.session.events.send(Event::Stop).await;
        let mut state = continuous.session.clone().settled().await;
        if !id.is_empty() && state.phase() == Phase::Stored {
            state.path = self.0.repository.rename(&state.session_id, &id)?.display().to_string();
        }
        let request = ProfileRequest { emit_xspace: id.is_empty(), tools: Vec::new(), ..continuous.request.clone() };
        let own_id = state.session_id.clone();
        match self.begin(&continuous.request) {
            Ok(next) => continuous.session = next,
            Err(status) => {
                state.caveats.push(format!("Continuous profiling has ended: {}.", status.message()));
                *guard = None;
            }
        }
        let response = self.respond(state, request).await?;
        // What the reply holds need not be stored too. A trace with no XSpace is nowhere else.
        if id.is_empty() && !response.xspace.is_empty() {
            self.0.repository.remove(&own_id);
        }
        Ok(Response::new(response))
    }

    async fn stop_continuous_profiling(
        &self,
        _: Request<StopContinuousProfilingRequest>,
    ) -> Reply<StopContinuousProfilingResponse> {
        let session = self.0.continuous.lock().await.take().ok_or_else(not_started)?.session;
        let _ = session.events.send(Event::Stop).await;
        session.outcome().await;
        Ok(Response::new(StopContinuousProfilingResponse {}))
    }
}
