//! A compressed weight as lazy constants: its codes, and the scales, zero points or palette that decode them.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use wgc_ir::{Constant, DType, Derivation, Encoding, Error, LANES, Module, Result};

use crate::search::Search;
use crate::{Codes, Scheme};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Part {
    Codes,
    Scales,
    ZeroPoints,
    Offsets,
    Divisors,
    Palette,
    Blocks,
    Values,
}

/// One weight in one scheme. Nothing is read until a part is.
pub struct Compressed(Arc<Search>);

impl Compressed {
    /// `weight` is an `F32` of rank 2 or more, whose rows are whole groups.
    pub fn new(weight: &Constant, scheme: Scheme) -> Result<Self> {
        Self::with_hints(weight, scheme, None, None)
    }

    pub(crate) fn with_hints(
        weight: &Constant,
        scheme: Scheme,
        norm: Option<&Constant>,
        codes: Option<Codes>,
    ) -> Result<Self> {
        let is_known = match scheme {
            Scheme::Int4(group) | Scheme::Offset(4 | 8, group) => group > 0 && group % LANES == 0,
            Scheme::Palette(bits) => matches!(bits, 2 | 4 | 6),
            Scheme::Offset(..) => false,
            _ => true,
        };
        let is_matrix = weight.dtype() == DType::F32 && weight.shape().len() > 1 && weight.row_len() > 0;
        let norm_fits = norm.is_none_or(|norm| norm.shape() == [weight.row_len()]);
        if !(is_known && is_matrix && norm_fits && weight.row_len().is_multiple_of(scheme.block_len())) {
            return Err(unfit(weight, scheme));
        }
        Ok(Self(Arc::new(Search::new(weight, scheme, norm, codes))))
    }

    fn part(&self, part: Part, dtype: DType, shape: &[usize]) -> Constant {
        // Parts are equal if their sources are, and calibration may give equal weights different codes.
        let source = self.0.chosen.as_ref().map_or(&self.0.weight, |chosen| &chosen.codes);
        source.derive(dtype, shape, PartOf(self.0.clone(), part))
    }

    fn for_each_group(&self, part: Part) -> Constant {
        self.part(part, DType::F32, &[self.0.weight.row_count(), self.0.lattice.groups()])
    }

    /// The codes, in the weight's shape. This is not for ggml's schemes.
    pub fn codes(&self) -> Constant {
        let dtype = match self.0.lattice.scheme {
            Scheme::Signed8 | Scheme::Signed7 | Scheme::Divided8 => DType::I8,
            Scheme::Int4(_) => DType::I4,
            Scheme::Palette(2) => DType::U2,
            Scheme::Palette(4) | Scheme::Offset(4, _) => DType::U4,
            Scheme::Palette(_) => DType::U6,
            _ => DType::U8,
        };
        self.part(Part::Codes, dtype, self.0.weight.shape())
    }

    /// The scales, as `[rows, groups]`. Those of [`Scheme::Divided8`] are divisors.
    pub fn scales(&self) -> Constant {
        self.for_each_group(if self.0.lattice.scheme == Scheme::Divided8 { Part::Divisors } else { Part::Scales })
    }

    /// The offsets, as `[rows, groups]`.
    pub fn offsets(&self) -> Constant {
        self.for_each_group(Part::Offsets)
    }

    /// The bytes of each row, if the scheme is ggml's.
    pub fn blocks(&self) -> Option<Constant> {
        let (weight, stored) = (&self.0.weight, self.0.lattice.scheme.ggml_type()?);
        Some(self.part(Part::Blocks, DType::U8, &[weight.row_count(), stored.byte_len(weight.row_len())]))
    }

    /// What a reader gets back.
    pub fn values(&self) -> Constant {
        self.part(Part::Values, DType::F32, self.0.weight.shape())
    }

