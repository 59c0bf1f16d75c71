//! The journal as the merge reads it.

use std::fs::File;

use fleetprof_common::{Feed, Record, Sink, caveat::SessionCaveat};
use fleetprof_proto::v1::{Delivery, delivery::Content};

use super::{Entry, Journal, Place, Places, frame};

impl Journal {
    /// Each worker's records in sequence, whatever their order of arrival.
    pub(crate) fn feeds(&self) -> Vec<Feed> {
        let workers = self.records.iter().flat_map(|(host, workers)| workers.iter().map(move |worker| (host, worker)));
        let feeds = workers.map(|(host, (worker, attempts))| {
            // A worker sends everything again to a new agent, while the host's counters go on where they broke off.
            let superseded = if worker.is_empty() { 0 } else { attempts.len().saturating_sub(1) };
            let kept: Vec<Places> = attempts.values().skip(superseded).cloned().collect();
            let file = self.file.clone();
            let name = worker.clone();
            let read = move |sink: Sink| kept.iter().for_each(|places| read_worker(&file, &name, places, sink));
            Feed { host: host.clone(), worker: worker.clone(), read: Box::new(read) }
        });
        feeds.collect()
    }
}

fn read_worker(file: &File, name: &str, places: &Places, sink: Sink) {
    let expected = places.keys().next_back().map_or(0, |last| last.saturating_add(1));
    let mut missing = expected;
    for record in places.values().filter_map(|place| read_record(file, place)) {
        sink(record);
        missing -= 1;
    }
    if missing > 0 {
        sink(Record::of_loss(SessionCaveat::RecordsUnreadable { worker: name.into(), records: missing }));
    }
}

fn read_record(file: &File, place: &Place) -> Option<Record> {
    let Entry::Delivery(_, Delivery { content: Some(Content::Record(sent)), .. }) =
        frame::read(file, place.offset).ok()?.0?
    else {
        return None;
    };
    let mut record = Record::decode(sent.record).ok()?;
    // An agent speaks for its own host alone.
    record.head.identity.iter_mut().for_each(|identity| identity.host.clear());
    Some(record)
}
