//! Estimates what the errors in a matrix cost, from gradients, without running the model on those errors.
//!
//! To second order, errors `E` add `½·Σ (∇W·E)²` to the KL divergence, summed over random gradients `∇W` whose covariance
//! is the Fisher information. Rows err independently, so the sum splits by row. Each row is taken to have the same
//! covariance but for a factor, and a few random combinations of the rows of `∇W` stand for that.

use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, MatRef, Par};
use wgc_ir::{Constant, Result};

use crate::search::for_each_block;

/// The combinations that are kept of each gradient.
const COMBINATIONS: usize = 16;
/// The rows on which a scheme is tried.
const SAMPLED_ROWS: usize = 64;
/// It must not be that of the gradients, whose signs would then line up with the combinations'.
const SEED: u64 = 0x5167_6e73;

/// How the output responds to errors in one use of a matrix.
pub struct Sensitivity {
    /// How much each row counts, up to a factor.
    row_weights: Vec<f64>,
    /// Combinations of the gradients' rows, each with the same of the bias's gradient.
    directions: Vec<(Vec<f32>, f32)>,
    random: fastrand::Rng,
}

impl Sensitivity {
    /// That of a matrix with this many rows, before any gradient.
    pub fn new(rows: usize) -> Self {
        Self { row_weights: vec![0.0; rows], directions: Vec::new(), random: fastrand::Rng::with_seed(SEED) }
    }

    /// Adds the gradient `leftᵀ·right`. For a product, those are the gradient of its result and its input.
    pub fn add(&mut self, left: &[f32], right: &[f32]) {
        let (rows, count) = (self.row_weights.len(), left.len() / self.row_weights.len());
        for (left, right) in left.chunks(rows).zip(right.chunks(right.len() / count)) {
            let size = f64::from(right.iter().map(|x| x * x).sum::<f32>());
            self.row_weights.iter_mut().zip(left).for_each(|(sum, &factor)| *sum += f64::from(factor).powi(2) * size);
        }
        let signs = Mat::from_fn(rows, COMBINATIONS, |_, _| if self.random.bool() { 1.0 } else { -1.0 });
        let product = |a: MatRef<f32>, b: MatRef<f32>| {
            let mut out = Mat::zeros(a.nrows(), b.ncols());
            matmul(out.as_mut(), Accum::Add, a, b, 1.0, Par::Seq);
            out
        };
        let factors = product(MatRef::from_row_major_slice(left, count, rows), signs.as_ref());
        let right = MatRef::from_row_major_slice(right, count, right.len() / count);
        let combined = product(right.transpose(), factors.as_ref());
        let direction = |index| (combined.col_as_slice(index).to_vec(), factors.col_as_slice(index).iter().sum());
        self.directions.extend((0..COMBINATIONS).map(direction));
    }

    /// Picks rows of the matrix, each as often as its errors are likely to count. `None` if no error does.
    pub fn sample(&self, weight: &Constant) -> Result<Option<RowSample<'_>>> {
        let (width, mut norms) = (weight.row_len(), Vec::new());
        for_each_block(weight, 0..weight.row_count(), |_, rows| {
            norms.extend(rows.chunks(width).map(|row| f64::from(row.iter().map(|x| x * x).sum::<f32>())));
            Ok(())
        })?;
        let (mut ends, mut total) = (Vec::new(), 0.0);
        for (norm, row_weight) in norms.iter().zip(&self.row_weights) {
            total += norm * row_weight;
            ends.push(total);
        }
        if !total.is_normal() {
            return Ok(None);
        }
        let scale = total / self.row_weights.iter().sum::<f64>() / (2 * SAMPLED_ROWS * COMBINATIONS) as f64;
        let (mut values, mut factors) = (Vec::new(), Vec::new());
        for index in 0..SAMPLED_ROWS {
            let row = ends.partition_point(|&end| end < total * (index as f64 + 0.5) / SAMPLED_ROWS as f64);
            values.extend(weight.rows(row..row + 1)?.to_vec()?);
            factors.push(scale / norms[row]);
        }
        let rows =
            Constant::lazy("", "sampled rows", &[&[SAMPLED_ROWS], &weight.shape()[1..]].concat(), values.clone());
        Ok(Some(RowSample { sensitivity: self, rows, values, factors }))
    }
}

/// Some rows that stand for a whole matrix.
pub struct RowSample<'s> {
    /// The rows, as a matrix to try a scheme on.
    pub rows: Constant,
    sensitivity: &'s Sensitivity,
    values: Vec<f32>,
    factors: Vec<f64>,
}

impl RowSample<'_> {
    /// The cost of the whole matrix, summed over all gradients, if these rows are stored as `stored`.
    /// `bias_changes` is what each row's bias gets to make up for that. It may be empty.
    pub fn cost(&self, stored: &[f32], bias_changes: &[f32]) -> f64 {
        let errors = Vec::from_iter(stored.iter().zip(&self.values).map(|(stored, exact)| stored - exact));
        let row_cost = |(row, (errors, factor)): (usize, (&[f32], &f64))| {
            let bias_change = bias_changes.get(row).copied().unwrap_or(0.0);
            let change = |(direction, of_bias): &(Vec<f32>, f32)| {
                direction.iter().zip(errors).map(|(gradient, error)| gradient * error).sum::<f32>()
                    + of_bias * bias_change
            };
            factor * self.sensitivity.directions.iter().map(|each| f64::from(change(each)).powi(2)).sum::<f64>()
        };
        errors.chunks(self.rows.row_len()).zip(&self.factors).enumerate().map(row_cost).sum()
    }
}
