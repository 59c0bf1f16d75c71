//! Turns the evidence on single steps into numbers for a worker's whole count.

use std::{cmp::Reverse, collections::BTreeMap};

/// Steps are numbered one by one only if at least this share of them has a partner.
const LEAST_SHARE_WITH_PARTNER: f64 = 0.66;

/// A step of another worker that may be the same step of the job.
pub(super) struct Partner {
    pub(super) number: i64,
    /// How strong the evidence is, up to 1.
    pub(super) weight: f64,
}

/// One of the worker's counted steps.
pub(super) struct Candidate {
    pub(super) count: i64,
    pub(super) partners: Vec<Partner>,
}

impl Candidate {
    pub(super) fn fits(&self, offset: i64) -> bool {
        self.partners.iter().any(|partner| self.offset_to(partner) == offset)
    }

    fn offset_to(&self, partner: &Partner) -> i64 {
        partner.number.saturating_sub(self.count)
    }
}

/// The evidence on all of a worker's counted steps, in their order.
pub(super) struct Evidence(pub(super) Vec<Candidate>);

impl Evidence {
    pub(super) fn steps_with_partner(&self) -> usize {
        self.0.iter().filter(|step| !step.partners.is_empty()).count()
    }

    pub(super) fn steps_that_fit(&self, offset: i64) -> usize {
        self.0.iter().filter(|step| step.fits(offset)).count()
    }

    /// Whether more than half of the steps that have any partner have one at this offset.
    pub(super) fn mostly_fits(&self, offset: i64) -> bool {
        2 * self.steps_that_fit(offset) > self.steps_with_partner()
    }

    /// The offset with the most weight behind it, and of equal ones the smallest. None if no step has a partner.
    pub(super) fn best_offset(&self) -> Option<i64> {
        let mut weights = BTreeMap::<i64, f64>::new();
        for step in &self.0 {
            for partner in &step.partners {
                *weights.entry(step.offset_to(partner)).or_default() += partner.weight;
            }
        }
        let smallness = |offset: i64| Reverse(offset.unsigned_abs());
        let best = weights.into_iter().max_by(|(offset, weight), (other_offset, other_weight)| {
            weight.total_cmp(other_weight).then(smallness(*offset).cmp(&smallness(*other_offset)))
        });
        best.map(|(offset, _)| offset)
    }

    pub(super) fn moved_by(&self, offset: i64) -> Vec<i64> {
        self.0.iter().map(|step| step.count.saturating_add(offset)).collect()
    }

    /// Each step's own partner, if the evidence leaves no doubt: most steps have exactly one, none has two, and the
    /// order of the steps is kept. This is how a count that missed a step shows.
    pub(super) fn step_by_step(&self) -> Option<Vec<i64>> {
        let is_sparse = (self.steps_with_partner() as f64) < LEAST_SHARE_WITH_PARTNER * self.0.len() as f64;
        if is_sparse || self.0.iter().any(|step| step.partners.len() > 1) {
            return None;
        }
        let own_offset = |step: &Candidate| step.partners.first().map(|partner| step.offset_to(partner));
        let mut offset = self.0.iter().find_map(own_offset)?;
        let mut numbers = Vec::new();
        for step in &self.0 {
            offset = own_offset(step).unwrap_or(offset);
            numbers.push(step.count.saturating_add(offset));
        }
        numbers.is_sorted_by(|earlier, later| earlier < later).then_some(numbers)
    }
}
