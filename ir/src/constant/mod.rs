//! Lazy constants: expressions whose type is known at once, and whose values are computed a block of rows at a time.

mod derived;
mod evaluate;
mod kernels;

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

pub use derived::Derivation;
use derived::{Derived, EachTransposed};
pub use kernels::{LANES, nearest, peak, round_to_f16, small_integer};

use crate::error::ensure;
use crate::{DType, Error, Result, TensorType};

/// Why a [`Leaf`] could not be read.
pub type LeafError = Box<dyn std::error::Error + Send + Sync>;

/// Where the values of a weight come from. A row is one step along the first axis.
pub trait Leaf: Send + Sync {
    /// Fills `out`, which has exactly the size of `rows`, in row-major order. Many threads may call it at once.
    fn read_rows(&self, rows: Range<usize>, out: &mut [f32]) -> Result<(), LeafError>;
}

impl Leaf for Vec<f32> {
    fn read_rows(&self, rows: Range<usize>, out: &mut [f32]) -> Result<(), LeafError> {
        let start = rows.start * out.len() / rows.len();
        out.copy_from_slice(self.get(start..start + out.len()).ok_or("it has too few values")?);
        Ok(())
    }
}

/// A tensor known at compile time. Cloning is cheap, and constants are equal when their expressions are.
///
/// Every constant evaluates to `f32`, whatever its element type. That holds codes exactly, and indices up to 2²⁴.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Constant {
    dtype: DType,
    shape: Arc<[usize]>,
    pub(crate) expr: Arc<Expr>,
}

#[derive(PartialEq, Eq, Hash)]
pub(crate) enum Expr {
    Leaf(Source),
    /// The bits of each `f32`, which unlike the numbers can be compared and hashed.
    Literal(Vec<u32>),
    Cast(Constant),
    Reshape(Constant),
    Rows(Constant, usize),
    Transpose(Constant),
    Scale(Constant, Constant),
    MatVec(Constant, Constant, Option<Constant>),
    Derived(Derived),
}

/// A leaf with the names that errors give it. It equals only itself.
pub(crate) struct Source {
    file: String,
    pub(crate) tensor: String,
    leaf: Box<dyn Leaf>,
}

impl PartialEq for Source {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Source {}

impl Hash for Source {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self, state);
    }
}

impl Constant {
    fn new(dtype: DType, shape: &[usize], expr: Expr) -> Self {
        Self { dtype, shape: shape.into(), expr: Arc::new(expr) }
    }

    /// An `f32` weight that `leaf` reads on demand. Errors name it by `file` and `tensor`.
    pub fn lazy(file: &str, tensor: &str, shape: &[usize], leaf: impl Leaf + 'static) -> Self {
        let source = Source { file: file.into(), tensor: tensor.into(), leaf: Box::new(leaf) };
        Self::new(DType::F32, shape, Expr::Leaf(source))
    }

    /// A small tensor held in memory, with `values` in row-major order.
    pub fn literal(dtype: DType, shape: &[usize], values: impl IntoIterator<Item = f32>) -> Result<Self> {
        let bits: Vec<u32> = values.into_iter().map(f32::to_bits).collect();
        ensure!(bits.len() == shape.iter().product::<usize>(), "{} values do not fill the shape {shape:?}", bits.len());
        Ok(Self::from_bits(dtype, shape, bits))
    }

    /// One number, of rank 0.
    pub fn scalar(number: f32, dtype: DType) -> Self {
        Self::from_bits(dtype, &[], vec![number.to_bits()])
    }

    fn from_bits(dtype: DType, shape: &[usize], bits: Vec<u32>) -> Self {
        let exact = if dtype == DType::F16 { DType::F32 } else { dtype };
        Self::new(exact, shape, Expr::Literal(bits)).cast(dtype)
    }

    /// The type of each element.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The type of a value that holds this constant.
    pub fn tensor_type(&self) -> TensorType {
        TensorType::new(self.dtype, self.shape.iter().copied())
    }

    /// The length of the first axis. A scalar has one row.
    pub fn row_count(&self) -> usize {
        self.shape.first().copied().unwrap_or(1)
    }

    /// The number of elements in a row.
    pub fn row_len(&self) -> usize {
        self.shape.iter().skip(1).product()
    }

    /// The number of elements.
    pub fn element_count(&self) -> usize {
        self.shape.iter().product()
    }

    /// The stored size, with codes of less than a byte packed.
    pub fn byte_len(&self) -> usize {
        (self.element_count() * self.dtype.bits()).div_ceil(8)
    }

