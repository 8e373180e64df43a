//! Counts word errors, and says how far a rate of them can be trusted.

use std::collections::HashMap;
use std::iter::Sum;
use std::ops::Add;

use crate::Units;

const RESAMPLES: usize = 4000;
const SEED: u64 = 0;

/// Word errors, or character errors where the [`Units`] are characters.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Errors {
    /// Substitutions, deletions and insertions.
    pub errors: usize,
    /// How many units were wanted.
    pub total: usize,
}

impl Errors {
    /// The edit distance, in `wanted`'s kind of unit. Every insertion counts, even if nothing was wanted.
    pub fn between(wanted: &Units, got: &Units) -> Self {
        Self::of_units(wanted.split(wanted.kind()), got.split(wanted.kind()))
    }

    /// The edit distance in characters. Spaces count, unless the script has none.
    pub fn in_characters(wanted: &Units, got: &Units) -> Self {
        if wanted.are_characters() {
            return Self::between(wanted, got);
        }
        let [wanted, got] = [wanted, got].map(Units::to_string);
        Self::of_units(wanted.matches(|_| true), got.matches(|_| true))
    }

    fn of_units<'t>(wanted: impl Iterator<Item = &'t str>, got: impl Iterator<Item = &'t str>) -> Self {
        let mut numbers = HashMap::new();
        let mut number = |unit| {
            let next = numbers.len() as u32;
            *numbers.entry(unit).or_insert(next)
        };
        let wanted: Vec<u32> = wanted.map(&mut number).collect();
        let got: Vec<u32> = got.map(&mut number).collect();
        Self { total: wanted.len(), errors: rapidfuzz::distance::levenshtein::distance(wanted, got) }
    }

    /// The error rate, if anything was wanted.
    pub fn percent(&self) -> Option<f64> {
        (self.total > 0).then(|| 100.0 * self.errors as f64 / self.total as f64)
    }
}

impl Add for Errors {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { errors: self.errors + other.errors, total: self.total + other.total }
    }
}

impl Sum for Errors {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Self::add)
    }
}

/// The 95% interval of `100 * sum(first) / sum(second)`, by resampling the clips. The same clips give the same answer.
///
/// It takes two clips that count something: `(0, 0)` is left out.
pub fn interval(clips: &[(f64, f64)]) -> Option<[f64; 2]> {
    let clips: Vec<_> = clips.iter().filter(|&&clip| clip != (0.0, 0.0)).collect();
    if clips.len() < 2 {
        return None;
    }
    let mut random = fastrand::Rng::with_seed(SEED);
    let resample = |_| {
        let drawn = (0..clips.len()).map(|_| clips[random.u64(..clips.len() as u64) as usize]);
        let (part, whole) = drawn.fold((0.0, 0.0), |sum, clip| (sum.0 + clip.0, sum.1 + clip.1));
        100.0 * part / whole
    };
    let mut rates: Vec<f64> = (0..RESAMPLES).map(resample).filter(|rate| rate.is_finite()).collect();
    rates.sort_by(f64::total_cmp);
    let tail = rates.len() / 40;
    Some([*rates.get(tail)?, rates[rates.len() - 1 - tail]])
}
