//! The task that owns one session, from its creation to its folder.

use std::{collections::BTreeMap, fs::File, io, path::PathBuf, sync::Arc, time::Duration};

use fleetprof_common::{Error, Hang, SERVICE_PORTS, Summary, now_ns, store::Manifest};
use fleetprof_proto::{
    tensorflow::{
        ProfileOptions,
        profile_options::{AdvancedConfigValue, advanced_config_value::Value},
    },
    v1::{SessionState, StartTracing, StopTracing, session_state::Phase, to_agent::Message as Command},
};
use tokio::{
    sync::{mpsc, oneshot, watch},
    task::JoinHandle,
    time::{Instant, sleep_until},
};

use super::{
    Event,
    direct::Direct,
    hang,
    member::{Member, is_bystander},
    roster::Roster,
    schedule::Schedule,
};
use crate::{
    Shared,
    journal::Journal,
    merge::{Merge, Progress},
    repository::stored_state,
    watch::Progress as JobProgress,
};

/// How long hosts get to hand over after a stop.
const DRAIN: Duration = Duration::from_secs(5);
const TICK: Duration = Duration::from_millis(50);
/// Deliveries that wait are journalled with one write.
const BATCH: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Stage {
    Collecting,
    /// Told to stop so as to be done by the deadline.
    WindingUp,
    Draining {
        until: Instant,
    },
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Ending {
    Finished,
    Stopped,
    Deadline,
}

pub(super) struct Session {
    shared: Arc<Shared>,
    id: String,
    pub(super) token: String,
    folder: PathBuf,
    schedule: Schedule,
    members: BTreeMap<String, Member>,
    caveats: Vec<String>,
    journal: Journal,
    /// Each stands for a delivery that is written but not yet synced, and acknowledges it when dropped.
    unsynced: Vec<oneshot::Sender<()>>,
    stage: Stage,
    /// The hang for which the session was ended early.
    hang: Option<Hang>,
    stop_direct: watch::Sender<bool>,
    pub(super) state: watch::Sender<SessionState>,
}

/// Timers run on the monotonic clock, so setting the wall clock in mid-session moves no deadline.
fn instant_of(unix_ns: i64) -> Instant {
    Instant::now() + Duration::from_nanos((unix_ns - now_ns()).max(0) as u64)
}

impl Session {
    pub(super) fn new(
        shared: Arc<Shared>,
        id: String,
        folder: PathBuf,
        schedule: Schedule,
        roster: Roster,
        journal: Journal,
    ) -> Self {
        let (created_ns, start_ns, path) = (schedule.created_ns, schedule.start_ns, folder.display().to_string());
        let state = watch::Sender::new(SessionState {
            session_id: id.clone(),
            created_ns,
            start_ns,
            path,
            ..SessionState::default()
        });
        let (token, Roster { members, caveats }) = (format!("{id}/{}", now_ns()), roster);
        let session = Self {
            shared,
            id,
            token,
            folder,
            schedule,
            members,
            caveats,
            journal,
            unsynced: Vec::new(),
            stage: Stage::Collecting,
            hang: None,
            stop_direct: watch::Sender::new(false),
            state,
        };
        session.publish(Phase::Waiting);
        session
    }

    pub(super) fn claim_hosts(&self, events: &mpsc::Sender<Event>) {
        for (host, member) in self.members.iter().filter(|(_, member)| !member.is_finished()) {
            if member.is_direct() {
                let (host, addresses, options) =
                    (host.clone(), member.addresses.clone(), self.schedule.options.clone());
                let (start, stop) = (instant_of(self.schedule.start_ns), self.stop_direct.subscribe());
                tokio::spawn(Direct { host, addresses, options, start, stop, events: events.clone() }.run());
                continue;
            }
            if let Some(mut agent) = self.shared.fleet.0.get_mut(host) {
                agent.session = Some(self.id.clone());
            }
            self.instruct(host, member);
        }
    }

    fn instruct(&self, host: &str, member: &Member) {
        let start_timestamp_ns = self.schedule.start_ns.saturating_add(member.offset.ns).max(1) as u64;
        let mut options = ProfileOptions { start_timestamp_ns, ..self.schedule.options.clone() };
        let ports: Vec<&str> = member.addresses.iter().filter_map(|address| address.rsplit(':').next()).collect();
        options
            .advanced_configuration
            .insert(SERVICE_PORTS.into(), AdvancedConfigValue { value: Some(Value::StringValue(ports.join(","))) });
        let options = Some(options);
        self.shared.fleet.command(host, Command::Start(StartTracing { session: self.token.clone(), options }));
        if member.told_to_stop {
            self.shared.fleet.command(host, Command::Stop(StopTracing { session: self.token.clone(), closed: false }));
        }
    }

    fn stop_hosts(&mut self, cut_short: bool) {
        self.stop_direct.send_replace(true);
        for (host, member) in
            self.members.iter_mut().filter(|(_, member)| !member.is_finished() && !member.told_to_stop)
        {
            (member.told_to_stop, member.cut_short) = (true, cut_short);
            self.shared.fleet.command(host, Command::Stop(StopTracing { session: self.token.clone(), closed: false }));
        }
    }

    fn publish(&self, phase: Phase) {
        let progress =
            |(host, member): (&String, &Member)| member.progress(host, self.shared.fleet.0.get(host).as_deref());
        let hosts: Vec<_> = self.members.iter().map(progress).collect();
        self.state.send_if_modified(|state| {
            let changed = state.phase() != phase || state.hosts != hosts;
            (state.phase, state.hosts) = (phase.into(), hosts);
            changed
        });
    }

    pub(super) async fn run(mut self, mut inbox: mpsc::Receiver<Event>) {
        tracing::info!("session {} begins on {}", self.id, fleetprof_common::phrase::count(self.members.len(), "host"));
        let ending = self.collect(&mut inbox).await;
        drop(inbox);
        // The merge need not wait for the disk.
        drop(self.journal.sync(std::mem::take(&mut self.unsynced)));
        for host in self.members.keys() {
            if let Some(mut agent) = self.shared.fleet.0.get_mut(host) {
                agent.session.take_if(|id| *id == self.id);
            }
            self.shared.fleet.command(host, Command::Stop(StopTracing { session: self.token.clone(), closed: true }));
        }
        self.publish(Phase::Merging);
        if matches!(ending, Ok(Ending::Finished)) {
            let patience = Instant::now() + self.shared.watch.patience();
            let until = self.schedule.deadline_ns.map_or(patience, |deadline| instant_of(deadline).min(patience));
            hang::await_certainty(|| self.job_progress(), until).await;
        }
        let (shared, id, state, folder) =
            (self.shared.clone(), self.id.clone(), self.state.clone(), self.folder.clone());
        let journal = self.journal.path.clone();
        let stored = match ending {
            Ok(ending) => self.store(ending).await,
            Err(error) => Err(Error::writing(&journal)(error).to_string()),
        };
        shared.totals.count(stored.as_ref().ok().map(|manifest| &manifest.summary));
        match stored {
            Ok(manifest) => {
                tracing::info!("session {id} is stored in {}", folder.display());
                state.send_replace(stored_state(&manifest, &folder));
                // Syncing takes longer than merging, and until it is done the journal still holds everything.
                let retire = move || sync_folder(&folder).and_then(|()| std::fs::remove_file(journal));
                if let Ok(Err(error)) = tokio::task::spawn_blocking(retire).await {
                    tracing::warn!("session {id} keeps its journal: {error}");
                }
            }
            Err(error) => {
                tracing::error!("session {id} failed: {error}");
                state.send_modify(|state| (state.phase, state.error) = (Phase::Failed.into(), error));
            }
        }
        shared.sessions.open.remove(&id);
    }

    async fn collect(&mut self, inbox: &mut mpsc::Receiver<Event>) -> io::Result<Ending> {
        let start = instant_of(self.schedule.start_ns);
        let (deadline, wind_up) =
            (self.schedule.deadline_ns.map(instant_of), self.schedule.wind_up_ns().map(instant_of));
        let counts_steps = self.schedule.plan.steps.is_some() || self.schedule.plan.start_step.is_some();
        let (mut events, mut tick) = (Vec::new(), Instant::now());
        let mut syncing: Option<JoinHandle<io::Result<()>>> = None;
        loop {
            tokio::select! {
                _ = inbox.recv_many(&mut events, BATCH) => self.handle(&mut events).await?,
                () = sleep_until(deadline.map_or(tick, |deadline| deadline.min(tick))) => {}
            }
            let (now, all_finished) = (Instant::now(), self.members.values().all(Member::is_finished));
            match self.stage {
                Stage::Collecting if all_finished => return Ok(Ending::Finished),
                Stage::Draining { until } if all_finished || now >= until => return Ok(Ending::Stopped),
                _ if deadline.is_some_and(|deadline| now >= deadline) => return Ok(Ending::Deadline),
                Stage::Collecting if wind_up.is_some_and(|wind_up| now >= wind_up) => {
                    self.stage = Stage::WindingUp;
                    self.stop_hosts(counts_steps);
                }
                _ => {}
            }
            if now >= tick {
                tick = now + TICK;
                if let Some(synced) = syncing.take_if(|syncing| syncing.is_finished()) {
                    synced.await??;
                }
                if syncing.is_none() && !self.unsynced.is_empty() {
                    syncing = Some(self.journal.sync(std::mem::take(&mut self.unsynced)));
                }
                if counts_steps && self.only_bystanders_remain() {
                    self.stop_hosts(false);
                }
                if self.stage == Stage::Collecting
                    && let JobProgress::Hung(hang) = self.job_progress()
                    && hang::ends_session(&hang, &self.schedule, now_ns())
                {
                    (self.stage, self.hang) = (Stage::Draining { until: now + DRAIN }, Some(hang));
                    self.stop_hosts(counts_steps);
                }
                let tracing = if now < start { Phase::Waiting } else { Phase::Tracing };
                self.publish(if self.stage == Stage::Collecting { tracing } else { Phase::Draining });
            }
        }
    }

    fn job_progress(&self) -> JobProgress {
        self.shared.watch.progress(self.schedule.plan.job.as_deref(), self.members.keys())
    }

    fn only_bystanders_remain(&self) -> bool {
        let stands_by = |host: &String| self.shared.fleet.0.get(host).is_some_and(|agent| is_bystander(&agent));
        self.members.values().any(|member| member.is_finished() && member.has_events())
            && self
                .members
                .iter()
                .all(|(host, member)| member.is_finished() || (member.addresses.is_empty() && stands_by(host)))
    }

    async fn handle(&mut self, events: &mut Vec<Event>) -> io::Result<()> {
        for event in events.drain(..) {
            match event {
                Event::Delivery { host, delivery, stored } => {
                    self.unsynced.push(stored);
                    if let Some(member) = self.members.get_mut(&host).filter(|member| !member.is_finished())
                        && self.journal.add(&host, &delivery)
                    {
                        delivery.content.into_iter().for_each(|content| member.take(content));
                    }
                }
                Event::Reconnected(host) => {
                    let agent_id = self.shared.fleet.0.get(&host).map(|agent| agent.id.clone());
                    match self.members.get_mut(&host).filter(|member| !member.is_finished()) {
                        Some(member) if Some(&member.agent_id) != agent_id.as_ref() => {
                            member.give_up("Its agent was replaced in mid-session by one with another state folder.")
                        }
                        Some(_) => self.instruct(&host, &self.members[&host]),
                        None => {}
                    }
                }
                Event::Stop if matches!(self.stage, Stage::Draining { .. }) => {}
                Event::Stop => {
                    self.stage = Stage::Draining { until: Instant::now() + DRAIN };
                    self.stop_hosts(false);
                }
            }
        }
        self.journal.write().await
    }

    async fn store(mut self, ending: Ending) -> Result<Manifest, String> {
        let (ended_by, when) = match ending {
            _ if self.hang.is_some() => ("hang", "the job hung"),
            Ending::Finished => ("finished", "the session ended"),
            Ending::Stopped => ("stopped", "the session was stopped"),
            Ending::Deadline => ("max_session_duration_ms", "max_session_duration_ms ran out"),
        };
        let progress = self.hang.take().map_or_else(|| self.job_progress(), JobProgress::Hung);
        let Self { shared, id, folder, schedule, members, mut caveats, journal, .. } = self;
        let host = |(name, member): (String, Member)| {
            let agent = shared.fleet.0.get(&name);
            member.into_host(name, agent.as_deref(), schedule.start_ns, when, &mut caveats)
        };
        let hosts = members.into_iter().map(host).collect();
        let (mut summary, manifest) =
            (Summary { hosts, caveats, ..Summary::default() }, Manifest::new(id, Some(schedule.stored(now_ns(), ended_by))));
        hang::note(progress, &mut summary);
        schedule.plan.share.iter().for_each(|share| share.mark(&mut summary));
        let (feeds, profile_pb_bytes) = (journal.into_feeds(), shared.profile_pb_bytes);
        let merge = move || {
            Merge { folder: &folder, manifest, summary, feeds, profile_pb_bytes, progress: &Progress::default() }.run()
        };
        tokio::task::spawn_blocking(merge).await.map_err(|error| error.to_string())?.map_err(|error| error.to_string())
    }
}

fn sync_folder(folder: &std::path::Path) -> io::Result<()> {
    walkdir::WalkDir::new(folder)
        .contents_first(true)
        .into_iter()
        .try_for_each(|entry| File::open(entry?.path())?.sync_all())
}
