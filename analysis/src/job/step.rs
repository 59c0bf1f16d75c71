//! One step of one worker: its time by class, and its own work between the marks of its collectives.

use foldhash::HashMap;

use super::{
    bands::Band,
    fragments::{Class, Fragment, within},
    layers::Window,
};

/// A shorter gap is never taken for a wait that left no span.
const LEAST_LONG_GAP_NS: i64 = 2_000_000;

/// A class of time, and for an op its index in [`Job::ops`](super::Job::ops).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub(crate) class: Class,
    pub(crate) op: u32,
}

/// The time of one key between two marks.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Work {
    pub(crate) key: Key,
    pub(crate) ns: f64,
    /// Its part of the key's time in the step.
    pub(crate) of_time: f32,
    /// Its part of the key's runs in the step. Untraced time has no runs, and this is then `of_time`.
    pub(crate) of_runs: f32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Act {
    /// The worker cannot go on until the call has ended.
    Await,
    /// The call's input is ready.
    Issue,
    Start,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Mark {
    pub(crate) act: Act,
    pub(crate) call: usize,
    /// How many entries of the step's work come before it.
    pub(crate) after: usize,
}

/// An untraced stretch between ops, and the entry of the step's work that holds it.
#[derive(Debug, Clone, Copy)]
pub(super) struct LongGap {
    pub(super) start: i64,
    pub(super) end: i64,
    /// The node of the span that ends it.
    pub(super) before: u32,
    work: usize,
    is_wait: bool,
}

#[derive(Debug, Default)]
pub(crate) struct StepActivity {
    pub(crate) number: i64,
    /// By the worker's clock.
    pub(crate) start_ns: i64,
    pub(crate) duration_ns: i64,
    /// How long it lasts before its first span. None if no traced step comes right before it.
    pub(crate) early_ns: Option<i64>,
    pub(crate) summed_op_ns: i64,
    /// By class. They add up to the duration.
    pub(super) sums: [i64; Class::ALL.len()],
    /// The length and middle of its longest untraced stretch.
    pub(crate) longest_gap: (i64, i64),
    pub(super) long_gaps: Vec<LongGap>,
    /// Their kinds are classes. Empty unless it is to be drawn.
    pub(crate) bands: Vec<Band>,
    pub(crate) work: Vec<Work>,
    pub(crate) marks: Vec<Mark>,
    /// Where only collectives ran.
    pub(super) exposed: Vec<(i64, i64)>,
    /// By server and class.
    pub(crate) served: HashMap<(u16, Class), i64>,
}

impl StepActivity {
    pub(crate) fn sum(&self, class: Class) -> i64 {
        self.sums[class as usize]
    }

    pub(super) fn untraced_wait_ns(&self) -> i64 {
        self.long_gaps.iter().filter(|gap| gap.is_wait).map(|gap| gap.end - gap.start).sum()
    }

    pub(super) fn is_untraced_wait(&self, instant: i64) -> bool {
        self.long_gaps.iter().any(|gap| gap.is_wait && (gap.start..gap.end).contains(&instant))
    }
}

/// The window's fragments, with the untraced time between them filled in.
pub(super) fn stretches(timeline: &[Fragment], window: &Window) -> Vec<Fragment> {
    let traced = || within(timeline, window.start, window.end);
    // A loop may run a few tiny ops, such as reading the loss, before it fetches its batch.
    let mut trifle = traced().filter(|it| it.class == Class::Compute).map(|it| it.len()).sum::<i64>() / 100;
    let has_ops = trifle > 0 || traced().any(|it| it.class != Class::Input);
    let (mut all, mut reached, mut has_begun) = (Vec::new(), window.start, false);
    for fragment in traced() {
        let class = match fragment.class {
            Class::Server | Class::Fetch if has_begun => Class::Server,
            _ if trifle >= 0 && has_ops => Class::Lead,
            _ => Class::Gap,
        };
        let gap =
            Fragment { server: fragment.server, node: fragment.node, ..Fragment::new(reached, fragment.start, class) };
        all.extend([gap, fragment].into_iter().filter(|it| it.len() > 0));
        trifle -= if fragment.class == Class::Compute { fragment.len() } else { 0 };
        (reached, has_begun) = (fragment.end, has_begun || fragment.class != Class::Input);
    }
    let class = if has_ops { Class::Lead } else { Class::Gap };
    all.extend((reached < window.end).then(|| Fragment::new(reached, window.end, class)));
    all
}

impl StepActivity {
    pub(super) fn fill(
        &mut self,
        stretches: &[Fragment],
        waits: &[Fragment],
        marks: &[(i64, Act, usize)],
        ops: &[u32],
    ) {
        let (mut marks, mut places) = (marks.iter().peekable(), HashMap::<Key, usize>::default());
        for &stretch in stretches {
            self.sums[stretch.class as usize] += stretch.len();
            let op = || ops.get(stretch.node as usize).copied().unwrap_or(0);
            let key = match stretch.class {
                Class::Collective => {
                    self.exposed.push((stretch.start, stretch.end));
                    within(waits, stretch.start, stretch.end).next().is_none().then_some((Class::Gap, 0))
                }
                Class::Server | Class::Fetch => {
                    *self.served.entry((stretch.server, stretch.class)).or_default() += stretch.len();
                    Some((stretch.class, 0))
                }
                Class::Lead | Class::Gap => {
                    self.longest_gap = self.longest_gap.max((stretch.len(), stretch.start.midpoint(stretch.end)));
                    Some((stretch.class, 0))
                }
                class => Some((class, if class.is_op() { op() } else { 0 })),
            };
            let mut from = stretch.start;
            while from < stretch.end {
                while let Some(&(_, act, call)) = marks.next_if(|mark| mark.0 <= from) {
                    self.marks.push(Mark { act, call, after: self.work.len() });
                    places.clear();
                }
                let to = marks.peek().map_or(stretch.end, |mark| mark.0.min(stretch.end));
                if let Some((class, op)) = key {
                    let key = Key { class, op };
                    let place = *places.entry(key).or_insert_with(|| {
                        self.work.push(Work { key, ns: 0.0, of_time: 0.0, of_runs: 0.0 });
                        self.work.len() - 1
                    });
                    if class == Class::Gap && to - from > (self.duration_ns / 100).max(LEAST_LONG_GAP_NS) {
                        self.long_gaps.push(LongGap {
                            start: from,
                            end: to,
                            before: stretch.node,
                            work: place,
                            is_wait: false,
                        });
                    }
                    self.work[place].ns += (to - from) as f64;
                    self.work[place].of_runs += (to - from) as f32 / stretch.span_ns.max(1.0);
                }
                from = to;
            }
        }
        let after = self.work.len();
        self.marks.extend(marks.map(|&(_, act, call)| Mark { act, call, after }));

        self.set_shares();
    }

    pub(super) fn count_as_waits(&mut self, precedes: impl Fn(u32) -> bool) {
        for gap in self.long_gaps.iter_mut().filter(|gap| precedes(gap.before)) {
            self.work[gap.work].ns -= (gap.end - gap.start) as f64;
            gap.is_wait = true;
        }
        self.set_shares();
    }

    fn set_shares(&mut self) {
        let mut totals = HashMap::<Key, (f64, f32)>::default();
        for work in &self.work {
            let total = totals.entry(work.key).or_default();
            *total = (total.0 + work.ns, total.1 + work.of_runs);
        }
        for work in &mut self.work {
            let (ns, runs) = totals[&work.key];
            work.of_time = (work.ns / ns.max(1.0)) as f32;
            work.of_runs = if work.key.class.is_op() { work.of_runs / runs } else { work.of_time };
        }
    }
}
