//! An open session's loop: it journals what arrives, and decides when the session ends.

use std::{io, time::Duration};

use fleetprof_common::{
    caveat::{SessionCaveat, SessionEnding},
    now_ns,
};
use fleetprof_files::Error;
use fleetprof_proto::v1::{Activity, session_state::Phase};
use tokio::{
    sync::mpsc,
    task::JoinHandle,
    time::{Instant, sleep_until},
};

use super::{
    Event,
    expectation::Expectation,
    hang,
    member::{Member, is_bystander},
    note::Stop,
    task::{Session, Stage, instant_of},
};
use crate::watch::Progress as JobProgress;

const TICK: Duration = Duration::from_millis(50);
/// Deliveries that wait are journalled with one write.
const BATCH: usize = 256;

impl Session {
    pub(super) async fn collect(&mut self, inbox: &mut mpsc::Receiver<Event>) -> SessionEnding {
        let start = instant_of(self.schedule.start_ns);
        let deadline = self.schedule.deadline_ns.map(instant_of);
        let wind_up = self.schedule.wind_up_ns().map(instant_of);
        let counts_steps = self.schedule.plan.counts_steps();
        let step_timeout = self.schedule.plan.step_timeout.filter(|_| counts_steps);
        let mut expectation = Expectation::new((!self.schedule.plan.wait_for_job).then_some(start.max(self.grace)));
        let mut events = Vec::new();
        let mut tick = Instant::now();
        let mut syncing: Option<JoinHandle<io::Result<()>>> = Some(self.journal.sync(Vec::new(), true));
        loop {
            let coming_deadline = deadline.filter(|deadline| *deadline > Instant::now());
            let wake = coming_deadline.map_or(tick, |deadline| deadline.min(tick));
            tokio::select! {
                _ = inbox.recv_many(&mut events, BATCH) => events.drain(..).for_each(|event| self.handle(event)),
                () = self.head_start.round_ends() => self.head_start.advance(&self.journal),
                () = sleep_until(wake) => {}
            }
            self.write().await;
            let now = Instant::now();
            let all_finished = self.journal.is_written() && self.members.values().all(Member::is_finished);
            let is_past = |limit: Instant| {
                let is_extended = now < self.grace || expectation.extends(limit, self.hang.is_some(), now);
                now >= limit && (all_finished || !is_extended)
            };
            match self.stage {
                Stage::Collecting if all_finished => return SessionEnding::Finished,
                Stage::Draining { until } if all_finished || is_past(until) => return SessionEnding::Stopped,
                _ if deadline.is_some_and(is_past) => return SessionEnding::Deadline,
                Stage::Collecting if wind_up.is_some_and(|wind_up| now >= wind_up) => {
                    self.stage = Stage::WindingUp;
                    self.stop(Stop { cut_short: counts_steps, ..Stop::default() });
                }
                _ => {}
            }
            if now < tick {
                continue;
            }
            tick = now + TICK;
            self.head_start.advance(&self.journal);
            if let Some(synced) = syncing.take_if(|syncing| syncing.is_finished())
                && let Ok(Err(error)) = synced.await
            {
                // A second sync would succeed without having saved anything. The merge counts what it cannot read.
                let error = Error::writing(&self.journal.path)(error).to_string();
                self.caveats.push(SessionCaveat::JournalNotSynced { error }.into());
                return SessionEnding::Stopped;
            }
            if syncing.is_none() && !self.unsynced.is_empty() && self.journal.is_written() {
                syncing = Some(self.journal.sync(std::mem::take(&mut self.unsynced), false));
            }
            if counts_steps && self.only_bystanders_remain() {
                self.stop(Stop::default());
            }
            expectation.observe(self.busiest_activity(), self.members.values().map(Member::events).sum(), now);
            if self.stage == Stage::Collecting
                && step_timeout.is_some_and(|timeout| expectation.have_steps_ceased(timeout, now))
            {
                self.stop(Stop { cut_short: true, drains: true, steps_ceased: true, ..Stop::default() });
            }
            if self.stage == Stage::Collecting
                && let JobProgress::Hung(hang) = self.job_progress()
                && hang::ends_session(&hang, &self.schedule, now_ns())
            {
                self.stop(Stop { cut_short: counts_steps, drains: true, hang: Some(hang), ..Stop::default() });
            }
            let tracing = if now < start { Phase::Waiting } else { Phase::Tracing };
            self.publish(if self.stage == Stage::Collecting { tracing } else { Phase::Draining });
        }
    }

    /// While this fails nothing is acknowledged and no room is given back, so records wait in the agents' spools.
    pub(super) async fn write(&mut self) {
        let trouble = match self.journal.write().await {
            Ok(()) => {
                self.unwritten.clear();
                String::new()
            }
            Err(error) => {
                format!("{}. Until then records wait in the agents' spools", Error::writing(&self.journal.path)(error))
            }
        };
        if self.state.borrow().error != trouble {
            match trouble.as_str() {
                "" => tracing::info!("session {} can write its journal again", self.id),
                trouble => tracing::error!("session {}: {trouble}", self.id),
            }
            self.state.send_modify(|state| state.error = trouble);
        }
    }

    fn busiest_activity(&self) -> Activity {
        let unfinished = self.members.iter().filter(|(_, member)| !member.is_finished());
        let activities =
            unfinished.map(|(host, member)| member.activity(self.shared.fleet.0.get(host).as_deref(), &self.token));
        activities.max().unwrap_or_default()
    }

    fn only_bystanders_remain(&self) -> bool {
        let job = self.schedule.plan.job.as_deref();
        let stands_by = |host: &String| {
            self.shared.fleet.0.get(host).is_some_and(|agent| agent.is_connected() && is_bystander(&agent, job))
        };
        self.members.values().any(|member| member.is_finished() && member.events() > 0)
            && self.members.values().any(|member| !member.is_finished() && !member.told_to_stop)
            && (self.members.iter())
                .all(|(host, member)| member.is_finished() || (member.addresses.is_empty() && stands_by(host)))
    }
}
