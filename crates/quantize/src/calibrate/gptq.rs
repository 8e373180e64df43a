//! Rounds a matrix column by column, and lets the columns still to come make up for each error.
//!
//! This is GPTQ (Frantar et al., 2022) in the form that Chee et al. (2023) call LDLQ, which needs no inverse. With the
//! input's covariance `H = L·Lᵀ`, a row's error `e` costs `Σₖ (Lₖₖ·eₖ + Σⱼ₌ₖ₊₁ Lⱼₖ·eⱼ)²`. So from the last column to the
//! first, each takes the code that makes its own term least.

use std::sync::Arc;

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, Par};
use rayon::prelude::*;
use wgc_ir::{Constant, Result};

use super::{Solution, Statistics};
use crate::Scheme;
use crate::lattice::Lattice;
use crate::levels::Affine;
use crate::palette::{self, Histogram, Palette};
use crate::search::for_each_block;

/// The rows that one thread solves together, and the columns between two of its products.
const ROWS: usize = 128;
const COLUMNS: usize = 32;

/// Each variance grows by this share of itself, so that no correlation is trusted fully.
const DAMPING: f32 = 0.02;
/// It grows by this share of a typical one too, since other speech may use a channel that was idle.
const FLOOR: f32 = 0.05;
/// A table's rows are also read as they are, where an error counts alike in every direction.
const TABLE_FLOOR: f32 = 0.35;
/// Both shares grow by this when there are as few rows as columns. With far fewer, feedback fades into rounding.
const SAMPLE_DAMPING: f32 = 0.2;

/// How a matrix is used, which says what an error in it costs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MatrixUse {
    /// A bias can take up the mean error, or that cancels, as it does in keys.
    Centred,
    /// There is no bias, and the rows may be looked up as a table too.
    Table,
}

/// What one input says of how to round the matrices that read it.
pub struct GptqSolver {
    /// The columns, from the least variance to the most. The last are rounded first, while many can make up for them.
    order: Vec<usize>,
    /// `L`, in that order.
    factor: Mat<f32>,
    /// What an error costs in each column, once the others have made up for it.
    importance: Vec<f32>,
    mean: Vec<f32>,
}

impl GptqSolver {
    /// `None` if the statistics are empty or not finite.
    pub fn new(statistics: &Statistics, matrix_use: MatrixUse) -> Option<Self> {
        let (Statistics { scatter, mean, weight, .. }, width) = (statistics, statistics.width());
        let mut variances: Vec<f32> = (0..width).map(|column| scatter[(column, column)] / weight).collect();
        let typical = *variances.clone().select_nth_unstable_by(width / 2, f32::total_cmp).1;
        let typical = typical.max(1e-3 * variances.iter().sum::<f32>() / width as f32);
        if !(typical.is_normal() && variances.iter().chain(mean).all(|number| number.is_finite())) {
            return None;
        }
        let sample_damping = SAMPLE_DAMPING * width as f32 / weight;
        let floor = sample_damping + if matrix_use == MatrixUse::Table { TABLE_FLOOR } else { FLOOR };
        variances.iter_mut().for_each(|variance| *variance += (DAMPING + sample_damping) * *variance + floor * typical);
        let moment = |i: usize, j: usize| {
            let covariance = if i == j { variances[i] } else { scatter[(i.max(j), i.min(j))] / weight };
            (covariance + if matrix_use == MatrixUse::Table { mean[i] * mean[j] } else { 0.0 }) / typical
        };

        let mut order: Vec<usize> = (0..width).collect();
        order.sort_by(|&a, &b| moment(a, a).total_cmp(&moment(b, b)));
        let mut factor = Mat::from_fn(width, width, |i, j| if i < j { 0.0 } else { moment(order[i], order[j]) });
        let mut scratch = MemBuffer::new(cholesky_in_place_scratch::<f32>(width, Par::Seq, Default::default()));
        cholesky_in_place(
            factor.as_mut(),
            Default::default(),
            Par::Seq,
            MemStack::new(&mut scratch),
            Default::default(),
        )
        .ok()?;

        let mut importance = vec![0.0; width];
        order.iter().enumerate().for_each(|(place, &column)| importance[column] = factor[(place, place)].powi(2));
        Some(Self { order, factor, importance, mean: mean.clone() })
    }

