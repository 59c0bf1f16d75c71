//! Open sessions. One task owns each one's state, and everything else sends it events.

mod direct;
mod hang;
mod member;
mod roster;
mod schedule;
mod task;

use std::sync::{Arc, Mutex};

use dashmap::DashMap;
use fleetprof_common::{Error, lock, now_ns};
use fleetprof_proto::{
    tensorflow::RemoteProfilerSessionManagerOptions,
    v1::{Delivery, SessionState, session_state::Phase},
};
use schedule::Schedule;
pub use schedule::default_max_duration_ms;
use task::Session;
use tokio::sync::{mpsc, oneshot, watch};
use tonic::Status;

use crate::{Shared, journal::Journal};

/// For a capture that names neither a duration nor steps.
pub const DEFAULT_DURATION_MS: u64 = 2000;
/// Past this many waiting events, agents' streams are no longer read, and their spools take the strain.
const EVENT_QUEUE: usize = 256;

pub(crate) enum Event {
    /// `stored` is dropped once the delivery is on disk or is not wanted.
    Delivery {
        host: String,
        delivery: Delivery,
        stored: oneshot::Sender<()>,
    },
    Reconnected(String),
    Stop,
}

#[derive(Clone)]
pub(crate) struct Handle {
    pub(crate) token: String,
    pub(crate) events: mpsc::Sender<Event>,
    pub(crate) state: watch::Receiver<SessionState>,
}

pub(crate) fn is_over(state: &SessionState) -> bool {
    matches!(state.phase(), Phase::Stored | Phase::Failed)
}

impl Handle {
    /// The outcome, once the folder is synced and nothing touches it any more. The task drops its sender last.
    pub(crate) async fn settled(mut self) -> SessionState {
        while self.state.changed().await.is_ok() {}
        self.state.borrow().clone()
    }

    pub(crate) async fn outcome(mut self) -> SessionState {
        let _ = self.state.wait_for(is_over).await;
        self.state.borrow().clone()
    }
}

#[derive(Default)]
pub(crate) struct Registry {
    /// By session id.
    open: DashMap<String, Handle>,
    /// Held while hosts are claimed, so that two sessions cannot each take half of what both want.
    starting: Mutex<()>,
}

impl Registry {
    pub(crate) fn get(&self, id: &str) -> Option<Handle> {
        self.open.get(id).map(|handle| handle.clone())
    }

    /// A token is a session's id, a slash and its time of creation.
    pub(crate) fn by_token(&self, token: &str) -> Option<Handle> {
        self.get(token.split_once('/')?.0).filter(|handle| handle.token == token)
    }

    pub(crate) fn all(&self) -> Vec<Handle> {
        self.open.iter().map(|handle| handle.clone()).collect()
    }

    pub(crate) async fn stop_all(&self) {
        let stop = async |handle: Handle| {
            let _ = handle.events.send(Event::Stop).await;
            handle.settled().await
        };
        futures::future::join_all(self.all().into_iter().map(stop)).await;
    }
}

pub(crate) fn start(shared: &Arc<Shared>, options: RemoteProfilerSessionManagerOptions) -> Result<Handle, Status> {
    let schedule = Schedule::new(options, now_ns()).map_err(|faults| Status::invalid_argument(faults.join("\n")))?;
    let _starting = lock(&shared.sessions.starting);
    let roster = roster::choose(&shared.fleet, &schedule)?;
    let (id, folder) = shared.repository.create(&schedule.options.session_id)?;
    let journal =
        Journal::create(&folder).map_err(|error| Status::internal(Error::writing(&folder)(error).to_string()))?;
    let (events, inbox) = mpsc::channel(EVENT_QUEUE);
    let session = Session::new(shared.clone(), id.clone(), folder, schedule, roster, journal);
    let handle = Handle { token: session.token.clone(), events, state: session.state.subscribe() };
    shared.sessions.open.insert(id, handle.clone());
    session.claim_hosts(&handle.events);
    tokio::spawn(session.run(inbox));
    Ok(handle)
}
