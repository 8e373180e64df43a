use crate::{Constant, DType, Dim};

/// What a node computes. Each variant lists its operands in order; `?` marks an optional one.
///
/// An op added by a later release is lowered to earlier ones for any emitter that does not claim it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Op {
    /// No operands. A tensor known at compile time.
    Constant(Constant),
    /// No operands. The indices `start`, `start + 1`, ... as a vector.
    Range {
        /// The first index.
        start: Dim,
        /// How many there are.
        length: Dim,
        /// An index type.
        dtype: DType,
    },

    /// `x`, converted to another element type.
    Cast(DType),
    /// `x`, with the same elements in another shape.
    Reshape(Vec<Dim>),
    /// `x`, with axis `i` of the result being axis `order[i]` of `x`.
    Transpose(Vec<usize>),
    /// `x`, cut into one result for each size.
    Split {
        /// The axis to cut.
        axis: usize,
        /// The lengths of the pieces, which sum to the axis's.
        sizes: Vec<usize>,
    },
    /// One or more tensors, joined.
    Concat {
        /// The only axis on which they may differ.
        axis: usize,
    },
    /// `x`, with its last axis mirrored about the first and last elements.
    ReflectPad {
        /// Elements added at the start.
        before: usize,
        /// Elements added at the end.
        after: usize,
    },
    /// `table [N, ...], indices [I...]` gives the rows `[I..., ...]`.
    Gather,
    /// `table, slice, position [1]` gives `table` with one slice replaced.
    Scatter {
        /// The axis that `position` indexes, on which `slice` has length 1.
        axis: usize,
    },
    /// `condition [N]` gives the `I64` indices at which it holds, in order.
    Nonzero {
        /// A new symbol, which this node defines as their number.
        count: Dim,
    },

    /// `x`, mapped element by element.
    Unary(Unary),
    /// `a, b` of one element type, broadcast as in NumPy.
    Binary(Binary),
    /// `condition, a, b`, broadcast: `a` where the condition holds and `b` elsewhere.
    Select,
    /// `x`, with one axis reduced to length 1.
    Reduce {
        /// How the elements are combined.
        kind: Reduction,
        /// The axis to reduce.
        axis: usize,
    },
    /// `x` gives `exp(x) / sum(exp(x))`.
    Softmax {
        /// The axis that sums to 1.
        axis: usize,
    },
    /// `a [..., M, K], b [..., K, N]` gives `[..., M, N]`. The leading axes are equal, or `b` has none.
    MatMul,
    /// `a [B, M, H, K], b [B, K, H, N]` gives `[B, M, H, N]`: a product of channels-first tensors.
    Einsum,

    /// `x [..., I], weight [O, I], bias? [O]` gives `x · weightᵀ + bias`.
    Linear,
    /// `x [B, I, T], weight [O, I, K], bias? [O]`, correlated along `T`.
    /// In the rank-4 form, `x` is `[B, I, 1, T]` and `weight` is `[O, I, 1, K]`.
    Conv {
        /// The step along `T`.
        stride: usize,
        /// Zeros added at each end of `T`.
        padding: usize,
    },
    /// `x` or `x, scale, bias` gives `(x - mean) / sqrt(variance + epsilon) * scale + bias`.
    LayerNorm {
        /// The axis that is normalized, and that `scale` and `bias` run along.
        axis: usize,
        /// Added to the variance.
        epsilon: f32,
    },
    /// `x` gives `x * (1 + erf(x / √2)) / 2`.
    Gelu,
    /// `query [B, N, D], key [B, T, D], value [B, T, D], mask?` gives `[B, N, D]`,
    /// then `[B, N, T]` for each head whose probabilities are asked for.
    Attention(Attention),
    /// Keys or values that outlive one run. See [`Cache`].
    Cache(Cache),
    /// Weights from their compressed form. See [`Encoding`].
    Dequantize(Encoding),
    /// `x`, with each row rounded to whole 127ths of its largest magnitude.
    ///
    /// It lets a linear layer with 8-bit weights multiply in integers. A runtime may round more finely, or not at all.
    /// Without blocks, those weights must fit 7 bits: an x86 CPU without VNNI adds two products in 16.
    Round {
        /// The length of the pieces of a row that are rounded apart, if any are.
        block: Option<usize>,
    },
    /// `x, indices [N]` gives `x` with only those steps of one axis, in that order.
    Take {
        /// The axis whose length becomes `N`.
        axis: usize,
    },
    /// `x`, with each two neighbouring steps of one axis replaced by their mean.
    AveragePairs {
        /// An axis of a fixed, even length.
        axis: usize,
    },
    /// `x`, with each step of one axis twice in a row.
    RepeatTwice {
        /// An axis of a fixed length.
        axis: usize,
    },
}

