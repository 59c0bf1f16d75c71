//! The agent's one stream to the aggregator.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use fleetprof_common::{now_ns, phrase::root_cause};
use fleetprof_proto::{
    AGENT_PROTOCOL,
    v1::{FromAgent, Hello, Pong, agents_client::AgentsClient, from_agent::Message as Up, to_agent::Message as Down},
};
use futures::{StreamExt, stream};
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Status};

use crate::{ConnectionState, Dialer, Standing, sessions::Sessions, spool::Spool, state_dir::Claim};

const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(2);
const STATE_POLL: Duration = Duration::from_millis(100);
const HEARTBEAT: Duration = Duration::from_millis(500);

/// What to do when another agent is connected under this host's name.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum NameClash {
    /// Keep trying. An operator chose the name, and reads the log.
    Wait,
    /// Join as `NAME#2`, `NAME#3` and so on. Several users' or containers' jobs may share a machine.
    TakeAnother,
}

pub(crate) struct Uplink {
    pub(crate) dialer: Dialer,
    pub(crate) standing: Standing,
    pub(crate) name_clash: NameClash,
    pub(crate) claim: Claim,
    pub(crate) spool: Arc<Spool>,
    pub(crate) sessions: Arc<Sessions>,
}

impl Uplink {
    pub(crate) async fn run(mut self) {
        let own_name = self.standing.host.clone();
        let mut other_names = (2..).map(|copy| format!("{own_name}#{copy}"));
        let mut retry = FIRST_RETRY;
        loop {
            let began = Instant::now();
            let trouble = match self.converse().await {
                Ok(()) => "it closed the connection".into(),
                Err(status) if status.code() == Code::AlreadyExists && self.name_clash == NameClash::TakeAnother => {
                    self.standing.host = other_names.next().unwrap_or_default();
                    continue;
                }
                Err(status) if std::error::Error::source(&status).is_some() => root_cause(&status),
                Err(status) => status.message().to_string(),
            };
            if began.elapsed() > LONGEST_RETRY {
                retry = FIRST_RETRY;
            }
            if self.set_connection(ConnectionState::Failed(trouble.clone())) {
                let address = self.dialer.address();
                tracing::warn!(
                    "no connection to the aggregator at {address}: {trouble}. Trying again; check that it runs there, and the token and TLS settings"
                );
            }
            // The clock's low digits spread a fleet's retries apart.
            tokio::time::sleep(retry.mul_f64(0.5 + (now_ns() % 1000) as f64 / 2000.0)).await;
            retry = (retry * 2).min(LONGEST_RETRY);
        }
    }

    /// Returns whether that is news.
    fn set_connection(&mut self, connection: ConnectionState) -> bool {
        if connection == self.standing.connection {
            return false;
        }
        self.standing.connection = connection;
        if let Err(error) = self.claim.folder.publish(&self.standing) {
            tracing::warn!("{}", self.claim.folder.unusable(error));
        }
        true
    }

    async fn converse(&mut self) -> Result<(), Status> {
        let channel = self.dialer.connect().await.map_err(|error| Status::unavailable(error.to_string()))?;
        let mut state = self.sessions.host_state();
        let hello = Up::Hello(Hello {
            host: self.standing.host.clone(),
            agent_id: self.claim.agent_id.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            protocol: AGENT_PROTOCOL,
            state: Some(state.clone()),
        });

        // Deliveries are read only as fast as the connection takes them, and only once the clocks are compared.
        let (replies, queued) = mpsc::channel(16);
        let (welcome, welcomed) = oneshot::channel::<()>();
        let deliveries = stream::unfold((self.spool.clone(), 0), |(spool, serial)| async move {
            let delivery = spool.next_after(serial).await;
            let serial = delivery.serial;
            Some((Up::Delivery(delivery), (spool, serial)))
        });
        let deliveries = stream::once(welcomed).filter_map(async |_| None).chain(deliveries);
        let (_connected, closed) = oneshot::channel::<()>();
        let ready =
            stream::select_with_strategy(ReceiverStream::new(queued), deliveries, |(): &mut ()| stream::PollNext::Left);
        let outgoing =
            stream::iter([hello]).chain(ready).take_until(closed).map(|message| FromAgent { message: Some(message) });

        let mut incoming = AgentsClient::new(channel).attach(outgoing).await?.into_inner();
        let mut welcome = Some(welcome);
        let mut poll = tokio::time::interval(STATE_POLL);
        let mut heartbeats = tokio::time::interval(HEARTBEAT);
        heartbeats.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let command = tokio::select! {
                message = incoming.message() => match message? {
                    Some(message) => message.message,
                    None => return Ok(()),
                },
                _ = poll.tick() => {
                    let now = self.sessions.host_state();
                    if now != state && replies.try_send(Up::State(now.clone())).is_ok() {
                        state = now;
                    }
                    None
                }
                // While the connection is full, steps wait with their processes' links, which count what they drop.
                _ = heartbeats.tick(), if welcome.is_none() => {
                    if let Ok(room) = replies.try_reserve() {
                        room.send(Up::Heartbeat(self.sessions.take_heartbeat()));
                    }
                    None
                }
            };
            match command {
                Some(Down::Ping(ping)) => {
                    drop(replies.try_send(Up::Pong(Pong { sent: ping.sent, agent_time_ns: now_ns() })))
                }
                // An aggregator of another protocol would misread our records.
                Some(Down::Welcome(open)) if open.protocol != AGENT_PROTOCOL => {
                    return Err(Status::failed_precondition("it is of another release. Upgrade both together"));
                }
                Some(Down::Welcome(open)) => {
                    tracing::info!("connected to the aggregator");
                    self.set_connection(ConnectionState::Connected);
                    self.sessions.abandon_unless(|token| open.open_sessions.iter().any(|open| open == token));
                    drop(welcome.take());
                }
                Some(Down::Start(start)) => self.sessions.start(start),
                Some(Down::Stop(stop)) if stop.closed => self.sessions.abandon_unless(|token| token != stop.session),
                Some(Down::Stop(stop)) => self.sessions.stop(&stop.session),
                Some(Down::Ack(ack)) => self.spool.acknowledge(ack.serial),
                None => {}
            }
        }
    }
}
