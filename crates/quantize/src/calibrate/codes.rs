//! A weight's calibrated codes: in memory when they are found, and then in a temporary file.

use std::io;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;
use wgc_ir::{Constant, Leaf, LeafError, Result};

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
    /// What the codes stand for.
    pub fn values(&self) -> Vec<f32> {
        let mut values = Vec::from_iter(self.codes.iter().map(|&code| f32::from(code) + self.lattice.levels.lowest));
        self.lattice.decode(&mut values, &self.grids);
        values
    }

    /// Moves the codes to a temporary file.
    pub fn spill(self, spill: &Arc<Spill>) -> io::Result<Codes> {
        let codes = Spilled::constant(spill, &self.weight, &self.codes)?;
        let grids = Spilled::constant(spill, &self.weight, self.grids.as_flattened())?;
        Ok(Codes { weight: self.weight, lattice: self.lattice, codes, grids })
    }
}

/// The numbers from some offset of a spill, which are of type `T` there.
struct Spilled<T>(Arc<Spill>, u64, PhantomData<T>);

impl<T: Pod + Into<f32> + Send + Sync> Spilled<T> {
    fn constant(spill: &Arc<Spill>, weight: &Constant, numbers: &[T]) -> io::Result<Constant> {
        let leaf = Self(spill.clone(), spill.append(numbers)?, PhantomData);
        let ((file, tensor), rows) = (weight.origin().unwrap_or_default(), weight.row_count());
        Ok(Constant::lazy(file, tensor, &[rows, numbers.len() / rows], leaf))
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

/// The codes that calibration chose for one weight. Cloning is cheap.
#[derive(Clone)]
pub struct Codes {
    weight: Constant,
    pub(crate) lattice: Lattice,
    pub(crate) codes: Constant,
    grids: Constant,
}

impl Codes {
    /// Those of `part`, if it is all or some of the rows that they were chosen for.
    pub(crate) fn of(&self, part: &Constant) -> Option<Self> {
        let first = part.first_row_in(&self.weight)?;
        let [codes, grids] = [&self.codes, &self.grids].map(|all| all.rows(first..first + part.row_count()).ok());
        Some(Self { weight: part.clone(), lattice: self.lattice.clone(), codes: codes?, grids: grids? })
    }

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
