//! Searches for the step that gives a group of weights the least weighted squared error.

use std::array::from_fn;

use half::f16;
use multiversion::multiversion;
use wgc_ir::nearest;

use crate::levels::{Affine, Levels, reciprocal};

const LANES: usize = 8;
/// How many codes past the last one a group's range is tried at. Clipping it buys finer steps for the rest.
const STRETCHES: [f32; 9] = [0.0, 0.25, -0.25, 0.5, -0.5, 0.75, -0.75, 1.0, -1.0];

/// Some neighbouring weights, a multiple of eight, and what an error costs in each.
#[derive(Clone, Copy)]
pub(crate) struct Group<'a> {
    pub weights: &'a [f32],
    pub importance: &'a [f32],
}

/// A step and its error.
#[derive(Clone, Copy)]
struct Fitted(Affine, f32);

fn best(candidates: impl Iterator<Item = Fitted>) -> Affine {
    candidates.reduce(|best, next| if next.1 < best.1 { next } else { best }).map_or([0.0; 2], |Fitted(step, _)| step)
}

fn in_f16(number: f32) -> f32 {
    f16::from_f32(number.clamp(f16::MIN.to_f32(), f16::MAX.to_f32())).to_f32()
}

fn extreme(numbers: impl Iterator<Item = f32>) -> f32 {
    numbers.fold(0.0, |extreme, number| if number.abs() > extreme.abs() { number } else { extreme })
}

impl<'a> Group<'a> {
    pub(crate) fn chunks(self, len: usize) -> impl Iterator<Item = Group<'a>> {
        self.weights
            .chunks(len)
            .zip(self.importance.chunks(len))
            .map(|(weights, importance)| Self { weights, importance })
    }

    /// The best step that f16 holds.
    pub(crate) fn fit(self, levels: Levels) -> Affine {
        self.search(levels).map(in_f16)
    }

    fn search(self, levels: Levels) -> Affine {
        let refined = |step| Sums::of(self, levels, step).refine(step, levels.has_offset());
        if !levels.has_offset() {
            // The extreme weight may take either end, whatever its sign.
            let extreme = extreme(self.weights.iter().copied());
            let reaches = STRETCHES.iter().flat_map(|stretch| [levels.lowest - stretch, levels.highest + stretch]);
            return best(reaches.map(|reach| refined([extreme / reach, 0.0])));
        }
        let [low, high] = [f32::min, f32::max].map(|pick| self.weights.iter().copied().fold(self.weights[0], pick));
        let guesses = STRETCHES.iter().flat_map(|stretch| {
            let scale = (high - low) / (levels.highest + stretch);
            [[scale, low], [scale, low + stretch * scale]]
        });
        refined(best(guesses.skip(1).map(refined))).0
    }
}

/// Weighted sums over a group, of its codes and of the residuals that they leave.
struct Sums {
    importance: f32,
    code: f32,
    code_squared: f32,
    residual: f32,
    residual_code: f32,
    error: f32,
}

impl Sums {
    fn of(group: Group, levels: Levels, step: Affine) -> Self {
        let [importance, code, code_squared, residual, residual_code, error] = sums(group, levels, step);
        Self { importance, code, code_squared, residual, residual_code, error }
    }

    /// For the same codes, least squares gives a better step, and how much of the error that removes.
    fn refine(&self, [scale, offset]: Affine, has_offset: bool) -> Fitted {
        let per_weight = if has_offset { reciprocal(self.importance) } else { 0.0 };
        let (mean_code, mean_residual) = (self.code * per_weight, self.residual * per_weight);
        let (spread, overlap) =
            (self.code_squared - mean_code * self.code, self.residual_code - mean_code * self.residual);
        let slope = if spread > 1e-4 * self.code_squared { overlap / spread } else { 0.0 };
        let removed = slope * overlap + mean_residual * self.residual;
        Fitted([scale + slope, offset + mean_residual - slope * mean_code], self.error - removed)
    }
}

#[multiversion(targets("x86_64+avx2", "aarch64+neon"))]
fn sums(group: Group, levels: Levels, step: Affine) -> [f32; 6] {
    let ([scale, offset], mut totals) = (step, [[0.0; LANES]; 6]);
    let inverse = reciprocal(scale);
    for (weights, importance) in
        group.weights.as_chunks::<LANES>().0.iter().zip(group.importance.as_chunks::<LANES>().0)
    {
        let codes: [f32; LANES] = from_fn(|lane| levels.nearest((weights[lane] - offset) * inverse));
        let residuals: [f32; LANES] = from_fn(|lane| weights[lane] - offset - codes[lane] * scale);
        let product = |a: &[f32; LANES], b: &[f32; LANES]| from_fn(|lane| a[lane] * b[lane]);
        let (code, residual) = (product(importance, &codes), product(importance, &residuals));
        let terms = [
            *importance,
            code,
            product(&code, &codes),
            residual,
            product(&residual, &codes),
            product(&residual, &residuals),
        ];
        for (total, term) in totals.iter_mut().zip(terms) {
            *total = from_fn(|lane| total[lane] + term[lane]);
        }
    }
    totals
        .map(|lanes| ((lanes[0] + lanes[4]) + (lanes[2] + lanes[6])) + ((lanes[1] + lanes[5]) + (lanes[3] + lanes[7])))
}

/// Groups whose scales and offsets are small multiples of two units, which a block shares.
#[derive(Clone, Copy)]
pub(crate) struct Nested {
    pub group: usize,
    pub levels: Levels,
    /// The multiples.
    pub steps: Levels,
}

impl Nested {
    /// Fills in the steps of a block, and returns their units.
    pub(crate) fn fit(self, block: Group, steps: &mut [Affine]) -> Affine {
        block.chunks(self.group).zip(&mut *steps).for_each(|(group, step)| *step = group.search(self.levels));
        let has_offset = self.levels.has_offset();
        let reach = if has_offset { self.steps.highest } else { self.steps.lowest };
        let units = [0, 1].map(|part| in_f16(extreme(steps.iter().map(|step| step[part])) / reach));
        for (group, step) in block.chunks(self.group).zip(steps) {
            let around = |part: usize, span: i8| {
                let middle = nearest((step[part] * reciprocal(units[part])).clamp(-256.0, 256.0));
                (-span..=span).map(move |by| self.steps.nearest(middle + f32::from(by)) * units[part])
            };
            let (scales, offsets) = if has_offset { (1, 1) } else { (2, 0) };
            let near = around(0, scales).flat_map(|scale| around(1, offsets).map(move |offset| [scale, offset]));
            *step = best(near.map(|step| Fitted(step, Sums::of(group, self.levels, step).error)));
        }
        units
    }
}
