//! Lets a decoder attend to each distinct row of the encoder's output once. That is exact.
//!
//! It changes the length of the caches, which are ports, so it is a target's tool and not a [`Pass`](crate::Pass).

use wgc_ir::{Binary, Builder, DType, Dim, Op, Result, Value, shape};

use super::PoolSilence;
use super::grid::Grid;
use super::selection::{ExactGroups, Selection, largest_count, vector};

const SCOPE: &str = "decoder.distinct_rows";
/// The symbol for their number, where it depends on the audio.
const DISTINCT: &str = "distinct_rows";

/// Which rows of an encoder's output are repeats.
#[derive(Clone, Copy)]
pub struct RepeatedRows {
    /// The length of that output.
    positions: usize,
    pooling: Option<PoolSilence>,
    is_halved: bool,
}

/// The `N` distinct rows among the `S` of an encoder's output.
#[derive(Clone, Copy)]
pub struct DistinctRows {
    /// `[B, N, D]`
    pub rows: Value,
    selection: Option<Selection>,
    repeats: RepeatedRows,
}

impl RepeatedRows {
    /// For an output of this length, from an encoder that may pool silence and may run at [`HalfRate`](crate::HalfRate).
    pub fn new(positions: usize, pooling: Option<PoolSilence>, is_halved: bool) -> Self {
        Self { positions, pooling, is_halved }
    }

    /// Whether any group of silence can be one row.
    pub fn is_pooled(&self) -> bool {
        self.grid().is_some()
    }

    /// How many distinct rows there are.
    pub fn length(&self) -> Dim {
        match (self.grid().map(|grid| self.at_final_rate(grid)), self.pooling.and_then(|pooling| pooling.speech)) {
            (Some(grid), Some(speech)) => grid.spans(grid.groups_for(speech)).count().into(),
            (Some(_), None) => Dim::symbol(DISTINCT),
            (None, _) => (self.positions / if self.is_halved { 2 } else { 1 }).into(),
        }
    }

    fn grid(&self) -> Option<Grid> {
        Grid::new(self.positions, self.pooling?.speech.unwrap_or(0))
    }

    fn at_final_rate(&self, grid: Grid) -> Grid {
        if self.is_halved { grid.halved() } else { grid }
    }

    /// Takes the distinct rows out of the whole output `[B, S, D]`.
    pub fn take(&self, builder: &mut Builder, whole: Value) -> Result<DistinctRows> {
        let Self { is_halved, .. } = *self;
        builder.set_scope(SCOPE);
        let Some(grid) = self.grid() else {
            let rows = if is_halved { builder.apply(Op::AveragePairs { axis: 1 }, &[whole])? } else { whole };
            return Ok(DistinctRows { rows, selection: None, repeats: *self });
        };
        let exact = match self.pooling.and_then(|pooling| pooling.speech) {
            Some(speech) => ExactGroups::Fixed(grid.groups_for(speech)),
            None => ExactGroups::Computed(unrepeated_groups(builder, whole, grid)?),
        };
        let (selection, mut firsts) = Selection::new(builder, self.at_final_rate(grid), exact, DISTINCT)?;
        if is_halved {
            firsts = builder.binary_scalar(Binary::Mul, firsts, 2.0)?;
        }
        Ok(DistinctRows {
            rows: builder.apply(Op::Take { axis: 1 }, &[whole, firsts])?,
            selection: Some(selection),
            repeats: *self,
        })
    }

    /// For rows that an earlier graph has [taken](Self::take). Their length tells what each stands for.
    pub fn taken(&self, builder: &mut Builder, rows: Value) -> Result<DistinctRows> {
        builder.set_scope(SCOPE);
        let [_, length, _] = builder.dims(rows)?;
        let selection = self.grid().map(|grid| Selection::of_length(builder, self.at_final_rate(grid), length));
        Ok(DistinctRows { rows, selection: selection.transpose()?, repeats: *self })
    }
}

impl DistinctRows {
    /// What attention must add to its scores, `[1, N]`, for each row to count as often as it was repeated.
    pub fn mask(&self, builder: &mut Builder) -> Result<Option<Value>> {
        self.selection.map(|selection| selection.by_size(builder, f32::ln)).transpose()
    }

    /// From attention's probabilities for these rows, `[..., N]`, to those for each position, `[..., S]`.
    pub fn expand(&self, builder: &mut Builder, mut probabilities: Value) -> Result<Value> {
        let axis = builder.type_of(probabilities).rank() - 1;
        if let Some(selection) = self.selection {
            let shares = selection.by_size(builder, f32::recip)?;
            let each = builder.binary(Binary::Mul, probabilities, shares)?;
            probabilities = selection.repeat(builder, each, axis)?;
        }
        if let RepeatedRows { positions, is_halved: true, .. } = self.repeats {
            let each = builder.binary_scalar(Binary::Mul, probabilities, 0.5)?;
            // A cache that is an input may have a symbolic length.
            probabilities = match builder.type_of(each).shape[axis].fixed() {
                Some(_) => builder.apply(Op::RepeatTwice { axis }, &[each])?,
                None => {
                    let pairs = vector(builder, DType::I64, (0..positions).map(|position| position / 2))?;
                    builder.apply(Op::Take { axis }, &[each, pairs])?
                }
            };
        }
        Ok(probabilities)
    }

    /// If silence is pooled: the indices that pad these rows to `length`, and those that take them back from its start.
    pub fn padding(&self, builder: &mut Builder, length: Dim) -> Result<Option<[Value; 2]>> {
        let Some(Selection { grid, numbers, places, .. }) = self.selection else { return Ok(None) };
        let dtype = builder.type_of(places).dtype;
        let steps = builder.apply(Op::Range { start: 0.into(), length, dtype }, &[])?;
        let end = vector(builder, dtype, [grid.positions - 1].into_iter())?;
        let last_row = builder.apply(Op::Gather, &[places, end])?;
        Ok(Some([builder.binary(Binary::Min, steps, last_row)?, numbers]))
    }
}

/// How many groups there are, `[1]`, up to the last whose first row differs from its last.
fn unrepeated_groups(builder: &mut Builder, rows: Value, grid: Grid) -> Result<Value> {
    let mut from_each_group = |offset: usize| {
        let positions = vector(builder, DType::I64, (0..grid.groups).map(|index| index * grid.group + offset))?;
        builder.apply(Op::Take { axis: 1 }, &[rows, positions])
    };
    let (firsts, lasts) = (from_each_group(0)?, from_each_group(grid.group - 1)?);
    let is_repeated = builder.binary(Binary::Equal, firsts, lasts)?;
    let (counts, none) = (vector(builder, DType::F32, 1..=grid.groups)?, builder.scalar(0.0, DType::F32));
    let counts = builder.reshape(counts, shape![grid.groups, 1])?;
    let needed = builder.apply(Op::Select, &[is_repeated, none, counts])?;
    largest_count(builder, needed)
}
