use std::sync::Arc;

use rayon::prelude::*;
use wgc_ir::{Error, Result};

/// Work is handed to other threads in pieces of about this many elements.
pub(crate) const TASK_ELEMENTS: usize = 1 << 15;

/// Numbers in row-major order. Cloning is cheap.
///
/// Every element type is held as `f32`, which is exact for booleans, codes, and indices up to 2²⁴.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    shape: Vec<usize>,
    values: Arc<Vec<f32>>,
}

impl Tensor {
    /// A tensor whose values must fill its shape.
    pub fn new(shape: &[usize], values: Vec<f32>) -> Result<Self> {
        if values.len() != shape.iter().product::<usize>() {
            return Err(Error::Malformed(format!("{} values do not fill the shape {shape:?}", values.len())));
        }
        Ok(Self::from_parts(shape.to_vec(), values))
    }

    /// A tensor whose element at each row-major index is given by a function.
    pub fn from_fn(shape: &[usize], element: impl FnMut(usize) -> f32) -> Self {
        Self::from_parts(shape.to_vec(), (0..shape.iter().product()).map(element).collect())
    }

    pub(crate) fn from_parts(shape: Vec<usize>, values: Vec<f32>) -> Self {
        debug_assert_eq!(values.len(), shape.iter().product::<usize>());
        Self { shape, values: Arc::new(values) }
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements.
    pub fn values(&self) -> &[f32] {
        &self.values
    }

    /// `|self - reference| / |reference|` in the L2 norm. It is infinite if the shapes differ or a value is not finite.
    pub fn relative_error(&self, reference: &Tensor) -> f64 {
        let squares = |(error, norm): (f64, f64), (&ours, &theirs): (&f32, &f32)| {
            (error + f64::from(ours - theirs).powi(2), norm + f64::from(theirs).powi(2))
        };
        let (error, norm) = self.values.iter().zip(reference.values()).fold((0.0, 0.0), squares);
        let relative = (error / norm.max(f64::MIN_POSITIVE)).sqrt();
        if self.shape == reference.shape && relative.is_finite() { relative } else { f64::INFINITY }
    }

    /// The largest magnitude, which is NaN if any element is.
    pub fn peak(&self) -> f32 {
        f32::from_bits(
            self.values.par_chunks(TASK_ELEMENTS).map(|block| wgc_ir::peak(block).to_bits()).max().unwrap_or(0),
        )
    }

    /// The sum with a tensor of as many elements.
    pub fn plus(mut self, other: &Self) -> Self {
        self.values_mut().iter_mut().zip(other.values()).for_each(|(sum, term)| *sum += term);
        self
    }

    /// Equality of bits, which costs nothing for a clone.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        let same_bits = || self.values.iter().zip(other.values()).all(|(a, b)| a.to_bits() == b.to_bits());
        self.shape == other.shape && (Arc::ptr_eq(&self.values, &other.values) || same_bits())
    }

    pub(crate) fn with_shape(self, shape: Vec<usize>) -> Self {
        Self { shape, ..self }
    }

    pub(crate) fn values_mut(&mut self) -> &mut [f32] {
        Arc::make_mut(&mut self.values).as_mut_slice()
    }

    /// Updates the elements on all cores, in blocks whose length is a multiple of `unit`.
    pub(crate) fn update_blocks(&mut self, unit: usize, update: impl Fn(&mut [f32]) + Send + Sync) {
        self.values_mut().par_chunks_mut(TASK_ELEMENTS.next_multiple_of(unit.max(1))).for_each(update);
    }

    /// The element counts before, along and after an axis.
    pub(crate) fn around(&self, axis: usize) -> (usize, usize, usize) {
        (self.shape[..axis].iter().product(), self.shape[axis], self.shape[axis + 1..].iter().product())
    }
}
