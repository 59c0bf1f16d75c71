//! Deliveries on disk, one file each, until the aggregator has acknowledged them.

use std::{collections::BTreeMap, fs, io, path::PathBuf, sync::Mutex, time::Duration};

use bytes::Bytes;
use fleetprof_common::{caveat::DropCause, lock};
use fleetprof_proto::v1::Delivery;
use prost::Message;
use tokio::sync::Notify;

/// Past the limit, or with the disk full, this much more may wait in memory, for what must not be dropped.
const RESERVE_BYTES: u64 = 32 << 20;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Need {
    Droppable,
    Essential,
    /// A session's few small messages, without which its losses would never be told.
    Control,
}

pub(crate) struct Spool {
    folder: PathBuf,
    limit: u64,
    queue: Mutex<Queue>,
    pushed: Notify,
}

#[derive(Default)]
struct Queue {
    entries: BTreeMap<u64, Entry>,
    last_serial: u64,
    disk_bytes: u64,
    memory_bytes: u64,
}

#[derive(Clone)]
enum Entry {
    File { bytes: u64 },
    Memory(Bytes),
}

impl Spool {
    /// Takes over what an earlier process left.
    pub(crate) fn open(folder: PathBuf, limit: u64) -> io::Result<Self> {
        fs::create_dir_all(&folder)?;
        let mut queue = Queue::default();
        for file in fs::read_dir(&folder)? {
            let file = file?;
            if let Some(serial) = file.file_name().to_str().and_then(|name| name.parse().ok()) {
                let bytes = file.metadata()?.len();
                queue.entries.insert(serial, Entry::File { bytes });
                queue.disk_bytes += bytes;
                queue.last_serial = queue.last_serial.max(serial);
            }
        }
        Ok(Self { folder, limit, queue: Mutex::new(queue), pushed: Notify::new() })
    }

    fn path(&self, serial: u64) -> PathBuf {
        self.folder.join(format!("{serial:012}"))
    }

    /// Whether a source that can wait should go on. Half is left for those that cannot.
    pub(crate) fn has_room(&self) -> bool {
        lock(&self.queue).disk_bytes < self.limit / 2
    }

    pub(crate) fn is_all_on_disk(&self) -> bool {
        lock(&self.queue).memory_bytes == 0
    }

    pub(crate) fn push(&self, delivery: Delivery, need: Need) -> Result<(), DropCause> {
        let encoded = delivery.encode_to_vec();
        let bytes = encoded.len() as u64;
        let mut queue = lock(&self.queue);
        let serial = queue.last_serial + 1;
        let written = if queue.disk_bytes + bytes > self.limit {
            Err(DropCause::SpoolFull { megabytes: self.limit >> 20 })
        } else {
            fs::write(self.path(serial), &encoded).map_err(|error| {
                let _ = fs::remove_file(self.path(serial));
                DropCause::SpoolUnwritable { folder: self.folder.display().to_string(), error: error.to_string() }
            })
        };
        let entry = match (written, need) {
            (Ok(()), _) => Entry::File { bytes },
            (Err(why), Need::Droppable) => return Err(why),
            (Err(why), Need::Essential) if queue.memory_bytes + bytes > RESERVE_BYTES => return Err(why),
            (Err(_), _) => Entry::Memory(encoded.into()),
        };
        *(if matches!(entry, Entry::File { .. }) { &mut queue.disk_bytes } else { &mut queue.memory_bytes }) += bytes;
        queue.entries.insert(serial, entry);
        queue.last_serial = serial;
        self.pushed.notify_waiters();
        Ok(())
    }

    /// Waits for the first delivery after `serial`.
    pub(crate) async fn next_after(&self, mut serial: u64) -> Delivery {
        loop {
            let pushed = self.pushed.notified();
            let next =
                lock(&self.queue).entries.range(serial + 1..).next().map(|(&serial, entry)| (serial, entry.clone()));
            let Some((found, entry)) = next else {
                pushed.await;
                continue;
            };
            serial = found;
            let bytes = match entry {
                Entry::Memory(bytes) => Ok(bytes),
                Entry::File { .. } => tokio::fs::read(self.path(serial)).await.map(Bytes::from),
            };
            match bytes.and_then(|bytes| Ok(Delivery::decode(bytes)?)) {
                Ok(delivery) => return Delivery { serial, ..delivery },
                // The aggregator sees the gap in the sequence numbers, and reports it with the session.
                Err(error) => tracing::warn!("skipped {}: {error}", self.path(serial).display()),
            }
        }
    }

    /// Waits until all is acknowledged, or nothing has been for `patience`.
    pub(crate) async fn drained(&self, patience: Duration) {
        let oldest = || lock(&self.queue).entries.keys().next().copied();
        while let Some(serial) = oldest() {
            let acknowledged = async {
                while oldest() == Some(serial) {
                    tokio::time::sleep(Duration::from_millis(10)).await;
                }
            };
            if tokio::time::timeout(patience, acknowledged).await.is_err() {
                return;
            }
        }
    }

    pub(crate) fn acknowledge(&self, serial: u64) {
        let mut queue = lock(&self.queue);
        let waiting = queue.entries.split_off(&serial.saturating_add(1));
        for (serial, entry) in std::mem::replace(&mut queue.entries, waiting) {
            match entry {
                Entry::Memory(bytes) => queue.memory_bytes -= bytes.len() as u64,
                Entry::File { bytes } => {
                    queue.disk_bytes -= bytes;
                    let _ = fs::remove_file(self.path(serial));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn delivery(name: &str, bytes: usize) -> Delivery {
        Delivery { session: name.repeat(bytes), ..Delivery::default() }
    }

    #[tokio::test]
    async fn it_is_bounded_and_what_was_not_acknowledged_outlives_the_process() {
        let folder = tempfile::tempdir().unwrap();
        let spool = Spool::open(folder.path().into(), 250).unwrap();
        spool.push(delivery("a", 100), Need::Droppable).unwrap();
        spool.push(delivery("b", 100), Need::Droppable).unwrap();
        assert!(matches!(spool.push(delivery("c", 100), Need::Droppable), Err(DropCause::SpoolFull { .. })));
        spool.push(delivery("d", 100), Need::Essential).unwrap();
        assert!(spool.push(delivery("e", RESERVE_BYTES as usize), Need::Essential).is_err());
        assert!(spool.next_after(2).await.session.starts_with('d'));
        spool.acknowledge(1);

        let reopened = Spool::open(folder.path().into(), 250).unwrap();
        assert_eq!(reopened.next_after(0).await, Delivery { serial: 2, ..delivery("b", 100) });
    }
}
