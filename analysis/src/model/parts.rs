//! The five parts of a step, as users see them.

use std::ops::{Index, IndexMut};

use fleetprof_common::stats;
use serde::Serialize;
use ts_rs::TS;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, TS)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Compute,
    Input,
    Transfer,
    Wait,
    Idle,
}

impl Part {
    pub const ALL: [Self; 5] = [Self::Compute, Self::Input, Self::Transfer, Self::Wait, Self::Idle];

    pub fn name(self) -> &'static str {
        match self {
            Self::Compute => "compute",
            Self::Input => "input",
            Self::Transfer => "transfer",
            Self::Wait => "wait",
            Self::Idle => "idle",
        }
    }
}

/// A value for each part. Those of one step add up to its duration.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, TS)]
pub struct Parts<T = i64> {
    pub compute_ns: T,
    pub input_ns: T,
    pub transfer_ns: T,
    pub wait_ns: T,
    pub idle_ns: T,
}

impl<T> Parts<T> {
    pub fn from_fn(mut value: impl FnMut(Part) -> T) -> Self {
        Self {
            compute_ns: value(Part::Compute),
            input_ns: value(Part::Input),
            transfer_ns: value(Part::Transfer),
            wait_ns: value(Part::Wait),
            idle_ns: value(Part::Idle),
        }
    }
}

impl<T: Copy> Parts<T> {
    pub fn map<U>(self, mut change: impl FnMut(T) -> U) -> Parts<U> {
        Parts::from_fn(|part| change(self[part]))
    }
}

impl Parts {
    /// The step less its transfer and wait.
    pub fn own_ns(&self) -> i64 {
        self.compute_ns + self.input_ns + self.idle_ns
    }

    pub fn total_ns(&self) -> i64 {
        self.own_ns() + self.transfer_ns + self.wait_ns
    }

    pub fn mean(all: impl IntoIterator<Item = Self>) -> Parts<f64> {
        let all: Vec<Self> = all.into_iter().collect();
        Parts::from_fn(|part| stats::mean(all.iter().map(|parts| parts[part] as f64)))
    }
}

impl Parts<f64> {
    pub fn rounded(self) -> Parts {
        self.map(|ns| ns.round() as i64)
    }
}

impl<T> Index<Part> for Parts<T> {
    type Output = T;

    fn index(&self, part: Part) -> &T {
        match part {
            Part::Compute => &self.compute_ns,
            Part::Input => &self.input_ns,
            Part::Transfer => &self.transfer_ns,
            Part::Wait => &self.wait_ns,
            Part::Idle => &self.idle_ns,
        }
    }
}

impl<T> IndexMut<Part> for Parts<T> {
    fn index_mut(&mut self, part: Part) -> &mut T {
        match part {
            Part::Compute => &mut self.compute_ns,
            Part::Input => &mut self.input_ns,
            Part::Transfer => &mut self.transfer_ns,
            Part::Wait => &mut self.wait_ns,
            Part::Idle => &mut self.idle_ns,
        }
    }
}
