//! What a session does with each event.

use fleetprof_common::caveat::SessionCaveat;
use fleetprof_proto::v1::{Delivery, Finished, delivery::Content};

use super::{
    Event,
    note::Stop,
    task::{Session, Stage},
};
use crate::journal::{Novelty, Receipt};

impl Session {
    pub(super) fn handle(&mut self, event: Event) {
        match event {
            Event::Delivery { host, delivery, receipt, room } => {
                self.unwritten.push(room);
                self.receive(&host, delivery, receipt);
            }
            Event::Reconnected(host) => {
                let agent_id = self.shared.fleet.0.get(&host).map(|agent| agent.id.clone());
                match self.members.get(&host).filter(|member| !member.is_finished()) {
                    Some(member) if Some(&member.agent_id) != agent_id.as_ref() => {
                        self.give_up(&host, SessionCaveat::AgentReplaced)
                    }
                    Some(member) => self.instruct(&host, member),
                    None => {}
                }
            }
            Event::Stop if matches!(self.stage, Stage::Draining { .. }) => {}
            Event::Stop => self.stop(Stop { drains: true, ..Stop::default() }),
        }
    }

    fn receive(&mut self, host: &str, delivery: Delivery, receipt: Receipt) {
        let Some(member) = self.members.get(host) else { return };
        let limits = &self.shared.limits;
        let refusal = match self.journal.novelty(host, &delivery) {
            Novelty::Repeat => return self.unsynced.push(receipt),
            _ if member.is_finished() || delivery.content.is_none() => return,
            Novelty::Conflict => {
                Some("two different records under one number, so it was restarted or has a twin".into())
            }
            Novelty::New => {
                let checked =
                    limits.delivery(&delivery, member.armed_tracers()).and_then(|()| match &delivery.content {
                        Some(Content::Record(record)) => {
                            limits.workers(self.journal.workers_with(host, &record.worker))
                        }
                        _ => Ok(()),
                    });
                checked.err().map(|excess| excess.to_string())
            }
        };
        if let Some(sent) = refusal {
            tracing::warn!("session {} takes nothing more from {host}, which sent {sent}", self.id);
            return self.give_up(host, SessionCaveat::AgentRefused { sent });
        }
        self.journal.add(host, &delivery);
        self.unsynced.push(receipt);
        self.take(host, delivery);
    }

    /// Ends a host's part as its agent would, so that the journal holds the reason.
    pub(super) fn give_up(&mut self, host: &str, loss: SessionCaveat) {
        let finished = Finished { losses: vec![loss.into()], ..Finished::default() };
        let delivery = Delivery { content: Some(Content::Finished(finished)), ..Delivery::default() };
        self.journal.add(host, &delivery);
        self.take(host, delivery);
    }

    /// For a delivery that is in the journal.
    pub(super) fn take(&mut self, host: &str, delivery: Delivery) {
        if let (Some(member), Some(content)) = (self.members.get_mut(host), delivery.content) {
            member.take(content);
        }
    }
}
