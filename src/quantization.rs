//! Which of Whisper's matrices get how many bits.
//!
//! The rule looks only at a matrix's place in the model, so it needs no audio and serves any fine-tune.
//! `docs/precision.md` has the measurements behind it.

use wgc_ir::Scheme;
use wgc_passes::{Choice, Matrix};

/// Weights that share a 4-bit scale. Larger groups save little and are much less exact.
const GROUP: usize = 32;
/// The share of a module's weights past which a palettized model cannot afford its position table in f16.
const COSTLY_SHARE: f64 = 0.05;

/// A value of `--quantize`: the scheme that most matrices get.
#[derive(Clone, Copy)]
pub(crate) struct Mode(Scheme);

impl Mode {
    pub(crate) fn named(name: &str) -> Option<Self> {
        Some(Self(match name {
            "int8" => Scheme::Int8,
            "int4" => Scheme::Int4(GROUP),
            "palette6" => Scheme::Palette(6),
            "palette4" => Scheme::Palette(4),
            _ => return None,
        }))
    }

    pub(crate) fn choose(self, matrix: &Matrix) -> Choice {
        const FIRST_ATTENTION: &str = "the first attention is more sensitive than the later ones";
        let (float, int8) = (None, Some(Scheme::Int8));
        let (is_palette, is_four_bit) =
            (matches!(self.0, Scheme::Palette(_)), matches!(self.0, Scheme::Int4(_) | Scheme::Palette(4)));
        let (scheme, reason) = match matrix.scope.split('.').collect::<Vec<_>>()[..] {
            [_, _, "positions"] if is_palette && matrix.share > COSTLY_SHARE => {
                (int8, "sensitive, but a large part of so small a model")
            }
            [_, _, "positions"] => (float, "small, and every layer inherits its error"),
            ["encoder", "0", _, "v_proj" | "out_proj"] => (float, "the most sensitive matrices of Whisper"),
            ["encoder", "0", _, "q_proj" | "k_proj"] if self.0 == Scheme::Int8 => (float, FIRST_ATTENTION),
            ["encoder", "0", _, "q_proj" | "k_proj"] if is_four_bit => (int8, FIRST_ATTENTION),
            ["encoder", "stem", "conv1"] => (float, "small, and every layer inherits its error"),
            ["encoder", "stem", _] => (int8, "every layer inherits its error"),
            ["decoder", "embed" | "logits", ..] => (int8, "the vocabulary is also read as a table"),
            [_, _, _, "v_proj" | "out_proj"] if is_four_bit => (int8, "values and outputs are the next most sensitive"),
            _ => (Some(self.0), "the mode's own scheme"),
        };
        Choice { scheme, reason }
    }
}
