//! Takes up the sessions that an earlier aggregator left.

use std::{fs, io, path::Path, sync::Arc, time::Duration};

use fleetprof_common::{caveat::SessionCaveat, now_ns};
use fleetprof_proto::{AGENT_PROTOCOL, tensorflow::RemoteProfilerSessionManagerOptions, v1::session_state::Phase};
use fleetprof_store::Manifest;
use prost::Message;
use tokio::time::Instant;

use super::{Event, folder::clear, member::Member, note::Note, schedule::Schedule, task::Session};
use crate::{
    Shared,
    journal::{Entry, JOURNAL, Journal},
};

/// However late it is, agents get this long to dial again and to empty their spools.
const GRACE: Duration = Duration::from_secs(10);

/// Blocks while it reads the journals. No agent may be served before, or its deliveries would find no session.
pub(crate) fn recover(shared: &Arc<Shared>) {
    let folders = fs::read_dir(shared.repository.root()).into_iter().flatten().flatten();
    let mut sessions = Vec::new();
    for folder in folders.filter(|folder| folder.path().join(JOURNAL).is_file()) {
        let id = folder.file_name().to_string_lossy().into_owned();
        match replay(shared, &id, &folder.path()) {
            Ok(session) => sessions.extend(session),
            Err(error) => tracing::warn!("session {id} cannot be taken up from its journal: {error}"),
        }
    }
    sessions.sort_by_key(|(session, _)| session.schedule.created_ns);
    for (mut session, closed) in sessions {
        tracing::info!("session {} is taken up from its journal", session.id);
        session.grace = Instant::now() + GRACE;
        if closed.is_some() {
            session.publish(Phase::Merging);
        } else {
            session.expect_hosts();
        }
        super::launch(session, closed);
    }
}

/// The session as it was, with its manifest if it had closed. None if another aggregator is running it.
fn replay(shared: &Arc<Shared>, id: &str, folder: &Path) -> io::Result<Option<(Session, Option<Manifest>)>> {
    let Some(mut journal) = Journal::reopen(folder)? else { return Ok(None) };
    let unusable = || io::Error::other("it is damaged, or from another release, which alone can store it");
    let Some(Entry::Note(first)) = journal.replay()? else { return Err(unusable()) };
    let Some(Note::Opened(opening)) = Note::decode(&first) else { return Err(unusable()) };
    if opening.protocol != AGENT_PROTOCOL {
        return Err(unusable());
    }
    let options = RemoteProfilerSessionManagerOptions::decode(&opening.options[..])?;
    let schedule = Schedule::new(options, opening.given_ns).map_err(io::Error::other)?;
    let needs_caller = opening.needs_caller;
    let mut session = Session::new(shared.clone(), id.into(), folder.into(), schedule, opening, journal);
    let mut closed = None;
    while let Some(entry) = session.journal.replay()? {
        match entry {
            Entry::Delivery(host, delivery) => session.take(&host, delivery),
            Entry::Note(note) => match Note::decode(&note) {
                Some(Note::Stopped(stop)) => session.apply(stop),
                Some(Note::Closed(manifest)) => closed = Some(*manifest),
                Some(Note::Opened(_)) | None => {}
            },
        }
    }
    match &mut closed {
        // The disk may have lost records since it closed.
        Some(manifest) => manifest.summary.hosts.iter_mut().for_each(|host| {
            let shortfall = session.members.get(&host.name).and_then(Member::shortfall);
            host.losses.extend(shortfall.filter(|loss| !host.losses.contains(loss)));
        }),
        None if needs_caller => session.handle(Event::Stop),
        None => {}
    }
    // While the journal is there the folder was never synced, so even one with a manifest is made again.
    clear(folder)?;
    Ok(Some((session, closed)))
}

impl Session {
    /// Keeps each host's name for the agent that had it.
    fn expect_hosts(&mut self) {
        let mut broken_off = Vec::new();
        for (host, member) in self.members.iter().filter(|(_, member)| !member.is_finished()) {
            if !member.is_direct() {
                self.shared.fleet.expect(host, &member.agent_id);
            } else if now_ns() >= self.schedule.start_ns {
                broken_off.push(host.clone());
            }
        }
        for host in broken_off {
            self.give_up(&host, SessionCaveat::DirectCallBrokenOff);
        }
    }
}
