//! Tables that are computed, not stored.

use std::ops::Range;

use wgc_ir::{Constant, Leaf, LeafError};

/// The encoder's position table, as OpenAI's models have it: sines and then cosines, of periods from 2π to 20000π.
pub fn sinusoids(positions: usize, width: usize) -> Constant {
    let waves = (width / 2).max(1);
    let rates: Vec<f64> = (0..waves).map(|wave| 1e-4_f64.powf(wave as f64 / (waves - 1).max(1) as f64)).collect();
    table("encoder.sinusoids", &[positions, width], move |position, column| {
        let angle = position as f64 * rates[column % waves];
        if column < waves { angle.sin() } else { angle.cos() }
    })
}

pub(crate) fn table(
    name: &str,
    shape: &[usize],
    entry: impl Fn(usize, usize) -> f64 + Send + Sync + 'static,
) -> Constant {
    Constant::lazy("wgc", name, shape, Formula(entry))
}

/// A matrix given by a function of its row and column.
struct Formula<F>(F);

impl<F: Fn(usize, usize) -> f64 + Send + Sync> Leaf for Formula<F> {
    fn read_rows(&self, rows: Range<usize>, out: &mut [f32]) -> Result<(), LeafError> {
        let width = out.len() / rows.len();
        for (index, value) in out.iter_mut().enumerate() {
            *value = self.0(rows.start + index / width, index % width) as f32;
        }
        Ok(())
    }
}
