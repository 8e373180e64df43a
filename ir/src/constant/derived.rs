//! Constants that code outside the IR computes from a weight, as a quantizer does.

use std::fmt::{self, Display};
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use super::{Constant, Expr};
use crate::{DType, Result};

/// Computes one part of a weight's compressed form. Two that print alike give the same part of the same weight.
pub trait Derivation: Display + Send + Sync {
    /// Fills `out`, which has exactly the size of `rows`. Many threads may call it at once.
    fn read_rows(&self, rows: Range<usize>, out: &mut [f32]) -> Result<()>;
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
    /// A constant of this type that `how` computes from this one.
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
