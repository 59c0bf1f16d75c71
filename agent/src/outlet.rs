//! A session's records into the spool, numbered by worker, with every loss counted.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use bytes::Bytes;
use fleetprof_collector::tracers::Outlet;
use fleetprof_common::{
    Record,
    caveat::{DropCause, SessionCaveat},
    lock, now_ns,
};
use fleetprof_proto::{
    MAX_AGENT_MESSAGE_BYTES,
    v1::{Armed, Delivery, Finished, StepRecord, WorkerRecord, delivery::Content},
};

use crate::{
    ledger::Ledger,
    spool::{Need, Spool},
};

pub(crate) struct SpoolOutlet {
    token: String,
    attempt: u32,
    spool: Arc<Spool>,
    ledger: Arc<Ledger>,
    /// None once this process has no more to say in the session.
    workers: Mutex<Option<BTreeMap<String, Worker>>>,
}

#[derive(Default)]
struct Worker {
    sequence: u64,
    /// Not yet told to the aggregator.
    dropped: u64,
    drop_cause: Option<DropCause>,
    /// A part of its graph was lost, so nothing after it can be understood.
    cut_off: bool,
}

impl SpoolOutlet {
    pub(crate) fn new(token: String, attempt: u32, spool: Arc<Spool>, ledger: Arc<Ledger>) -> Self {
        Self { token, attempt, spool, ledger, workers: Mutex::new(Some(BTreeMap::new())) }
    }

    fn push(&self, content: Content, need: Need) -> Result<(), DropCause> {
        self.spool.push(Delivery { serial: 0, session: self.token.clone(), content: Some(content) }, need)
    }

    fn push_record(
        &self,
        name: &str,
        worker: &mut Worker,
        record: Bytes,
        spans: u64,
        need: Need,
    ) -> Result<(), DropCause> {
        if record.len() > MAX_AGENT_MESSAGE_BYTES - (1 << 16) {
            return Err(DropCause::RecordTooLarge { megabytes: MAX_AGENT_MESSAGE_BYTES as u64 >> 20 });
        }
        let record =
            WorkerRecord { worker: name.into(), attempt: self.attempt, sequence: worker.sequence, record, spans };
        self.push(Content::Record(record), need)?;
        worker.sequence += 1;
        Ok(())
    }

    /// From here on nothing reaches the spool or the ledger, which may soon be another process's.
    pub(crate) fn seal(&self) {
        lock(&self.workers).take();
    }

    /// Sends the last losses, and then the message that ends this host's part.
    pub(crate) fn finish(&self, mut finished: Finished) {
        let Some(workers) = lock(&self.workers).take() else { return };
        for (name, mut worker) in workers {
            if let Some(cause) = worker.drop_cause.take() {
                let mut record = Record::of_loss(SessionCaveat::RecordsDropped { worker: name.clone(), cause });
                record.head.dropped = worker.dropped;
                let _ = self.push_record(&name, &mut worker, record.encode(), 0, Need::Control);
            }
            finished.records += worker.sequence;
        }
        finished.attempt = self.attempt;
        let _ = self.push(Content::Finished(finished), Need::Control);
        // What waits in memory goes with this process, and the next must then end the host's part itself.
        if self.spool.is_all_on_disk() {
            self.ledger.update(&self.token, |entry| entry.finished = true);
        }
    }
}

impl Outlet for SpoolOutlet {
    fn send(&self, name: &str, mut record: Record) {
        let mut workers = lock(&self.workers);
        let Some(worker) = workers.as_mut().map(|workers| workers.entry(name.into()).or_default()) else { return };
        record.head.dropped += std::mem::take(&mut worker.dropped);
        let spans = record.spans.rows.len() as u64;
        let dropped = record.head.dropped + spans;
        if !worker.cut_off {
            let Err(cause) = self.push_record(name, worker, record.encode(), spans, Need::Droppable) else { return };
            // Later records lean on these parts.
            let head = StepRecord { step: None, counters: Vec::new(), dropped: 0, xspace: Bytes::new(), ..record.head };
            if head != (StepRecord { first_string_id: head.first_string_id, ..StepRecord::default() }) {
                worker.cut_off = self
                    .push_record(name, worker, Record { head, ..Record::default() }.encode(), 0, Need::Essential)
                    .is_err();
            }
            if dropped > 0 || name.is_empty() || worker.cut_off {
                worker.drop_cause = Some(cause);
            }
        }
        worker.dropped = dropped;
    }

    fn has_room(&self) -> bool {
        self.spool.has_room()
    }

    fn armed(&self, tracer: &str) {
        if lock(&self.workers).is_some() {
            let _ = self.push(Content::Armed(Armed { tracer: tracer.into(), time_ns: now_ns() }), Need::Control);
        }
    }

    fn worker_joined(&self, name: &str) {
        if lock(&self.workers).is_some() {
            self.ledger.update(&self.token, |entry| {
                entry.workers.insert(name.into(), false);
            });
        }
    }

    fn worker_finished(&self, name: &str) {
        let workers = lock(&self.workers);
        let Some(workers) = workers.as_ref() else { return };
        // Drops are told only at the end. If this process does not get there, the next must report the worker.
        let has_untold_drops = workers.get(name).is_some_and(|worker| worker.drop_cause.is_some());
        if !has_untold_drops && self.spool.is_all_on_disk() {
            self.ledger.update(&self.token, |entry| {
                entry.workers.insert(name.into(), true);
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use fleetprof_common::{Caveat, HostTime, Span};
    use fleetprof_proto::v1::GraphNode;

    use super::*;

    #[tokio::test]
    async fn a_full_spool_drops_and_counts_spans_but_keeps_the_graph() {
        let folder = tempfile::tempdir().unwrap();
        let spool = Arc::new(Spool::open(folder.path().into(), 3000).unwrap());
        let ledger = Arc::new(Ledger::open(folder.path().join("sessions.json")));
        let outlet = SpoolOutlet::new("s".into(), 0, spool.clone(), ledger);
        for step in 0..10 {
            let mut record = Record::default();
            record.head.nodes.push(GraphNode { name: format!("n{step}"), ..GraphNode::default() });
            for index in 0..125 {
                let noise = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), index) as i64;
                record.spans.push(Span { start: HostTime::from_unix_ns(noise), ..Span::default() }, &[], &[]);
            }
            outlet.send("w", record);
        }
        outlet.finish(Finished::default());

        let (mut serial, mut records) = (0, Vec::new());
        while let Delivery { serial: at, content: Some(Content::Record(sent)), .. } = spool.next_after(serial).await {
            assert_eq!(sent.sequence, records.len() as u64);
            records.push(Record::decode(sent.record).unwrap());
            serial = at;
        }
        assert_eq!(records.iter().map(|record| record.head.nodes.len()).sum::<usize>(), 10);
        assert_eq!(records.iter().map(|record| record.spans.rows.len()).sum::<usize>(), 250);
        assert_eq!(records.iter().map(|record| record.head.dropped).sum::<u64>(), 1000);
        let loss = SessionCaveat::RecordsDropped { worker: "w".into(), cause: DropCause::SpoolFull { megabytes: 0 } };
        assert_eq!(Caveat::from(records.last().unwrap().head.losses[0].clone()), loss.into());
    }
}
