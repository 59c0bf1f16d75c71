//! Our own session service.

use std::{fs::File, io::Read, path::Path, sync::Arc};

use fleetprof_common::now_ns;
use fleetprof_files::Error;
use fleetprof_proto::{
    tensorflow::RemoteProfilerSessionManagerOptions,
    v1::{
        self, Alert, AlertFilter, ClockReading, ClockRequest, FileChunk, ListSessionsRequest, PaceList, SessionList,
        SessionRef, SessionState, StatusRequest, StepsRequest, session_state::Phase, sessions_server::Sessions,
    },
};
use fleetprof_store::{MANIFEST, Manifest, PROFILE_PB};
use futures::{StreamExt, stream::BoxStream};
use tokio::sync::mpsc;
use tokio_stream::wrappers::{BroadcastStream, ReceiverStream, WatchStream};
use tonic::{Request, Response, Status};

use super::{Reply, Service};
use crate::{
    Shared,
    session::{self, is_over},
};

const CHUNK_BYTES: u64 = 1 << 20;

#[tonic::async_trait]
impl Sessions for Service {
    type WatchSessionStream = BoxStream<'static, Result<SessionState, Status>>;
    type WatchAlertsStream = BoxStream<'static, Result<Alert, Status>>;
    type FetchSessionStream = ReceiverStream<Result<FileChunk, Status>>;

    async fn start_session(&self, request: Request<RemoteProfilerSessionManagerOptions>) -> Reply<SessionState> {
        Ok(Response::new(session::start(&self.0, request.into_inner())?.state.borrow().clone()))
    }

    async fn watch_session(&self, request: Request<SessionRef>) -> Reply<Self::WatchSessionStream> {
        let id = request.into_inner().session_id;
        let states = match self.0.sessions.get(&id) {
            Some(open) => {
                let shared = self.0.clone();
                WatchStream::new(open.state).then(move |state| after_upload(shared.clone(), state)).boxed()
            }
            None => {
                // A session is closed before it is uploaded.
                self.0.repository.wait_for_upload(&id).await;
                futures::stream::iter([self.state(id).await?]).boxed()
            }
        };
        let until_over = futures::stream::unfold(Some(states), async |states| {
            let mut states = states?;
            let state = states.next().await?;
            let rest = (!is_over(&state)).then_some(states);
            Some((Ok(state), rest))
        });
        Ok(Response::new(until_over.boxed()))
    }

    async fn stop_session(&self, request: Request<SessionRef>) -> Reply<SessionState> {
        self.stop(request.into_inner().session_id).await.map(Response::new)
    }

    async fn list_sessions(&self, _: Request<ListSessionsRequest>) -> Reply<SessionList> {
        Ok(Response::new(SessionList { sessions: self.all_states().await? }))
    }

    async fn get_status(&self, _: Request<StatusRequest>) -> Reply<v1::Status> {
        Ok(Response::new(self.status(&StepsRequest::default())))
    }

    async fn read_clock(&self, _: Request<ClockRequest>) -> Reply<ClockReading> {
        Ok(Response::new(ClockReading { now_ns: now_ns() }))
    }

    async fn get_steps(&self, request: Request<StepsRequest>) -> Reply<PaceList> {
        let paces = self.blocking(move |shared| Ok(shared.watch.step_times(request.get_ref()))).await?;
        Ok(Response::new(PaceList { paces }))
    }

    async fn watch_alerts(&self, request: Request<AlertFilter>) -> Reply<Self::WatchAlertsStream> {
        let host = request.into_inner().host;
        let shared = self.0.clone();
        let (open, changes) = self.0.watch.follow();
        let behind = |_| Status::data_loss("alerts came faster than they were read. Call WatchAlerts again");
        let changes = BroadcastStream::new(changes).map(move |change| change.map_err(behind));
        let alerts = futures::stream::iter(open).map(Ok).chain(changes).filter(move |alert| {
            let is_wanted = |alert: &Alert| host.is_empty() || shared.watch.runs_on(&alert.job, &host);
            std::future::ready(alert.as_ref().map_or(true, is_wanted))
        });
        Ok(Response::new(alerts.boxed()))
    }

    async fn fetch_session(&self, request: Request<SessionRef>) -> Reply<Self::FetchSessionStream> {
        let folder = self.stored_folder(request.into_inner().session_id).await?;
        let (chunks, stream) = mpsc::channel(4);
        tokio::task::spawn_blocking(move || {
            if let Err(error) = send_files(&folder, |chunk| chunks.blocking_send(Ok(chunk)).is_ok()) {
                let _ = chunks.blocking_send(Err(Status::internal(error.to_string())));
            }
        });
        Ok(Response::new(ReceiverStream::new(stream)))
    }
}

/// An open session's state. Once it is stored, that is with the place where its upload has left it.
async fn after_upload(shared: Arc<Shared>, state: SessionState) -> SessionState {
    if state.phase() != Phase::Stored {
        return state;
    }
    shared.repository.wait_for_upload(&state.session_id).await;
    shared.repository.with_location(state)
}

/// Stops early when `send` returns false.
fn send_files(folder: &Path, send: impl Fn(FileChunk) -> bool) -> Result<(), Error> {
    let tables = Manifest::read(folder)?.files.into_iter().map(|file| file.path);
    let names: Vec<String> = tables.chain([PROFILE_PB, MANIFEST].map(String::from)).collect();
    let session_bytes =
        names.iter().filter_map(|name| folder.join(name).metadata().ok()).map(|metadata| metadata.len()).sum();
    for name in names {
        let path = folder.join(&name);
        let file = File::open(&path).map_err(Error::reading(&path))?;
        loop {
            let mut data = Vec::with_capacity(CHUNK_BYTES as usize);
            let length = (&file).take(CHUNK_BYTES).read_to_end(&mut data).map_err(Error::reading(&path))?;
            if !send(FileChunk { path: name.clone(), data: data.into(), session_bytes }) {
                return Ok(());
            }
            if (length as u64) < CHUNK_BYTES {
                break;
            }
        }
    }
    Ok(())
}
