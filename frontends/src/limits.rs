//! How much an input may claim. Each limit is far above what large-v3 needs, and is checked before allocating.

use std::path::Path;

use crate::error::{Error, Result};

pub(crate) struct Limit {
    what: &'static str,
    pub(crate) most: usize,
}

/// Everything in a file but the weights: an index, a pickle, a graph, a vocabulary, a config.
pub(crate) const HEADER_BYTES: Limit = Limit { what: "header size in bytes", most: 32 << 20 };
pub(crate) const TENSORS: Limit = Limit { what: "number of tensors", most: 100_000 };
pub(crate) const RANK: Limit = Limit { what: "number of axes", most: 8 };
pub(crate) const DIMENSION: Limit = Limit { what: "length of an axis", most: 1 << 20 };
pub(crate) const ELEMENTS: Limit = Limit { what: "number of elements in a tensor", most: 1 << 30 };

impl Limit {
    /// Gives `found` back unless it is past the limit.
    pub(crate) fn check(&self, path: &Path, found: u64) -> Result<usize> {
        usize::try_from(found).ok().filter(|&found| found <= self.most).ok_or_else(|| self.exceeded(path, found))
    }

    pub(crate) fn exceeded(&self, path: &Path, found: u64) -> Error {
        Error::unsupported(path, format!("{}. Check that this is an undamaged Whisper checkpoint", self.excess(found)))
    }

    fn excess(&self, found: u64) -> String {
        format!("the {} reaches {found}, past wgc's limit of {}", self.what, self.most)
    }
}

/// The number of elements in a tensor of this shape, or the limit that it breaks.
pub(crate) fn element_count(shape: &[usize]) -> Result<usize, String> {
    let longest = shape.iter().copied().max().unwrap_or(0);
    // Without the empty axes, so that no partial product can overflow later.
    let bound = shape.iter().fold(1_usize, |count, &length| count.saturating_mul(length.max(1)));
    let claims = [(RANK, shape.len()), (DIMENSION, longest), (ELEMENTS, bound)];
    match claims.into_iter().find(|(limit, found)| *found > limit.most) {
        Some((limit, found)) => Err(limit.excess(found as u64)),
        None => Ok(shape.iter().product()),
    }
}
