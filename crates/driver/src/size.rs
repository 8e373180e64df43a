//! `--max-size`: a limit on what ships, and the schemes that were chosen to meet it.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use wgc_quantize::{Mode, Scheme};
use wgc_whisper::{Checkpoint, WeightId};

const UNITS: [(&str, f64); 4] = [("GB", 1e9), ("MB", 1e6), ("kB", 1e3), ("B", 1.0)];

/// A number of bytes. Its text is that number, or one with `kB`, `MB` or `GB`, which are powers of ten.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ByteSize(pub u64);

impl ByteSize {
    /// The next size that has at most four digits before its zeros.
    pub fn rounded_up(self) -> Self {
        Self(self.0.next_multiple_of(10_u64.pow(self.0.max(1).ilog10().saturating_sub(3))))
    }
}

impl FromStr for ByteSize {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = text.trim_end_matches(char::is_alphabetic);
        let unit = Some(&text[number.len()..]).filter(|unit| !unit.is_empty()).unwrap_or("B");
        let factor = UNITS.iter().find(|(known, _)| known.eq_ignore_ascii_case(unit)).map(|(_, factor)| factor);
        let bytes = number.trim().parse::<f64>().ok().zip(factor).map(|(number, factor)| (number * factor).round());
        let bytes = bytes.filter(|bytes| (1.0..1e15).contains(bytes));
        bytes.map(|bytes| Self(bytes as u64)).ok_or("give a number of bytes, or one with MB or GB, such as 60MB")
    }
}

impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (unit, factor) = UNITS.into_iter().find(|(_, factor)| self.0 as f64 >= *factor).unwrap_or(UNITS[3]);
        write!(f, "{}{unit}", self.0 as f64 / factor)
    }
}

/// What fitting a model to a size found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SizeFit {
    /// The limit.
    pub max_size: ByteSize,
    /// The scheme of each matrix that is quantized, and the KL divergence that it is estimated to add, if that was measured.
    pub choices: BTreeMap<WeightId, (Scheme, Option<f64>)>,
}

impl SizeFit {
    /// One that quantizes these matrices.
    pub fn new(max_size: ByteSize, choices: impl IntoIterator<Item = (WeightId, (Scheme, Option<f64>))>) -> Self {
        Self { max_size, choices: choices.into_iter().collect() }
    }

    /// The sum of the estimates, if there are any.
    pub fn estimated_kl(&self) -> Option<f64> {
        self.choices.values().filter_map(|(_, cost)| *cost).reduce(|sum, cost| sum + cost)
    }

    /// The mode whose matrices each have their own scheme. It may drift as far as one with their mean number of bits.
    pub(crate) fn mixed_mode(&self, model: &Checkpoint) -> Mode {
        let (mut weights, mut bits) = (0, 0);
        for (id, weight) in model.weights_by_id() {
            let Some((scheme, _)) = self.choices.get(&id) else { continue };
            (weights, bits) = (weights + weight.element_count(), bits + weight.element_count() * scheme.bits());
        }
        Mode::mixed(bits.checked_div(weights).unwrap_or(8))
    }
}