    /// The parts that a graph holds, if the IR has an encoding for the scheme.
    pub fn for_graph(&self) -> Result<GraphWeight> {
        let (weight, scheme) = (&self.0.weight, self.0.lattice.scheme);
        let for_each_row = |part, dtype| self.part(part, dtype, &[weight.row_count()]);
        let (codes, scales) = (self.codes(), for_each_row(Part::Scales, DType::F32));
        let (encoding, operands, row_scales) = match scheme {
            Scheme::Int8 => (Encoding::Affine, vec![codes, scales, for_each_row(Part::ZeroPoints, DType::U8)], None),
            Scheme::Signed8 | Scheme::Signed7 | Scheme::Int4(_) => {
                (Encoding::Grouped, vec![codes, self.scales()], None)
            }
            Scheme::Palette(bits) => {
                (Encoding::Palette, vec![codes, self.part(Part::Palette, DType::F32, &[1 << bits])], Some(scales))
            }
            _ => return Err(unfit(weight, scheme)),
        };
        Ok(GraphWeight { encoding, operands, row_scales })
    }
}

/// A compressed weight, ready for [`Op::Dequantize`](wgc_ir::Op::Dequantize).
pub struct GraphWeight {
    /// The op's attribute.
    pub encoding: Encoding,
    /// The op's operands, of which the first holds the codes.
    pub operands: Vec<Constant>,
    /// What each row of the op's result must still be multiplied by, if anything.
    pub row_scales: Option<Constant>,
}

fn unfit(weight: &Constant, scheme: Scheme) -> Error {
    Error::Malformed(format!("{weight} cannot be {scheme}"))
}

/// Reads the text that a [`Module`] prints as. The text is for tests and may change in any release.
///
/// `weights` gives the constant behind each `weight(name, shape)`. A node's types may be left out, and
/// lines that start with `#` are comments.
pub fn parse(text: &str, weights: impl FnMut(&str, &[usize]) -> Option<Constant>) -> Result<Module> {
    wgc_ir::parse_with(text, weights, &|weight, scheme, size, part| {
        let scheme = match (scheme, size) {
            ("int8", None) => Scheme::Int8,
            ("signed8", None) => Scheme::Signed8,
            ("signed7", None) => Scheme::Signed7,
            ("int4", Some(group)) => Scheme::Int4(group),
            ("palette", Some(bits)) => Scheme::Palette(bits),
            _ => return None,
        };
        let GraphWeight { operands, row_scales, .. } = Compressed::new(weight, scheme).ok()?.for_graph().ok()?;
        operands.into_iter().chain(row_scales).find(|each| each.to_string().ends_with(&format!(" {part})")))
    })
}

struct PartOf(Arc<Search>, Part);

impl fmt::Display for PartOf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let norm = self.0.norm.as_ref().map_or(String::new(), |norm| format!(" after {norm}"));
        write!(f, "{}{norm}, {}", self.0.lattice.scheme, format!("{:?}", self.1).to_lowercase())
    }
}

impl Derivation for PartOf {
    fn read_rows(&self, rows: Range<usize>, out: &mut [f32]) -> Result<()> {
        let Self(search, part) = self;
        match part {
            Part::Palette => return search.palette().map(|palette| out.copy_from_slice(&palette.entries[rows])),
            Part::Values => return search.values(rows, out),
            Part::Blocks => {
                return search
                    .blocks(rows)
                    .map(|bytes| out.iter_mut().zip(bytes).for_each(|(out, byte)| *out = byte.into()));
            }
            Part::Codes => search.shared_codes(rows.clone(), out)?,
            Part::Divisors => {
                let grids = search.shared_grids(rows.clone(), None)?;
                out.iter_mut().zip(grids.as_chunks().0).for_each(|(out, [_, [divisor, _]])| *out = *divisor);
            }
            Part::Scales | Part::ZeroPoints | Part::Offsets => {
                for (out, [scale, offset]) in out.iter_mut().zip(search.shared_grids(rows.clone(), None)?) {
                    *out = match part {
                        Part::Scales => scale,
                        Part::Offsets => offset,
                        _ => -offset / scale,
                    };
                }
            }
        }
        search.count_read(rows.len());
        Ok(())
    }
}
