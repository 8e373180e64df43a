//! Tiny Whisper models with seeded random weights, for tests.

use std::ops::Range;

use wgc_ir::{Constant, Leaf, LeafError};

use crate::vocabulary::Vocabulary;
use crate::{Checkpoint, Dimensions, Half, HeadCounts, Part, Stack, Task};

/// Small sizes that all differ, so that a mixed-up axis shows. Heads are 64 wide, so no config is needed.
pub fn dimensions() -> Dimensions {
    let encoder = Stack { layers: 2, heads: 2, hidden: 512, positions: 50 };
    let decoder = Stack { layers: 2, heads: 2, hidden: 512, positions: 12 };
    Dimensions { mels: 80, width: 128, vocabulary: 300, encoder, decoder: Some(decoder) }
}

/// A model of these sizes. Every layer norm differs, and every weight is exact in f16.
///
/// # Panics
/// If the sizes do not describe a Whisper model.
pub fn checkpoint(dimensions: Dimensions, seed: u64) -> Checkpoint {
    let weights =
        dimensions.tensors().map(|(id, shape)| (id.to_string(), weight(&id.to_string(), &shape, seed))).collect();
    let heads = HeadCounts { encoder: Some(dimensions.encoder.heads), decoder: dimensions.decoder.map(|d| d.heads) };
    Checkpoint::new(weights, heads).expect("the sizes describe a Whisper model").with_vocabulary(Vocabulary::miniature)
}

/// The same model, changed so that it writes `text` in English on any audio, and then ends.
///
/// Each row of the decoder's position table becomes a large multiple of the embedding of the token to write there.
///
/// # Panics
/// If the model has no decoder.
pub fn reciting(model: &Checkpoint, text: &str) -> Checkpoint {
    const GAIN: f32 = 64.0;
    let vocabulary = model.vocabulary().expect("the model has a decoder");
    let special = vocabulary.special();
    let mut script = special.prompt(special.language("en"), Task::Transcribe).split_off(1);
    script.extend(text.split_whitespace().flat_map(|word| vocabulary.encode_word(&format!(" {word}"))));
    let (table, embedding) = (Half::Decoder.weight(Part::Positions), &model[model.output_id()]);
    script.resize(model[table].row_count(), special.end_of_text);
    let row = |token: usize| embedding.rows(token..token + 1).and_then(|row| row.to_vec()).expect("noise can be read");
    let rows: Vec<f32> = script.into_iter().flat_map(row).map(|value| GAIN * value).collect();
    let replace = |name: &str, weight: &Constant| {
        if name == table.to_string() { weight.with_values(rows.clone()) } else { weight.clone() }
    };
    model.map_weights(replace).expect("the shapes are the same")
}

/// Random values that depend only on the arguments, scaled so that activations stay near 1.
pub fn weight(name: &str, shape: &[usize], seed: u64) -> Constant {
    let row_len: usize = shape.iter().skip(1).product();
    let (centre, spread) = match shape {
        _ if name.ends_with("norm.weight") => (1.0, 0.5),
        [] | [_] => (0.0, 0.25),
        _ => (0.0, (3.0 / row_len as f32).sqrt()),
    };
    let seed = name.bytes().fold(seed, |state, byte| mix(state ^ u64::from(byte)));
    Constant::lazy("miniature", name, shape, Noise { seed, row_len, centre, spread })
}

struct Noise {
    seed: u64,
    row_len: usize,
    centre: f32,
    spread: f32,
}

impl Leaf for Noise {
    fn read_rows(&self, rows: Range<usize>, out: &mut [f32]) -> Result<(), LeafError> {
        for (value, index) in out.iter_mut().zip((rows.start * self.row_len) as u64..) {
            let unit = (mix(self.seed.wrapping_add(index)) >> 48) as f32 / 32768.0 - 1.0;
            *value = self.centre + self.spread * unit;
        }
        wgc_ir::round_to_f16(out);
        Ok(())
    }
}

/// Scrambles the bits of a counter.
fn mix(counter: u64) -> u64 {
    (0..3).fold(counter, |bits, _| (bits ^ bits >> 31).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15))
}
