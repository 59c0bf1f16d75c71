//! The agent's one stream to the aggregator.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use fleetprof_common::{now_ns, phrase::root_cause};
use fleetprof_proto::v1::{
    FromAgent, Hello, Pong, agents_client::AgentsClient, from_agent::Message as Up, to_agent::Message as Down,
};
use futures::{StreamExt, stream};
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use crate::{Dialer, sessions::Sessions, spool::Spool};

const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(2);
const STATE_POLL: Duration = Duration::from_millis(100);
const HEARTBEAT: Duration = Duration::from_millis(500);

pub(crate) struct Uplink {
    pub(crate) dialer: Dialer,
    pub(crate) host: String,
    pub(crate) agent_id: String,
    pub(crate) spool: Arc<Spool>,
    pub(crate) sessions: Sessions,
}

impl Uplink {
    pub(crate) async fn run(mut self) {
        let (mut retry, mut last_trouble) = (FIRST_RETRY, String::new());
        loop {
            let began = Instant::now();
            let trouble = match self.converse().await {
                Ok(()) => "it closed the connection".into(),
                Err(status) if std::error::Error::source(&status).is_some() => root_cause(&status),
                Err(status) => status.message().to_string(),
            };
            if began.elapsed() > LONGEST_RETRY {
                (retry, last_trouble) = (FIRST_RETRY, String::new());
            }
            if trouble != last_trouble {
                let address = self.dialer.address();
                tracing::warn!(
                    "no connection to the aggregator at {address}: {trouble}. Trying again; check that it runs there, and the token and TLS settings"
                );
                last_trouble = trouble;
            }
            // The clock's low digits spread a fleet's retries apart.
            tokio::time::sleep(retry.mul_f64(0.5 + (now_ns() % 1000) as f64 / 2000.0)).await;
            retry = (retry * 2).min(LONGEST_RETRY);
        }
    }

    async fn converse(&mut self) -> Result<(), Status> {
        let channel = self.dialer.connect().await.map_err(Status::unavailable)?;
        let mut state = self.sessions.host_state();
        let (host, agent_id) = (self.host.clone(), self.agent_id.clone());
        let hello =
            Up::Hello(Hello { host, agent_id, version: env!("CARGO_PKG_VERSION").into(), state: Some(state.clone()) });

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
        let (mut welcome, mut poll) = (Some(welcome), tokio::time::interval(STATE_POLL));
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
                Some(Down::Welcome(open)) => {
                    tracing::info!("connected to the aggregator");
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
