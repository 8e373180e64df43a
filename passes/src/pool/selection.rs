//! The positions that one run computes: as constants, or as the ops that find them in the input.

use std::ops::Range;

use wgc_ir::{Binary, Builder, Constant, DType, Dim, Leaf, LeafError, Op, Result, Role, Value, shape};

use super::grid::{GROUP, Grid};

/// The symbol for how many rows there are.
const KEPT: &str = "kept_positions";

/// `N` rows that stand for a window of `S` positions.
#[derive(Clone, Copy)]
pub(super) struct Selection {
    /// The input for them. A group has the frames of its first position.
    pub frames: Value,
    /// Their rows of the position table, `[N, D]`.
    pub positions: Value,
    /// The logarithm of how many positions each stands for, `[1, N]`.
    pub log_sizes: Value,
    /// The row that stands for each position, `[S]`.
    places: Value,
}

impl Selection {
    /// For frames of which those after the first `speech` positions are all the same.
    pub(super) fn fixed(
        builder: &mut Builder,
        frames: Value,
        table: &Constant,
        grid: Grid,
        speech: usize,
    ) -> Result<Self> {
        let spans: Vec<_> = grid.spans(grid.groups_for(speech)).collect();
        let [_, _, length] = builder.dims(frames)?;
        let kept = spans.len() * length.offset() / grid.positions;
        let frames = builder.apply(Op::Split { axis: 2, sizes: vec![kept, length.offset() - kept] }, &[frames])?;
        let log_sizes = spans.iter().map(|span| (span.len() as f32).ln());
        let log_sizes = builder.constant(Constant::literal(DType::F32, &[1, spans.len()], log_sizes)?);
        let places = spans.iter().enumerate().flat_map(|(place, span)| span.clone().map(move |_| place));
        let places = vector(builder, DType::I32, places)?;
        Ok(Self { frames, positions: means(builder, table, spans), log_sizes, places })
    }

    /// For any frames. A batch gets the positions that its longest speech needs.
    pub(super) fn found(builder: &mut Builder, frames: Value, table: &Constant, grid: Grid) -> Result<Self> {
        let [batch, mels, length] = builder.dims(frames)?;
        let (each, count) = (length.offset() / grid.positions, Dim::symbol(KEPT));
        let by_position = builder.reshape(frames, shape![&batch, &mels, grid.positions, each])?;
        let exact = exact_groups(builder, frames, grid, each)?;
        let kept = kept_positions(builder, grid, exact)?;
        let kept_frames = builder.apply(Op::Take { axis: 2 }, &[by_position, kept])?;
        let length = (0..each).fold(Dim::from(0), |sum, _| sum + &count);
        let frames = builder.reshape(kept_frames, shape![batch, mels, length])?;

        // The table has a row for each position, and then one for each group.
        let exact_from = table_of(builder, grid, exact, |at| grid.is_exact_from(at))?;
        let exact_from = builder.apply(Op::Gather, &[exact_from, kept])?;
        let is_exact = builder.binary(Binary::LessEqual, exact_from, exact)?;
        let group_row = builder.binary_scalar(Binary::Add, exact_from, (grid.positions - 1) as f32)?;
        let rows = builder.apply(Op::Select, &[is_exact, kept, group_row])?;
        let [alone, pooled] = [1, GROUP].map(|size| builder.scalar((size as f32).ln(), DType::F32));
        let log_sizes = builder.apply(Op::Select, &[is_exact, alone, pooled])?;
        let log_sizes = builder.reshape(log_sizes, shape![1, count])?;

        let places = places(builder, grid, exact)?;
        let table = means(builder, table, grid.spans(grid.groups()).chain(grid.spans(0).take(grid.groups())).collect());
        Ok(Self { frames, positions: builder.apply(Op::Gather, &[table, rows])?, log_sizes, places })
    }

    /// From `[B, N, D]` to `[B, S, D]`.
    pub(super) fn repeat(&self, builder: &mut Builder, rows: Value) -> Result<Value> {
        builder.apply(Op::Take { axis: 1 }, &[rows, self.places])
    }
}

