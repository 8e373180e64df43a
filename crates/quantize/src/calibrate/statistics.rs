use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, MatRef, Par};
use rayon::prelude::*;

/// The columns that one thread updates. It is fixed, so that the sums do not depend on the number of threads.
const PANEL: usize = 128;

/// The weighted mean and covariance of the rows that a matrix multiplies.
#[derive(Clone)]
pub struct Statistics {
    /// The sum of each centred row's product with itself. Only the lower triangle is kept up.
    pub(super) scatter: Mat<f32>,
    pub(super) mean: Vec<f32>,
    peaks: Vec<f32>,
    pub(super) weight: f32,
}

impl Statistics {
    /// Of no rows of this length.
    pub fn new(width: usize) -> Self {
        Self { scatter: Mat::zeros(width, width), mean: vec![0.0; width], peaks: vec![0.0; width], weight: 0.0 }
    }

    /// The length of a row.
    pub fn width(&self) -> usize {
        self.mean.len()
    }

    /// The largest magnitude in each column.
    pub fn peaks(&self) -> &[f32] {
        &self.peaks
    }

    /// Adds some rows, each of which counts `weight` times.
    ///
    /// They are centred before they are multiplied: some of Whisper's channels have a mean that would drown their variance.
    pub fn add(&mut self, mut rows: Vec<f32>, weight: f32) {
        let (width, count) = (self.width(), rows.len() / self.width());
        let (added, mut mean) = (weight * count as f32, vec![0.0; width]);
        if added == 0.0 {
            return;
        }
        for row in rows.chunks(width) {
            mean.iter_mut().zip(row).for_each(|(mean, value)| *mean += value / count as f32);
            self.peaks.iter_mut().zip(row).for_each(|(peak, value)| *peak = peak.max(value.abs()));
        }
        rows.chunks_mut(width).for_each(|row| row.iter_mut().zip(&mean).for_each(|(value, mean)| *value -= mean));

        // The distance between the two means counts as one more row.
        let share = added / (self.weight + added);
        for (old, new) in self.mean.iter_mut().zip(mean) {
            rows.push((new - *old) * (self.weight * share / weight).sqrt());
            *old += (new - *old) * share;
        }
        self.weight += added;

        let rows = MatRef::from_row_major_slice(&rows, count + 1, width);
        let (mut panels, mut rest) = (Vec::new(), self.scatter.as_mut());
        for start in (0..width).step_by(PANEL) {
            let (panel, later) = rest.split_at_col_mut(PANEL.min(width - start));
            panels.push((start, panel.subrows_mut(start, width - start)));
            rest = later;
        }
        panels.into_par_iter().with_max_len(1).for_each(|(start, panel)| {
            let (below, own) = (rows.subcols(start, width - start), rows.subcols(start, panel.ncols()));
            matmul(panel, Accum::Add, below.transpose(), own, weight, Par::Seq);
        });
    }

    /// What they would be if each column were divided by a number.
    pub fn divided(&self, by: &[f32]) -> Self {
        let each = |values: &[f32]| values.iter().zip(by).map(|(value, by)| value / by).collect();
        let scatter = Mat::from_fn(by.len(), by.len(), |i, j| self.scatter[(i, j)] / (by[i] * by[j]));
        Self { scatter, mean: each(&self.mean), peaks: each(&self.peaks), weight: self.weight }
    }
}
