//! Open sessions. One task owns each one's state, and everything else sends it events.

mod collect;
mod direct;
mod expectation;
mod folder;
mod hang;
mod head_start;
mod intake;
mod member;
mod note;
mod recover;
mod roster;
mod schedule;
mod store;
mod task;

use std::sync::{Arc, Mutex};

use dashmap::DashMap;
use fleetprof_common::{lock, now_ns, phrase};
use fleetprof_files::Error;
use fleetprof_proto::{
    AGENT_PROTOCOL,
    tensorflow::RemoteProfilerSessionManagerOptions,
    v1::{Delivery, SessionState, session_state::Phase},
};
use fleetprof_store::{Manifest, Profile};
use note::{Note, Opening};
use prost::Message;
pub(crate) use recover::recover;
pub use roster::{Refusal, check_jobs};
use schedule::Schedule;
use task::Session;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch};
use tonic::Status;

use crate::{
    Shared,
    journal::{Journal, Receipt},
};

/// For a capture that names neither a duration nor steps.
pub const DEFAULT_DURATION_MS: u64 = 2000;
const EVENT_QUEUE: usize = 256;
/// Past this much that waits for the journals, agents' streams are no longer read, and their spools take the strain.
const QUEUE_BYTES: usize = 64 << 20;
/// What a delivery takes beside its bytes.
const DELIVERY_BYTES: usize = 512;

pub(crate) enum Event {
    Delivery { host: String, delivery: Delivery, receipt: Receipt, room: OwnedSemaphorePermit },
    Reconnected(String),
    Stop,
}

#[derive(Clone)]
pub(crate) struct Handle {
    pub(crate) token: String,
    pub(crate) events: mpsc::Sender<Event>,
    pub(crate) state: watch::Receiver<SessionState>,
    /// Its profile, while the rest of its folder is being written.
    pub(crate) merged: watch::Receiver<Option<Arc<Profile>>>,
}

pub(crate) fn is_over(state: &SessionState) -> bool {
    matches!(state.phase(), Phase::Stored | Phase::Failed)
}

impl Handle {
    /// The outcome, once the folder is synced and nothing touches it any more. The task drops its sender last.
    /// One that has failed is settled too, although it is tried again.
    pub(crate) async fn settled(mut self) -> SessionState {
        let _ = self.state.wait_for(|state| state.phase() == Phase::Failed).await;
        self.state.borrow().clone()
    }

    pub(crate) async fn outcome(mut self) -> SessionState {
        let _ = self.state.wait_for(is_over).await;
        self.state.borrow().clone()
    }
}

pub(crate) struct Registry {
    /// By session id.
    open: DashMap<String, Handle>,
    /// Held while hosts are claimed, so that two sessions cannot each take half of what both want.
    claiming: Mutex<()>,
    /// True at shutdown.
    closing: watch::Sender<bool>,
    /// One permit for each of `QUEUE_BYTES`.
    room: Arc<Semaphore>,
}

impl Default for Registry {
    fn default() -> Self {
        Self {
            open: DashMap::new(),
            claiming: Mutex::default(),
            closing: watch::Sender::new(false),
            room: Arc::new(Semaphore::new(QUEUE_BYTES)),
        }
    }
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

    /// Waits for room. What it returns succeeds once the delivery is on disk, and fails if it is not wanted.
    pub(crate) async fn deliver(&self, session: &Handle, host: &str, delivery: Delivery) -> oneshot::Receiver<()> {
        let (receipt, kept) = oneshot::channel();
        let bytes = QUEUE_BYTES.min(delivery.encoded_len() + DELIVERY_BYTES);
        tokio::select! {
            Ok(room) = self.room.clone().acquire_many_owned(bytes as u32) => {
                let _ = session.events.send(Event::Delivery { host: host.into(), delivery, receipt, room }).await;
            }
            () = session.events.closed() => {}
        }
        kept
    }

    /// Returns once every session is stored, or has failed its last try.
    pub(crate) async fn stop_all(&self) {
        let open = {
            let _claiming = lock(&self.claiming);
            self.closing.send_replace(true);
            self.all()
        };
        let stop = async |mut handle: Handle| {
            let _ = handle.events.send(Event::Stop).await;
            while handle.state.changed().await.is_ok() {}
        };
        futures::future::join_all(open.into_iter().map(stop)).await;
    }
}

pub(crate) fn start(shared: &Arc<Shared>, options: RemoteProfilerSessionManagerOptions) -> Result<Handle, Status> {
    open(shared, options, false)
}

/// For a session that nobody would stop after a restart, so the next aggregator does.
pub(crate) fn start_for_caller(
    shared: &Arc<Shared>,
    options: RemoteProfilerSessionManagerOptions,
) -> Result<Handle, Status> {
    open(shared, options, true)
}

fn open(
    shared: &Arc<Shared>,
    options: RemoteProfilerSessionManagerOptions,
    needs_caller: bool,
) -> Result<Handle, Status> {
    let given_ns = now_ns();
    let schedule =
        Schedule::new(options.clone(), given_ns).map_err(|faults| Status::invalid_argument(faults.to_string()))?;
    let limits = &shared.limits;
    let too_much = |fault| Status::invalid_argument(format!("the options have {fault}"));
    limits.options(&options, &schedule.plan.hosts).map_err(too_much)?;
    let _claiming = lock(&shared.sessions.claiming);
    if *shared.sessions.closing.borrow() {
        return Err(Status::unavailable("the aggregator is shutting down. Capture again once it is back"));
    }
    if shared.sessions.open.iter().filter(|open| !is_over(&open.state.borrow())).count() >= limits.open_sessions {
        return Err(Status::resource_exhausted(format!(
            "the aggregator has its limit of {}. Stop one that `fleetprof status` lists, or raise max_open_sessions",
            phrase::count(limits.open_sessions, "open session")
        )));
    }
    let roster = roster::choose(&shared.fleet, &schedule).map_err(|refusal| {
        let mut status = Status::failed_precondition(refusal.to_string());
        status.set_source(Arc::new(refusal));
        status
    })?;
    let hosts = roster.members.into_iter().map(|(host, member)| (host, member.into())).collect();
    let opening = Opening {
        protocol: AGENT_PROTOCOL,
        options: options.encode_to_vec(),
        given_ns,
        hosts,
        caveats: roster.caveats,
        only_job: roster.only_job,
        needs_caller,
    };
    let (id, folder) = shared.repository.create(&schedule.options.session_id)?;
    let journal = Journal::create(&folder, &Note::Opened(opening.clone()).encode()).map_err(|error| {
        let _ = std::fs::remove_dir_all(&folder);
        Status::internal(Error::writing(&folder)(error).to_string())
    })?;
    Ok(launch(Session::new(shared.clone(), id, folder, schedule, opening, journal), None))
}

/// `closed` is the manifest of a session that has only to be stored.
fn launch(mut session: Session, closed: Option<Manifest>) -> Handle {
    let (events, inbox) = mpsc::channel(EVENT_QUEUE);
    let handle = Handle {
        token: session.token.clone(),
        events,
        state: session.state.subscribe(),
        merged: session.merged.subscribe(),
    };
    session.shared.sessions.open.insert(session.id.clone(), handle.clone());
    if let Some(manifest) = closed {
        tokio::spawn(session.store(manifest));
    } else {
        session.claim_hosts(&handle);
        tokio::spawn(async move {
            let manifest = session.run_until_closed(inbox).await;
            session.store(manifest).await
        });
    }
    handle
}
