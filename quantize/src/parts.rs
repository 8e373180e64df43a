//! A compressed weight as lazy constants: its codes, and the scales, zero points or palette that decode them.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use wgc_ir::{Constant, DType, Derivation, Encoding, Error, LANES, Module, Quantized, Quantizer, Result};

use crate::palette::{self, Histogram, Palette};
use crate::{Scheme, integers};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Part {
    Codes,
    Scales,
    ZeroPoints,
    Palette,
}

impl Quantizer for Scheme {
    fn compress(&self, weight: &Constant) -> Result<Quantized> {
        let (rows, whole) = (weight.row_count(), weight.shape());
        let unfit = || Error::Malformed(format!("{weight} cannot be {self}"));
        if weight.dtype() != DType::F32 || whole.len() < 2 {
            return Err(unfit());
        }
        let search = Arc::new(Search::new(weight, *self));
        let part = |part, dtype, shape: &[usize]| weight.derive(dtype, shape, PartOf(search.clone(), part));
        let row_scales = || part(Part::Scales, DType::F32, &[rows]);
        Ok(match *self {
            Self::Int8 => {
                let zero_points = part(Part::ZeroPoints, DType::U8, &[rows]);
                Quantized::new(
                    Encoding::Affine,
                    vec![part(Part::Codes, DType::U8, whole), row_scales(), zero_points],
                    None,
                )
            }
            Self::Signed8 => {
                let scales = part(Part::Scales, DType::F32, &[rows, 1]);
                Quantized::new(Encoding::Grouped, vec![part(Part::Codes, DType::I8, whole), scales], None)
            }
            Self::Int4(group) if group > 0 && group % LANES == 0 && weight.row_len().is_multiple_of(group) => {
                let scales = part(Part::Scales, DType::F32, &[rows, weight.row_len() / group]);
                Quantized::new(Encoding::Grouped, vec![part(Part::Codes, DType::I4, whole), scales], None)
            }
            Self::Palette(bits @ (4 | 6)) => {
                let codes = part(Part::Codes, if bits == 4 { DType::U4 } else { DType::U6 }, whole);
                let palette = part(Part::Palette, DType::F32, &[1 << bits]);
                Quantized::new(Encoding::Palette, vec![codes, palette], Some(row_scales()))
            }
            _ => return Err(unfit()),
        })
    }
}

/// Reads the text that a [`Module`] prints as. The text is for tests and may change in any release.
///
/// `weights` gives the constant behind each `weight(name, shape)`. A node's types may be left out, and
/// lines that start with `#` are comments.
pub fn parse(text: &str, weights: impl FnMut(&str, &[usize]) -> Option<Constant>) -> Result<Module> {
    wgc_ir::parse_with(text, weights, &|weight, scheme, size, part| {
        let scheme = match (scheme, size) {
            ("int8", None) => Scheme::Int8,
            ("signed8", None) => Scheme::Signed8,
            ("int4", Some(group)) => Scheme::Int4(group),
            ("palette", Some(bits)) => Scheme::Palette(bits),
            _ => return None,
        };
        let Quantized { operands, row_scales, .. } = weight.quantize(scheme).ok()?;
        operands.into_iter().chain(row_scales).find(|each| each.to_string().ends_with(&format!(" {part})")))
    })
}

struct PartOf(Arc<Search>, Part);

impl fmt::Display for PartOf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}", self.0.scheme, format!("{:?}", self.1).to_lowercase())
    }
}

impl Derivation for PartOf {
    fn read_rows(&self, rows: Range<usize>, out: &mut [f32]) -> Result<()> {
        let Self(search, part) = self;
        match part {
            Part::Codes => search.encode(rows.clone(), out)?,
            Part::Palette => return search.palette().map(|palette| out.copy_from_slice(&palette.entries[rows])),
            Part::Scales | Part::ZeroPoints => {
                let (grids, per_row) = (search.grids(rows.clone(), None)?, out.len() / rows.len());
                let skipped = usize::from(*part == Part::ZeroPoints);
                for (out, grid) in out.chunks_mut(per_row).zip(grids.chunks(search.grid_len)) {
                    out.copy_from_slice(&grid[skipped..][..per_row]);
                }
            }
        }
        search.count_read(rows.len());
        Ok(())
    }
}

/// The one search that all parts of a weight share. A row's *grid* is its scales, and then any zero point.
struct Search {
    weight: Constant,
    scheme: Scheme,
    grid_len: usize,
    found: Mutex<Found>,
    palette: Mutex<Option<Arc<Palette>>>,
}

