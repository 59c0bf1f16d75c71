//! The GPU kernels that do not compute: communication under any name, and copies.

use fleetprof_common::{
    CollectiveKind::{self, *},
    Kind,
};

use crate::{
    Meaning, collectives,
    pattern::{look_up, matches_any},
};

/// Most patterns begin with `*`, because a template's name begins with its return type and its namespaces.
const COMMUNICATION: &[(&str, CollectiveKind)] = &[
    // PyTorch's symmetric memory
    ("*multimem_all_reduce_kernel*", AllReduce),
    ("*multimem_all_gather_kernel*", AllGather),
    ("*multimem_one_shot_reduce_kernel*", AllReduce),
    ("*one_shot_all_reduce_kernel*", AllReduce),
    ("*two_shot_all_reduce_kernel*", AllReduce),
    ("*barrier_kernel*", Barrier),
    ("*put_signal_kernel*", Send),
    ("*wait_signal_kernel*", Receive),
    // NVSHMEM
    ("*allToAllV*", AllToAll),
    ("*barrier_on_stream_kernel*", Barrier),
    ("*nvshmemi_*", Unknown),
    // vLLM, and SGLang and AITER, which took its kernels
    ("*cross_device_reduce*", AllReduce),
    ("*quickreduce::allreduce*", AllReduce),
    // TensorRT-LLM and FlashInfer
    ("*ShotAllReduceKernel*", AllReduce),
    ("*allreduce_fusion_kernel*", AllReduce),
    // DeepEP. Its notify kernels exchange counts, and hold the wait for the last rank.
    ("*internode::*notify*", Barrier),
    ("*intranode::*notify*", Barrier),
    ("*intranode::barrier*", Barrier),
    ("*internode::dispatch*", AllToAll),
    ("*internode::combine*", AllToAll),
    ("*intranode::dispatch*", AllToAll),
    ("*intranode::combine*", AllToAll),
    ("*internode_ll::dispatch*", AllToAll),
    ("*internode_ll::combine*", AllToAll),
    // Transformer Engine
    ("*userbuffers_*", Unknown),
    // MSCCL. The word after its prefix is the reduction, and not the collective.
    ("*mscclKernel_*", Unknown),
    ("*mscclpp::*", Unknown),
];

/// NCCL and RCCL, which put the collective after the first underscore: `ncclDevKernel_AllReduce_Sum_f32_RING_LL`.
/// These patterns see only the function's own name, since other kernels take NCCL's types as arguments.
const NAMED_BY_COLLECTIVE: &[&str] = &["nccl*", "Nccl*", "rccl*"];

const COPIES: &[&str] = &["__amd_rocclr_copyBuffer*", "__amd_rocclr_fillBuffer*"];

pub fn meaning(kernel: &str) -> Meaning {
    let function = function_name(kernel);
    if matches_any(NAMED_BY_COLLECTIVE, function) {
        let word = function.split('_').nth(1).unwrap_or(function);
        Meaning::collective(collectives::kind(word))
    } else if let Some(collective) = look_up(COMMUNICATION, kernel) {
        Meaning::collective(collective)
    } else if matches_any(COPIES, kernel) {
        Meaning::of(Kind::Copy)
    } else {
        Meaning::of(Kind::Kernel)
    }
}

/// `f` for `void (anonymous namespace)::f<int>(int)`, and for the mangled `_Z1fi`.
fn function_name(kernel: &str) -> &str {
    if let Some(mangled) = kernel.strip_prefix("_Z") {
        let name = mangled.trim_start_matches(|c: char| c.is_ascii_digit());
        let length = mangled[..mangled.len() - name.len()].parse().unwrap_or(0);
        return name.get(..length).unwrap_or(name);
    }
    let named = kernel.trim_start_matches("void ").trim_start_matches("(anonymous namespace)::");
    let qualified = named.split(['<', '(']).next().unwrap_or(named);
    qualified.rsplit("::").next().unwrap_or(qualified)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn communication_is_known_under_any_name() {
        for (kernel, expected) in [
            ("ncclKernel_AllReduce_RING_LL_Sum_float(ncclWorkElem)", AllReduce),
            ("ncclDevKernel_SendRecv(ncclDevKernelArgsStorage<4096ul>)", SendReceive),
            ("ncclSymkDevKernel_ReduceScatter_LL_sum_bf16(ncclSymkDevWorkArgs4K)", ReduceScatter),
            ("ncclAllGatherRingLLKernel_copy_i8(ncclColl)", Unknown),
            ("_Z31ncclDevKernel_AllGather_RING_LL24ncclDevKernelArgsStorageILm4096EE", AllGather),
            ("ncclDevKernel_Generic_4(ncclDevKernelArgsStorage<4096ul>)", Unknown),
            ("void rcclGenericKernel<1, false>(ncclDevKernelArgsStorage<4096ul>)", Unknown),
            ("mscclKernel_Sum_hip_bfloat16_Simple_false(ncclDevComm*, mscclAlgo*)", Unknown),
            ("void (anonymous namespace)::multimem_all_reduce_kernel<c10::BFloat16, 16>(c10::BFloat16*)", AllReduce),
            ("void vllm::cross_device_reduce_2stage<__nv_bfloat16, 8>(vllm::RankData*)", AllReduce),
            ("void deep_ep::intranode::dispatch<4, 768, 8192>(int4*)", AllToAll),
            ("void primus_turbo::deep_ep::internode::cached_notify<false>(int)", Barrier),
            ("c10d::nvshmem_extension::allToAllV(void*, void*)", AllToAll),
        ] {
            assert_eq!(meaning(kernel), Meaning::collective(expected), "{kernel}");
        }
    }

    #[test]
    fn kernels_that_only_sound_like_it_compute() {
        for kernel in [
            "void at::native::reduce_kernel<512, 1>(at::native::ReduceOp<float>)",
            "void at::native::vectorized_gather_kernel<16, long>(char*)",
            "void deep_ep::internode::get_dispatch_layout<256, 32, 8>(long const*)",
            "void pack<ncclDataType_t>(ncclDataType_t)",
            "triton_poi_fused_all_reduce_0",
        ] {
            assert_eq!(meaning(kernel).kind, Kind::Kernel, "{kernel}");
        }
        assert_eq!(meaning("__amd_rocclr_copyBuffer.kd").kind, Kind::Copy);
    }
}
