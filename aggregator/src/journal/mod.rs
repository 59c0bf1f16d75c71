//! A session's deliveries on disk. Nothing is acknowledged before it is here, and the merge reads from here.
//!
//! A frame is a little-endian u32 length and CRC-32, then a message whose field 1 is the host and 2 the `Delivery`.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;
use fleetprof_common::{Feed, Record, phrase};
use fleetprof_proto::{
    v1::{Delivery, StepRecord, delivery::Content},
    wire::{self, Value},
};
use prost::Message;
use tokio::task::JoinHandle;

pub(crate) const JOURNAL: &str = "journal";
const HEADER_BYTES: usize = 8;

/// A frame's offset and length, header included.
type Place = (u64, usize);

pub(crate) struct Journal {
    pub(crate) path: PathBuf,
    file: Arc<File>,
    length: u64,
    unwritten: Vec<u8>,
    /// By host and worker, then by sequence number.
    records: BTreeMap<(String, String), BTreeMap<u64, Place>>,
}

impl Journal {
    pub(crate) fn create(folder: &Path) -> io::Result<Self> {
        let path = folder.join(JOURNAL);
        let file = File::options().read(true).write(true).create_new(true).open(&path)?;
        Ok(Self { path, file: Arc::new(file), length: 0, unwritten: Vec::new(), records: BTreeMap::new() })
    }

    /// Queues the delivery for the next [`Self::write`]. False if it is a record that is here already.
    pub(crate) fn add(&mut self, host: &str, delivery: &Delivery) -> bool {
        let mut places = None;
        if let Some(Content::Record(record)) = &delivery.content {
            let known = self.records.entry((host.into(), record.worker.clone())).or_default();
            if known.contains_key(&record.sequence) {
                return false;
            }
            places = Some((known, record.sequence));
        }
        let (start, out) = (self.unwritten.len(), &mut self.unwritten);
        out.extend([0; HEADER_BYTES]);
        wire::put_bytes(out, 1, host.as_bytes());
        wire::put_header(out, 2, delivery.encoded_len());
        let _ = delivery.encode(out);
        let (header, body) = out[start..].split_at_mut(HEADER_BYTES);
        header.copy_from_slice([body.len() as u32, crc32fast::hash(body)].map(u32::to_le_bytes).as_flattened());
        if let Some((places, sequence)) = places {
            places.insert(sequence, (self.length + start as u64, out.len() - start));
        }
        true
    }

    /// Writes all that is queued, off the async threads.
    pub(crate) async fn write(&mut self) -> io::Result<()> {
        let (file, bytes) = (self.file.clone(), std::mem::take(&mut self.unwritten));
        self.length += bytes.len() as u64;
        if bytes.is_empty() {
            return Ok(());
        }
        tokio::task::spawn_blocking(move || (&*file).write_all(&bytes)).await?
    }

    /// Syncs what has been written, and only then drops `receipts`. Writing can go on meanwhile.
    pub(crate) fn sync<R: Send + 'static>(&self, receipts: R) -> JoinHandle<io::Result<()>> {
        let file = self.file.clone();
        tokio::task::spawn_blocking(move || file.sync_data().map(|()| drop(receipts)))
    }

    /// Each worker's records in sequence, whatever their order of arrival.
    pub(crate) fn into_feeds(self) -> Vec<Feed> {
        let feeds = self.records.into_iter().map(|((host, worker), places)| {
            let (file, name) = (self.file.clone(), worker.clone());
            let read = move |sink: fleetprof_common::Sink| {
                let expected = places.keys().next_back().map_or(0, |last| last.saturating_add(1));
                let missing = expected
                    - places.into_values().filter_map(|place| read_record(&file, place)).map(&mut *sink).count() as u64;
                if missing > 0 {
                    let whose = if name.is_empty() { "its counters".into() } else { format!("worker {name}") };
                    let losses = vec![format!(
                        "{} of {whose} could not be read from a spool or the journal.",
                        phrase::count(missing, "record")
                    )];
                    sink(Record { head: StepRecord { losses, ..StepRecord::default() }, ..Record::default() });
                }
            };
            Feed { host, worker, read: Box::new(read) }
        });
        feeds.collect()
    }
}

fn read_record(file: &File, (offset, length): Place) -> Option<Record> {
    let mut frame = vec![0; length];
    file.read_exact_at(&mut frame, offset).ok()?;
    let frame = Bytes::from(frame);
    let (header, body) = frame.split_at(HEADER_BYTES);
    (header[4..] == crc32fast::hash(body).to_le_bytes()).then_some(())?;
    let Ok((2, Value::Bytes(delivery))) = wire::fields(body).last()? else { return None };
    match Delivery::decode(frame.slice_ref(delivery)).ok()?.content? {
        Content::Record(sent) => {
            let mut record = Record::decode(sent.record).ok()?;
            // An agent speaks for its own host alone.
            record.head.identity.iter_mut().for_each(|identity| identity.host.clear());
            Some(record)
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests;
