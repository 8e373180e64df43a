//! Where a weight's codes come from: from rounding it as it streams, or from what calibration chose.

use std::iter;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use wgc_ir::{Constant, Error, Result, round_to_f16};

use crate::calibrate::Codes;
use crate::lattice::Lattice;
use crate::levels::Affine;
use crate::palette::{Histogram, Palette};
use crate::{Scheme, blocks, integers};

/// What a column counts for if its layer norm's scale is zero, where an average scale adds 1. The scale is only a hint.
const LEAST_IMPORTANCE: f32 = 0.4;

/// The one search that all parts of a weight share.
pub(crate) struct Search {
    pub weight: Constant,
    pub lattice: Lattice,
    /// The scale of the layer norm whose result the weight multiplies, if that is known.
    pub norm: Option<Constant>,
    pub chosen: Option<Codes>,
    found: Mutex<Found>,
    palette: Mutex<Option<Arc<Palette>>>,
}

/// The grids so far. They are forgotten once every part has been read, so that a model's never add up.
#[derive(Default)]
struct Found {
    /// NaN for a row that is yet to be searched.
    grids: Vec<Affine>,
    rows_read: usize,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Search {
    pub(crate) fn new(weight: &Constant, scheme: Scheme, norm: Option<&Constant>, chosen: Option<Codes>) -> Self {
        let lattice = Lattice::new(scheme, weight.row_len());
        let (found, palette) = Default::default();
        Self { weight: weight.clone(), lattice, norm: norm.cloned(), chosen, found, palette }
    }

    /// What an error is likely to cost in each column. A channel is about as large as the norm's scale for it.
    fn importance(&self) -> Result<Option<Vec<f32>>> {
        let Some(norm) = &self.norm else { return Ok(None) };
        let squares: Vec<f32> = norm.to_vec()?.iter().map(|scale| scale * scale).collect();
        let mean = squares.iter().sum::<f32>() / squares.len() as f32;
        Ok(mean.is_normal().then(|| squares.iter().map(|square| square / mean + LEAST_IMPORTANCE).collect()))
    }

    pub(crate) fn count_read(&self, rows: usize) {
        let parts = if matches!(self.lattice.scheme, Scheme::Int8 | Scheme::Offset(..)) { 3 } else { 2 };
        let mut found = lock(&self.found);
        found.rows_read += rows;
        if found.rows_read >= parts * self.weight.row_count() {
            *found = Found::default();
        }
    }

    /// The grids of some rows, whose weights the caller may have at hand. They are kept for the other parts.
    pub(crate) fn shared_grids(&self, rows: Range<usize>, weights: Option<&[f32]>) -> Result<Vec<Affine>> {
        if let Some(chosen) = &self.chosen {
            return chosen.grids(rows);
        }
        let (grid_len, row_len) = (self.lattice.grid_len(), self.lattice.row_len);
        let (place, unknown) = (rows.start * grid_len..rows.end * grid_len, [f32::NAN; 2]);
        let known = lock(&self.found).grids.get(place.clone()).map(<[Affine]>::to_vec);
        let mut grids = known.unwrap_or_else(|| vec![unknown; place.len()]);
        let is_open = |grid: &[Affine]| grid[0][0].is_nan();
        let Some(first_open) = grids.chunks(grid_len).position(is_open) else { return Ok(grids) };

        let (mut open, importance) = (grids.chunks_mut(grid_len).skip(first_open), self.importance()?);
        let mut search = |weights: &[f32]| {
            let each_row = weights.chunks(row_len).zip(&mut open);
            for (row, grid) in each_row.filter(|(_, grid)| is_open(grid)) {
                self.lattice.fit(row, importance.as_deref(), grid);
            }
        };
        match weights {
            Some(weights) => search(&weights[first_open * row_len..]),
            None => for_each_block(&self.weight, rows.start + first_open..rows.end, |_, weights| {
                search(weights);
                Ok(())
            })?,
        }
        let mut found = lock(&self.found);
        found.grids.resize(self.weight.row_count() * grid_len, unknown);
        found.grids[place].copy_from_slice(&grids);
        Ok(grids)
    }

    /// The codes of some rows, whose grids are kept for the other parts.
    pub(crate) fn shared_codes(&self, rows: Range<usize>, out: &mut [f32]) -> Result<()> {
        self.codes(rows.clone(), out, |weights| self.shared_grids(rows, Some(weights))).map(drop)
    }

    /// The codes of some rows, and their grids, for a part that needs no other.
    fn own_codes(&self, rows: Range<usize>, out: &mut [f32]) -> Result<Vec<Affine>> {
        let mut grids = vec![[0.0; 2]; rows.len() * self.lattice.grid_len()];
        self.codes(rows, out, |weights| {
            self.lattice.fit_rows(weights, self.importance()?.as_deref(), &mut grids);
            Ok(grids)
        })
    }

    fn codes(
        &self,
        rows: Range<usize>,
        out: &mut [f32],
        fit: impl FnOnce(&[f32]) -> Result<Vec<Affine>>,
    ) -> Result<Vec<Affine>> {
        if let Some(chosen) = &self.chosen {
            return chosen.codes(rows, out);
        }
        let lattice = self.whole_lattice()?;
        self.weight.read_rows_within_f16(rows, out)?;
        let (grids, taps) = (fit(out)?, self.weight.shape()[2..].iter().product());
        for (row, grid) in out.chunks_mut(lattice.row_len).zip(grids.chunks(lattice.grid_len())) {
            match (lattice.scheme, grid[0]) {
                (Scheme::Int8, [scale, offset]) if self.weight.shape().len() > 2 => {
                    integers::encode_int8_kernels(row, scale, -offset / scale, taps);
                }
                _ => lattice.encode(row, grid),
            }
        }
        Ok(grids)
    }

    /// Some rows as ggml stores them.
    pub(crate) fn blocks(&self, rows: Range<usize>) -> Result<Vec<u8>> {
        let (lattice, stored) =
            (&self.lattice, self.lattice.scheme.ggml_type().expect("only ggml's schemes have blocks"));
        let mut numbers = vec![0.0; rows.len() * lattice.row_len];
        let mut bytes = vec![0; stored.byte_len(numbers.len())];
        if lattice.is_nested() || self.chosen.is_some() {
            let grids = self.own_codes(rows, &mut numbers)?;
            let each_row = numbers.chunks(lattice.row_len).zip(grids.chunks(lattice.grid_len()));
            for ((codes, grid), out) in each_row.zip(bytes.chunks_mut(stored.byte_len(lattice.row_len))) {
                blocks::pack_row(stored, lattice, codes, grid, out);
            }
        } else {
            // `whisper-quantize` starts from f16.
            self.weight.read_rows_within_f16(rows, &mut numbers)?;
            round_to_f16(&mut numbers);
            blocks::round(stored, &numbers, &mut bytes);
        }
        Ok(bytes)
    }

    /// What the codes of some rows stand for.
    pub(crate) fn values(&self, rows: Range<usize>, out: &mut [f32]) -> Result<()> {
        if let Some(stored) = self.lattice.scheme.ggml_type() {
            return self.blocks(rows).map(|bytes| stored.decode(&bytes, out));
        }
        let grids = self.own_codes(rows, out)?;
        self.whole_lattice()?.decode(out, &grids);
        Ok(())
    }

    fn whole_lattice(&self) -> Result<Lattice> {
        let palette = matches!(self.lattice.scheme, Scheme::Palette(_)).then(|| self.palette()).transpose()?;
        Ok(self.lattice.clone().with_palette(palette))
    }

    /// A palette takes a pass over the whole weight, so other threads wait for it.
    pub(crate) fn palette(&self) -> Result<Arc<Palette>> {
        let mut memo = lock(&self.palette);
        match (&*memo, &self.chosen, self.lattice.scheme) {
            (None, Some(chosen), _) => memo.clone_from(&chosen.lattice.palette),
            (None, None, Scheme::Palette(bits)) => {
                let mut histogram = Histogram::new();
                for_each_block(&self.weight, 0..self.weight.row_count(), |rows, weights| {
                    let each_row = weights.chunks(self.lattice.row_len).zip(self.shared_grids(rows, Some(weights))?);
                    each_row.for_each(|(row, [scale, _])| histogram.add(row, scale, iter::repeat(1.0)));
                    Ok(())
                })?;
                *memo = Some(Arc::new(Palette::fit(&histogram, 1 << bits)));
            }
            _ => {}
        }
        memo.clone().ok_or_else(|| Error::Malformed(format!("{} has no palette", self.lattice.scheme)))
    }
}

/// Visits some rows of a weight, holding one block at a time.
pub(crate) fn for_each_block(
    weight: &Constant,
    rows: Range<usize>,
    mut visit: impl FnMut(Range<usize>, &[f32]) -> Result<()>,
) -> Result<()> {
    let mut weights = Vec::new();
    for block in weight.rows(rows.clone())?.blocks() {
        let block = rows.start + block.start..rows.start + block.end;
        weights.resize(block.len() * weight.row_len(), 0.0);
        weight.read_rows_within_f16(block.clone(), &mut weights)?;
        visit(block, &weights)?;
    }
    Ok(())
}
