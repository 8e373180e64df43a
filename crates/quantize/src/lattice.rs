//! Every scheme in one form: a row is cut into groups, and in each a code stands for `scale · code + offset`.
//!
//! A row's *grid* is the [`Affine`] of each group. For ggml's K types, the units of each block's steps follow, and for
//! [`Scheme::Divided8`] the divisor.

use std::sync::Arc;

use multiversion::multiversion;
use wgc_codecs::ggml::super_blocks;

use crate::fit::{Group, Nested};
use crate::levels::{Affine, Levels, reciprocal};
use crate::palette::{self, Palette};
use crate::{Scheme, integers};

/// The values that a scheme can give to rows of one length.
#[derive(Clone)]
pub(crate) struct Lattice {
    pub scheme: Scheme,
    pub row_len: usize,
    /// How many neighbours share a step.
    pub group: usize,
    pub levels: Levels,
    /// The codes of the steps, if they are quantized too.
    nested: Option<Nested>,
    /// With one, a code stands for `scale · palette[code]`.
    pub palette: Option<Arc<Palette>>,
}

impl Lattice {
    pub(crate) fn new(scheme: Scheme, row_len: usize) -> Self {
        let (signed, unsigned) = (Levels::signed, Levels::unsigned);
        let (group, bits) = (scheme.group_len(row_len), scheme.bits());
        let (levels, steps) = match scheme {
            Scheme::Signed8 | Scheme::Divided8 | Scheme::Q8_0 => (Levels { lowest: -127.0, highest: 127.0 }, None),
            Scheme::Signed7 => (Levels { lowest: -63.0, highest: 63.0 }, None),
            Scheme::Int4(_) | Scheme::Q5_0 | Scheme::Q4_0 => (signed(bits), None),
            Scheme::Int8 | Scheme::Palette(_) | Scheme::Offset(..) | Scheme::Q5_1 | Scheme::Q4_1 => {
                (unsigned(bits), None)
            }
            Scheme::Q6K => (signed(bits), Some(signed(8))),
            Scheme::Q5K | Scheme::Q4K => (unsigned(bits), Some(unsigned(6))),
            Scheme::Q3K => (signed(bits), Some(signed(6))),
            Scheme::Q2K => (unsigned(bits), Some(unsigned(4))),
        };
        let nested = steps.map(|steps| Nested { group, levels, steps });
        Self { scheme, row_len, group, levels, nested, palette: None }
    }

    pub(crate) fn with_palette(self, palette: Option<Arc<Palette>>) -> Self {
        Self { palette, ..self }
    }

    pub(crate) fn groups(&self) -> usize {
        self.row_len / self.group
    }

    pub(crate) fn is_nested(&self) -> bool {
        self.nested.is_some()
    }

    pub(crate) fn grid_len(&self) -> usize {
        let units = if self.is_nested() { self.row_len / super_blocks::LEN } else { 0 };
        self.groups() + units + usize::from(self.scheme == Scheme::Divided8)
    }

