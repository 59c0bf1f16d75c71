//! Stands in for the agent of a host that has none, by calling its profiler services from here.

use std::{collections::BTreeMap, sync::Arc};

use fleetprof_collector::{
    service::{self, Call, Order},
    tracers::Activities,
};
use fleetprof_common::{Caveat, Plan, caveat::SessionCaveat, now_ns};
use fleetprof_proto::{
    tensorflow::ProfileOptions,
    v1::{Armed, Delivery, Finished, TracerState, WorkerRecord, delivery::Content},
};
use tokio::{sync::watch, time::Instant};

use super::Handle;
use crate::Shared;

const TRACER: &str = "service";

pub(super) struct Direct {
    pub(super) shared: Arc<Shared>,
    pub(super) host: String,
    pub(super) addresses: Vec<String>,
    pub(super) plan: Plan,
    pub(super) options: ProfileOptions,
    pub(super) start: Instant,
    /// Set, or dropped, to stop.
    pub(super) stop: watch::Receiver<bool>,
    pub(super) session: Handle,
    pub(super) activities: Activities,
}

impl Direct {
    async fn deliver(&self, content: Content) {
        let delivery = Delivery { content: Some(content), ..Delivery::default() };
        drop(self.shared.sessions.deliver(&self.session, &self.host, delivery).await);
    }

    pub(super) async fn run(self) {
        let stopped = || {
            let mut stop = self.stop.clone();
            async move { drop(stop.wait_for(|stop| *stop).await) }
        };
        let mut idle_reasons = vec![Caveat::from(SessionCaveat::StoppedBeforeStart)];
        if tokio::time::timeout_at(self.start, stopped()).await.is_err() {
            self.deliver(Content::Armed(Armed { tracer: TRACER.into(), time_ns: now_ns() })).await;
            let allowed = &self.shared.limits.dial;
            let calls = self.addresses.iter().map(|address| Call { address, allowed, must_answer: true }).collect();
            let order = Order { plan: &self.plan, options: &self.options, activities: &self.activities };
            let traced = service::trace_all(calls, &order, stopped).await;
            let mut sequences = BTreeMap::new();
            for (worker, record) in traced.records {
                let sequence = sequences.entry(worker).or_insert(0);
                let record = WorkerRecord {
                    worker: worker.into(),
                    sequence: *sequence,
                    spans: record.spans.rows.len() as u64,
                    record: record.encode(),
                    attempt: 0,
                };
                *sequence += 1;
                self.deliver(Content::Record(record)).await;
            }
            idle_reasons = traced.idle_reasons;
        }
        let tracers = vec![TracerState { name: TRACER.into(), ..Default::default() }];
        let idle_reasons = idle_reasons.into_iter().map(Into::into).collect();
        self.deliver(Content::Finished(Finished { tracers, idle_reasons, ..Finished::default() })).await;
    }
}
