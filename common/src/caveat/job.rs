//! What limits the split of steps into parts, and the diagnosis.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::phrase;

const SHOWN_KERNELS: usize = 3;
const SHOWN_DEVICES: usize = 4;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobCaveat {
    AbsentRanks {
        present: usize,
        all: i64,
    },
    UnmatchedCalls {
        unmatched: usize,
        all: usize,
    },
    /// These kernels are no known collectives, but behave as such.
    InferredCommunication {
        kernels: Vec<String>,
    },
    UntracedWaits,
    /// A worker ran too little on these for them to be compared.
    DevicesBarelyUsed {
        devices: Vec<String>,
    },
    BackgroundThread,
    ServerClockMoved,
    /// `who` names workers, as "rank 3 on node-b".
    TooFewSteps {
        who: String,
    },
    StepsLackDeviceEvents {
        who: String,
        steps: Vec<i64>,
    },
    StepsLackCollectives {
        steps: Vec<i64>,
    },
    LongFirstStep {
        step: i64,
        duration_ns: i64,
        usual_ns: i64,
    },
    /// `finding` is the sentence on a slow worker whose time is hidden behind other waits.
    HarmlessStraggler {
        finding: String,
    },
    FindingsHidden {
        findings: usize,
    },
    /// The mean step of a replay with nothing changed, and the measured one.
    ReplayIsOff {
        replayed_ns: i64,
        measured_ns: i64,
    },
}

impl fmt::Display for JobCaveat {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::AbsentRanks { present, all } => write!(
                out,
                "The profile has {present} of the job's {all} ranks. Waiting for the others counts as transfer, and any \
                 of them may be the slow one."
            ),
            Self::UnmatchedCalls { unmatched, all } => write!(
                out,
                "{unmatched} of {all} collective calls match none on another worker, so all their time counts as transfer."
            ),
            Self::InferredCommunication { kernels } => write!(
                out,
                "Kernels that begin apart and end together on several devices count as communication: {}.",
                phrase::list(kernels, SHOWN_KERNELS)
            ),
            Self::UntracedWaits => out.write_str(
                "Some gaps end at one instant on several workers. They count as waits in a collective that was not traced.",
            ),
            Self::DevicesBarelyUsed { devices } => write!(
                out,
                "A worker ran much less on {} than on its other devices, so only those have steps and are compared.",
                phrase::list(devices, SHOWN_DEVICES)
            ),
            Self::BackgroundThread => out.write_str(
                "A thread ran collectives beside the training loop, as for a background checkpoint. Its time is left out \
                 of the steps.",
            ),
            Self::ServerClockMoved => out.write_str(
                "A server's clock is far off and was not measured, so its ops are taken to start with each step.",
            ),
            Self::TooFewSteps { who } => {
                write!(out, "These have too few whole steps to compare, so one of them may be slow unnoticed: {who}.")
            }
            Self::StepsLackDeviceEvents { who, steps } => write!(
                out,
                "Device events of {who} are missing in step {}. That time shows as idle, and nobody is blamed for it.",
                phrase::ranges(steps)
            ),
            Self::StepsLackCollectives { steps } => {
                write!(out, "Some worker lacks a collective in step {}, so the comparison leaves that out.", phrase::ranges(steps))
            }
            Self::LongFirstStep { step, duration_ns, usual_ns } => write!(
                out,
                "The first step, {step}, took {} against {} for the rest. It is left out as a warm-up or a late start.",
                phrase::time(*duration_ns as f64),
                phrase::time(*usual_ns as f64)
            ),
            Self::HarmlessStraggler { finding } => write!(out, "{finding} In a replay, that does not hold the job up."),
            Self::ReplayIsOff { replayed_ns, measured_ns } => write!(
                out,
                "A replay with nothing changed gives a step of {}, where {} was measured. The savings may be as far off.",
                phrase::time(*replayed_ns as f64),
                phrase::time(*measured_ns as f64)
            ),
            Self::FindingsHidden { findings } => write!(
                out,
                "The verdict is the whole job's. The filter hides {} on other workers.",
                phrase::count(findings, "finding")
            ),
        }
    }
}