/// How many groups must be exact, `[1]`, for each later frame to equal the first of the tail.
///
/// The count is a float until the end. It is small enough for the 8 bits of bf16.
fn exact_groups(builder: &mut Builder, frames: Value, grid: Grid, each: usize) -> Result<Value> {
    let (first, length) = (grid.tail() * each, grid.positions * each);
    let padding = builder.apply_all(Op::Split { axis: 2, sizes: vec![first, 1, length - first - 1] }, &[frames])?[1];
    let is_padding = builder.binary(Binary::Equal, frames, padding)?;
    let needs = (0..length).map(|frame| if frame < first { grid.groups_for(frame / each + 1) } else { 0 });
    let (needs, fewest) = (vector(builder, DType::F32, needs)?, builder.scalar(grid.groups_for(0) as f32, DType::F32));
    let needed = builder.apply(Op::Select, &[is_padding, fewest, needs])?;
    largest_count(builder, needed, DType::I64)
}

/// The largest of some floats of rank 3, as an index `[1]`.
pub(super) fn largest_count(builder: &mut Builder, counts: Value, dtype: DType) -> Result<Value> {
    let most = builder.max_over(counts, &[2, 1, 0])?;
    let most = builder.reshape(most, shape![1])?;
    builder.cast(most, dtype)
}

/// The positions that have a row, `[N]`, if `exact` groups are exact. A pooled group has its first.
pub(super) fn kept_positions(builder: &mut Builder, grid: Grid, exact: Value) -> Result<Value> {
    let kept_from = table_of(builder, grid, exact, |at| if at % GROUP == 0 { 0 } else { grid.is_exact_from(at) })?;
    let is_kept = builder.binary(Binary::LessEqual, kept_from, exact)?;
    builder.apply(Op::Nonzero { count: Dim::symbol(KEPT) }, &[is_kept])
}

/// The row that stands for each position, `[S]`. Each exact group moves all that follows it back by its other positions.
pub(super) fn places(builder: &mut Builder, grid: Grid, exact: Value) -> Result<Value> {
    let (own, shortest) =
        (table_of(builder, grid, exact, |at| at)?, table_of(builder, grid, exact, |at| grid.shortest_place(at))?);
    let shift = builder.binary_scalar(Binary::Mul, exact, (GROUP - 1) as f32)?;
    let shifted = builder.binary(Binary::Add, shortest, shift)?;
    builder.binary(Binary::Min, own, shifted)
}

/// A number for each position, of the same type as `like`.
fn table_of(builder: &mut Builder, grid: Grid, like: Value, entry: impl Fn(usize) -> usize) -> Result<Value> {
    vector(builder, builder.type_of(like).dtype, (0..grid.positions).map(entry))
}

pub(super) fn vector(builder: &mut Builder, dtype: DType, entries: impl Iterator<Item = usize>) -> Result<Value> {
    let entries: Vec<f32> = entries.map(|entry| entry as f32).collect();
    Ok(builder.constant(Constant::literal(dtype, &[entries.len()], entries)?))
}

/// A position table whose rows are the means of these spans of `table`'s.
fn means(builder: &mut Builder, table: &Constant, spans: Vec<Range<usize>>) -> Value {
    let ((file, tensor), shape) = (table.origin().unwrap_or_default(), [spans.len(), table.row_len()]);
    builder.set_role(Role::Positions);
    builder.constant(Constant::lazy(file, &format!("{tensor}.pooled"), &shape, Means { table: table.clone(), spans }))
}

struct Means {
    table: Constant,
    spans: Vec<Range<usize>>,
}

impl Leaf for Means {
    fn read_rows(&self, rows: Range<usize>, out: &mut [f32]) -> Result<(), LeafError> {
        let width = self.table.row_len();
        for (span, out) in self.spans[rows].iter().zip(out.chunks_mut(width)) {
            let values = self.table.rows(span.clone())?.to_vec()?;
            for (column, mean) in out.iter_mut().enumerate() {
                *mean = values[column..].iter().step_by(width).sum::<f32>() / span.len() as f32;
            }
        }
        Ok(())
    }
}