/// The grids so far. They are forgotten once every part has been read, so that a model's never add up.
#[derive(Default)]
struct Found {
    /// NaN for a row that is yet to be searched.
    grids: Vec<f32>,
    rows_read: usize,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Search {
    fn new(weight: &Constant, scheme: Scheme) -> Self {
        let grid_len = match scheme {
            Scheme::Int8 => 2,
            Scheme::Int4(group) => weight.row_len() / group.max(1),
            _ => 1,
        };
        Self { weight: weight.clone(), scheme, grid_len, found: Mutex::default(), palette: Mutex::default() }
    }

    fn count_read(&self, rows: usize) {
        let (mut found, parts) = (lock(&self.found), if self.scheme == Scheme::Int8 { 3 } else { 2 });
        found.rows_read += rows;
        if found.rows_read >= parts * self.weight.row_count() {
            *found = Found::default();
        }
    }

    /// The grids of some rows, whose weights the caller may have at hand.
    fn grids(&self, rows: Range<usize>, weights: Option<&[f32]>) -> Result<Vec<f32>> {
        let place = rows.start * self.grid_len..rows.end * self.grid_len;
        let known = lock(&self.found).grids.get(place.clone()).map(<[f32]>::to_vec);
        let mut grids = known.unwrap_or_else(|| vec![f32::NAN; place.len()]);
        let is_open = |grid: &[f32]| grid[0].is_nan();
        let Some(first_open) = grids.chunks(self.grid_len).position(is_open) else { return Ok(grids) };

        let mut open = grids.chunks_mut(self.grid_len).skip(first_open);
        let mut search = |weights: &[f32]| {
            let each_row = weights.chunks(self.weight.row_len()).zip(&mut open);
            each_row.filter(|(_, grid)| is_open(grid)).for_each(|(row, grid)| self.search_row(row, grid));
        };
        match weights {
            Some(weights) => search(&weights[first_open * self.weight.row_len()..]),
            None => self.for_each_block(rows.start + first_open..rows.end, |_, weights| {
                search(weights);
                Ok(())
            })?,
        }
        let mut found = lock(&self.found);
        found.grids.resize(self.weight.row_count() * self.grid_len, f32::NAN);
        found.grids[place].copy_from_slice(&grids);
        Ok(grids)
    }

    fn search_row(&self, row: &[f32], grid: &mut [f32]) {
        match self.scheme {
            Scheme::Int8 => (grid[0], grid[1]) = integers::int8_grid(row),
            Scheme::Signed8 => grid[0] = integers::signed8_scale(row),
            Scheme::Int4(group) => {
                grid.iter_mut().zip(row.chunks(group)).for_each(|(scale, group)| *scale = integers::int4_scale(group));
            }
            _ => grid[0] = palette::row_scale(row),
        }
    }

    fn encode(&self, rows: Range<usize>, out: &mut [f32]) -> Result<()> {
        let palette = matches!(self.scheme, Scheme::Palette(_)).then(|| self.palette()).transpose()?;
        self.weight.read_rows_within_f16(rows.clone(), out)?;
        let (grids, taps) =
            (self.grids(rows, Some(out))?, self.weight.shape().get(2..).filter(|taps| !taps.is_empty()));
        for (row, grid) in out.chunks_mut(self.weight.row_len()).zip(grids.chunks(self.grid_len)) {
            match (&palette, self.scheme, taps) {
                (Some(palette), ..) => palette.encode(row, grid[0]),
                (_, Scheme::Signed8, _) => integers::encode_signed8(row, grid[0]),
                (_, Scheme::Int4(_), _) => integers::encode_int4(row, grid),
                (.., Some(taps)) => integers::encode_int8_kernels(row, grid[0], grid[1], taps.iter().product()),
                (.., None) => integers::encode_int8(row, grid[0], grid[1]),
            }
        }
        Ok(())
    }

    /// Visits some rows, holding one block at a time.
    fn for_each_block(
        &self,
        rows: Range<usize>,
        mut visit: impl FnMut(Range<usize>, &[f32]) -> Result<()>,
    ) -> Result<()> {
        let mut weights = Vec::new();
        for block in self.weight.rows(rows.clone())?.blocks() {
            let block = rows.start + block.start..rows.start + block.end;
            weights.resize(block.len() * self.weight.row_len(), 0.0);
            self.weight.read_rows_within_f16(block.clone(), &mut weights)?;
            visit(block, &weights)?;
        }
        Ok(())
    }

    /// A palette takes a pass over the whole weight, so other threads wait for it.
    fn palette(&self) -> Result<Arc<Palette>> {
        let mut memo = lock(&self.palette);
        if let (None, Scheme::Palette(bits)) = (&*memo, self.scheme) {
            let mut histogram = Histogram::new();
            self.for_each_block(0..self.weight.row_count(), |rows, weights| {
                let each_row = weights.chunks(self.weight.row_len()).zip(self.grids(rows, Some(weights))?);
                each_row.for_each(|(row, scale)| histogram.add(row, scale));
                Ok(())
            })?;
            *memo = Some(Arc::new(Palette::fit(&histogram, 1 << bits)));
        }
        memo.clone().ok_or_else(|| Error::Malformed(format!("{} has no palette", self.scheme)))
    }
}
