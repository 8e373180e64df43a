//! How much an input may claim. Each limit is far above what large-v3 needs, and is checked before allocating.

use std::path::Path;

use crate::error::{Error, Result};

pub(crate) const ADVICE: &str = "Check that this is an undamaged Whisper checkpoint";

pub(crate) struct Limit {
    what: &'static str,
    pub(crate) most: usize,
}

/// Everything in a file but the weights: an index, a pickle, a graph, a vocabulary, a config.
pub(crate) const HEADER_BYTES: Limit = Limit { what: "header size in bytes", most: 32 << 20 };
/// The instructions of a pickle, or the fields of an ONNX graph. Each takes far more memory than it does file.
pub(crate) const HEADER_ITEMS: Limit = Limit { what: "number of items in the header", most: 1_000_000 };
pub(crate) const NESTING: Limit = Limit { what: "depth of nesting", most: 64 };
pub(crate) const TENSORS: Limit = Limit { what: "number of tensors", most: 100_000 };
pub(crate) const NAME_BYTES: Limit = Limit { what: "length of a tensor's name", most: 1000 };
/// large-v3 has 512 linear layers.
pub(crate) const PATTERNS: Limit = Limit { what: "number of patterns", most: 2000 };
pub(crate) const PATTERN_BYTES: Limit = Limit { what: "length of a pattern", most: 1000 };
pub(crate) const SHARDS: Limit = Limit { what: "number of shards", most: 1000 };
pub(crate) const RANK: Limit = Limit { what: "number of axes", most: 8 };
pub(crate) const DIMENSION: Limit = Limit { what: "length of an axis", most: 1 << 20 };
pub(crate) const ELEMENTS: Limit = Limit { what: "number of elements in a tensor", most: 1 << 30 };

impl Limit {
    /// Gives `found` back unless it is past the limit.
    pub(crate) fn check(&self, path: &Path, found: u64) -> Result<usize> {
        usize::try_from(found).ok().filter(|&found| found <= self.most).ok_or_else(|| self.exceeded(path))
    }

    pub(crate) fn exceeded(&self, path: &Path) -> Error {
        Error::unsupported(path, format!("{}. {ADVICE}", self.excess()))
    }

    fn excess(&self) -> String {
        format!("the {} is past wgc's limit of {}", self.what, self.most)
    }
}

/// The number of elements in a tensor of this shape, or the limit that it breaks.
pub(crate) fn element_count(shape: &[usize]) -> Result<usize, String> {
    let longest = shape.iter().copied().max().unwrap_or(0);
    // Without the empty axes, so that no partial product can overflow later.
    let bound = shape.iter().fold(1_usize, |count, &length| count.saturating_mul(length.max(1)));
    let claims = [(RANK, shape.len()), (DIMENSION, longest), (ELEMENTS, bound)];
    match claims.into_iter().find(|(limit, found)| *found > limit.most) {
        Some((limit, _)) => Err(limit.excess()),
        None => Ok(shape.iter().product()),
    }
}
