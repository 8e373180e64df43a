//! The codes of a scheme, and the affine map from a code to a value.

use wgc_ir::nearest;

/// A scale and an offset.
pub(crate) type Affine = [f32; 2];

/// The codes of a scheme.
#[derive(Clone, Copy)]
pub(crate) struct Levels {
    pub lowest: f32,
    pub highest: f32,
}

impl Levels {
    pub(crate) const fn unsigned(bits: usize) -> Self {
        Self { lowest: 0.0, highest: ((1 << bits) - 1) as f32 }
    }

    pub(crate) const fn signed(bits: usize) -> Self {
        let half = (1 << (bits - 1)) as f32;
        Self { lowest: -half, highest: half - 1.0 }
    }

    /// Codes that start at zero need an offset to reach below it.
    pub(crate) fn has_offset(self) -> bool {
        self.lowest == 0.0
    }

    /// The nearest code to a number.
    #[inline(always)]
    pub(crate) fn nearest(self, number: f32) -> f32 {
        // Unlike `clamp`, these comparisons are single instructions.
        let above = if number > self.lowest { number } else { self.lowest };
        nearest(if above < self.highest { above } else { self.highest })
    }
}

/// Zero for a scale too small to divide by, which f16 cannot hold anyway.
#[inline(always)]
pub(crate) fn reciprocal(scale: f32) -> f32 {
    if scale.abs() < f32::MIN_POSITIVE { 0.0 } else { scale.recip() }
}
