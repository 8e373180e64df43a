//! One table of values for a whole matrix, whose rows have each been divided by their largest weight.

use wgc_ir::{peak, round_to_f16, small_integer};

use crate::integers::f16_at_least;

/// Entries lie within this, which is about a row's largest weight. A product is then no nearer to overflow before its
/// row scale is applied than after.
const PALETTE_REACH: f32 = 1.0 / 16.0;

/// Palettes are fitted to a histogram of this many bins over [-1, 1], the middle one being zero.
const BINS: usize = 4097;
const HALF_RANGE: f32 = (BINS / 2) as f32;

fn bin(normalized: f32) -> usize {
    (small_integer((normalized + 1.0) * HALF_RANGE) as usize).min(BINS - 1)
}

fn bin_centre(bin: usize) -> f32 {
    bin as f32 / HALF_RANGE - 1.0
}

/// What a row's palette entries are multiplied by.
pub(crate) fn row_scale(row: &[f32]) -> f32 {
    f16_at_least(peak(row)) / PALETTE_REACH
}

/// How much weight lies in each bin.
pub(crate) struct Histogram(Vec<f64>);

impl Histogram {
    pub(crate) fn new() -> Self {
        Self(vec![0.0; BINS])
    }

    /// `columns` gives what an error costs in each.
    pub(crate) fn add(&mut self, row: &[f32], scale: f32, columns: impl Iterator<Item = f32>) {
        // An error in a row grows by that row's scale on its way to the output.
        let peak = scale * PALETTE_REACH;
        let (inverse, importance) = (peak.recip(), f64::from(peak).powi(2));
        row.iter()
            .zip(columns)
            .for_each(|(weight, cost)| self.0[bin(weight * inverse)] += importance * f64::from(cost));
    }
}

pub(crate) struct Palette {
    pub(crate) entries: Vec<f32>,
    /// For each bin, the index of the nearest entry.
    codes: Vec<u8>,
}

impl Palette {
    /// Lloyd's algorithm, started from the spacing that is best for many entries: the density's cube root.
    pub(crate) fn fit(Histogram(histogram): &Histogram, count: usize) -> Self {
        let spacing: Vec<f64> = running_sums(histogram.iter().map(|mass| cube_root(*mass)));
        let quantile = |entry: usize| spacing[BINS] * (entry as f64 + 0.5) / count as f64;
        let first_guess = |entry| bin_centre(spacing[1..].partition_point(|&sum| sum < quantile(entry)).min(BINS - 1));
        let mut entries: Vec<f32> = (0..count).map(first_guess).collect();

        let masses = running_sums(histogram.iter().copied());
        let moments = running_sums(histogram.iter().enumerate().map(|(i, mass)| mass * f64::from(bin_centre(i))));
        for _ in 0..50 {
            let inner = entries.windows(2).map(|pair| bin(pair[0].midpoint(pair[1])));
            let edges: Vec<usize> = [0].into_iter().chain(inner).chain([BINS]).collect();
            for (entry, cell) in entries.iter_mut().zip(edges.windows(2)) {
                let mass = masses[cell[1]] - masses[cell[0]];
                if mass > 0.0 {
                    *entry = ((moments[cell[1]] - moments[cell[0]]) / mass).clamp(-1.0, 1.0) as f32;
                }
            }
            entries.sort_by(f32::total_cmp);
        }
        entries.iter_mut().for_each(|entry| *entry *= PALETTE_REACH);
        round_to_f16(&mut entries);
        let borders: Vec<f32> = entries.windows(2).map(|pair| pair[0].midpoint(pair[1]) / PALETTE_REACH).collect();
        let codes = (0..BINS).map(|i| borders.partition_point(|&border| border < bin_centre(i)) as u8).collect();
        Self { entries, codes }
    }

    /// The index of the nearest entry to any number.
    pub(crate) fn code(&self, number: f32) -> f32 {
        f32::from(self.codes[bin((number / PALETTE_REACH).clamp(-1.0, 1.0))])
    }

    /// The scale that gives a row the least weighted squared error.
    pub(crate) fn best_scale(&self, row: &[f32], importance: &[f32]) -> f32 {
        let error = |scale: f32| {
            let residuals = row.iter().map(|weight| weight - self.entries[self.code(weight / scale) as usize] * scale);
            residuals.zip(importance).map(|(residual, cost)| cost * residual * residual).sum::<f32>()
        };
        let peak = peak(row);
        let scales = (10..=28).map(|twentieths| f16_at_least(peak * twentieths as f32 / 20.0) / PALETTE_REACH);
        scales.map(|scale| (scale, error(scale))).min_by(|a, b| a.1.total_cmp(&b.1)).map_or(1.0, |(scale, _)| scale)
    }

    pub(crate) fn encode(&self, row: &mut [f32], scale: f32) {
        let inverse = (scale * PALETTE_REACH).recip();
        row.iter_mut().for_each(|weight| *weight = f32::from(self.codes[bin(*weight * inverse)]));
    }
}

/// `x^(21/64)`. Square roots, unlike `cbrt`, give the same bits on every system.
fn cube_root(x: f64) -> f64 {
    let fourth = x.sqrt().sqrt();
    let sixteenth = fourth.sqrt().sqrt();
    fourth * sixteenth * sixteenth.sqrt().sqrt()
}

/// The sum before each term, and then the total.
fn running_sums(terms: impl Iterator<Item = f64>) -> Vec<f64> {
    let sums = terms.scan(0.0, |sum, term| {
        *sum += term;
        Some(*sum)
    });
    [0.0].into_iter().chain(sums).collect()
}
