//! The task that owns one session, from its creation to its folder.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use fleetprof_common::{
    Caveat, Hang, SERVICE_PORTS, Summary,
    caveat::{SessionCaveat, SessionEnding},
    now_ns, phrase,
};
use fleetprof_proto::{
    tensorflow::{
        ProfileOptions,
        profile_options::{AdvancedConfigValue, advanced_config_value::Value},
    },
    v1::{SessionState, StopTracing, session_state::Phase, to_agent::Message as Command},
};
use fleetprof_store::{Manifest, Profile};
use tokio::{
    sync::{OwnedSemaphorePermit, mpsc, watch},
    time::Instant,
};

use super::{
    Event, Handle,
    direct::Direct,
    hang,
    head_start::HeadStart,
    member::Member,
    note::{Note, Opening, Stop},
    schedule::Schedule,
};
use crate::{
    Shared,
    fleet::Claim,
    journal::{Journal, Receipt},
    watch::Progress as JobProgress,
};

/// How long hosts get to answer a stop. One whose trace is on its way gets longer.
const DRAIN: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Stage {
    Collecting,
    /// Told to stop so as to be done by the deadline.
    WindingUp,
    Draining {
        until: Instant,
    },
}

pub(super) struct Session {
    pub(super) shared: Arc<Shared>,
    pub(super) id: String,
    pub(super) token: String,
    pub(super) folder: PathBuf,
    pub(super) schedule: Schedule,
    pub(super) members: BTreeMap<String, Member>,
    pub(super) caveats: Vec<Caveat>,
    pub(super) journal: Journal,
    pub(super) head_start: HeadStart,
    /// The memory that deliveries hold until they are written.
    pub(super) unwritten: Vec<OwnedSemaphorePermit>,
    pub(super) unsynced: Vec<Receipt>,
    pub(super) stage: Stage,
    /// Before this, no limit of time ends it while a host is unfinished.
    pub(super) grace: Instant,
    /// The hang for which the session was ended early.
    pub(super) hang: Option<Hang>,
    steps_ceased: bool,
    stop_direct: watch::Sender<bool>,
    pub(super) state: watch::Sender<SessionState>,
    pub(super) merged: watch::Sender<Option<Arc<Profile>>>,
}

/// Timers run on the monotonic clock, so setting the wall clock in mid-session moves no deadline.
pub(super) fn instant_of(unix_ns: i64) -> Instant {
    Instant::now() + Duration::from_nanos((unix_ns - now_ns()).max(0) as u64)
}

impl Session {
    pub(super) fn new(
        shared: Arc<Shared>,
        id: String,
        folder: PathBuf,
        mut schedule: Schedule,
        opening: Opening,
        journal: Journal,
    ) -> Self {
        if let Some(job) = opening.only_job {
            schedule.restrict_to(job);
        }
        let state = SessionState {
            session_id: id.clone(),
            created_ns: schedule.created_ns,
            start_ns: schedule.start_ns,
            path: folder.display().to_string(),
            ..SessionState::default()
        };
        let session = Self {
            shared,
            token: format!("{id}/{}", opening.given_ns),
            id,
            head_start: HeadStart::new(&folder),
            folder,
            schedule,
            members: opening.hosts.into_iter().map(|(host, enrolment)| (host, enrolment.into())).collect(),
            caveats: opening.caveats,
            journal,
            unwritten: Vec::new(),
            unsynced: Vec::new(),
            stage: Stage::Collecting,
            grace: Instant::now(),
            hang: None,
            steps_ceased: false,
            stop_direct: watch::Sender::new(false),
            state: watch::Sender::new(state),
            merged: watch::Sender::new(None),
        };
        session.publish(Phase::Waiting);
        session
    }

    pub(super) fn claim_hosts(&self, handle: &Handle) {
        for (host, member) in self.members.iter().filter(|(_, member)| !member.is_finished()) {
            if member.is_direct() {
                let direct = Direct {
                    shared: self.shared.clone(),
                    host: host.clone(),
                    addresses: member.addresses.clone(),
                    plan: self.schedule.plan.clone(),
                    options: self.schedule.options.clone(),
                    start: instant_of(self.schedule.start_ns),
                    stop: self.stop_direct.subscribe(),
                    session: handle.clone(),
                    activities: member.direct_activities.clone(),
                };
                tokio::spawn(direct.run());
                continue;
            }
            if let Some(mut agent) = self.shared.fleet.0.get_mut(host) {
                let job = self.schedule.plan.job.clone();
                agent.claims.push(Claim { session_id: self.id.clone(), token: self.token.clone(), job });
            }
            self.instruct(host, member);
        }
    }