impl Op {
    /// The op's name in the text form.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Constant(_) => "constant",
            Self::Range { .. } => "range",
            Self::Cast(_) => "cast",
            Self::Reshape(_) => "reshape",
            Self::Transpose(_) => "transpose",
            Self::Split { .. } => "split",
            Self::Concat { .. } => "concat",
            Self::ReflectPad { .. } => "reflect_pad",
            Self::Gather => "gather",
            Self::Scatter { .. } => "scatter",
            Self::Nonzero { .. } => "nonzero",
            Self::Unary(Unary::Erf) => "erf",
            Self::Unary(Unary::Log) => "log",
            Self::Unary(Unary::Sqrt) => "sqrt",
            Self::Binary(Binary::Add) => "add",
            Self::Binary(Binary::Sub) => "sub",
            Self::Binary(Binary::Mul) => "mul",
            Self::Binary(Binary::Div) => "div",
            Self::Binary(Binary::Max) => "max",
            Self::Binary(Binary::Min) => "min",
            Self::Binary(Binary::Equal) => "equal",
            Self::Binary(Binary::LessEqual) => "less_equal",
            Self::Select => "select",
            Self::Reduce { .. } => "reduce",
            Self::Softmax { .. } => "softmax",
            Self::MatMul => "matmul",
            Self::Einsum => "einsum",
            Self::Linear => "linear",
            Self::Conv { .. } => "conv",
            Self::LayerNorm { .. } => "layer_norm",
            Self::Gelu => "gelu",
            Self::Attention(_) => "attention",
            Self::Cache(_) => "cache",
            Self::Dequantize(_) => "dequantize",
            Self::Round { .. } => "round",
            Self::Take { .. } => "take",
            Self::AveragePairs { .. } => "average_pairs",
            Self::RepeatTwice { .. } => "repeat_twice",
        }
    }
}

/// A function of one float.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unary {
    /// The error function.
    Erf,
    /// The natural logarithm.
    Log,
    /// The square root.
    Sqrt,
}

/// A function of two numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Binary {
    /// `a + b`
    Add,
    /// `a - b`
    Sub,
    /// `a * b`
    Mul,
    /// `a / b`, for floats only.
    Div,
    /// The larger.
    Max,
    /// The smaller.
    Min,
    /// `a == b`, as `Bool`.
    Equal,
    /// `a <= b`, as `Bool`.
    LessEqual,
}

/// How [`Op::Reduce`] combines elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduction {
    /// The largest.
    Max,
    /// The average.
    Mean,
}

/// Multi-head attention: `softmax(scale * q · kᵀ + mask) · v` on each of `heads` equal slices of `D`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Attention {
    /// How many heads share the width.
    pub heads: usize,
    /// Multiplies the queries.
    pub scale: f32,
    /// What the fourth operand means.
    pub mask: Mask,
    /// The heads whose probabilities are returned as further results.
    pub probabilities: Vec<usize>,
}

impl Attention {
    /// Attention that returns no probabilities.
    pub fn new(heads: usize, scale: f32, mask: Mask) -> Self {
        Self { heads, scale, mask, probabilities: Vec::new() }
    }
}

/// Which keys each query of an [`Attention`] sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mask {
    /// All of them. There is no fourth operand.
    None,
    /// The operand is `positions [N]`: query `i` sees the keys up to and including `positions[i]`.
    Causal,
    /// The operand is `[N, T]` or `[1, T]`, and is added to the scores.
    Additive,
}

impl Mask {
    /// What an additive mask holds for a hidden key. It is finite, so that fp16 never meets `inf - inf`.
    pub const HIDDEN: f32 = -1e4;
}

/// One layer's keys or values, kept from run to run of a module.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cache {
    /// The layer that it serves.
    pub layer: usize,
    /// Whether it holds keys or values.
    pub part: CachePart,
    /// The head count of the attention that reads it, for layouts that split heads.
    pub heads: usize,
    /// With a length `T`, the operands are `rows [B, N, D], positions [N]`, and the result is the
    /// `[B, T, D]` table of all rows written so far. A `T` of `past+N` grows, and defines `past`.
    ///
    /// With none, the only operand is `rows`: it is computed on the first run and returned on every run.
    pub length: Option<Dim>,
}

impl Cache {
    /// A cache with these fields.
    pub fn new(layer: usize, part: CachePart, heads: usize, length: Option<Dim>) -> Self {
        Self { layer, part, heads, length }
    }

    /// The symbol that counts the rows of earlier runs, if the cache grows. `fresh` is `N`.
    pub fn past(&self, fresh: &Dim) -> Option<&str> {
        let length = self.length.as_ref()?;
        length.symbols().find(|name| Dim::symbol(name) + fresh == *length)
    }
}

/// What a [`Cache`] holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CachePart {
    /// Attention's second operand.
    Key,
    /// Attention's third operand.
    Value,
}

impl std::fmt::Display for CachePart {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&crate::types::lowercase(self))
    }
}

/// How the operands of [`Op::Dequantize`], all constants, stand for floats.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Encoding {
    /// `codes [O, ...], scales [O], zero_points [O]` gives `(code - zero_point) * scale`, row by row.
    Affine,
    /// `codes [O, I], scales [O, G]` gives `code * scale`, each row being cut into `G` equal groups.
    Grouped,
    /// `codes, palette [2^bits]` gives `palette[code]`.
    Palette,
}
