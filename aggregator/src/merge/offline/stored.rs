//! Session folders and `profile.pb` files as inputs to a merge.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use fleetprof_collector::files::{HostSource, SavedProfile, ShownPaths, UnusableFile};
use fleetprof_common::{
    Counter, Feed, Hang, Host, HostStatus, HostTime, Record, Sink, StalledWorker, Summary, WorkerId, caveat::FileCaveat,
};
use fleetprof_files::Result;
use fleetprof_proto::v1::{CounterSample, StepRecord, WorkerIdentity};
use fleetprof_store::Profile;

use super::replay::{Changes, Replay};

#[derive(Default)]
pub(super) struct StoredInputs {
    pub(super) feeds: Vec<Feed>,
    pub(super) notes: Vec<FileCaveat>,
    pub(super) unusable: Vec<UnusableFile>,
    /// All but its hosts.
    summary: Summary,
    hosts: BTreeMap<String, Host>,
    /// The steps that the profiles so far have given, by host and worker. A step is its number and its start.
    known_steps: BTreeMap<(String, String), BTreeSet<(i64, HostTime)>>,
}

impl StoredInputs {
    pub(super) fn open(mut saved: Vec<SavedProfile>, shown: &ShownPaths) -> Self {
        let mut inputs = Self::default();
        // A session folder holds more than a profile.pb made from it, so it is the one to keep.
        saved.sort_by_key(|saved| !saved.path.is_dir());
        for saved in saved {
            if let Err(error) = inputs.add(&saved, shown) {
                let host_is_guess = saved.host_source != HostSource::Given;
                inputs.unusable.push(UnusableFile { host: saved.host, host_is_guess, loss: shown.loss(error) });
            }
        }
        inputs
    }

    pub(super) fn has_host(&self, name: &str) -> bool {
        self.hosts.contains_key(name)
    }

    pub(super) fn host_named(&mut self, name: &str) -> &mut Host {
        self.hosts.entry(name.into()).or_insert_with(|| Host { name: name.into(), ..Host::default() })
    }

    pub(super) fn into_summary(self) -> Summary {
        Summary { hosts: self.hosts.into_values().collect(), ..self.summary }
    }

    fn add(&mut self, saved: &SavedProfile, shown: &ShownPaths) -> Result<()> {
        let profile = Arc::new(fleetprof_tfprof::open(&saved.path)?);
        let counters = profile.counters()?;
        let path = shown.of(&saved.path);
        let mut is_renamed = match saved.host_source {
            HostSource::Given => true,
            HostSource::Subfolder => !profile.names_its_hosts(),
            HostSource::Guess => false,
        };
        if is_renamed && profile.summary.hosts.len() > 1 {
            self.notes.push(FileCaveat::SeveralHosts { path: path.clone() });
            is_renamed = false;
        }
        let new_name = |own: &str| if is_renamed { saved.host.clone() } else { own.into() };

        self.summary.caveats.extend(profile.summary.caveats.iter().cloned());
        self.summary.join_shares(&profile.summary);
        if let Some(hang) = &profile.summary.hang {
            join_hang(self.summary.hang.get_or_insert_default(), hang, new_name);
        }
        profile.summary.hosts.iter().for_each(|host| self.add_host(host, new_name(&host.name)));
        for samples in counters.chunk_by(|a, b| a.host == b.host) {
            self.feeds.push(counter_feed(samples, new_name(&samples[0].host)));
        }
        for worker in profile.worker_ids() {
            let host = new_name(&profile.host_of(worker).name);
            if self.brings_new_steps(&profile, worker, &host) {
                self.feeds.push(worker_feed(profile.clone(), worker, host, shown.clone()));
            } else {
                self.notes.push(FileCaveat::RepeatedWorker { path: path.clone(), host });
            }
        }
        Ok(())
    }

    /// Keeps what is known of the host apart from its records. The first profile gives its clock.
    fn add_host(&mut self, host: &Host, name: String) {
        let idle_reasons = if host.status == HostStatus::Idle { host.idle_reasons.clone() } else { Vec::new() };
        let facts = Host { name: name.clone(), idle_reasons, losses: Vec::new(), workers: Vec::new(), ..host.clone() };
        let known = self.hosts.entry(name).or_insert(facts);
        for loss in &host.losses {
            if !known.losses.contains(loss) {
                known.losses.push(loss.clone());
            }
        }
    }

    /// False for a worker in a copy of a session, or in an export of some of its steps.
    fn brings_new_steps(&mut self, profile: &Profile, worker: WorkerId, host: &str) -> bool {
        let key = (host.to_owned(), profile.info(worker).name.clone());
        let is_new_worker = !self.known_steps.contains_key(&key);
        let known = self.known_steps.entry(key).or_default();
        let known_before = known.len();
        known.extend(profile.workers[worker].steps.iter().map(|step| (step.local_number, step.start)));
        is_new_worker || known.len() > known_before
    }
}

/// The result does not depend on the order in which hangs are added.
fn join_hang(hang: &mut Hang, added: &Hang, new_name: impl Fn(&str) -> String) {
    hang.stalled_ns = hang.stalled_ns.max(added.stalled_ns);
    hang.workers.extend(added.workers.iter().map(|it| StalledWorker { host: new_name(&it.host), ..it.clone() }));
    hang.workers.sort_by_cached_key(|it| (it.rank, it.host.clone(), it.worker.clone(), !it.blamed, it.reason.clone()));
    hang.workers.dedup_by(|a, b| a.host == b.host && a.worker == b.worker);
}

fn counter_feed(samples: &[Counter], host: String) -> Feed {
    let sent = |sample: &Counter| CounterSample {
        time_ns: sample.time.unix_ns(),
        device: sample.device.clone(),
        name: sample.name.clone(),
        value: sample.value,
    };
    let head = StepRecord { counters: samples.iter().map(sent).collect(), ..StepRecord::default() };
    Feed { host, worker: String::new(), read: Box::new(|sink| sink(Record { head, ..Record::default() })) }
}

fn worker_feed(profile: Arc<Profile>, worker: WorkerId, host: String, shown: ShownPaths) -> Feed {
    let info = profile.info(worker);
    let name = info.name.clone();
    let identity = WorkerIdentity {
        rank: info.rank,
        world_size: info.world_size,
        job: info.job.clone(),
        task: info.task.clone(),
        command: info.command.clone(),
        framework: info.framework.clone(),
        framework_version: info.framework_version.clone(),
        ..WorkerIdentity::default()
    };
    let read = move |sink: Sink| {
        let mut replay = Replay::new(&profile, identity);
        if let Err(error) = replay.add(worker, Changes::NONE, sink) {
            replay.lose(shown.loss(error));
        }
        replay.finish(sink);
    };
    Feed { host, worker: name, read: Box::new(read) }
}
