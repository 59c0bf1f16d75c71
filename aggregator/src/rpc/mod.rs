//! The gRPC services, all on one port.

mod agents;
mod analysis;
mod monitor;
mod profiler;
mod reply;
mod sessions;
mod xspace_limit;

use std::{collections::BTreeMap, sync::Arc};

use fleetprof_proto::{
    DESCRIPTORS, MAX_AGENT_MESSAGE_BYTES,
    tensorflow::{profile_analysis_server::ProfileAnalysisServer, profiler_service_server::ProfilerServiceServer},
    v1::{
        self, SessionState, StepsRequest, agents_server::AgentsServer, session_state::Phase,
        sessions_server::SessionsServer,
    },
};
use tonic::{Status, service::Routes};

pub(crate) use profiler::Continuous;

use crate::{
    Shared,
    session::{Event, is_over},
};

type Reply<T> = Result<tonic::Response<T>, Status>;

#[derive(Clone)]
pub(crate) struct Service(pub(crate) Arc<Shared>);

pub(crate) fn routes(shared: &Arc<Shared>) -> Result<Routes, tonic_reflection::server::Error> {
    let service = Service(shared.clone());
    let reflection = || {
        let ours = tonic_reflection::server::Builder::configure().register_encoded_file_descriptor_set(DESCRIPTORS);
        ours.register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    Ok(Routes::new(AgentsServer::new(service.clone()).max_decoding_message_size(MAX_AGENT_MESSAGE_BYTES))
        .add_service(SessionsServer::new(service.clone()))
        .add_service(ProfileAnalysisServer::new(service.clone()))
        .add_service(ProfilerServiceServer::new(service))
        .add_service(tonic_health::server::health_reporter().1)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?))
}

impl Service {
    /// Runs work that reads the disk or computes, off the async threads.
    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Shared) -> Result<T, Status> + Send + 'static,
    ) -> Result<T, Status> {
        let shared = self.0.clone();
        tokio::task::spawn_blocking(move || work(&shared)).await.map_err(|error| Status::internal(error.to_string()))?
    }

    pub(crate) fn status(&self, steps: &StepsRequest) -> v1::Status {
        let states = self.0.sessions.all().into_iter().map(|open| open.state.borrow().clone());
        v1::Status {
            agents: self.0.fleet.statuses(),
            open_sessions: states.filter(|state| !is_over(state)).collect(),
            paces: self.0.watch.step_times(steps),
            alerts: self.0.watch.alerts(),
        }
    }

    /// Oldest first.
    pub(crate) async fn all_states(&self) -> Result<Vec<SessionState>, Status> {
        // Taken first: a session that ends meanwhile then shows as open, and never as broken off.
        let open = self.0.sessions.all();
        let stored = self.blocking(|shared| Ok(shared.repository.states())).await?;
        let states = stored.into_iter().chain(open.iter().map(|open| open.state.borrow().clone()));
        let by_id: BTreeMap<String, SessionState> = states.map(|state| (state.session_id.clone(), state)).collect();
        let mut sessions: Vec<SessionState> = by_id.into_values().collect();
        sessions.sort_by_key(|session| session.created_ns);
        Ok(sessions)
    }

    pub(crate) async fn stop(&self, id: String) -> Result<SessionState, Status> {
        if let Some(open) = self.0.sessions.get(&id) {
            let _ = open.events.send(Event::Stop).await;
        }
        self.state(id).await
    }

    pub(crate) async fn state(&self, id: String) -> Result<SessionState, Status> {
        match self.0.sessions.get(&id) {
            Some(open) => Ok(open.state.borrow().clone()),
            None => self.blocking(move |shared| shared.repository.state(&id)).await,
        }
    }

    /// The folder of a session that can be read. One that answers queries already is waited for.
    pub(crate) async fn stored_folder(&self, id: String) -> Result<std::path::PathBuf, Status> {
        let state = match self.0.sessions.get(&id).filter(|open| open.state.borrow().answers_queries) {
            Some(open) => open.outcome().await,
            None => self.state(id.clone()).await?,
        };
        match state.phase() {
            Phase::Stored => self.0.repository.folder(&id).await,
            Phase::Failed => Err(Status::failed_precondition(format!("session {id} has no profile: {}", state.error))),
            _ => Err(Status::failed_precondition(format!(
                "session {id} is still open. Wait for it, or end it with `fleetprof stop {id}`"
            ))),
        }
    }
}
