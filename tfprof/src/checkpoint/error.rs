//! Why a checkpoint's variable cannot be shown.

pub(super) const MAX_TENSOR_BYTES: usize = 64 << 20;
/// TensorFlow's own limit.
pub(super) const MAX_RANK: usize = 254;

/// Each message continues "The value of X is not shown: ".
#[derive(Debug, thiserror::Error)]
pub(crate) enum TensorError {
    #[error("it has more than {} MB", MAX_TENSOR_BYTES >> 20)]
    TooLarge,
    #[error("its size does not fit its shape")]
    WrongSize,
    #[error("it is neither real numbers nor strings")]
    UnknownType,
    #[error("it is a partitioned variable of a type without a fixed size")]
    PartsWithoutWidth,
    #[error("its parts do not fit together")]
    PartsDoNotFit,
    #[error(transparent)]
    File(#[from] fleetprof_files::Error),
}
