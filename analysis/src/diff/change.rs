//! One figure before and after, and whether noise explains the difference.

use serde_json::{Value, json};

use super::{LEAST_STEPS, side::Estimate};
use crate::words::time;

/// Runs differ by about this part of a step even where the steps of each agree.
const DRIFT: f64 = 0.02;

#[derive(Clone)]
pub(super) struct Change {
    pub(super) name: String,
    pub(super) before: f64,
    pub(super) after: f64,
    /// A change within this is no evidence. None with too few steps to tell.
    pub(super) noise: Option<f64>,
}

impl Change {
    pub(super) fn new(name: &str, before: Estimate, after: Estimate, step_ns: f64) -> Self {
        let steps = before.2.min(after.2);
        // Student's t at 99.5%, near enough.
        let t = 3.0 + 12.0 / (steps as f64).powf(1.5);
        let floor = (DRIFT * before.0.max(after.0)).max(DRIFT * step_ns / 4.0);
        let noise = (steps >= LEAST_STEPS).then(|| (t * (before.1 + after.1).sqrt()).max(floor));
        Self { name: name.into(), before: before.0, after: after.0, noise }
    }

    pub(super) fn size(&self) -> f64 {
        (self.after - self.before).abs()
    }

    pub(super) fn is_real(&self) -> bool {
        self.noise.is_some_and(|noise| self.size() > noise)
    }

    pub(super) fn json(&self) -> Value {
        let [before, after] = [self.before, self.after].map(|ns| ns.round() as i64);
        json!({
            "name": self.name, "before_ns": before, "after_ns": after, "change_ns": after - before,
            "noise_ns": self.noise.map(|ns| ns.round() as i64), "significant": self.is_real(),
        })
    }

    pub(super) fn signed(&self) -> String {
        format!("{}{}", if self.after < self.before { '-' } else { '+' }, time(self.size()))
    }

    pub(super) fn row(&self, name: String) -> Vec<String> {
        let noise = self.noise.map_or("unknown".into(), |ns| format!("±{}", time(ns)));
        vec![
            name,
            time(self.before),
            time(self.after),
            self.signed(),
            noise,
            if self.is_real() { "changed" } else { "" }.into(),
        ]
    }
}
