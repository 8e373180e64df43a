//! The rows that stand for a window's positions: as constants, or as the ops that compute them in each run.

use wgc_ir::{Binary, Builder, Constant, DType, Dim, Op, Result, Value, shape};

use super::grid::Grid;

/// How many groups are exact.
#[derive(Clone, Copy)]
pub(super) enum ExactGroups {
    Fixed(usize),
    /// An index `[1]`.
    Computed(Value),
}

/// `N` rows that stand for the `S` positions of a grid.
#[derive(Clone, Copy)]
pub(super) struct Selection {
    pub grid: Grid,
    pub exact: ExactGroups,
    /// The number of each row, `[N]`, from 0.
    pub numbers: Value,
    /// The row that stands for each position, `[S]`.
    pub places: Value,
}

impl Selection {
    /// Also gives the first position of each row, `[N]`. If `N` depends on the run, `symbol` names it.
    pub(super) fn new(builder: &mut Builder, grid: Grid, exact: ExactGroups, symbol: &str) -> Result<(Self, Value)> {
        let places = places(builder, grid, exact)?;
        let (firsts, numbers) = match exact {
            ExactGroups::Fixed(exact) => (
                vector(builder, DType::I32, grid.spans(exact).map(|span| span.start))?,
                vector(builder, DType::I32, 0..grid.spans(exact).count())?,
            ),
            ExactGroups::Computed(exact) => {
                let kept_from = |at: usize| if at.is_multiple_of(grid.group) { 0 } else { grid.is_exact_from(at) };
                let kept_from = table_of(builder, grid, exact, kept_from)?;
                let is_kept = builder.binary(Binary::LessEqual, kept_from, exact)?;
                let firsts = builder.apply(Op::Nonzero { count: Dim::symbol(symbol) }, &[is_kept])?;
                (firsts, builder.apply(Op::Gather, &[places, firsts])?)
            }
        };
        Ok((Self { grid, exact, numbers, places }, firsts))
    }

    /// The one that has this many rows. An input must define any symbol in that.
    pub(super) fn of_length(builder: &mut Builder, grid: Grid, length: Dim) -> Result<Self> {
        let (shortest, dtype) = (grid.spans(0).count(), DType::I64);
        let by_length = (0..=grid.positions).map(|rows| rows.saturating_sub(shortest) / (grid.group - 1));
        let by_length = vector(builder, dtype, by_length)?;
        let count = builder.apply(Op::Range { start: length.clone(), length: 1.into(), dtype }, &[])?;
        let exact = ExactGroups::Computed(builder.apply(Op::Gather, &[by_length, count])?);
        let numbers = builder.apply(Op::Range { start: 0.into(), length, dtype }, &[])?;
        Ok(Self { grid, exact, numbers, places: places(builder, grid, exact)? })
    }

    /// A function of how many positions each row stands for, `[1, N]`.
    pub(super) fn by_size(&self, builder: &mut Builder, function: impl Fn(f32) -> f32) -> Result<Value> {
        let (Grid { groups, group, .. }, [count]) = (self.grid, builder.dims(self.numbers)?);
        let exact = match self.exact {
            ExactGroups::Computed(exact) => exact,
            ExactGroups::Fixed(exact) => {
                let values = self.grid.spans(exact).map(|span| function(span.len() as f32));
                return Ok(builder.constant(Constant::literal(DType::F32, &[1, count.offset()], values)?));
            }
        };
        let first_pooled = builder.binary_scalar(Binary::Mul, exact, group as f32)?;
        let shift = builder.binary_scalar(Binary::Mul, exact, (group - 1) as f32)?;
        let first_of_tail = builder.binary_scalar(Binary::Add, shift, groups as f32)?;
        let [alone, pooled] = [1, group].map(|size| builder.scalar(function(size as f32), DType::F32));
        let from = |builder: &mut Builder, first, value, earlier| {
            let is_later = builder.binary(Binary::LessEqual, first, self.numbers)?;
            builder.apply(Op::Select, &[is_later, value, earlier])
        };
        let before_tail = from(builder, first_pooled, pooled, alone)?;
        let values = from(builder, first_of_tail, alone, before_tail)?;
        builder.reshape(values, shape![1, count])
    }

