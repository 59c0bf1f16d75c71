//! What kind of computation an op or a kernel is.

use self::Category::*;
use crate::{
    kernel_names::KernelName,
    pattern::{matches, matches_any},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Category {
    MatrixProduct,
    Convolution,
    Attention,
    Elementwise,
    Normalization,
    Reduction,
    Communication,
    Copy,
    Optimizer,
    Other,
}

/// Each category with its patterns, in lower case. The first that matches counts.
type Table = &'static [(Category, &'static [&'static str])];

/// PyTorch's ops, TensorFlow's op types, XLA's opcodes and JAX's primitives, as [`bare`] leaves them.
#[rustfmt::skip]
const OPS: Table = &[
    (Optimizer, &["optimizer.step*", "fused_adam*", "fused_sgd", "fused_adagrad", "apply*descent", "applyada*",
        "applymomentum", "applyrmsprop", "resourceapply*", "resourcesparseapply*"]),
    (Attention, &["*attention*", "*attn*", "*fmha*"]),
    (Convolution, &["*convolution*", "*conv1d*", "*conv2d*", "*conv3d*", "conv", "conv_*", "slow_conv*", "cudnn-conv*"]),
    (MatrixProduct, &["mm", "bmm", "addmm*", "addbmm", "baddbmm", "mv", "addmv", "*_mm", "*_mm_v2", "*matmul*",
        "*gemm*", "linear", "mkldnn_linear*", "einsum", "dot", "dot_*", "ragged-dot", "ragged_dot*", "cublas*"]),
    (Normalization, &["*layer_norm*", "*layernorm*", "*batch_norm*", "*batchnorm*", "*group_norm*", "*rms_norm*",
        "*rmsnorm*", "*instance_norm*", "*softmax*"]),
    (Reduction, &["sum", "mean", "prod", "max", "min", "amax", "amin", "argmax", "argmin", "all", "any", "var*_mean",
        "var", "std", "norm", "linalg_vector_norm", "foreach_norm", "cumsum", "logsumexp", "nll_loss*", "*pool*",
        "reduce*", "biasaddgrad", "input fusion"]),
    (Copy, &["copy", "copy-*", "copy_*", "*_copy", "clone", "contiguous", "cat", "chunk_cat", "stack", "concat*",
        "transpose*", "slice", "dynamic*slice", "pad", "constant_pad_nd", "local_scalar_dense", "data formatting"]),
    (Elementwise, &["add", "addv2", "addn", "add_*", "addcdiv", "addcmul", "biasadd", "sub", "rsub", "subtract", "mul",
        "multiply", "div", "divide", "realdiv", "neg", "negate", "abs", "exp", "exponential", "log", "log1p", "pow",
        "integer_pow", "square", "sqrt", "rsqrt", "reciprocal", "sin", "cos", "erf", "tanh*", "sigmoid*", "logistic",
        "*relu*", "gelu*", "silu*", "threshold*", "hardtanh*", "clamp*", "maximum", "minimum", "lerp", "where",
        "select_n", "selectv2", "masked_fill", "fill", "zero", "eq", "ne", "lt", "le", "gt", "ge", "compare",
        "bitwise_*", "logical_*", "*dropout*", "bernoulli", "cast", "convert*", "broadcast*", "foreach_*",
        "loop fusion", "*elementwise*"]),
];

/// For kernels whose op is unknown or says nothing, as in a CUDA graph. Convolutions run as matrix products, and
/// Inductor lists in a kernel's name the ops that it fused, so the order matters.
#[rustfmt::skip]
const KERNELS: Table = &[
    (Optimizer, &["*adam*", "*fusedoptimizer*", "*fusedsgd*", "*lambstage*"]),
    (Elementwise, &["triton_poi_*"]),
    (Normalization, &["triton_red_*norm*", "triton_per_*norm*", "triton_red_*softmax*", "triton_per_*softmax*"]),
    (Reduction, &["triton_red_*", "triton_per_*"]),
    (Attention, &["*attention*", "*attn*", "*fmha*", "flash_fwd*", "flash_bwd*", "*sdpa*"]),
    (Convolution, &["*convol*", "*conv1d*", "*conv2d*", "*conv3d*", "*_conv_*", "*fprop*", "*dgrad*", "*wgrad*",
        "*winograd*", "igemm_*", "miopen*conv*"]),
    (MatrixProduct, &["*gemm*", "*gemv*", "*matmul*", "nvjet*", "cijk_*", "bmm_*", "triton_tem_*", "*splitkreduce*"]),
    (Normalization, &["*layer_norm*", "*layernorm*", "*batch_norm*", "*batchnorm*", "*groupnorm*", "*rms_norm*",
        "*rmsnorm*", "bn_fw_*", "bn_bw_*", "*softmax*"]),
    (Copy, &["*copy*", "*transpose*", "nchwtonhwc*", "nhwctonchw*"]),
    (Reduction, &["*reduce*", "*pool*"]),
    (Elementwise, &["*elementwise*", "multi_tensor_apply*", "loop_*fusion*", "*dropout*"]),
];

/// Inductor records the launch of each of its kernels as an op of the kernel's name.
const COMPILED_KERNEL: &str = "triton_*";

impl Category {
    /// None for an op that the table does not have.
    pub fn of_op(name: &str) -> Option<Self> {
        if matches(COMPILED_KERNEL, name) { Self::of_kernel(name) } else { find(OPS, &bare(name).to_ascii_lowercase()) }
    }

    pub fn of_kernel(name: &str) -> Option<Self> {
        // Its arguments' types may be named after anything.
        let telling = match KernelName::parse(name) {
            Some(kernel) => format!("{} {}", kernel.function, kernel.subject().unwrap_or_default()),
            None => name.into(),
        };
        find(KERNELS, &telling.to_ascii_lowercase())
    }

    pub fn name(self) -> &'static str {
        match self {
            MatrixProduct => "matrix product",
            Convolution => "convolution",
            Attention => "attention",
            Elementwise => "elementwise",
            Normalization => "normalization",
            Reduction => "reduction",
            Communication => "communication",
            Copy => "copy",
            Optimizer => "optimizer",
            Other => "other",
        }
    }

    /// Whether it is one of the three whose flops make up a model's.
    pub fn is_heavy(self) -> bool {
        matches!(self, MatrixProduct | Convolution | Attention)
    }
}

/// `add` for `aten::add_`. A name such as `autograd::engine::evaluate_function: MmBackward0` only wraps other ops, and
/// gives nothing.
fn bare(op: &str) -> &str {
    if op.contains(": ") { "" } else { op.rsplit("::").next().unwrap_or(op).trim_matches('_') }
}

fn find(table: Table, name: &str) -> Option<Category> {
    table.iter().find(|(_, patterns)| matches_any(patterns, name)).map(|&(category, _)| category)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ops_of_every_framework_have_categories() {
        for (op, category) in [
            ("aten::_scaled_grouped_mm", Some(MatrixProduct)),
            ("dot_general", Some(MatrixProduct)),
            ("Conv2DBackpropInput", Some(Convolution)),
            ("convert_element_type", Some(Elementwise)),
            ("aten::_flash_attention_backward", Some(Attention)),
            ("aten::add_", Some(Elementwise)),
            ("aten::_foreach_norm", Some(Reduction)),
            ("Optimizer.step#AdamW.step", Some(Optimizer)),
            ("triton_poi_fused_convolution_0", Some(Elementwise)),
            ("aten::embedding", None),
        ] {
            assert_eq!(Category::of_op(op), category, "{op}");
        }
    }

    #[test]
    fn a_kernel_is_what_its_function_does() {
        for (kernel, category) in [
            ("sm80_xmma_fprop_implicit_gemm_tf32", Convolution),
            ("void cutlass::Kernel2<cutlass_80_s16816gemm_bf16>(Params)", MatrixProduct),
            ("triton_poi_fused_convolution_relu_0", Elementwise),
            ("void at::reduce_kernel<512, at::ReduceOp<float, at::sum_functor> >(GemmParams*)", Reduction),
        ] {
            assert_eq!(Category::of_kernel(kernel), Some(category), "{kernel}");
        }
    }
}
