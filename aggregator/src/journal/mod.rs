//! A session on disk until its folder is whole. Nothing is acknowledged before it is here, the merge reads from here,
//! and so does the next aggregator if this one dies.

mod feeds;
mod frame;

use std::{
    collections::BTreeMap,
    fs::{File, TryLockError},
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
};

pub(crate) use feeds::Bookmarks;
use fleetprof_proto::v1::{Delivery, WorkerRecord, delivery::Content};
pub(crate) use frame::Entry;
use tokio::{sync::oneshot, task::JoinHandle};

pub(crate) const JOURNAL: &str = "journal";

/// Told once its delivery is synced. To drop it says that the delivery is not kept.
pub(crate) type Receipt = oneshot::Sender<()>;

#[derive(Clone, Copy)]
struct Place {
    offset: u64,
    bytes: u32,
    /// Of the record alone, to tell a repeat from another record under its number.
    crc: u32,
}

/// One attempt's records of a worker, by sequence number.
type Places = BTreeMap<u64, Place>;
/// By attempt. Each agent process that has the session makes one.
type Attempts = BTreeMap<u32, Places>;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Novelty {
    New,
    Repeat,
    Conflict,
}

pub(crate) struct Journal {
    pub(crate) path: PathBuf,
    /// Locked, so that no other aggregator takes the session over.
    file: Arc<File>,
    written: u64,
    unwritten: Vec<u8>,
    /// By host and worker.
    records: BTreeMap<String, BTreeMap<String, Attempts>>,
}

impl Journal {
    fn of(path: PathBuf, file: File) -> Self {
        Self { path, file: Arc::new(file), written: 0, unwritten: Vec::new(), records: BTreeMap::new() }
    }

    pub(crate) fn create(folder: &Path, first_note: &[u8]) -> io::Result<Self> {
        let (path, mut first) = (folder.join(JOURNAL), Vec::new());
        let file = File::options().read(true).write(true).create_new(true).open(&path)?;
        // Some network file systems have no locks.
        let _ = file.lock();
        frame::put_note(&mut first, first_note);
        file.write_all_at(&first, 0)?;
        Ok(Self { written: first.len() as u64, ..Self::of(path, file) })
    }

    /// None if a living aggregator has it. [`Self::replay`] must follow.
    pub(crate) fn reopen(folder: &Path) -> io::Result<Option<Self>> {
        let path = folder.join(JOURNAL);
        let file = File::options().read(true).write(true).open(&path)?;
        Ok((!matches!(file.try_lock(), Err(TryLockError::WouldBlock))).then(|| Self::of(path, file)))
    }

    /// The next intact entry. At the end it cuts off the frame that a crash left half written.
    pub(crate) fn replay(&mut self) -> io::Result<Option<Entry>> {
        loop {
            let offset = self.written;
            let (entry, next) = match frame::read(&self.file, offset) {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                    return self.file.set_len(offset).map(|()| None);
                }
                frame => frame?,
            };
            self.written = next;
            if let Some(Entry::Delivery(host, Delivery { content: Some(Content::Record(record)), .. })) = &entry {
                self.index(host, record, offset);
            }
            if entry.is_some() {
                return Ok(entry);
            }
        }
    }

    fn index(&mut self, host: &str, record: &WorkerRecord, offset: u64) {
        let attempts = self.records.entry(host.into()).or_default().entry(record.worker.clone()).or_default();
        let places = attempts.entry(record.attempt).or_default();
        let place = Place { offset, bytes: record.record.len() as u32, crc: crc32fast::hash(&record.record) };
        places.entry(record.sequence).or_insert(place);
    }

    pub(crate) fn novelty(&self, host: &str, delivery: &Delivery) -> Novelty {
        let Some(Content::Record(record)) = &delivery.content else { return Novelty::New };
        let attempts = self.records.get(host).and_then(|workers| workers.get(&record.worker));
        match attempts.and_then(|attempts| attempts.get(&record.attempt)?.get(&record.sequence)) {
            None => Novelty::New,
            Some(place) if place.crc == crc32fast::hash(&record.record) => Novelty::Repeat,
            Some(_) => Novelty::Conflict,
        }
    }

    /// How many workers the host would have with this one, apart from the nameless one of its counters.
    pub(crate) fn workers_with(&self, host: &str, worker: &str) -> usize {
        let Some(workers) = self.records.get(host) else { return usize::from(!worker.is_empty()) };
        workers.len() - usize::from(workers.contains_key(""))
            + usize::from(!worker.is_empty() && !workers.contains_key(worker))
    }

    /// Queues the delivery for the next [`Self::write`].
    pub(crate) fn add(&mut self, host: &str, delivery: &Delivery) {
        if let Some(Content::Record(record)) = &delivery.content {
            self.index(host, record, self.written + self.unwritten.len() as u64);
        }
        frame::put_delivery(&mut self.unwritten, host, delivery);
    }

    pub(crate) fn add_note(&mut self, note: &[u8]) {
        frame::put_note(&mut self.unwritten, note);
    }

    pub(crate) fn is_written(&self) -> bool {
        self.unwritten.is_empty()
    }

    /// Writes what is queued, off the async threads. After a failure the rest stays queued.
    pub(crate) async fn write(&mut self) -> io::Result<()> {
        while !self.is_written() {
            let (file, bytes, offset) = (self.file.clone(), std::mem::take(&mut self.unwritten), self.written);
            let count;
            (count, self.unwritten) =
                tokio::task::spawn_blocking(move || (file.write_at(&bytes, offset), bytes)).await?;
            let count =
                count.and_then(|count| if count == 0 { Err(io::ErrorKind::WriteZero.into()) } else { Ok(count) })?;
            self.written += count as u64;
            self.unwritten = self.unwritten.split_off(count);
        }
        Ok(())
    }

    /// Syncs what has been written, and only then answers `receipts`. Writing can go on meanwhile.
    /// `with_name` also syncs the two folders above it, which is needed once.
    pub(crate) fn sync(&self, receipts: Vec<Receipt>, with_name: bool) -> JoinHandle<io::Result<()>> {
        let (file, path) = (self.file.clone(), self.path.clone());
        tokio::task::spawn_blocking(move || {
            file.sync_data()?;
            for folder in path.ancestors().skip(1).take(if with_name { 2 } else { 0 }) {
                // Not every file system syncs a folder.
                let _ = File::open(folder).and_then(|folder| folder.sync_all());
            }
            for receipt in receipts {
                let _ = receipt.send(());
            }
            Ok(())
        })
    }
}

#[cfg(test)]
mod tests;