    /// Chooses the codes of a weight whose rows are as long as the input's, and are whole groups of the scheme.
    pub fn solve(&self, weight: &Constant, scheme: Scheme) -> Result<Solution> {
        let (rows, width) = (weight.row_count(), self.order.len());
        let lattice = Lattice::new(scheme, width).with_palette(self.palette(weight, scheme)?);
        let (mut codes, mut shortfall) = (vec![0; rows * width], vec![0.0; rows]);
        let mut grids = vec![[0.0; 2]; rows * lattice.grid_len()];
        let blocks = (
            codes.par_chunks_mut(ROWS * width),
            grids.par_chunks_mut(ROWS * lattice.grid_len()),
            shortfall.par_chunks_mut(ROWS),
        );
        blocks.into_par_iter().enumerate().try_for_each(|(block, (codes, grids, shortfall))| -> Result<()> {
            let mut weights = vec![0.0; codes.len()];
            weight.read_rows_within_f16(block * ROWS..block * ROWS + shortfall.len(), &mut weights)?;
            lattice.fit_rows(&weights, Some(&self.importance), grids);
            let errors = self.round(&lattice, &weights, grids, codes);
            for (place, &column) in self.order.iter().enumerate() {
                shortfall
                    .iter_mut()
                    .zip(errors.col_as_slice(place))
                    .for_each(|(sum, error)| *sum += error * self.mean[column]);
            }
            Ok(())
        })?;
        Ok(Solution { weight: weight.clone(), lattice, codes, grids, shortfall })
    }

    fn palette(&self, weight: &Constant, scheme: Scheme) -> Result<Option<Arc<Palette>>> {
        let Scheme::Palette(bits) = scheme else { return Ok(None) };
        let mut histogram = Histogram::new();
        for_each_block(weight, 0..weight.row_count(), |_, weights| {
            for row in weights.chunks(weight.row_len()) {
                histogram.add(row, palette::row_scale(row), self.importance.iter().copied());
            }
            Ok(())
        })?;
        Ok(Some(Arc::new(Palette::fit(&histogram, 1 << bits))))
    }

    /// Fills in the codes of some rows, and returns their errors, with the columns in order.
    fn round(&self, lattice: &Lattice, weights: &[f32], grids: &[Affine], codes: &mut [u8]) -> Mat<f32> {
        let (width, grid_len, factor) = (self.order.len(), lattice.grid_len(), &self.factor);
        let rows = weights.len() / width;
        let mut errors = Mat::<f32>::zeros(rows, width);
        for start in (0..width).step_by(COLUMNS).rev() {
            let end = width.min(start + COLUMNS);
            let mut carried = Mat::<f32>::zeros(rows, end - start);
            let later = factor.submatrix(end, start, width - end, end - start);
            matmul(carried.as_mut(), Accum::Add, errors.subcols(end, width - end), later, 1.0, Par::Seq);
            for place in (start..end).rev() {
                let (column, inverse) = (self.order[place], factor[(place, place)].recip());
                let (own, group) = (errors.col_as_slice_mut(place), column / lattice.group);
                for (row, (error, carried)) in own.iter_mut().zip(carried.col_as_slice(place - start)).enumerate() {
                    let (weight, step) = (weights[row * width + column], grids[row * grid_len + group]);
                    let code = lattice.code(weight + carried * inverse, step);
                    codes[row * width + column] = (code - lattice.levels.lowest) as u8;
                    *error = weight - lattice.value(code, step);
                }
                for earlier in start..place {
                    let (carried, by) = (carried.col_as_slice_mut(earlier - start), factor[(place, earlier)]);
                    carried.iter_mut().zip(&*own).for_each(|(carried, error)| *carried += error * by);
                }
            }
        }
        errors
    }
}
