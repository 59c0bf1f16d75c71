//! Where no collective joins two workers, the times of their steps are the only evidence, and weak evidence.

use std::collections::{BTreeMap, BTreeSet};

use fleetprof_common::{CommonTime, Step, stats};

use super::{
    partners::{Candidate, Evidence, Partner},
    timeline::Timeline,
};

/// Neighbouring steps overlap by up to this share, only because workers do not begin a step at the same instant.
const JITTER: f64 = 0.05;
/// Steps of one number that overlap by more than this share are plainly the same step.
const CLEAR_OVERLAP: f64 = 0.5;

/// A step's number, and its time range on the common clock.
#[derive(Clone, Copy)]
struct TimedStep {
    number: i64,
    start: CommonTime,
    end: CommonTime,
}

impl TimedStep {
    fn of(step: &Step, timeline: &Timeline) -> Self {
        // A step with no time of its own gets an empty range, which overlaps nothing.
        let end = if step.start.is_known() { step.end.max(step.start + 1) } else { step.start };
        let offset_ns = timeline.clock_offset_ns;
        Self { number: step.number, start: step.start.aligned(offset_ns), end: end.aligned(offset_ns) }
    }

    fn duration_ns(self) -> i64 {
        self.end - self.start
    }

    /// The time that the two have in common, as a share of the shorter one.
    fn overlap(self, other: Self) -> f64 {
        let common_ns = self.end.min(other.end) - self.start.max(other.start);
        common_ns as f64 / self.duration_ns().min(other.duration_ns()).max(1) as f64
    }
}

/// Whether all workers share a step, and all steps of one number ran at one time. Most profiles need no more matching.
pub(super) fn equal_numbers_coincide(timelines: &[Timeline]) -> bool {
    let mut first_of_number = BTreeMap::<i64, TimedStep>::new();
    timelines.iter().filter(|timeline| !timeline.steps.is_empty()).all(|timeline| {
        let is_joined =
            first_of_number.is_empty() || timeline.steps.iter().any(|step| first_of_number.contains_key(&step.number));
        let mut steps = timeline.steps.iter().map(|step| TimedStep::of(step, timeline));
        is_joined && steps.all(|step| first_of_number.entry(step.number).or_insert(step).overlap(step) > CLEAR_OVERLAP)
    })
}

/// The steps that have their numbers, each as the first worker to have it saw it.
pub(super) struct NumberedSteps {
    by_number: BTreeMap<i64, TimedStep>,
    /// The first counts of the workers that kept their own numbers.
    kept_first_counts: BTreeSet<i64>,
    has_job_numbers: bool,
}

impl NumberedSteps {
    pub(super) fn new(has_job_numbers: bool) -> Self {
        Self { by_number: BTreeMap::new(), kept_first_counts: BTreeSet::new(), has_job_numbers }
    }

    pub(super) fn add(&mut self, timeline: &Timeline, is_final: fn(&Step) -> bool) {
        let steps = || timeline.steps.iter().filter(|step| is_final(step));
        for step in steps() {
            self.by_number.entry(step.number).or_insert_with(|| TimedStep::of(step, timeline));
        }
        if steps().all(|step| step.number == step.local_number) {
            self.kept_first_counts.extend(steps().map(|step| step.number).min());
        }
    }

    pub(super) fn highest(&self) -> i64 {
        self.by_number.last_key_value().map_or(-1, |(&number, _)| number)
    }

    /// The numbers of the worker's counted steps, of which it must have some.
    pub(super) fn numbers_for(&self, timeline: &Timeline) -> Vec<i64> {
        let own: Vec<TimedStep> =
            timeline.counted().into_iter().map(|step| TimedStep::of(&timeline.steps[step], timeline)).collect();
        let others: Vec<TimedStep> = self.by_number.values().copied().collect();
        let mut evidence = overlaps(&own, others.clone());
        let is_real_count = !timeline.counts_from_its_trace();
        // Only files can be missing from the middle of a count, and only a job can number its steps with gaps.
        if (!is_real_count || self.has_job_numbers)
            && let Some(numbers) = evidence.step_by_step()
        {
            return numbers;
        }
        if evidence.steps_with_partner() == 0 {
            evidence = overlaps(&stretched(&own), stretched(&others));
        }
        // Workers that had counted equally far when the capture began agree, even if they drift apart later.
        let first_count = own[0].number;
        let begins_alike = self.kept_first_counts.contains(&first_count) || evidence.0[0].fits(0);
        if (is_real_count && begins_alike) || evidence.mostly_fits(0) {
            return evidence.moved_by(0);
        }
        if let Some(offset) = evidence.best_offset() {
            return evidence.moved_by(offset);
        }
        // Nothing overlaps. Traces from files may then be of different parts of the job, but the workers of one live
        // session were captured to be compared.
        let shares_a_number = own.iter().any(|step| self.by_number.contains_key(&step.number));
        let keeps_count = is_real_count && (shares_a_number || !timeline.is_pinged);
        let first_number = others.first().filter(|_| !keeps_count).map_or(first_count, |step| step.number);
        evidence.moved_by(first_number.saturating_sub(first_count))
    }
}

fn overlaps(own: &[TimedStep], mut others: Vec<TimedStep>) -> Evidence {
    others.sort_by_key(|other| other.start);
    let longest_ns = others.iter().map(|other| other.duration_ns()).max().unwrap_or(0);
    let candidate = |&step: &TimedStep| {
        let first = others.partition_point(|other| other.start <= step.start - longest_ns);
        let nearby = others[first..].iter().take_while(|other| other.start < step.end);
        let partners = nearby.map(|&other| Partner { number: other.number, weight: step.overlap(other) });
        Candidate { count: step.number, partners: partners.filter(|partner| partner.weight > JITTER).collect() }
    };
    Evidence(own.iter().map(candidate).collect())
}

/// Makes each step last for the usual time from one start to the next. Asynchronous workers may never run at the
/// same instant, and would otherwise never match.
fn stretched(steps: &[TimedStep]) -> Vec<TimedStep> {
    let period_ns = stats::median(steps.windows(2).map(|pair| pair[1].start - pair[0].start));
    let stretch = |step: &TimedStep| TimedStep { end: step.end.max(step.start + period_ns), ..*step };
    steps.iter().map(stretch).collect()
}
