//! `tensorflow.ProfileAnalysis`. A request's `repository_root` is the client's own folder, so it is never used as a path here.

use fleetprof_analysis::{Answer, Format, Query, QueryError, Tool};
use fleetprof_common::{Plan, caveat, names, now_ns};
use fleetprof_proto::{
    tensorflow::{
        EnumProfileSessionsAndToolsRequest, EnumProfileSessionsAndToolsResponse, NewProfileSessionRequest,
        NewProfileSessionResponse, ProfileRequest, ProfileSessionDataRequest, ProfileSessionDataResponse,
        ProfileSessionInfo, RemoteProfilerSessionManagerOptions, profile_analysis_server::ProfileAnalysis,
    },
    v1::session_state::Phase,
};
use tonic::{Request, Response, Status};

use super::{Reply, Service};
use crate::session;

/// The ports of `hosts` are ignored.
pub(super) fn session_options(
    profile: ProfileRequest,
    session_id: String,
    hosts: Vec<String>,
) -> RemoteProfilerSessionManagerOptions {
    let mut options = profile.opts.unwrap_or_default();
    let ids = [session_id, profile.session_id, options.session_id];
    options.session_id = ids.into_iter().find(|id| !id.is_empty()).unwrap_or_default();
    if options.duration_ms == 0 {
        options.duration_ms = profile.duration_ms;
    }
    // A stock client tries again until a job is there, and has no option to say so.
    Plan::allow_waiting(&mut options);
    let delay_ms = options.start_timestamp_ns.saturating_sub(now_ns() as u64) / 1_000_000;
    let with_port = |host: String| match host.rsplit_once(':').filter(|_| names::host_and_port(&host).is_some()) {
        Some((name, _)) => format!("{name}:0"),
        None => format!("{host}:0"),
    };
    RemoteProfilerSessionManagerOptions {
        max_session_duration_ms: if options.duration_ms == 0 {
            0
        } else {
            Plan::default_limit_ms(delay_ms, options.duration_ms)
        },
        service_addresses: hosts.into_iter().map(with_port).collect(),
        profiler_options: Some(options),
        ..Default::default()
    }
}

#[tonic::async_trait]
impl ProfileAnalysis for Service {
    async fn new_session(&self, request: Request<NewProfileSessionRequest>) -> Reply<NewProfileSessionResponse> {
        let NewProfileSessionRequest { request, session_id, hosts, .. } = request.into_inner();
        Ok(Response::new(
            match session::start(&self.0, session_options(request.unwrap_or_default(), session_id, hosts)) {
                Ok(session) => {
                    let state = session.outcome().await;
                    let empty_trace = state.phase() == Phase::Failed || state.hosts.iter().all(|host| host.events == 0);
                    NewProfileSessionResponse {
                        error_message: state.error,
                        empty_trace,
                        caveats: state.caveats,
                        session_id: state.session_id,
                    }
                }
                // Stock clients ignore the message, and fail only on an empty trace.
                Err(status) => NewProfileSessionResponse {
                    error_message: status.message().into(),
                    empty_trace: true,
                    ..Default::default()
                },
            },
        ))
    }

    async fn enum_sessions(
        &self,
        _: Request<EnumProfileSessionsAndToolsRequest>,
    ) -> Reply<EnumProfileSessionsAndToolsResponse> {
        let stored = self
            .blocking(|shared| Ok(shared.repository.states()))
            .await?
            .into_iter()
            .filter(|state| state.phase() == Phase::Stored);
        let available_tools = Tool::ALL.map(|tool| tool.name().to_string());
        let sessions = stored.map(|state| ProfileSessionInfo {
            session_id: state.session_id,
            available_tools: available_tools.to_vec(),
        });
        Ok(Response::new(EnumProfileSessionsAndToolsResponse {
            error_message: String::new(),
            sessions: sessions.collect(),
        }))
    }

    async fn get_session_tool_data(
        &self,
        request: Request<ProfileSessionDataRequest>,
    ) -> Reply<ProfileSessionDataResponse> {
        let answer = match self.answer_query(request.into_inner()).await {
            Ok(answer) => answer,
            Err(status) => {
                let error_message = status.message().into();
                return Ok(Response::new(ProfileSessionDataResponse { error_message, ..Default::default() }));
            }
        };
        // A file that `output` asks for comes back in the reply, and is never written here.
        let (output_format, output) = match (answer.file, answer.format) {
            (Some((_, file)), _) => ("blob", file),
            (None, Format::Text) => ("blob", answer.bytes),
            (None, format) => (format.name(), answer.bytes),
        };
        Ok(Response::new(ProfileSessionDataResponse {
            output_format: output_format.into(),
            output,
            caveats: caveat::sentences(&answer.caveats),
            ..Default::default()
        }))
    }
}

impl Service {
    async fn answer_query(&self, mut request: ProfileSessionDataRequest) -> Result<Answer, Status> {
        let refuse = |error: QueryError| Status::invalid_argument(error.to_string());
        let is_diff = request.tool_name == Tool::Diff.name();
        let earlier_id = if is_diff { request.parameters.remove("before") } else { None };
        let host = (!request.host_name.is_empty()).then_some(("host", request.host_name.as_str()));
        let parameters = request.parameters.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let query = Query::parse(&request.tool_name, parameters.chain(host)).map_err(refuse)?;
        if query.reads_files() {
            return Err(Status::invalid_argument(
                "the aggregator reads no checkpoint for a peer. Fetch the session, and query it there",
            ));
        }
        let merged = self.0.sessions.get(&request.session_id).and_then(|open| open.merged.borrow().clone());
        if let Some(profile) = merged.filter(|_| !is_diff) {
            return self.blocking(move |_| query.answer(&profile).map_err(refuse)).await;
        }
        let folder = self.stored_folder(request.session_id).await?;
        let earlier_folder = match earlier_id {
            Some(id) => Some(self.stored_folder(id).await?),
            None => None,
        };
        self.blocking(move |_| query.answer_stored(&folder, earlier_folder.as_deref()).map_err(refuse)).await
    }
}
