use std::fmt;

use wgc_codecs::ggml::TensorType;

/// A way to compress a weight. Every scale and palette entry is exact in f16.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Scheme {
    /// 8 bits, with a scale and a zero point for each row. The range is never clipped: large weights matter most.
    Int8,
    /// 4 bits, symmetric, with a searched scale for each group of this many neighbours: a multiple of 16.
    Int4(usize),
    /// Indices of this many bits (4 or 6) into one palette, after each row is divided by its largest weight.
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
}

impl Scheme {
    /// The number that the length of a row must be a multiple of.
    pub fn block_len(self) -> usize {
        match self {
            Self::Int4(group) => group,
            _ => self.ggml_type().map_or(1, TensorType::block_len),
        }
    }

    /// How a ggml file stores this scheme, if it can.
    #[doc(hidden)]
    pub fn ggml_type(self) -> Option<TensorType> {
        Some(match self {
            Self::Int8 | Self::Signed8 | Self::Int4(_) | Self::Palette(_) => return None,
            Self::Q8_0 => TensorType::Q8_0,
            Self::Q5_0 => TensorType::Q5_0,
            Self::Q5_1 => TensorType::Q5_1,
            Self::Q4_0 => TensorType::Q4_0,
            Self::Q4_1 => TensorType::Q4_1,
        })
    }
}

impl fmt::Display for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int8 => write!(f, "int8"),
            Self::Signed8 => write!(f, "signed8"),
            Self::Int4(group) => write!(f, "int4({group})"),
            Self::Palette(bits) => write!(f, "palette({bits})"),
            blocks => f.write_str(blocks.ggml_type().map_or("", TensorType::name)),
        }
    }
}
