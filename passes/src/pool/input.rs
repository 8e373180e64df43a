//! What a pooled encoder starts from: the frames of the rows that it computes, and their position embeddings.

use std::ops::Range;

use wgc_ir::{Binary, Builder, Constant, DType, Dim, Leaf, LeafError, Op, Result, Role, Value, shape};

use super::grid::Grid;
use super::selection::{ExactGroups, Selection, largest_count, table_of, vector};

/// The symbol for how many rows there are.
const KEPT: &str = "kept_positions";

#[derive(Clone, Copy)]
pub(super) struct PooledInput {
    pub selection: Selection,
    /// A group has the frames of its first position.
    pub frames: Value,
    /// The rows of the position table, `[N, D]`.
    pub positions: Value,
}

impl PooledInput {
    /// For frames of which those after the first `speech` positions are all the same.
    pub(super) fn fixed(
        builder: &mut Builder,
        frames: Value,
        table: &Constant,
        grid: Grid,
        speech: usize,
    ) -> Result<Self> {
        let (selection, _) = Selection::new(builder, grid, ExactGroups::Fixed(grid.groups_for(speech)), KEPT)?;
        let (spans, [_, _, length]) = (Vec::from_iter(grid.spans(grid.groups_for(speech))), builder.dims(frames)?);
        let kept = spans.len() * length.offset() / grid.positions;
        let frames = builder.apply(Op::Split { axis: 2, sizes: vec![kept, length.offset() - kept] }, &[frames])?;
        Ok(Self { selection, frames, positions: means(builder, table, spans) })
    }

    /// For any frames. A batch gets the positions that its longest speech needs.
    pub(super) fn found(builder: &mut Builder, frames: Value, table: &Constant, grid: Grid) -> Result<Self> {
        let [batch, mels, length] = builder.dims(frames)?;
        let (each, count) = (length.offset() / grid.positions, Dim::symbol(KEPT));
        let by_position = builder.reshape(frames, shape![&batch, &mels, grid.positions, each])?;
        let exact = exact_groups(builder, frames, grid, each)?;
        let (selection, kept) = Selection::new(builder, grid, ExactGroups::Computed(exact), KEPT)?;
        let kept_frames = builder.apply(Op::Take { axis: 2 }, &[by_position, kept])?;
        let length = (0..each).fold(Dim::from(0), |sum, _| sum + &count);
        let frames = builder.reshape(kept_frames, shape![batch, mels, length])?;

        // The table has a row for each position, and then one for each group.
        let exact_from = table_of(builder, grid, exact, |at| grid.is_exact_from(at))?;
        let exact_from = builder.apply(Op::Gather, &[exact_from, kept])?;
        let is_exact = builder.binary(Binary::LessEqual, exact_from, exact)?;
        let group_row = builder.binary_scalar(Binary::Add, exact_from, (grid.positions - 1) as f32)?;
        let rows = builder.apply(Op::Select, &[is_exact, kept, group_row])?;
        let table = means(builder, table, grid.spans(grid.groups).chain(grid.spans(0).take(grid.groups)).collect());
        Ok(Self { selection, frames, positions: builder.apply(Op::Gather, &[table, rows])? })
    }
}

/// How many groups must be exact, `[1]`, for each later frame to equal the first of the tail.
fn exact_groups(builder: &mut Builder, frames: Value, grid: Grid, each: usize) -> Result<Value> {
    let (first, length) = (grid.tail() * each, grid.positions * each);
    let padding = builder.apply_all(Op::Split { axis: 2, sizes: vec![first, 1, length - first - 1] }, &[frames])?[1];
    let is_padding = builder.binary(Binary::Equal, frames, padding)?;
    let needs = (0..length).map(|frame| if frame < first { grid.groups_for(frame / each + 1) } else { 0 });
    let (needs, fewest) = (vector(builder, DType::F32, needs)?, builder.scalar(grid.groups_for(0) as f32, DType::F32));
    let needed = builder.apply(Op::Select, &[is_padding, fewest, needs])?;
    largest_count(builder, needed)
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
