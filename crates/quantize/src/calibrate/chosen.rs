//! A weight's calibrated codes: in memory when they are found, and then in a temporary file.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;
use std::{fmt, io};

use bytemuck::Pod;
use wgc_ir::{Constant, DType, Derivation, Leaf, LeafError, Result};

use crate::Spill;
use crate::lattice::Lattice;
use crate::levels::Affine;

/// The codes of one weight.
pub struct Solution {
    pub(super) weight: Constant,
    pub(super) lattice: Lattice,
    /// Counted from the lowest.
    pub(super) codes: Vec<u8>,
    pub(super) grids: Vec<Affine>,
    /// What the product now lacks on average, in each row. It belongs in the bias.
    pub shortfall: Vec<f32>,
}

impl Solution {
    /// The weight that the codes stand for, which carries them.
    pub fn into_weight(self, spill: &Arc<Spill>) -> io::Result<Constant> {
        let rows = self.weight.row_count();
        let codes = Spilled::constant(spill, rows, &self.codes)?;
        let grids = Spilled::constant(spill, rows, self.grids.as_flattened())?;
        let chosen = Chosen { lattice: self.lattice, codes, grids };
        Ok(self.weight.derive(DType::F32, self.weight.shape(), chosen))
    }
}

/// The numbers from some offset of a spill, which are of type `T` there.
struct Spilled<T>(Arc<Spill>, u64, PhantomData<T>);

impl<T: Pod + Into<f32> + Send + Sync> Spilled<T> {
    fn constant(spill: &Arc<Spill>, rows: usize, numbers: &[T]) -> io::Result<Constant> {
        let leaf = Self(spill.clone(), spill.append(numbers)?, PhantomData);
        Ok(Constant::lazy("a temporary file", "calibrated codes", &[rows, numbers.len() / rows], leaf))
    }
}

impl<T: Pod + Into<f32> + Send + Sync> Leaf for Spilled<T> {
    fn read_rows(&self, rows: Range<usize>, out: &mut [f32]) -> Result<(), LeafError> {
        let Self(spill, start, _) = self;
        let numbers =
            spill.read::<T>(start + (rows.start * (out.len() / rows.len()) * size_of::<T>()) as u64, out.len())?;
        out.iter_mut().zip(numbers).for_each(|(out, number)| *out = number.into());
        Ok(())
    }
}

pub(crate) struct Chosen {
    pub lattice: Lattice,
    codes: Constant,
    grids: Constant,
}

impl Chosen {
    pub(crate) fn grids(&self, rows: Range<usize>) -> Result<Vec<Affine>> {
        let mut grids = vec![[0.0; 2]; rows.len() * self.lattice.grid_len()];
        self.grids.read_rows(rows, grids.as_flattened_mut())?;
        Ok(grids)
    }

    /// Fills in the codes of some rows, and returns their grids.
    pub(crate) fn codes(&self, rows: Range<usize>, out: &mut [f32]) -> Result<Vec<Affine>> {
        self.codes.read_rows(rows.clone(), out)?;
        out.iter_mut().for_each(|code| *code += self.lattice.levels.lowest);
        self.grids(rows)
    }
}

impl fmt::Display for Chosen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, calibrated", self.lattice.scheme)
    }
}

impl Derivation for Chosen {
    fn read_rows(&self, rows: Range<usize>, out: &mut [f32]) -> Result<()> {
        let grids = self.codes(rows, out)?;
        self.lattice.decode(out, &grids);
        Ok(())
    }
}
