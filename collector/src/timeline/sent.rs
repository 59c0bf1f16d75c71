//! For tests: all that a reader sent, with its ids resolved.

use fleetprof_common::{Caveat, Device, Group, Lane, Record, Sink, Span, StringId, caveat::TraceCaveat};

use super::{StepHints, Trace};
use crate::recorder::Recorder;

pub(crate) struct Sent {
    pub(crate) strings: Vec<String>,
    pub(crate) lanes: Vec<Lane>,
    pub(crate) groups: Vec<Group>,
    pub(crate) devices: Vec<Device>,
    pub(crate) steps: Vec<i64>,
    /// In the order of their starts, each with the number of its step.
    pub(crate) spans: Vec<(Span, Option<i64>)>,
    pub(crate) losses: Vec<Caveat>,
    pub(crate) caveats: Vec<Caveat>,
}

impl Sent {
    pub(crate) fn of_trace(hints: &StepHints, read: impl FnOnce(&mut Recorder) -> Trace) -> Self {
        Self::by(|sink| {
            let mut recorder = Recorder::default();
            read(&mut recorder).send(hints, &mut recorder, sink);
        })
    }

    pub(crate) fn by(send: impl FnOnce(Sink)) -> Self {
        let mut sent = Self {
            strings: vec![String::new()],
            lanes: vec![Lane::default()],
            groups: vec![Group::default()],
            devices: Vec::new(),
            steps: Vec::new(),
            spans: Vec::new(),
            losses: Vec::new(),
            caveats: Vec::new(),
        };
        send(&mut |record| sent.add(record));
        sent.steps.dedup();
        sent.spans.sort_by_key(|(span, _)| span.start);
        sent
    }

    fn add(&mut self, Record { head, spans }: Record) {
        self.strings.extend(head.strings);
        self.lanes.extend(head.lanes.into_iter().map(Lane::from));
        self.groups.extend(head.groups.into_iter().map(Group::from));
        self.devices.extend(head.devices.into_iter().map(Device::from));
        self.losses.extend(head.losses.into_iter().map(Caveat::from));
        self.caveats.extend(head.caveats.into_iter().map(Caveat::from));
        let step = head.step.map(|step| step.number);
        self.steps.extend(step);
        self.spans.extend(spans.rows.into_iter().map(|span| (span, step)));
    }

    pub(crate) fn name(&self, span: &Span) -> &str {
        &self.strings[StringId(span.node.0)]
    }

    pub(crate) fn named(&self, name: &str) -> Vec<Span> {
        self.spans.iter().map(|(span, _)| *span).filter(|span| self.name(span) == name).collect()
    }

    /// The step of each span of this name.
    pub(crate) fn steps_of(&self, name: &str) -> Vec<Option<i64>> {
        self.spans.iter().filter(|(span, _)| self.name(span) == name).map(|&(_, step)| step).collect()
    }

    /// The phrase for what the steps were inferred from, if they were.
    pub(crate) fn inferred_from(&self) -> Option<&str> {
        self.caveats.iter().find_map(|caveat| match caveat {
            Caveat::Trace(TraceCaveat::StepsInferred { from }) => Some(from.as_str()),
            _ => None,
        })
    }
}