    /// The same numbers in another element type. Only `F16` rounds; any other type must be able to hold them.
    pub fn cast(&self, dtype: DType) -> Self {
        match &*self.expr {
            _ if dtype == self.dtype => self.clone(),
            Expr::Reshape(inner) => Self::new(dtype, &self.shape, Expr::Reshape(inner.cast(dtype))),
            _ => Self::new(dtype, &self.shape, Expr::Cast(self.clone())),
        }
    }

    /// The same elements in another shape.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        ensure!(shape.iter().product::<usize>() == self.element_count(), "{self} cannot take the shape {shape:?}");
        let inner = self.storage();
        Ok(if *inner.shape == *shape {
            inner.clone()
        } else {
            Self::new(self.dtype, shape, Expr::Reshape(inner.clone()))
        })
    }

    /// The constant without any reshape on top. Constants with equal storage have equal bytes.
    pub fn storage(&self) -> &Self {
        if let Expr::Reshape(inner) = &*self.expr { inner } else { self }
    }

    /// Some of the rows.
    pub fn rows(&self, rows: Range<usize>) -> Result<Self> {
        ensure!(
            !self.shape.is_empty() && !rows.is_empty() && rows.end <= self.row_count(),
            "{self} lacks rows {rows:?}"
        );
        let shape = [&[rows.len()], &self.shape[1..]].concat();
        let whole = rows.len() == self.row_count();
        Ok(if whole { self.clone() } else { Self::new(self.dtype, &shape, Expr::Rows(self.clone(), rows.start)) })
    }

    /// Where this constant starts in `whole`, if it is all or some of its rows, in any shape.
    pub fn first_row_in(&self, whole: &Self) -> Option<usize> {
        match &*self.expr {
            _ if self.storage() == whole.storage() && self.row_count() == whole.row_count() => Some(0),
            Expr::Rows(inner, start) => Some(start + inner.first_row_in(whole)?),
            Expr::Reshape(inner) if inner.row_count() == self.row_count() => inner.first_row_in(whole),
            _ => None,
        }
    }

    /// A weight of the same origin and shape, with other values.
    pub fn with_values(&self, leaf: impl Leaf + 'static) -> Self {
        let (file, tensor) = self.origin().unwrap_or_default();
        Self::lazy(file, tensor, &self.shape, leaf)
    }

    /// A matrix with its axes swapped. Each block reads the whole matrix, so this suits small ones.
    pub fn transpose(&self) -> Result<Self> {
        ensure!(self.shape.len() == 2, "{self} is not a matrix");
        Ok(Self::new(self.dtype, &[self.shape[1], self.shape[0]], Expr::Transpose(self.clone())))
    }

    /// A stack of matrices, each with its axes swapped.
    pub fn transpose_each(&self) -> Result<Self> {
        let &[count, height, width] = self.shape() else {
            return Err(Error::Malformed(format!("{self} is not a stack of matrices")));
        };
        Ok(self.derive(self.dtype, &[count, width, height], EachTransposed(self.clone())))
    }

    /// Each row times `factors`, which is a scalar or has one number for each element of a row. Both are `F32`.
    pub fn scale(&self, factors: &Self) -> Result<Self> {
        let fits = factors.shape.is_empty() || *factors.shape == [self.row_len()];
        ensure!(fits && self.dtype == DType::F32 && factors.dtype == DType::F32, "{factors} cannot scale {self}");
        Ok(Self::new(DType::F32, &self.shape, Expr::Scale(self.clone(), factors.clone())))
    }

    /// `self · vector + bias`. All are `F32`.
    pub fn matvec(&self, vector: &Self, bias: Option<&Self>) -> Result<Self> {
        let fits = *vector.shape == [self.row_len()] && bias.is_none_or(|bias| *bias.shape == [self.row_count()]);
        let exact = [self, vector].into_iter().chain(bias).all(|operand| operand.dtype == DType::F32);
        ensure!(fits && exact, "{self} cannot multiply {vector}");
        Ok(Self::new(DType::F32, &[self.row_count()], Expr::MatVec(self.clone(), vector.clone(), bias.cloned())))
    }

    /// The weight that this constant is mainly made from.
    fn source(&self) -> Option<&Source> {
        match &*self.expr {
            Expr::Leaf(source) => Some(source),
            Expr::Literal(_) => None,
            Expr::Cast(inner)
            | Expr::Reshape(inner)
            | Expr::Rows(inner, _)
            | Expr::Transpose(inner)
            | Expr::Scale(inner, _)
            | Expr::MatVec(inner, ..) => inner.source(),
            Expr::Derived(derived) => derived.weight.source(),
        }
    }

    /// The file and the tensor that this constant is mainly made from, unless it is a literal.
    pub fn origin(&self) -> Option<(&str, &str)> {
        self.source().map(|source| (&*source.file, &*source.tensor))
    }
}

impl std::fmt::Debug for Constant {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}
