//! The values of `--quantize`, and which matrices get how many bits.
//!
//! The rule looks only at a matrix's role, so it needs no audio and serves any fine-tune. `docs/precision.md` has the
//! measurements behind it.

use wgc_ir::Role;

use crate::Scheme;

/// Weights that share a 4-bit scale. Larger groups save little and are much less exact.
const GROUP: usize = 32;

/// The share of a module's weights past which a palettized model cannot afford its position table in f16.
const COSTLY_SHARE: f64 = 0.05;

/// A value of `--quantize`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Mode {
    /// What the user types.
    pub name: &'static str,
    /// What most matrices get. With none, the target compresses the weights itself.
    pub scheme: Option<Scheme>,
    /// Whether what those matrices multiply is rounded to 8 bits too.
    pub rounds_activations: bool,
    /// How far a sound model may then drift.
    pub tolerance: Tolerance,
}

// No tolerance is NaN.
impl Eq for Mode {}

/// The drift past which `wgc verify` takes a model for broken. `docs/verify.md` lists the built-in ones.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Tolerance {
    /// The relative error of any layer's result.
    pub layers: f64,
    /// The mean KL divergence of the next token, in nats, over much speech.
    pub kl: f64,
}

impl Tolerance {
    /// For weights and arithmetic in f32.
    pub const F32: Self = Self { layers: 1e-4, kl: 1e-5 };
    /// For weights or arithmetic in f16.
    pub const F16: Self = Self { layers: 2e-2, kl: 2e-3 };
    const EIGHT_BITS: Self = Self { layers: 8e-2, kl: 1e-2 };
    const SIX_BITS: Self = Self { layers: 0.2, kl: 5e-2 };
    const FIVE_BITS: Self = Self { layers: 0.35, kl: 0.12 };
    const FOUR_BITS: Self = Self { layers: 0.6, kl: 0.45 };
    /// A model that drifts further has lost its words, however few its bits.
    const FEWER_BITS: Self = Self { layers: 0.8, kl: 0.9 };

    /// For weights that were read from a file which holds them as `dtype`, such as `bf16` or `q5_1`.
    #[doc(hidden)]
    pub fn of_stored(dtype: &str) -> Self {
        match dtype {
            "f32" => Self::F32,
            "f16" | "int16" => Self::F16,
            "int6" => Self::SIX_BITS,
            "int5" => Self::FIVE_BITS,
            "int3" | "int2" => Self::FEWER_BITS,
            "bf16" => Self::EIGHT_BITS,
            _ => Mode::named(dtype).map_or(Self::FOUR_BITS, |mode| mode.tolerance),
        }
    }
}

#[allow(missing_docs)]
impl Mode {
    pub const INT8: Self = Self::new("int8", Scheme::Int8);
    pub const W8A8: Self =
        Self { rounds_activations: true, tolerance: Tolerance::SIX_BITS, ..Self::new("w8a8", Scheme::Signed8) };
    pub const INT4: Self = Self::new("int4", Scheme::Int4(GROUP));
    pub const PALETTE6: Self = Self::new("palette6", Scheme::Palette(6));
    pub const PALETTE4: Self = Self::new("palette4", Scheme::Palette(4));
    pub const Q8_0: Self = Self::new("q8_0", Scheme::Q8_0);
    pub const Q5_0: Self = Self::new("q5_0", Scheme::Q5_0);
    pub const Q5_1: Self = Self::new("q5_1", Scheme::Q5_1);
    pub const Q4_0: Self = Self::new("q4_0", Scheme::Q4_0);
    pub const Q4_1: Self = Self::new("q4_1", Scheme::Q4_1);
    pub const Q6_K: Self = Self::new("q6_k", Scheme::Q6K);
    pub const Q5_K: Self = Self::new("q5_k", Scheme::Q5K);
    pub const Q4_K: Self = Self::new("q4_k", Scheme::Q4K);
    pub const Q3_K: Self = Self::new("q3_k", Scheme::Q3K);
    pub const Q2_K: Self = Self::new("q2_k", Scheme::Q2K);