    /// From `N` steps on an axis to `S`.
    pub(super) fn repeat(&self, builder: &mut Builder, rows: Value, axis: usize) -> Result<Value> {
        builder.apply(Op::Take { axis }, &[rows, self.places])
    }

    /// The rows for the means of each two positions, and their selection. A pooled group stays one row.
    pub(super) fn average_pairs(&self, builder: &mut Builder, rows: Value) -> Result<(Value, Self)> {
        let (halved, firsts) = Self::new(builder, self.grid.halved(), self.exact, "kept_pairs")?;
        let average = |builder: &mut Builder, rows| builder.apply(Op::AveragePairs { axis: 1 }, &[rows]);
        // With no gather, the layers on both sides can stay on the Neural Engine.
        if let (ExactGroups::Fixed(exact), grid) = (self.exact, self.grid) {
            let sizes = vec![exact * grid.group, grid.groups - exact, grid.positions - grid.tail()];
            let parts = builder.apply_all(Op::Split { axis: 1, sizes }, &[rows])?;
            let parts = [average(builder, parts[0])?, parts[1], average(builder, parts[2])?];
            return Ok((builder.concat(&parts, 1)?, halved));
        }
        let even = builder.binary_scalar(Binary::Mul, firsts, 2.0)?;
        let odd = builder.binary_scalar(Binary::Add, even, 1.0)?;
        let mut rows_at = |positions| {
            let places = builder.apply(Op::Gather, &[self.places, positions])?;
            builder.apply(Op::Take { axis: 1 }, &[rows, places])
        };
        let (even, odd) = (rows_at(even)?, rows_at(odd)?);
        let sums = builder.binary(Binary::Add, even, odd)?;
        Ok((builder.binary_scalar(Binary::Mul, sums, 0.5)?, halved))
    }
}

/// Each exact group moves all that follows it back by its other positions.
fn places(builder: &mut Builder, grid: Grid, exact: ExactGroups) -> Result<Value> {
    let exact = match exact {
        ExactGroups::Computed(exact) => exact,
        ExactGroups::Fixed(exact) => {
            let places = grid.spans(exact).enumerate().flat_map(|(place, span)| span.map(move |_| place));
            return vector(builder, DType::I32, places);
        }
    };
    let (own, shortest) =
        (table_of(builder, grid, exact, |at| at)?, table_of(builder, grid, exact, |at| grid.shortest_place(at))?);
    let shift = builder.binary_scalar(Binary::Mul, exact, (grid.group - 1) as f32)?;
    let shifted = builder.binary(Binary::Add, shortest, shift)?;
    builder.binary(Binary::Min, own, shifted)
}

/// The largest of some floats of rank 3, as an index `[1]`. It must be small enough for the 8 bits of bf16.
pub(super) fn largest_count(builder: &mut Builder, counts: Value) -> Result<Value> {
    let most = builder.max_over(counts, &[2, 1, 0])?;
    let most = builder.reshape(most, shape![1])?;
    builder.cast(most, DType::I64)
}

/// A number for each position, of the same type as `like`.
pub(super) fn table_of(
    builder: &mut Builder,
    grid: Grid,
    like: Value,
    entry: impl Fn(usize) -> usize,
) -> Result<Value> {
    vector(builder, builder.type_of(like).dtype, (0..grid.positions).map(entry))
}

pub(super) fn vector(builder: &mut Builder, dtype: DType, entries: impl Iterator<Item = usize>) -> Result<Value> {
    let entries: Vec<f32> = entries.map(|entry| entry as f32).collect();
    Ok(builder.constant(Constant::literal(dtype, &[entries.len()], entries)?))
}
