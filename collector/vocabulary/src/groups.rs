//! What a process group's description says it is for: the names of a PyTorch device mesh, and Megatron's.

use fleetprof_common::Axis::{self, *};

use crate::pattern::look_up;

/// In lower case, with a space around each word. A group that spans several axes has none.
const DESCRIPTIONS: &[(&str, Option<Axis>)] = &[
    ("* tensor and *", None),
    ("* expert tensor *", None),
    ("* expert data *", Some(Data)),
    ("* mod ep *", Some(Data)),
    ("* expert *", Some(Expert)),
    ("* ep *", Some(Expert)),
    ("* pipeline *", Some(Pipeline)),
    ("* pp *", Some(Pipeline)),
    ("* tensor *", Some(Tensor)),
    ("* tp *", Some(Tensor)),
    ("* data *", Some(Data)),
    ("* dp *", Some(Data)),
    ("* ddp *", Some(Data)),
    ("* fsdp *", Some(Data)),
    ("* efsdp *", Some(Data)),
    ("* replicate *", Some(Data)),
    ("* shard *", Some(Data)),
    ("* context *", Some(Data)),
    ("* cp *", Some(Data)),
];

/// Takes a description such as `mesh_tp` or `DATA_PARALLEL_GROUP`.
pub fn axis(description: &str) -> Option<Axis> {
    let words = description.to_ascii_lowercase().replace(|letter: char| !letter.is_ascii_alphabetic(), " ");
    look_up(DESCRIPTIONS, &format!(" {words} ")).flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_description_names_an_axis_by_a_whole_word() {
        for (description, expected) in [
            ("mesh_tp", Some(Tensor)),
            ("mesh_dp_shard_mod_ep", Some(Data)),
            ("mesh_ep", Some(Expert)),
            ("PIPELINE_MODEL_PARALLEL_GROUP", Some(Pipeline)),
            ("EXPERT_DATA_PARALLEL_GROUP", Some(Data)),
            ("TENSOR_AND_DATA_PARALLEL_GROUP", None),
            ("default_pg", None),
            ("step_sync", None),
            ("", None),
        ] {
            assert_eq!(axis(description), expected, "{description}");
        }
    }
}
