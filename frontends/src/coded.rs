//! Weights that another converter has stored as integer codes.

use std::ops::Range;

use wgc_ir::{Constant, Leaf, LeafError};

use crate::stored::{Entry, Stored};

/// How a code becomes a weight. Each constant is `[rows, groups]`, in which either length may be 1.
pub(crate) enum Decoding {
    /// `code / divisor`
    Divisors(Constant),
    /// `code · scale + offset`
    Offsets { scales: Constant, offsets: Constant },
    /// `(code - zero_point) · scale`. A row's zero points may be padded.
    ZeroPoints { scales: Constant, zero_points: Constant },
}

struct Coded(Constant, Decoding);

impl Decoding {
    fn parts(&self) -> [&Constant; 2] {
        match self {
            Self::Divisors(divisors) => [divisors; 2],
            Self::Offsets { scales, offsets } => [scales, offsets],
            Self::ZeroPoints { scales, zero_points } => [scales, zero_points],
        }
    }

    /// The weight that `codes` stand for.
    pub(crate) fn apply(self, Stored { values: codes, encoding }: Stored) -> Entry {
        let [first, second] = self.parts();
        let has_rows = [first, second].iter().all(|part| [1, codes.row_count()].contains(&part.row_count()));
        let (groups, spare) = (first.row_len(), usize::from(matches!(self, Self::ZeroPoints { .. })));
        let has_groups = groups > 0
            && codes.row_len().is_multiple_of(groups)
            && [1, groups, groups + spare].contains(&second.row_len());
        if !(has_rows && has_groups) {
            return Err(format!("its scales of {:?} do not fit its codes of {:?}", first.shape(), codes.shape()));
        }
        let (file, name) = codes.origin().unwrap_or_default();
        Ok(Stored { values: Constant::lazy(file, name, codes.shape(), Coded(codes.clone(), self)), encoding })
    }
}

impl Leaf for Coded {
    fn read_rows(&self, rows: Range<usize>, out: &mut [f32]) -> Result<(), LeafError> {
        let Self(codes, decoding) = self;
        codes.read_rows(rows.clone(), out)?;
        let [first, second] = decoding.parts();
        let numbers =
            |part: &Constant| if part.row_count() == 1 { part.to_vec() } else { part.rows(rows.clone())?.to_vec() };
        let (firsts, seconds) = (numbers(first)?, numbers(second)?);
        let of_rows = firsts.chunks(first.row_len()).cycle().zip(seconds.chunks(second.row_len()).cycle());
        for (row, (firsts, seconds)) in out.chunks_mut(codes.row_len()).zip(of_rows) {
            for ((group, first), second) in
                row.chunks_mut(codes.row_len() / firsts.len()).zip(firsts).zip(seconds.iter().cycle())
            {
                match decoding {
                    Decoding::Divisors(_) => group.iter_mut().for_each(|code| *code /= first),
                    Decoding::Offsets { .. } => group.iter_mut().for_each(|code| *code = *code * first + second),
                    Decoding::ZeroPoints { .. } => group.iter_mut().for_each(|code| *code = (*code - second) * first),
                }
            }
        }
        Ok(())
    }
}
