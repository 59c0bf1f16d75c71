//! A simulated agent: its own TCP connection, pings, heartbeats, and one step at a time.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fleetprof_common::now_ns;
use fleetprof_proto::v1::{
    AttachedWorker, Delivery, Finished, FromAgent, Heartbeat, Hello, HostState, Pong, WorkerBeat, WorkerRecord,
    agents_client::AgentsClient, delivery::Content, from_agent::Message as Up, to_agent::Message as Down,
};
use futures::{StreamExt, channel::mpsc};
use prost::bytes::Bytes;
use tokio::time::{MissedTickBehavior, interval};

use crate::job::STEP_TIME;

const WORKER: &str = "trainer";

/// Runs until the aggregator goes. Each of `records` comes with its number of spans.
/// `sent` gets the moment at which its last record was handed to the connection.
pub(crate) async fn run(
    address: String,
    rank: usize,
    records: Vec<(Bytes, u64)>,
    sent: mpsc::UnboundedSender<Instant>,
) -> Result<()> {
    let (up, outgoing) = mpsc::unbounded();
    let send = |message| drop(up.unbounded_send(message));
    let host = format!("host-{rank:04}");
    let worker = AttachedWorker { name: WORKER.into(), ..AttachedWorker::default() };
    let state = Some(HostState { workers: vec![worker], ..HostState::default() });
    send(Up::Hello(Hello {
        agent_id: host.clone(),
        host,
        state,
        protocol: fleetprof_proto::AGENT_PROTOCOL,
        ..Hello::default()
    }));
    let mut client = AgentsClient::connect(format!("http://{address}")).await?;
    let mut incoming = client.attach(outgoing.map(|message| FromAgent { message: Some(message) })).await?.into_inner();

    let finished = Content::Finished(Finished { records: records.len() as u64, ..Finished::default() });
    let records = records.into_iter().zip(0..).map(|((record, spans), sequence)| {
        Content::Record(WorkerRecord { worker: WORKER.into(), attempt: 0, sequence, record, spans })
    });
    let mut unsent = records.chain([finished]).zip(1..).peekable();
    let (mut steps, mut heartbeats) = (interval(STEP_TIME), interval(Duration::from_millis(500)));
    heartbeats.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut session = None;
    loop {
        tokio::select! {
            message = incoming.message() => match message?.context("the aggregator closed the stream")?.message {
                Some(Down::Ping(ping)) => send(Up::Pong(Pong { sent: ping.sent, agent_time_ns: now_ns() })),
                Some(Down::Start(start)) => {
                    session = Some(start.session);
                    steps.reset_immediately();
                }
                _ => {}
            },
            _ = heartbeats.tick() => {
                let beat = WorkerBeat { name: WORKER.into(), rank: Some(rank as i64), ..WorkerBeat::default() };
                send(Up::Heartbeat(Heartbeat { workers: vec![beat] }));
            }
            _ = steps.tick(), if session.is_some() && unsent.peek().is_some() => {
                let is_step = |(content, _): &(Content, u64)| matches!(content, Content::Record(it) if it.spans > 0);
                let mut due: Vec<_> = unsent.next().into_iter().collect();
                due.extend(std::iter::from_fn(|| unsent.next_if(|next| !is_step(next))));
                for (content, serial) in due {
                    let session = session.clone().unwrap_or_default();
                    send(Up::Delivery(Delivery { serial, session, content: Some(content) }));
                }
                if unsent.peek().is_none() {
                    sent.unbounded_send(Instant::now())?;
                }
            }
        }
    }
}
