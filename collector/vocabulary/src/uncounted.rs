//! The placements on which time can go missing from tfprof's views.

use crate::placement;

/// A GPU's op has accelerator time only if the trace has the records of that GPU's streams.
pub fn is_on_gpu(placement: &str) -> bool {
    placement.contains("gpu")
}

/// Whether it names a device itself, and one that is neither a CPU nor a GPU to tfprof.
pub fn is_uncounted(placement: &str) -> bool {
    placement.starts_with('/')
        && !placement.contains("stream:all")
        && !placement.ends_with("/notes")
        && !placement::is_canonical(placement)
}

/// Whether it is such a device, and one that is known to do a model's work.
pub fn is_uncounted_accelerator(placement: &str) -> bool {
    is_uncounted(placement)
        && ["tpu:", "tpu_system:", "xla_cpu:", "xla_gpu:"].iter().any(|kind| placement.contains(kind))
}
