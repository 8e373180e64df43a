//! A model's window of audio, and the two ways to shorten it. `docs/speed.md` has the measurements.

use std::ops::Range;

use wgc_ir::{Constant, DType, Leaf, LeafError};

use super::Checkpoint;
use crate::{Half, Part, WeightId, mel};

const POSITIONS: WeightId = Half::Encoder.weight(Part::Positions);

/// How many of the last positions end a short window.
const LAST_POSITIONS: usize = 64;

impl Checkpoint {
    /// The same model with a window of only `positions` encoder positions, if it has that many.
    ///
    /// Whisper loops unless it sees the end of its window. So the short one ends with the last rows of the position
    /// table, and [speech must end](Self::speech_positions) before them. Attention over fewer keys is sharper, so the
    /// encoder's keys are scaled down.
    pub fn with_audio_positions(&self, positions: usize) -> Option<Self> {
        let (mut shortened, table) = (self.clone(), &self[POSITIONS]);
        let (first, full) = (table.rows(0..positions).ok()?, table.row_count());
        shortened.dimensions.encoder.positions = positions;
        if positions == full {
            return Some(shortened);
        }
        shortened.reserved_positions = LAST_POSITIONS.min(positions / 4);
        let gap = shortened.speech_positions()..full - shortened.reserved_positions;
        let key_scale = Constant::scalar(key_scale(positions, full), DType::F32);
        for (id, weight) in shortened.weights.values_mut().filter(|(id, _)| id.half == Half::Encoder) {
            match id.part {
                Part::Positions => *weight = first.with_values(WithoutRows { table: table.clone(), gap: gap.clone() }),
                Part::Key(_) => *weight = weight.scale(&key_scale).expect("weights are f32"),
                _ => {}
            }
        }
        Some(shortened)
    }

    /// The same model with a window of only `positions`, which its encoder pads with silence to the length that it has now.
    pub fn with_padded_window(&self, positions: usize) -> Option<Self> {
        let mut padded = self.clone();
        padded.dimensions.encoder.positions = positions;
        (1..=self.encoded_positions()).contains(&positions).then_some(padded)
    }

    /// The same model with the window and the padding of another, if it has that many positions.
    pub fn with_window_of(&self, other: &Self) -> Option<Self> {
        self.with_audio_positions(other.encoded_positions())?.with_padded_window(other.dimensions.encoder.positions)
    }

    /// How many positions of the window can hold speech.
    pub fn speech_positions(&self) -> usize {
        self.dimensions.encoder.positions - self.reserved_positions
    }

    /// The same in samples.
    pub fn speech_samples(&self) -> usize {
        self.speech_positions() * mel::SAMPLES_PER_POSITION
    }

    /// The length of the encoder's output. It is the window's, unless the encoder pads a short one to pool the silence.
    pub fn encoded_positions(&self) -> usize {
        self[POSITIONS].row_count()
    }
}

/// The largest of `n` random scores grows as `√ln n`, so this keeps the scores in proportion to it.
fn key_scale(positions: usize, full: usize) -> f32 {
    ((positions as f64).ln_1p() / (full as f64).ln_1p()).sqrt() as f32
}

struct WithoutRows {
    table: Constant,
    gap: Range<usize>,
}

impl Leaf for WithoutRows {
    fn read_rows(&self, rows: Range<usize>, out: &mut [f32]) -> Result<(), LeafError> {
        let sources = rows.map(|row| if row < self.gap.start { row } else { row + self.gap.len() });
        Ok(sources
            .zip(out.chunks_mut(self.table.row_len()))
            .try_for_each(|(row, out)| self.table.read_rows(row..row + 1, out))?)
    }
}
