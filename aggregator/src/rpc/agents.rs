//! One agent's stream: clock pings, commands down, deliveries up.

use std::{
    fmt::Display,
    net::IpAddr,
    time::{Duration, Instant},
};

use fleetprof_common::{names, now_ns};
use fleetprof_proto::{
    AGENT_PROTOCOL,
    v1::{
        Ack, FromAgent, Hello, Ping, ToAgent, Welcome, agents_server::Agents, from_agent::Message as Up,
        to_agent::Message as Down,
    },
};
use futures::{
    FutureExt, StreamExt,
    stream::{FuturesOrdered, FuturesUnordered},
};
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::Service;
use crate::{Shared, clock::Clock, limits::Limits, session::Event};

/// An agent joins the fleet only after these, so that even its first session starts on time.
const FIRST_PINGS: usize = 8;
const GREETING_TIME: Duration = Duration::from_secs(30);
const PING_INTERVAL: Duration = Duration::from_secs(1);
/// After a reconnection, each of a host's sessions sends a start and perhaps a stop.
const MAX_COMMANDS: usize = 512;
const MAX_UNACKNOWLEDGED: usize = 256;

#[tonic::async_trait]
impl Agents for Service {
    type AttachStream = ReceiverStream<Result<ToAgent, Status>>;

    async fn attach(&self, request: Request<Streaming<FromAgent>>) -> Result<Response<Self::AttachStream>, Status> {
        let shared = self.0.clone();
        let address = request.remote_addr().map(|address| address.ip().to_canonical());
        let (outgoing, replies) = mpsc::channel(16);
        let mut connection = Connection { incoming: request.into_inner(), outgoing };
        tokio::spawn(async move {
            if let Err(status) = connection.serve(&shared, address).await {
                let _ = connection.outgoing.try_send(Err(status));
            }
        });
        Ok(Response::new(ReceiverStream::new(replies)))
    }
}

struct Connection {
    incoming: Streaming<FromAgent>,
    outgoing: mpsc::Sender<Result<ToAgent, Status>>,
}

fn closed() -> Status {
    Status::cancelled("the agent closed its stream")
}

fn too_much(fault: impl Display) -> Status {
    Status::resource_exhausted(format!("this agent sent {fault}"))
}

impl Connection {
    async fn send(&mut self, message: Down) -> Result<(), Status> {
        self.outgoing.send(Ok(ToAgent { message: Some(message) })).await.map_err(|_| closed())
    }

    /// None for a kind of message that this version does not know.
    async fn receive(&mut self) -> Result<Option<Up>, Status> {
        Ok(self.incoming.message().await?.ok_or_else(closed)?.message)
    }

    async fn greet(&mut self, limits: &Limits) -> Result<(Hello, Clock), Status> {
        let Some(Up::Hello(mut hello)) = self.receive().await? else {
            return Err(Status::invalid_argument("an agent's first message must be Hello"));
        };
        names::check("host name", &hello.host).map_err(|fault| Status::invalid_argument(fault.to_string()))?;
        limits.hello(&hello).map_err(too_much)?;
        if hello.protocol != AGENT_PROTOCOL {
            return Err(Status::failed_precondition("this agent is of another release. Upgrade both together"));
        }
        let mut clock = Clock::default();
        for _ in 0..FIRST_PINGS {
            self.send(Down::Ping(Ping { sent: now_ns() })).await?;
            loop {
                match self.receive().await? {
                    Some(Up::Pong(pong)) => break clock.add(pong.sent, pong.agent_time_ns, now_ns()),
                    Some(Up::State(state)) => {
                        hello.state = Some(limits.state(&state).map(|()| state).map_err(too_much)?)
                    }
                    _ => {}
                }
            }
        }
        Ok((hello, clock))
    }

    async fn serve(&mut self, shared: &Shared, address: Option<IpAddr>) -> Result<(), Status> {
        let greeted = tokio::time::timeout(GREETING_TIME, self.greet(&shared.limits)).await;
        let (hello, clock) =
            greeted.map_err(|_| Status::deadline_exceeded("the agent did not answer its first pings"))??;
        let host = hello.host.clone();
        let (commands, orders) = mpsc::channel(MAX_COMMANDS);
        let this_connection = commands.downgrade();
        let claims = shared.fleet.join(hello, address, clock, commands, shared.limits.hosts)?;
        tracing::info!("{host} connected");
        let sessions: Vec<_> = claims.iter().filter_map(|claim| shared.sessions.get(&claim.session_id)).collect();
        let relayed = async {
            self.send(Down::Welcome(Welcome {
                protocol: AGENT_PROTOCOL,
                open_sessions: sessions.iter().map(|session| session.token.clone()).collect(),
            }))
            .await?;
            for session in sessions {
                let _ = session.events.send(Event::Reconnected(host.clone())).await;
            }
            self.relay(shared, &host, orders).await
        };
        let result = relayed.await;
        shared.fleet.leave(&host, &this_connection);
        tracing::info!("{host} disconnected");
        result
    }

    async fn relay(&mut self, shared: &Shared, host: &str, mut orders: mpsc::Receiver<Down>) -> Result<(), Status> {
        // An acknowledgement covers all deliveries before it, so they are sent in order.
        let mut unacknowledged = FuturesOrdered::new();
        // The one delivery that waits for room. Commands and acknowledgements go on meanwhile.
        let mut waiting = FuturesUnordered::new();
        let mut pings = tokio::time::interval(PING_INTERVAL);
        pings.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let message = tokio::select! {
                message = self.receive(), if waiting.is_empty() && unacknowledged.len() < MAX_UNACKNOWLEDGED => message?,
                Some(ack) = waiting.next() => {
                    unacknowledged.push_back(ack);
                    continue;
                }
                Some(ack) = unacknowledged.next() => {
                    self.send(Down::Ack(ack)).await?;
                    continue;
                }
                order = orders.recv() => {
                    self.send(order.ok_or_else(|| Status::aborted("a newer connection of this agent took its place"))?).await?;
                    continue;
                }
                _ = pings.tick() => {
                    self.send(Down::Ping(Ping { sent: now_ns() })).await?;
                    continue;
                }
            };
            let Some(mut agent) = shared.fleet.0.get_mut(host) else { continue };
            agent.last_heard = Instant::now();
            match message {
                Some(Up::Pong(pong)) => agent.clock.add(pong.sent, pong.agent_time_ns, now_ns()),
                Some(Up::State(state)) => {
                    agent.state = shared.limits.state(&state).map(|()| state).map_err(too_much)?
                }
                Some(Up::Heartbeat(heartbeat)) => {
                    let offset_ns = agent.clock.offset().ns;
                    drop(agent);
                    shared.limits.heartbeat(&heartbeat).map_err(too_much)?;
                    shared.watch.record_heartbeat(host, heartbeat, offset_ns, tokio::time::Instant::now());
                }
                Some(Up::Delivery(delivery)) => {
                    drop(agent);
                    #[allow(clippy::async_yields_async)] // The two waits are in separate queues.
                    waiting.push(async move {
                        let serial = delivery.serial;
                        let kept = match shared.sessions.by_token(&delivery.session) {
                            Some(session) => shared.sessions.deliver(&session, host, delivery).await,
                            None => oneshot::channel().1,
                        };
                        kept.map(move |kept| Ack { serial, unwanted: kept.is_err() })
                    });
                }
                Some(Up::Hello(_)) | None => {}
            }
        }
    }
}
