//! Whisper's weights under their final names, on the way to being a checkpoint.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use wgc_ir::Constant;
use wgc_whisper::vocabulary::Vocabulary;
use wgc_whisper::{Checkpoint, HeadCounts, Provenance};

use crate::contents::OwnTokens;
use crate::error::{Error, Result};
use crate::names::{EMBEDDING, OUTPUT};
use crate::{prompt, vocabulary};

/// Unlike a checkpoint, it has not been checked, and an adapter can still change it.
pub(crate) struct UncheckedModel {
    /// The file that errors about the model as a whole name.
    pub(crate) path: PathBuf,
    pub(crate) weights: BTreeMap<String, Constant>,
    pub(crate) heads: HeadCounts,
    pub(crate) tokens: Option<OwnTokens>,
    /// The mel filters, if the container has other ones than Whisper's.
    pub(crate) mel_filters: Option<Constant>,
    pub(crate) provenance: Provenance,
}

impl UncheckedModel {
    /// Drops an output matrix that is only a second name for the embedding, or a copy of it.
    pub(crate) fn tie_output(&mut self) {
        if let (Some(output), Some(embedding)) = (self.weights.get(OUTPUT), self.weights.get(EMBEDDING))
            && same_values(output, embedding)
        {
            self.weights.remove(OUTPUT);
        }
    }

    /// ONNX Runtime's quantizers round the embedding and the output matrix apart, even where they were one.
    pub(crate) fn tie_rounded_output(&mut self) {
        let is_quantized =
            self.provenance.container == "onnx" && self.provenance.dtypes.iter().any(|name| name.starts_with("int"));
        if let (true, Some(output), Some(embedding)) =
            (is_quantized, self.weights.get(OUTPUT), self.weights.get(EMBEDDING))
            && is_near(output, embedding)
        {
            self.weights.remove(OUTPUT);
        }
    }

    pub(crate) fn into_checkpoint(mut self) -> Result<Checkpoint> {
        self.tie_output();
        let checkpoint = Checkpoint::new(self.weights, self.heads)
            .and_then(|checkpoint| checkpoint.with_mel_filters(self.mel_filters))
            .map_err(|source| Error::Model { path: self.path, source })?
            .with_provenance(self.provenance);
        Ok(prompt::attach(match self.tokens {
            Some(OwnTokens::Ordinary(tokens)) => {
                checkpoint.with_vocabulary(|size| Vocabulary::from_ordinary(tokens, size))
            }
            Some(OwnTokens::Listed(tokenizer)) => checkpoint.with_vocabulary(|size| vocabulary::fit(tokenizer, size)),
            None => vocabulary::attach(checkpoint),
        }))
    }
}

/// Reads up to the first difference. A tensor that cannot be read differs, and fails again when it is used.
fn same_values(one: &Constant, other: &Constant) -> bool {
    let (mut left, mut right) = (Vec::new(), Vec::new());
    let same_block = |rows: Range<usize>| {
        left.resize(rows.len() * one.row_len(), 0.0);
        right.resize(left.len(), 0.0);
        let read = one.read_rows(rows.clone(), &mut left).and_then(|()| other.read_rows(rows, &mut right));
        read.is_ok() && bytemuck::cast_slice::<_, u8>(&left) == bytemuck::cast_slice::<_, u8>(&right)
    };
    one == other || one.shape() == other.shape() && one.blocks().all(same_block)
}

/// Whether the first rows are as near as rounding to 4 bits leaves them.
fn is_near(one: &Constant, other: &Constant) -> bool {
    let start = |matrix: &Constant| matrix.rows(0..matrix.row_count().min(256)).and_then(|rows| rows.to_vec());
    let (true, Ok(one), Ok(other)) = (one.shape() == other.shape(), start(one), start(other)) else { return false };
    let (error, size) =
        one.iter().zip(other).fold((0.0, 0.0), |(error, size), (a, b)| (error + (a - b) * (a - b), size + b * b));
    error <= 0.2 * 0.2 * size
}
