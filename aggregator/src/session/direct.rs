//! Stands in for the agent of a host that has none, by calling its profiler services from here.

use fleetprof_collector::service;
use fleetprof_common::{Record, now_ns};
use fleetprof_proto::{
    tensorflow::ProfileOptions,
    v1::{Armed, Delivery, Finished, TracerState, WorkerRecord, delivery::Content},
};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::Instant,
};

use super::Event;

const TRACER: &str = "service";

pub(super) struct Direct {
    pub(super) host: String,
    pub(super) addresses: Vec<String>,
    pub(super) options: ProfileOptions,
    pub(super) start: Instant,
    /// Set, or dropped, to stop.
    pub(super) stop: watch::Receiver<bool>,
    pub(super) events: mpsc::Sender<Event>,
}

impl Direct {
    async fn deliver(&self, content: Content) {
        let delivery = Delivery { content: Some(content), ..Delivery::default() };
        let _ =
            self.events.send(Event::Delivery { host: self.host.clone(), delivery, stored: oneshot::channel().0 }).await;
    }

    pub(super) async fn run(self) {
        let stopped = || {
            let mut stop = self.stop.clone();
            async move { drop(stop.wait_for(|stop| *stop).await) }
        };
        let mut finished = Finished {
            tracers: vec![TracerState { name: TRACER.into(), ..Default::default() }],
            ..Finished::default()
        };
        if tokio::time::timeout_at(self.start, stopped()).await.is_err() {
            self.deliver(Content::Armed(Armed { tracer: TRACER.into(), time_ns: now_ns() })).await;
            let calls = self.addresses.iter().map(|address| service::trace(address, &self.options, stopped()));
            for (address, result) in self.addresses.iter().zip(futures::future::join_all(calls).await) {
                let records = result.unwrap_or_else(|why| vec![Record::of_loss(why)]);
                let empty = records.is_empty().then(Record::default);
                for (record, sequence) in records.into_iter().chain(empty).zip(0..) {
                    let (worker, spans) = (address.clone(), record.spans.rows.len() as u64);
                    self.deliver(Content::Record(WorkerRecord { worker, sequence, record: record.encode(), spans }))
                        .await;
                }
            }
        }
        finished
            .idle_reasons
            .push("Its profiler service traced no op. The process is idle, or stuck in a collective.".into());
        self.deliver(Content::Finished(finished)).await;
    }
}
