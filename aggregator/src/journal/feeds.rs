//! The journal as the merge reads it.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    fs::File,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use fleetprof_common::{Feed, Record, Sink, caveat::SessionCaveat};
use fleetprof_proto::v1::{Delivery, delivery::Content};

use super::{Attempts, Entry, Journal, Place, Places, frame};

/// How far each worker's records have been given to a merge.
#[derive(Default)]
pub(crate) struct Bookmarks {
    /// By host and worker.
    marks: BTreeMap<String, BTreeMap<String, Bookmark>>,
    /// Some of those records could not be read. The loss is counted only by a merge that starts over.
    has_unreadable: Arc<AtomicBool>,
}

#[derive(Clone, Copy)]
struct Bookmark {
    attempt: u32,
    next_sequence: u64,
}

impl Bookmarks {
    fn next_sequence(&self, host: &str, worker: &str) -> u64 {
        self.get(host, worker).map_or(0, |mark| mark.next_sequence)
    }

    fn get(&self, host: &str, worker: &str) -> Option<&Bookmark> {
        self.marks.get(host)?.get(worker)
    }
}

/// The records that follow a worker's bookmark without a gap.
struct Unread<'a> {
    host: &'a str,
    worker: &'a str,
    places: Vec<Place>,
    bytes: u64,
    after: Bookmark,
}

impl Journal {
    fn workers(&self) -> impl Iterator<Item = (&str, &str, &Attempts)> {
        let hosts = self.records.iter();
        hosts.flat_map(|(host, workers)| workers.iter().map(move |(name, it)| (host.as_str(), name.as_str(), it)))
    }

    /// False once a merge that has read this far is of no use. A worker sends everything again to a new agent.
    pub(crate) fn continues(&self, bookmarks: &Bookmarks) -> bool {
        let is_superseded = |(host, worker, attempts): (&str, &str, &Attempts)| {
            bookmarks.get(host, worker).is_some_and(|mark| attempts.keys().next_back() != Some(&mark.attempt))
        };
        !bookmarks.has_unreadable.load(Relaxed) && !self.workers().any(is_superseded)
    }

    /// The next records of the workers that have most waiting, and at least `least_bytes`. They end after about
    /// `most_bytes` in all, and the bookmarks move past them. The journal must be written, and continue the bookmarks.
    pub(crate) fn next_feeds(&self, bookmarks: &mut Bookmarks, least_bytes: u64, most_bytes: u64) -> Vec<Feed> {
        let named = self.workers().filter(|(_, worker, _)| !worker.is_empty());
        let unread = named.filter_map(|(host, worker, attempts)| {
            let (&attempt, places) = attempts.last_key_value()?;
            let mut after = Bookmark { attempt, next_sequence: bookmarks.next_sequence(host, worker) };
            let mut unread = Vec::new();
            let mut bytes = 0;
            while let Some(place) = places.get(&after.next_sequence).filter(|_| bytes < most_bytes) {
                unread.push(*place);
                bytes += u64::from(place.bytes);
                after.next_sequence += 1;
            }
            (bytes >= least_bytes).then_some(Unread { host, worker, places: unread, bytes, after })
        });
        let mut unread: Vec<Unread> = unread.collect();
        unread.sort_by_key(|unread| Reverse(unread.bytes));

        let mut feeds = Vec::new();
        let mut all_bytes = 0;
        for Unread { host, worker, places, bytes, after } in unread {
            bookmarks.marks.entry(host.into()).or_default().insert(worker.into(), after);
            let file = self.file.clone();
            let has_unreadable = bookmarks.has_unreadable.clone();
            let read = move |sink: Sink| {
                for place in &places {
                    read_record(&file, place).map_or_else(|| has_unreadable.store(true, Relaxed), &mut *sink);
                }
            };
            feeds.push(Feed { host: host.into(), worker: worker.into(), read: Box::new(read) });
            all_bytes += bytes;
            if all_bytes >= most_bytes {
                break;
            }
        }
        feeds
    }

    /// Each worker's records after its bookmark, in sequence, whatever their order of arrival.
    pub(crate) fn last_feeds(&self, bookmarks: &Bookmarks) -> Vec<Feed> {
        let feeds = self.workers().map(|(host, worker, attempts)| {
            // A worker sends everything again to a new agent, while the host's counters go on where they broke off.
            let superseded = if worker.is_empty() { 0 } else { attempts.len().saturating_sub(1) };
            let kept: Vec<Places> = attempts.values().skip(superseded).cloned().collect();
            let first = bookmarks.next_sequence(host, worker);
            let file = self.file.clone();
            let name = worker.to_owned();
            let read = move |sink: Sink| kept.iter().for_each(|places| read_worker(&file, &name, places, first, sink));
            Feed { host: host.into(), worker: worker.into(), read: Box::new(read) }
        });
        feeds.collect()
    }
}

fn read_worker(file: &File, name: &str, places: &Places, first: u64, sink: Sink) {
    let expected = places.keys().next_back().map_or(0, |last| last.saturating_add(1));
    let mut missing = expected - first;
    for record in places.range(first..).filter_map(|(_, place)| read_record(file, place)) {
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
