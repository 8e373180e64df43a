use std::fmt;

use wgc_codecs::ggml::TensorType;

/// A way to compress a weight. Every scale, offset and palette entry is exact in f16, unless its scheme says not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Scheme {
    /// 8 bits, with a scale and a zero point for each row. The range is never clipped: large weights matter most.
    Int8,
    /// 4 bits, symmetric, with a searched scale for each group of this many neighbours: a multiple of 16.
    Int4(usize),
    /// Indices of this many bits (2, 4 or 6) into one palette, after each row is divided by its largest weight.
    Palette(usize),
    /// ggml's blocks of 32 weights in 8 bits. Only a ggml file holds the schemes that start with `Q`.
    Q8_0,
    /// ggml's blocks in 5 bits, with a scale.
    Q5_0,
    /// ggml's blocks in 5 bits, with a scale and a minimum.
    Q5_1,
    /// ggml's blocks in 4 bits, with a scale.
    Q4_0,
    /// ggml's blocks in 4 bits, with a scale and a minimum.
    Q4_1,
    /// 8 bits, symmetric, with a scale for each row: what integer kernels multiply by.
    Signed8,
    /// The same in 7 bits, each stored in a byte. The sum of two products with such codes fits 16 bits.
    Signed7,
    /// ggml's blocks of 256 weights in 6 bits, in groups whose own scales are quantized.
    Q6K,
    /// The same in 5 bits, with offsets.
    Q5K,
    /// The same in 4 bits, with offsets.
    Q4K,
    /// The same in 3 bits.
    Q3K,
    /// The same in 2 bits, with offsets.
    Q2K,
    /// This many bits (4 or 8), with a scale and an offset for each group of this many neighbours: a multiple of 16.
    /// It is MLX's, and no graph holds it.
    Offset(usize, usize),
    /// 8 bits, symmetric, with an f32 for each row that its codes are divided by. It is CTranslate2's, and no graph holds it.
    Divided8,
}

impl Scheme {
    /// The bits in each code.
    pub const fn bits(self) -> usize {
        match self {
            Self::Int8 | Self::Signed8 | Self::Divided8 | Self::Q8_0 => 8,
            Self::Signed7 => 7,
            Self::Q6K => 6,
            Self::Q5_0 | Self::Q5_1 | Self::Q5K => 5,
            Self::Int4(_) | Self::Q4_0 | Self::Q4_1 | Self::Q4K => 4,
            Self::Q3K => 3,
            Self::Q2K => 2,
            Self::Palette(bits) | Self::Offset(bits, _) => bits,
        }
    }

    /// How many neighbours in a row of this length share a scale.
    pub fn group_len(self, row_len: usize) -> usize {
        match self {
            Self::Int8 | Self::Signed8 | Self::Signed7 | Self::Divided8 | Self::Palette(_) => row_len,
            Self::Int4(group) | Self::Offset(_, group) => group,
            Self::Q6K | Self::Q3K | Self::Q2K => 16,
            Self::Q8_0 | Self::Q5_0 | Self::Q5_1 | Self::Q4_0 | Self::Q4_1 | Self::Q5K | Self::Q4K => 32,
        }
    }

    /// The number that the length of a row must be a multiple of.
    pub fn block_len(self) -> usize {
        match self {
            Self::Int4(group) | Self::Offset(_, group) => group,
            _ => self.ggml_type().map_or(1, TensorType::block_len),
        }
    }

    /// About how many bytes a row takes, with its scales in f16.
    pub fn row_bytes(self, row_len: usize) -> usize {
        let per_group = if self == Self::Int8 { 3 } else { 2 };
        let own = || row_len * self.bits() / 8 + row_len / self.group_len(row_len) * per_group;
        self.ggml_type().map_or_else(own, |stored| stored.byte_len(row_len))
    }

    /// How a ggml file stores this scheme, if it can.
    pub fn ggml_type(self) -> Option<TensorType> {
        Some(match self {
            Self::Int8
            | Self::Signed8
            | Self::Signed7
            | Self::Int4(_)
            | Self::Palette(_)
            | Self::Offset(..)
            | Self::Divided8 => {
                return None;
            }
            Self::Q8_0 => TensorType::Q8_0,
            Self::Q5_0 => TensorType::Q5_0,
            Self::Q5_1 => TensorType::Q5_1,
            Self::Q4_0 => TensorType::Q4_0,
            Self::Q4_1 => TensorType::Q4_1,
            Self::Q6K => TensorType::Q6K,
            Self::Q5K => TensorType::Q5K,
            Self::Q4K => TensorType::Q4K,
            Self::Q3K => TensorType::Q3K,
            Self::Q2K => TensorType::Q2K,
        })
    }

    /// Whether the IR has an encoding for it.
    pub fn suits_graphs(self) -> bool {
        matches!(self, Self::Int8 | Self::Signed8 | Self::Signed7 | Self::Int4(_) | Self::Palette(_))
    }
}

impl fmt::Display for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int8 => write!(f, "int8"),
            Self::Signed8 => write!(f, "signed8"),
            Self::Signed7 => write!(f, "signed7"),
            Self::Divided8 => write!(f, "divided8"),
            Self::Int4(group) => write!(f, "int4({group})"),
            Self::Palette(bits) => write!(f, "palette({bits})"),
            Self::Offset(bits, group) => write!(f, "offset({bits}, {group})"),
            blocks => f.write_str(blocks.ggml_type().map_or("", TensorType::name)),
        }
    }
}
