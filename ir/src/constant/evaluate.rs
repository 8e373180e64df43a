use std::ops::Range;

use super::{Constant, Expr, kernels};
use crate::error::ensure;
use crate::{DType, Error, Result, WeightFault};

/// A block of this many `f32`s stays in a core's cache between being read, converted and written.
const BLOCK_ELEMENTS: usize = 1 << 16;

/// The smallest magnitude that rounds to infinity in f16.
const F16_OVERFLOW: f32 = 65520.0;

impl Constant {
    /// All the values, in row-major order.
    pub fn to_vec(&self) -> Result<Vec<f32>> {
        self.rows_to_vec(0..self.row_count())
    }

    fn rows_to_vec(&self, rows: Range<usize>) -> Result<Vec<f32>> {
        let mut values = vec![0.0; rows.len() * self.row_len()];
        self.read_rows(rows, &mut values)?;
        Ok(values)
    }

    /// All the stored bytes, little-endian.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        Ok(self.encode_rows(0..self.row_count(), &mut Vec::new())?.to_vec())
    }

    /// The rows, cut into blocks that suit the processor's cache. Each block starts on a whole byte.
    pub fn blocks(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let count = self.row_count();
        let step = match &*self.expr {
            _ if self.is_transposed() => count.max(1),
            _ => (BLOCK_ELEMENTS / self.row_len().max(1)).max(1).next_multiple_of(8),
        };
        (0..count).step_by(step).map(move |start| start..count.min(start + step))
    }

    /// Whether every block would read the same whole matrix, so that one block is cheaper than many.
    fn is_transposed(&self) -> bool {
        match &*self.expr {
            Expr::Transpose(_) => true,
            Expr::Cast(inner) | Expr::Reshape(inner) => inner.is_transposed(),
            Expr::Derived(derived) => derived.weight.is_transposed(),
            _ => false,
        }
    }

    /// Computes some rows into `out`, which must have their size. A weight that is not finite is an error.
    pub fn read_rows(&self, rows: Range<usize>, out: &mut [f32]) -> Result<()> {
        let width = self.row_len();
        ensure!(rows.end <= self.row_count() && out.len() == rows.len() * width, "{self} lacks rows {rows:?}");
        if out.is_empty() {
            return Ok(());
        }
        match &*self.expr {
            Expr::Leaf(source) => {
                source.leaf.read_rows(rows, out).map_err(|error| self.fault(WeightFault::Unreadable(error)))?;
                self.check_finite(out)?;
            }
            Expr::Literal(bits) => {
                out.copy_from_slice(bytemuck::cast_slice(&bits[rows.start * width..rows.end * width]))
            }
            Expr::Cast(inner) => {
                inner.read_rows(rows, out)?;
                if self.dtype == DType::F16 {
                    self.check_fits_f16(out)?;
                    kernels::round_to_f16(out);
                }
            }
            Expr::Reshape(inner) => inner.read_elements(rows.start * width, out)?,
            Expr::Rows(inner, start) => inner.read_rows(start + rows.start..start + rows.end, out)?,
            Expr::Transpose(inner) => {
                for block in inner.blocks() {
                    let values = inner.rows_to_vec(block.clone())?;
                    for (row, out) in rows.clone().zip(out.chunks_mut(width)) {
                        let column = values[row..].iter().step_by(self.row_count());
                        out[block.clone()].iter_mut().zip(column).for_each(|(out, value)| *out = *value);
                    }
                }
            }
            Expr::Scale(inner, factors) => {
                inner.read_rows(rows, out)?;
                let factors = factors.to_vec()?;
                let peak =
                    kernels::scale_rows(out, &if factors.len() == 1 { vec![factors[0]; width] } else { factors });
                self.check_finite(&[peak])?;
            }
            Expr::MatVec(matrix, vector, bias) => {
                match bias {
                    Some(bias) => bias.read_rows(rows.clone(), out)?,
                    None => out.fill(0.0),
                }
                let (matrix, vector, mut values) = (matrix.rows(rows)?, vector.to_vec()?, Vec::new());
                for block in matrix.blocks() {
                    values.resize(block.len() * vector.len(), 0.0);
                    matrix.read_rows(block.clone(), &mut values)?;
                    kernels::add_products(&values, &vector, &mut out[block]);
                }
                self.check_finite(out)?;
            }
            Expr::Derived(derived) => derived.how.read_rows(rows, out)?,
        }
        Ok(())
    }

    /// Like [`read_rows`](Self::read_rows), and a weight that is too large for f16 is an error too.
    pub fn read_rows_within_f16(&self, rows: Range<usize>, out: &mut [f32]) -> Result<()> {
        self.read_rows(rows, out)?;
        self.check_fits_f16(out)
    }

    /// Computes the elements from `start` on, which need not be whole rows.
    fn read_elements(&self, start: usize, out: &mut [f32]) -> Result<()> {
        let width = self.row_len();
        let rows = start / width..(start + out.len()).div_ceil(width);
        if rows.len() * width == out.len() {
            return self.read_rows(rows, out);
        }
        out.copy_from_slice(&self.rows_to_vec(rows)?[start % width..][..out.len()]);
        Ok(())
    }

    /// The stored bytes of some rows, little-endian. They lie in `scratch`, which can be used again for the next block.
    pub fn encode_rows<'s>(&self, rows: Range<usize>, scratch: &'s mut Vec<f32>) -> Result<&'s [u8]> {
        let count = rows.len() * self.row_len();
        let size = (count * self.dtype.bits()).div_ceil(8);
        let needed = count + if self.dtype == DType::F32 { 0 } else { size.div_ceil(4) };
        if scratch.len() < needed {
            scratch.resize(needed, 0.0);
        }
        let (values, spare) = scratch.split_at_mut(count);
        match &*self.expr {
            // The conversion below does the rounding.
            Expr::Cast(inner) => inner.read_rows(rows, values)?,
            _ => self.read_rows(rows, values)?,
        }
        if self.dtype == DType::F32 {
            return Ok(bytemuck::cast_slice(values));
        }
        let bytes = &mut bytemuck::cast_slice_mut(spare)[..size];
        if self.dtype == DType::F16 {
            self.check_fits_f16(&[kernels::narrow(values, bytemuck::cast_slice_mut(bytes))])?;
        } else {
            kernels::pack_integers(values, self.dtype.bits(), bytes);
        }
        Ok(bytes)
    }

    fn check_finite(&self, values: &[f32]) -> Result<()> {
        let peak = kernels::peak(values);
        if peak.is_finite() { Ok(()) } else { Err(self.fault(WeightFault::NotFinite(peak))) }
    }

    fn check_fits_f16(&self, values: &[f32]) -> Result<()> {
        let peak = kernels::peak(values);
        if peak < F16_OVERFLOW { Ok(()) } else { Err(self.fault(WeightFault::TooLargeForF16(peak))) }
    }

    fn fault(&self, fault: WeightFault) -> Error {
        let (file, tensor) = self.origin().unwrap_or(("the graph", "literal"));
        Error::Weight { file: file.into(), tensor: tensor.into(), fault }
    }
}

// Blocks are written by reinterpreting memory, and every format that wgc writes is little-endian.
const _: () = assert!(cfg!(target_endian = "little"));
