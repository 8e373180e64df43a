/// Why some weights are not a whole Whisper model.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A tensor is absent.
    #[error("tensor {0} is missing. Use a complete checkpoint: this one was saved or copied in part")]
    Missing(String),
    /// A tensor does not fit the others.
    #[error(
        "tensor {tensor} has the shape {found:?}, where the other tensors call for {expected}. Save the model again"
    )]
    #[non_exhaustive]
    Misshapen {
        /// The tensor's name.
        tensor: String,
        /// Its shape.
        found: Vec<usize>,
        /// The shape that would fit.
        expected: String,
    },
    /// The tokenizer or a config is unreadable, or another model's.
    #[error("{0}")]
    SideFile(String),
    /// No tokenizer came with the model, and no standard one fits it.
    #[error("{0}")]
    NoTokenizer(String),
    /// The model is whole, but not one that wgc can compile.
    #[error("{0}")]
    Unsupported(String),
}