    /// Finds a row's grid. `importance` is what an error costs in each column, if that is known.
    pub(crate) fn fit(&self, row: &[f32], importance: Option<&[f32]>, grid: &mut [Affine]) {
        let (steps, units) = grid.split_at_mut(self.groups());
        match (self.scheme, importance) {
            (Scheme::Int8, _) => {
                let (scale, zero_point) = integers::int8_grid(row);
                steps[0] = [scale, -zero_point * scale];
            }
            (Scheme::Signed8 | Scheme::Signed7, _) => {
                steps[0] = [integers::signed_scale(row, self.levels.highest), 0.0]
            }
            (Scheme::Divided8, _) => {
                let divisor = integers::divisor8(row);
                (steps[0], units[0]) = ([divisor.recip(), 0.0], [divisor, 0.0]);
            }
            (Scheme::Palette(_), Some(importance)) if let Some(palette) = &self.palette => {
                steps[0] = [palette.best_scale(row, importance), 0.0];
            }
            (Scheme::Palette(_), _) => steps[0] = [palette::row_scale(row), 0.0],
            (Scheme::Int4(group), None) => {
                steps
                    .iter_mut()
                    .zip(row.chunks(group))
                    .for_each(|(step, group)| *step = [integers::int4_scale(group), 0.0]);
            }
            (_, None) => self.fit(row, Some(&by_magnitude(row, self.group)), grid),
            (_, Some(importance)) => match self.nested {
                Some(nested) => {
                    let blocks = Group { weights: row, importance }.chunks(super_blocks::LEN);
                    let grids = steps.chunks_mut(super_blocks::LEN / self.group).zip(units);
                    blocks.zip(grids).for_each(|(block, (steps, units))| *units = nested.fit(block, steps));
                }
                None => {
                    let groups = Group { weights: row, importance }.chunks(self.group);
                    groups.zip(steps).for_each(|(group, step)| *step = group.fit(self.levels));
                }
            },
        }
    }

    /// [`fit`](Self::fit) for each of some rows.
    pub(crate) fn fit_rows(&self, rows: &[f32], importance: Option<&[f32]>, grids: &mut [Affine]) {
        for (row, grid) in rows.chunks(self.row_len).zip(grids.chunks_mut(self.grid_len())) {
            self.fit(row, importance, grid);
        }
    }

    /// Replaces each weight of a row by its nearest code.
    pub(crate) fn encode(&self, row: &mut [f32], grid: &[Affine]) {
        let [scale, offset] = grid[0];
        match (&self.palette, self.scheme) {
            (Some(palette), _) => palette.encode(row, scale),
            (_, Scheme::Int8) => integers::encode_int8(row, scale, -offset / scale),
            (_, Scheme::Signed8 | Scheme::Signed7) => integers::encode_signed(row, scale),
            (_, Scheme::Divided8) => integers::encode_divided8(row, grid[1][0]),
            _ => encode_groups(row, self.group, self.levels, grid),
        }
    }

    /// Replaces each code of some rows by its value.
    pub(crate) fn decode(&self, rows: &mut [f32], grids: &[Affine]) {
        for (row, grid) in rows.chunks_mut(self.row_len).zip(grids.chunks(self.grid_len())) {
            for (group, &step) in row.chunks_mut(self.group).zip(grid) {
                group.iter_mut().for_each(|code| *code = self.value(*code, step));
            }
        }
    }

    /// The nearest code to any number.
    #[inline(always)]
    pub(crate) fn code(&self, number: f32, [scale, offset]: Affine) -> f32 {
        match &self.palette {
            Some(palette) => palette.code(number / scale),
            None => self.levels.nearest((number - offset) * reciprocal(scale)),
        }
    }

    #[inline(always)]
    pub(crate) fn value(&self, code: f32, [scale, offset]: Affine) -> f32 {
        self.palette.as_ref().map_or(code, |palette| palette.entries[code as usize]) * scale + offset
    }
}

#[multiversion(targets("x86_64+avx2", "aarch64+neon"))]
fn encode_groups(row: &mut [f32], group: usize, levels: Levels, grid: &[Affine]) {
    for (group, &[scale, offset]) in row.chunks_mut(group).zip(grid) {
        let inverse = reciprocal(scale);
        group.iter_mut().for_each(|weight| *weight = levels.nearest((*weight - offset) * inverse));
    }
}

/// With no statistics, large weights are taken to matter more.
fn by_magnitude(row: &[f32], group: usize) -> Vec<f32> {
    let mut importance = row.to_vec();
    for group in importance.chunks_mut(group) {
        let typical = (group.iter().map(|weight| weight * weight).sum::<f32>() / group.len() as f32).sqrt();
        let inverse = reciprocal(typical);
        group.iter_mut().for_each(|weight| *weight = 1.0 + weight.abs() * inverse);
    }
    importance
}
