/// What can go wrong while building, rewriting, running or writing a module.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A module, or a step in building one, breaks a rule of the IR.
    #[error("{0}")]
    Malformed(String),
    /// A well-formed module holds something that a pass or an emitter cannot express.
    #[error("{0}")]
    Unsupported(String),
    /// The data behind a constant cannot be read or used.
    #[error("{file}: tensor {tensor} {fault}")]
    #[non_exhaustive]
    Weight {
        /// The file that holds the tensor.
        file: String,
        /// The tensor's name in that file.
        tensor: String,
        /// What is wrong with it.
        fault: WeightFault,
    },
}

/// Why the data behind a constant cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum WeightFault {
    /// Reading failed.
    #[error("cannot be read: {0}")]
    Unreadable(Box<dyn std::error::Error + Send + Sync>),
    /// It holds a NaN or an infinity.
    #[error(
        "is not finite: it holds {0}. The file is damaged or the training diverged; \
         download it again or use an earlier checkpoint"
    )]
    NotFinite(f32),
    /// It was to be stored as f16, and holds a value past 65504.
    #[error("reaches {0:e}, which is too large for f16 (at most 65504). Use --precision f32, unquantized")]
    TooLargeForF16(f32),
}

/// A result whose error is the IR's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Returns [`Error::Malformed`] with this message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::Malformed(format!($($message)+)));
        }
    };
}
pub(crate) use ensure;
