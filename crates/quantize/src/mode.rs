//! The values of `--quantize`, and the error that each is expected to cause.

use crate::Scheme;

/// Weights that share a 4-bit scale. Larger groups save little and are much less exact.
const GROUP: usize = 32;

/// A value of `--quantize`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Mode {
    /// What the user types.
    pub name: &'static str,
    /// What most matrices get. With none, each has its own, or the target compresses the weights itself.
    pub scheme: Option<Scheme>,
    /// Whether what those matrices multiply is rounded to 8 bits too.
    pub rounds_activations: bool,
    /// How far a sound model may then drift.
    pub tolerance: Tolerance,
}

// No tolerance is NaN.
impl Eq for Mode {}

/// How far a sound model is from the plain one, at most. `docs/verify.md` lists the built-in ones.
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

    /// For weights of this many bits.
    pub const fn of_bits(bits: usize) -> Self {
        match bits {
            8.. => Self { layers: 8e-2, kl: 1e-2 },
            6 | 7 => Self { layers: 0.2, kl: 5e-2 },
            5 => Self { layers: 0.35, kl: 0.12 },
            4 => Self { layers: 0.6, kl: 0.45 },
            _ => Self { layers: 0.8, kl: 0.9 },
        }
    }
}

#[allow(missing_docs)]
impl Mode {
    pub const INT8: Self = Self::new("int8", Scheme::Int8);
    pub const W8A8: Self =
        Self { rounds_activations: true, tolerance: Tolerance::of_bits(6), ..Self::new("w8a8", Scheme::Signed8) };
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
        Self { name, scheme: Some(scheme), rounds_activations: false, tolerance: Tolerance::of_bits(scheme.bits()) }
    }

    /// A mode whose target compresses the weights itself. Unless it is changed, its tolerance is that of 4 bits.
    pub const fn custom(name: &'static str) -> Self {
        Self { name, scheme: None, rounds_activations: false, tolerance: Tolerance::of_bits(4) }
    }

    /// The name of the mode in which each matrix has a scheme that was chosen for it.
    pub const MIXED: &str = "mixed";

    /// That mode, with this many bits in a code on average.
    pub const fn mixed(bits: usize) -> Self {
        Self { tolerance: Tolerance::of_bits(bits), ..Self::custom(Self::MIXED) }
    }

    /// The built-in mode of this name.
    pub fn named(name: &str) -> Option<Self> {
        Self::BUILT_IN.into_iter().find(|mode| mode.name == name)
    }
}
