//! Keeps the alerts and the workers' steps on disk, and takes up those of an earlier aggregator.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use fleetprof_common::{lock, stats};
use fleetprof_proto::v1::{SavedAlerts, SavedSteps, SavedWorker, WorkerBeat};
use prost::Message;
use tokio::time::Instant;

use super::{Watch, job::Job, worker::Worker};

/// In the repository's root. No session's id begins with a dot.
const FOLDER: &str = ".watch";
const ALERTS: &str = "alerts.pb";
const STEPS: &str = "steps.pb";
/// Alerts are saved as they change, and steps this often, or less often so as to write no more than the next.
const LEAST_PERIOD: Duration = Duration::from_secs(5);
const BYTES_PER_SECOND: f64 = 200e3;
/// Agents get this long to connect again, and the rules this many steps to raise an alert again.
const LEAST_PATIENCE: Duration = Duration::from_secs(30);
const PATIENCE_STEPS: f64 = 4.0;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct JobWorker {
    job: String,
    host: String,
    name: String,
}

/// What an earlier aggregator knew of the workers that have not been heard from since.
pub(super) struct Inherited {
    workers: BTreeMap<JobWorker, SavedWorker>,
    since: Instant,
}

impl Inherited {
    pub(super) fn take_worker(&mut self, host: &str, beat: &WorkerBeat) -> Option<SavedWorker> {
        self.workers.remove(&JobWorker { job: beat.job.clone(), host: host.into(), name: beat.name.clone() })
    }

    pub(super) fn has_expired<'a>(&self, jobs: impl Iterator<Item = &'a Job>, now: Instant) -> bool {
        let longest_step_ns = stats::most(jobs.flat_map(Job::workers).map(Worker::typical_step_ns));
        let waited = now.duration_since(self.since);
        waited > LEAST_PATIENCE && waited.as_nanos() as f64 > PATIENCE_STEPS * longest_step_ns
    }
}

impl Watch {
    pub(super) fn inherit(&self, alerts: SavedAlerts, steps: SavedSteps, now: Instant) {
        let keyed = |worker: SavedWorker| {
            (JobWorker { job: worker.job.clone(), host: worker.host.clone(), name: worker.name.clone() }, worker)
        };
        let mut state = lock(&self.state);
        state.alerts.restore(alerts.alerts);
        state.inherited = Some(Inherited { workers: steps.workers.into_iter().map(keyed).collect(), since: now });
    }

    pub(super) fn saved_steps(&self) -> SavedSteps {
        let state = lock(&self.state);
        let stepping = state.jobs.values().flat_map(Job::workers).filter(|worker| !worker.history.is_empty());
        let unheard = state.inherited.iter().flat_map(|inherited| inherited.workers.values().cloned());
        SavedSteps { workers: stepping.map(Worker::saved).chain(unheard).collect() }
    }
}

pub(crate) struct SavedWatch {
    folder: PathBuf,
}

impl SavedWatch {
    /// Gives `watch` what is saved under `root`.
    pub(crate) fn open(root: &Path, watch: &Watch) -> Self {
        let saved = Self { folder: root.join(FOLDER) };
        watch.inherit(saved.read(ALERTS), saved.read(STEPS), Instant::now());
        saved
    }

    /// Never returns.
    pub(crate) async fn keep_saving(&self, watch: &Watch) {
        let (_, mut changes) = watch.follow();
        let mut steps_are_due = Instant::now() + LEAST_PERIOD;
        loop {
            tokio::select! {
                _ = changes.recv() => {
                    // One write covers all the changes so far.
                    changes = changes.resubscribe();
                    self.write(ALERTS, SavedAlerts { alerts: watch.alerts() }).await;
                }
                () = tokio::time::sleep_until(steps_are_due) => {
                    let bytes = self.save(watch).await;
                    let period = Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND);
                    steps_are_due = Instant::now() + period.max(LEAST_PERIOD);
                }
            }
        }
    }

    /// Returns the bytes written.
    pub(crate) async fn save(&self, watch: &Watch) -> usize {
        self.write(ALERTS, SavedAlerts { alerts: watch.alerts() }).await + self.write(STEPS, watch.saved_steps()).await
    }

    fn read<M: Message + Default>(&self, name: &str) -> M {
        let path = self.folder.join(name);
        match fs::read(&path).and_then(|bytes| Ok(M::decode(&*bytes)?)) {
            Ok(saved) => saved,
            Err(error) if error.kind() == io::ErrorKind::NotFound => M::default(),
            Err(error) => {
                tracing::warn!("{} cannot be read, so the watch starts without it: {error}", path.display());
                M::default()
            }
        }
    }

    /// A reader finds the old content or the new, never a part. With nothing to keep there is no file.
    async fn write(&self, name: &str, message: impl Message) -> usize {
        let path = self.folder.join(name);
        let bytes = message.encode_to_vec();
        if bytes.is_empty() {
            let _ = tokio::fs::remove_file(path).await;
            return 0;
        }
        let draft = path.with_extension("partial");
        let written = async {
            tokio::fs::create_dir_all(&self.folder).await?;
            tokio::fs::write(&draft, &bytes).await?;
            tokio::fs::rename(&draft, &path).await
        };
        if let Err(error) = written.await {
            tracing::warn!("cannot write {}, so a restart would lose it: {error}", path.display());
        }
        bytes.len()
    }
}
