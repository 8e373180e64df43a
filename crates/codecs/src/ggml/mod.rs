//! whisper.cpp's model file: a [`Header`], then a [`Record`] and the data of each tensor, with no index or padding.

pub mod blocks;
mod header;
pub mod super_blocks;
mod tensor_type;
#[cfg(test)]
mod tests;

use std::io;

pub(crate) use header::bytes;
pub use header::{Header, MAGIC, Record, Sizes};
pub use tensor_type::TensorType;

/// Why the start of a file, or a record in it, cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Reading failed, or the input ended.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The bytes break a rule of the format.
    #[error("{0}")]
    Malformed(String),
    /// The file is of a kind that wgc does not read.
    #[error("{0}")]
    Unsupported(String),
}
