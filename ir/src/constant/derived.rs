//! Constants that code outside the IR computes from a weight, as a quantizer does.

use std::any::Any;
use std::fmt::{self, Display};
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use super::{Constant, Expr};
use crate::{DType, Encoding, Result};

/// Computes one part of a weight's compressed form. Two that print alike give the same part of the same weight.
pub trait Derivation: Any + Display + Send + Sync {
    /// Fills `out`, which has exactly the size of `rows`. Many threads may call it at once.
    fn read_rows(&self, rows: Range<usize>, out: &mut [f32]) -> Result<()>;
}

/// A way to choose a weight's codes. The IR knows only the stored form.
pub trait Quantizer {
    /// The compressed form of an `F32` weight of rank 2 or more. Nothing is read until its parts are.
    fn compress(&self, weight: &Constant) -> Result<Quantized>;
}

/// A compressed weight, ready for [`Op::Dequantize`](crate::Op::Dequantize).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Quantized {
    /// The op's attribute.
    pub encoding: Encoding,
    /// The op's operands, of which the first holds the codes.
    pub operands: Vec<Constant>,
    /// What each row of the op's result must still be multiplied by, if anything.
    pub row_scales: Option<Constant>,
}

impl Quantized {
    /// A compressed weight with these fields.
    pub fn new(encoding: Encoding, operands: Vec<Constant>, row_scales: Option<Constant>) -> Self {
        Self { encoding, operands, row_scales }
    }
}

pub(crate) struct Derived {
    pub(crate) weight: Constant,
    pub(crate) name: String,
    pub(super) how: Arc<dyn Derivation>,
}

impl PartialEq for Derived {
    fn eq(&self, other: &Self) -> bool {
        (&self.weight, &self.name) == (&other.weight, &other.name)
    }
}

impl Eq for Derived {}

impl Hash for Derived {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.weight, &self.name).hash(state);
    }
}

impl Constant {
    /// Compresses an `F32` weight of rank 2 or more. Nothing is read until the parts are.
    pub fn quantize(&self, scheme: impl Quantizer) -> Result<Quantized> {
        scheme.compress(self)
    }

    /// The `T` that computes this constant's rows, if one does, and which of its rows comes first.
    #[doc(hidden)]
    pub fn derivation<T: Derivation>(&self) -> Option<(&T, usize)> {
        match &*self.expr {
            Expr::Derived(derived) => Some(((&*derived.how as &dyn Any).downcast_ref()?, 0)),
            Expr::Rows(whole, start) => whole.derivation().map(|(how, first)| (how, first + start)),
            Expr::Reshape(inner) if inner.row_count() == self.row_count() => inner.derivation(),
            _ => None,
        }
    }

    /// A constant of this type that `how` computes from this one.
    #[doc(hidden)]
    pub fn derive(&self, dtype: DType, shape: &[usize], how: impl Derivation + 'static) -> Self {
        Self::new(
            dtype,
            shape,
            Expr::Derived(Derived { weight: self.clone(), name: how.to_string(), how: Arc::new(how) }),
        )
    }
}

pub(super) struct EachTransposed(pub(super) Constant);

impl Display for EachTransposed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("each transposed")
    }
}

impl Derivation for EachTransposed {
    fn read_rows(&self, rows: Range<usize>, out: &mut [f32]) -> Result<()> {
        let (stack, [height, width]) = (self.0.rows(rows)?.to_vec()?, [1, 2].map(|axis| self.0.shape[axis]));
        for (matrix, out) in stack.chunks(height * width).zip(out.chunks_mut(height * width)) {
            for (column, out) in out.chunks_mut(height).enumerate() {
                out.iter_mut().zip(matrix[column..].iter().step_by(width)).for_each(|(out, value)| *out = *value);
            }
        }
        Ok(())
    }
}
