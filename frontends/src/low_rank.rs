use std::ops::Range;

use multiversion::multiversion;
use wgc_ir::{Constant, Leaf, LeafError};

/// `base + scale · up · diag(singular) · down`, with each row then stretched to its length in `lengths`.
pub(crate) struct LowRank {
    pub(crate) base: Constant,
    /// A row for each of the base's, and a column for each rank.
    pub(crate) up: Constant,
    /// A row for each rank, shaped like one of the base's.
    pub(crate) down: Constant,
    pub(crate) scale: f32,
    /// AdaLoRA's weight for each rank.
    pub(crate) singular: Option<Constant>,
    /// DoRA's magnitudes.
    pub(crate) lengths: Option<Constant>,
}

impl LowRank {
    pub(crate) fn fits(&self) -> bool {
        let (rows, rank) = (self.base.row_count(), self.down.row_count());
        let has = |vector: &Option<Constant>, len| vector.as_ref().is_none_or(|vector| vector.element_count() == len);
        (self.up.row_count(), self.up.row_len()) == (rows, rank)
            && self.down.shape().get(1..) == self.base.shape().get(1..)
            && has(&self.singular, rank)
            && has(&self.lengths, rows)
    }
}

impl Leaf for LowRank {
    fn read_rows(&self, rows: Range<usize>, out: &mut [f32]) -> Result<(), LeafError> {
        let (width, rank) = (self.base.row_len(), self.down.row_count());
        self.base.read_rows(rows.clone(), out)?;
        // AdaLoRA may prune a module's every rank.
        if rank > 0 {
            let singular = self.singular.as_ref().map_or_else(|| Ok(vec![1.0; rank]), Constant::to_vec)?;
            let mut up = self.up.rows(rows.clone())?.to_vec()?;
            up.iter_mut().zip(singular.iter().cycle()).for_each(|(factor, singular)| *factor *= self.scale * singular);
            add_product(&up, &self.down.to_vec()?, width, out);
        }
        if let Some(lengths) = &self.lengths {
            for (row, length) in out.chunks_mut(width).zip(&lengths.to_vec()?[rows]) {
                let norm = row.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt();
                let stretch = (f64::from(*length) / norm) as f32;
                row.iter_mut().for_each(|value| *value *= stretch);
            }
        }
        Ok(())
    }
}

/// `out += up · down`. The update is summed first, so that its small terms are not lost against the weight.
#[multiversion(targets("x86_64+avx2", "aarch64+neon"))]
fn add_product(up: &[f32], down: &[f32], width: usize, out: &mut [f32]) {
    let mut update = vec![0.0; width];
    for (out, factors) in out.chunks_mut(width).zip(up.chunks(down.len() / width)) {
        update.fill(0.0);
        for (factor, down) in factors.iter().zip(down.chunks(width)) {
            update.iter_mut().zip(down).for_each(|(sum, value)| *sum += factor * value);
        }
        out.iter_mut().zip(&update).for_each(|(out, update)| *out += update);
    }
}