    pub(super) fn instruct(&self, host: &str, member: &Member) {
        let start_timestamp_ns = self.schedule.start_ns.saturating_add(member.offset.ns).max(1) as u64;
        let mut options = ProfileOptions { start_timestamp_ns, ..self.schedule.options.clone() };
        let ports: Vec<&str> = member.addresses.iter().filter_map(|address| address.rsplit(':').next()).collect();
        options
            .advanced_configuration
            .insert(SERVICE_PORTS.into(), AdvancedConfigValue { value: Some(Value::StringValue(ports.join(","))) });
        self.shared.fleet.start_tracing(host, &self.token, options);
        if member.told_to_stop {
            self.shared.fleet.command(host, Command::Stop(StopTracing { session: self.token.clone(), closed: false }));
        }
    }

    pub(super) fn stop(&mut self, stop: Stop) {
        self.journal.add_note(&Note::Stopped(stop.clone()).encode());
        self.apply(stop);
    }

    pub(super) fn apply(&mut self, Stop { cut_short, drains, hang, steps_ceased }: Stop) {
        if drains {
            self.stage = Stage::Draining { until: Instant::now() + DRAIN };
            self.hang = hang;
            self.steps_ceased = steps_ceased;
        }
        self.stop_direct.send_replace(true);
        for (host, member) in
            self.members.iter_mut().filter(|(_, member)| !member.is_finished() && !member.told_to_stop)
        {
            member.told_to_stop = true;
            member.cut_short = cut_short;
            self.shared.fleet.command(host, Command::Stop(StopTracing { session: self.token.clone(), closed: false }));
        }
    }

    pub(super) fn publish(&self, phase: Phase) {
        let progress =
            |(host, member): (&String, &Member)| member.progress(host, self.shared.fleet.0.get(host).as_deref());
        let hosts: Vec<_> = self.members.iter().map(progress).collect();
        self.state.send_if_modified(|state| {
            let changed = state.phase() != phase || state.hosts != hosts;
            state.phase = phase.into();
            state.hosts = hosts;
            changed
        });
    }

    pub(super) fn job_progress(&self) -> JobProgress {
        self.shared.watch.progress(self.schedule.plan.job.as_deref(), self.members.keys())
    }

    /// Returns the manifest as it is before the merge.
    pub(super) async fn run_until_closed(&mut self, mut inbox: mpsc::Receiver<Event>) -> Manifest {
        tracing::info!("session {} begins on {}", self.id, phrase::count(self.members.len(), "host"));
        let ending = self.collect(&mut inbox).await;
        drop(inbox);
        self.stop_direct.send_replace(true);
        self.unwritten.clear();
        let receipts = std::mem::take(&mut self.unsynced);
        if self.journal.is_written() {
            drop(self.journal.sync(receipts, false));
        }
        for host in self.members.keys() {
            if let Some(mut agent) = self.shared.fleet.0.get_mut(host) {
                agent.claims.retain(|claim| claim.token != self.token);
            }
            self.shared.fleet.command(host, Command::Stop(StopTracing { session: self.token.clone(), closed: true }));
        }
        self.publish(Phase::Merging);
        if ending == SessionEnding::Finished {
            let patience = Instant::now() + self.shared.watch.time_to_confirm_hang();
            let until = self.schedule.deadline_ns.map_or(patience, |deadline| instant_of(deadline).min(patience));
            // A session cannot be shared between threads, so the wait borrows it exclusively.
            let session = &mut *self;
            hang::await_certainty(move || session.job_progress(), until).await;
        }
        let manifest = self.describe(ending);
        self.journal.add_note(&Note::Closed(Box::new(manifest.clone())).encode());
        manifest
    }

    fn describe(&mut self, ending: SessionEnding) -> Manifest {
        let has_gone_on = self.hang.take_if(|hang| self.shared.watch.has_gone_on(hang)).is_some();
        let ending = match ending {
            _ if self.hang.is_some() => SessionEnding::Hang,
            _ if self.steps_ceased || has_gone_on => SessionEnding::StepTimeout,
            ending => ending,
        };
        let progress = self.hang.take().map_or_else(|| self.job_progress(), JobProgress::Hung);
        let mut summary = Summary { caveats: std::mem::take(&mut self.caveats), ..Summary::default() };
        if !self.journal.is_written() {
            summary.caveats.push(SessionCaveat::JournalNotWritten { ending }.into());
        }
        for (name, member) in std::mem::take(&mut self.members) {
            if let Some(late_ns) = member.late_ns(self.schedule.start_ns) {
                summary.caveats.push(SessionCaveat::BeganLate { host: name.clone(), late_ns }.into());
            }
            let agent = self.shared.fleet.0.get(&name);
            summary.hosts.push(member.into_host(name, agent.as_deref(), &self.token, ending));
        }
        if has_gone_on {
            summary.note_that_job_went_on();
        }
        hang::note(progress, &mut summary);
        if let Some(share) = &self.schedule.plan.share {
            summary.mark_as(share);
        }
        let mut manifest = Manifest::new(self.id.clone(), Some(self.schedule.stored(now_ns(), ending.name())));
        manifest.summary = summary;
        manifest
    }
}