    const BUILT_IN: [Self; 15] = [
        Self::INT8,
        Self::W8A8,
        Self::INT4,
        Self::PALETTE6,
        Self::PALETTE4,
        Self::Q8_0,
        Self::Q5_0,
        Self::Q5_1,
        Self::Q4_0,
        Self::Q4_1,
        Self::Q6_K,
        Self::Q5_K,
        Self::Q4_K,
        Self::Q3_K,
        Self::Q2_K,
    ];
}

impl Mode {
    /// A mode that gives most matrices this scheme, and expects the error that is usual for it.
    pub const fn new(name: &'static str, scheme: Scheme) -> Self {
        let tolerance = match scheme {
            Scheme::Int8 | Scheme::Signed8 | Scheme::Q8_0 | Scheme::Offset(8, _) | Scheme::Divided8 => {
                Tolerance::EIGHT_BITS
            }
            Scheme::Palette(6) | Scheme::Q6K => Tolerance::SIX_BITS,
            Scheme::Q5_0 | Scheme::Q5_1 | Scheme::Q5K => Tolerance::FIVE_BITS,
            Scheme::Int4(_) | Scheme::Palette(_) | Scheme::Offset(..) => Tolerance::FOUR_BITS,
            Scheme::Q4_0 | Scheme::Q4_1 | Scheme::Q4K => Tolerance::FOUR_BITS,
            Scheme::Q3K | Scheme::Q2K => Tolerance::FEWER_BITS,
        };
        Self { name, scheme: Some(scheme), rounds_activations: false, tolerance }
    }

    /// A mode whose target compresses the weights itself. Unless it is changed, its tolerance is that of 4 bits.
    pub const fn custom(name: &'static str) -> Self {
        Self { name, scheme: None, rounds_activations: false, tolerance: Tolerance::FOUR_BITS }
    }

    /// The built-in mode of this name.
    pub fn named(name: &str) -> Option<Self> {
        Self::BUILT_IN.into_iter().find(|mode| mode.name == name)
    }
}

/// What is known of a matrix before it is read.
#[derive(Clone, Copy, Debug)]
pub struct Matrix {
    /// What it does in the model, if the builder said.
    pub role: Option<Role>,
    /// Its part of all the module's weights, from 0 to 1.
    pub share: f64,
}

/// How one matrix is to be stored, and why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Choice {
    /// `None` leaves it in floating point.
    pub scheme: Option<Scheme>,
    /// For the user.
    pub reason: &'static str,
}

impl Choice {
    /// What a matrix of a graph gets when most get `usual`.
    pub fn by_role(usual: Scheme, matrix: &Matrix) -> Self {
        const FIRST_ATTENTION: &str = "the first attention is more sensitive than the later ones";
        let (float, int8) = (None, Some(Scheme::Int8));
        let (is_palette, is_four_bit) =
            (matches!(usual, Scheme::Palette(_)), matches!(usual, Scheme::Int4(_) | Scheme::Palette(4)));
        let (scheme, reason) = match matrix.role {
            Some(Role::Positions) if is_palette && matrix.share > COSTLY_SHARE => {
                (int8, "sensitive, but a large part of so small a model")
            }
            Some(Role::Positions | Role::Entry) => (float, "small, and every layer inherits its error"),
            Some(Role::FirstValues) => (float, "the most sensitive matrices of Whisper"),
            Some(Role::FirstScores) if usual == Scheme::Int8 => (float, FIRST_ATTENTION),
            Some(Role::FirstScores) if is_four_bit => (int8, FIRST_ATTENTION),
            Some(Role::Stem) => (int8, "every layer inherits its error"),
            Some(Role::Vocabulary) if usual != Scheme::Signed8 => (int8, "the vocabulary is also read as a table"),
            Some(Role::Values) if is_four_bit => (int8, "values and outputs are the next most sensitive"),
            _ => (Some(usual), "the mode's own scheme"),
        };
        Self { scheme, reason }
    }
}
