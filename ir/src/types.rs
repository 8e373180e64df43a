use std::fmt;
use std::ops::Add;
use std::sync::Arc;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// IEEE single precision.
    F32,
    /// IEEE half precision.
    F16,
    /// A 64-bit index.
    I64,
    /// A 32-bit index.
    I32,
    /// The result of a comparison, stored as a byte.
    Bool,
    /// An unsigned 8-bit code.
    U8,
    /// An unsigned 6-bit code, packed from the low bit.
    U6,
    /// An unsigned 4-bit code, packed from the low bit.
    U4,
    /// An unsigned 2-bit code, packed from the low bit.
    U2,
    /// A signed 4-bit code, packed from the low bit.
    I4,
    /// A signed 8-bit code.
    I8,
}

impl DType {
    pub(crate) const ALL: [Self; 11] = [
        Self::F32,
        Self::F16,
        Self::I64,
        Self::I32,
        Self::Bool,
        Self::U8,
        Self::U6,
        Self::U4,
        Self::U2,
        Self::I4,
        Self::I8,
    ];

    /// The stored size of one element.
    pub fn bits(self) -> usize {
        match self {
            Self::I64 => 64,
            Self::F32 | Self::I32 => 32,
            Self::F16 => 16,
            Self::Bool | Self::U8 | Self::I8 => 8,
            Self::U6 => 6,
            Self::U4 | Self::I4 => 4,
            Self::U2 => 2,
        }
    }

    /// Whether this is `F32` or `F16`.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F16)
    }

    /// Whether this is `I64` or `I32`.
    pub fn is_index(self) -> bool {
        matches!(self, Self::I64 | Self::I32)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&lowercase(self))
    }
}

/// The text form's spelling of a variant without fields.
pub(crate) fn lowercase(variant: &impl fmt::Debug) -> String {
    format!("{variant:?}").to_lowercase()
}

/// The length of an axis: a number, or a sum with symbols such as `past+seq`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Dim {
    offset: usize,
    symbols: Vec<Arc<str>>,
}

impl Dim {
    /// A length known only at run time. The name is an identifier.
    pub fn symbol(name: &str) -> Self {
        Self { offset: 0, symbols: vec![name.into()] }
    }

    /// The length, if it is known at compile time.
    pub fn fixed(&self) -> Option<usize> {
        self.symbols.is_empty().then_some(self.offset)
    }

    /// The name, if this is one symbol and nothing more.
    pub fn as_symbol(&self) -> Option<&str> {
        match &self.symbols[..] {
            [name] if self.offset == 0 => Some(name),
            _ => None,
        }
    }

    /// The number in the sum.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The symbols in the sum, in order of name.
    pub fn symbols(&self) -> impl Iterator<Item = &str> {
        self.symbols.iter().map(|name| &**name)
    }

    pub(crate) fn with_offset(&self, offset: usize) -> Self {
        Self { offset, ..self.clone() }
    }

    /// The quotient, rounded down, if each symbol occurs a multiple of `divisor` times.
    pub(crate) fn floor_div(&self, divisor: usize) -> Option<Self> {
        let offset = self.offset.checked_div(divisor)?;
        let divides = self.symbols.chunk_by(Arc::eq).all(|run| run.len() % divisor == 0);
        divides.then(|| Self { offset, symbols: self.symbols.iter().step_by(divisor).cloned().collect() })
    }

    /// The largest number that divides it, and the quotient: `n+n+6` is 2 times `n+3`.
    pub(crate) fn factors(&self) -> (usize, Self) {
        let exactly =
            |divisor| Some((divisor, self.floor_div(divisor).filter(|_| self.offset.is_multiple_of(divisor))?));
        (1..=self.symbols.len()).rev().find_map(exactly).unwrap_or((self.offset, 1.into()))
    }
}

impl From<usize> for Dim {
    fn from(offset: usize) -> Self {
        Self { offset, symbols: Vec::new() }
    }
}

impl From<&Dim> for Dim {
    fn from(dim: &Dim) -> Self {
        dim.clone()
    }
}

impl PartialEq<usize> for Dim {
    fn eq(&self, length: &usize) -> bool {
        self.fixed() == Some(*length)
    }
}

impl Add<&Dim> for Dim {
    type Output = Dim;

    fn add(mut self, other: &Dim) -> Dim {
        self.offset += other.offset;
        self.symbols.extend_from_slice(&other.symbols);
        self.symbols.sort();
        self
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.symbols.join("+"), self.offset) {
            (symbols, offset) if symbols.is_empty() => write!(f, "{offset}"),
            (symbols, 0) => f.write_str(&symbols),
            (symbols, offset) => write!(f, "{symbols}+{offset}"),
        }
    }
}

/// Builds a `Vec<Dim>` from any mix of numbers and [`Dim`]s.
///
/// ```
/// # use wgc_ir::{Dim, shape};
/// assert_eq!(shape![Dim::symbol("batch"), 80][1], 80);
/// ```
#[macro_export]
macro_rules! shape {
    ($($dim:expr),* $(,)?) => { ::std::vec::Vec::<$crate::Dim>::from([$($crate::Dim::from($dim)),*]) };
}

/// The type of a value: its elements and its shape, which is row-major.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct TensorType {
    /// The type of each element.
    pub dtype: DType,
    /// The length of each axis. A scalar has none.
    pub shape: Vec<Dim>,
}

impl TensorType {
    /// A type from numbers or [`Dim`]s.
    pub fn new(dtype: DType, shape: impl IntoIterator<Item = impl Into<Dim>>) -> Self {
        Self { dtype, shape: shape.into_iter().map(Into::into).collect() }
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The shape, if no axis is symbolic.
    pub fn fixed_shape(&self) -> Option<Vec<usize>> {
        self.shape.iter().map(Dim::fixed).collect()
    }

    pub(crate) fn with_axis(&self, axis: usize, length: impl Into<Dim>) -> Self {
        let mut changed = self.clone();
        changed.shape[axis] = length.into();
        changed
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.dtype, List(&self.shape))
    }
}

/// Prints as `[a,b,c]`.
pub(crate) struct List<'a, T>(pub &'a [T]);

impl<T: fmt::Display> fmt::Display for List<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}]", self.0.iter().map(T::to_string).collect::<Vec<_>>().join(","))
    }
}
