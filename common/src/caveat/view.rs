//! What limits a selection of workers, tfprof's views and `profile.pb`.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::phrase;

const SHOWN_NAMES: usize = 5;

/// Those about `profile.pb` and tfprof's own files are stored, so their names must not change.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ViewCaveat {
    // A selection.
    OnlyServes { hosts: Vec<String> },
    StepNotTraced { step: i64 },
    SomeStepsNotTraced,

    // A view.
    NodesInCycles { nodes: usize },
    NoStacks,
    TimeWithoutStacks { percent: u32 },
    ValuesNeedCheckpoint,
    ValueNotShown { variable: String, cause: String },
    NoValuesForRows { checkpoint: String },

    // The advisor.
    AdvisorIgnoresOptions { options: Vec<String> },
    NoTransfersInProfilePb,
    LeftOutOfBalance { workers: Vec<String> },

    // Writing `profile.pb`.
    ProfilePbLacksSteps { held: Vec<i64>, total: usize },

    // Opening a profile that tfprof saved.
    NodesHaveNoHost,
    AbsentInputs { count: usize, first_ids: Vec<i64> },
    FramesLackStrings,
    RepeatedNodeNames { count: usize },
    NoAcceleratorStream,
}

impl fmt::Display for ViewCaveat {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::OnlyServes { hosts } => write!(
                out,
                "{} only serves, so these are the ops that ran on it, as the workers recorded them.",
                phrase::list(hosts, SHOWN_NAMES)
            ),
            Self::StepNotTraced { step } => write!(out, "Step {step} was not traced there."),
            Self::SomeStepsNotTraced => out.write_str(
                "Some steps were not traced there, which lowers the averages. Use -step or --host to compare like with like.",
            ),
            Self::NodesInCycles { nodes } => write!(
                out,
                "This view leaves out {} in or before a cycle that feeds no other node. The scope view has them.",
                phrase::count(nodes, "node")
            ),
            Self::NoStacks => out.write_str(
                "No node has a Python stack, so the code view is empty. Add the job's op log, with its traces.",
            ),
            Self::TimeWithoutStacks { percent } => write!(
                out,
                "{percent}% of the time is in nodes that have no Python stack, which the code view leaves out. \
                 The scope view has them."
            ),
            Self::ValuesNeedCheckpoint => {
                out.write_str("No values are shown: tensor_value needs --checkpoint_path, and the scope or graph view.")
            }
            Self::ValueNotShown { variable, cause } => write!(out, "The value of {variable} is not shown: {cause}."),
            Self::NoValuesForRows { checkpoint } => write!(
                out,
                "{checkpoint} has a value for none of these rows. Show the variables' own rows, or use their checkpoint."
            ),
            Self::AdvisorIgnoresOptions { options } => {
                write!(out, "The advisor always looks at all nodes and steps: -{} had no effect.", options.join(", -"))
            }
            Self::NoTransfersInProfilePb => out
                .write_str("A profile.pb holds no transfers. Give the session folder to see the traffic between hosts."),
            Self::LeftOutOfBalance { workers } => write!(
                out,
                "The check of the workers' load leaves out {}: a worker that lost events would look less busy than it is.",
                phrase::list(workers, SHOWN_NAMES)
            ),
            Self::ProfilePbLacksSteps { held, total } => {
                match held.len() {
                    0 => write!(out, "profile.pb holds none")?,
                    count => write!(out, "profile.pb holds only {count} ({})", phrase::ranges(held))?,
                }
                write!(
                    out,
                    " of the session's {}, to stay under its size limit. \
                     The session folder holds them all; raise max_profile_mb to keep more in profile.pb.",
                    phrase::count(total, "step")
                )
            }
            Self::NodesHaveNoHost => {
                out.write_str("This file does not say which host defined which node, so every host lists them all.")
            }
            Self::AbsentInputs { count, first_ids } => {
                let inputs = phrase::count(count, "input");
                let ids = phrase::list(first_ids, first_ids.len());
                write!(out, "The profile names {inputs} that it does not hold (node id {ids}")?;
                if *count > first_ids.len() {
                    write!(out, " and {} more", count - first_ids.len())?;
                }
                out.write_str("), so their shapes are unknown. Save it again with the whole graph.")
            }
            Self::FramesLackStrings => out.write_str(
                "The profile lacks the strings that its stack frames name, so it may be cut short. Copy or save it again.",
            ),
            Self::RepeatedNodeNames { count } => write!(
                out,
                "The profile repeats {}; runs under one name are added up.",
                phrase::count(count, "node name")
            ),
            Self::NoAcceleratorStream => out.write_str(
                "Ops ran on a GPU, but some trace had no accelerator stream records, so accelerator time is missing. \
                 Make libcupti loadable by the job and trace again.",
            ),
        }
    }
}
