use std::collections::HashSet;

use wgc_ir::{Binary, Builder, Call, DType, Module, Node, Op, Result, Rewriter, Value, shape};

use super::grid::{GROUP, Grid};
use super::selection::{kept_positions, largest_count, places, vector};
use crate::{Note, Pass};

/// Projects a pooled encoder's output to keys and values once for each group that it repeats, and repeats the results.
///
/// A group counts as repeated if its first row equals its last, as do those of all later groups. This is exact.
pub struct SkipRepeatedRows {
    /// The length of that output.
    pub positions: usize,
}

impl Pass for SkipRepeatedRows {
    fn name(&self) -> &str {
        "skip-repeated-rows"
    }

    fn run(&self, module: &Module, _: &mut Vec<Note>) -> Result<Module> {
        let (uses, grid) = (module.uses(), Grid { positions: self.positions });
        let is_only_projected = |&input: &Value| {
            let projects = |node: &&Node| matches!(node.call(), Call::Linear { x, .. } if x == input);
            let fits = matches!(&module.type_of(input).shape[..], [_, rows, _] if rows.fixed().is_none_or(|rows| rows == self.positions));
            fits && !uses.readers(input).is_empty() && uses.readers(input).iter().all(projects)
        };
        let audio = module.inputs().iter().map(|port| port.value).find(is_only_projected);
        let Some(audio) = audio.filter(|_| grid.groups() > grid.groups_for(0)) else { return Ok(module.clone()) };
        let projected: HashSet<Value> = uses.readers(audio).iter().map(|node| node.result()).collect();

        let mut rewriter = Rewriter::new(module);
        rewriter.set_scope(&format!("{}.repeats", uses.readers(audio)[0].layer()));
        let whole = rewriter.get(audio)?;
        let exact = unrepeated_groups(&mut rewriter, whole, grid)?;
        let kept = kept_positions(&mut rewriter, grid, exact)?;
        let distinct = rewriter.apply(Op::Take { axis: 1 }, &[whole, kept])?;
        let places = places(&mut rewriter, grid, exact)?;
        rewriter.set(audio, distinct);
        for node in module.nodes() {
            let operands = rewriter.enter(node)?;
            let mut results = rewriter.apply_all(node.op.clone(), &operands)?;
            if projected.contains(&node.result()) {
                results[0] = rewriter.apply(Op::Take { axis: 1 }, &[results[0], places])?;
            }
            rewriter.set_results(node, &results);
        }
        rewriter.finish()
    }
}

/// How many groups there are, `[1]`, up to the last whose rows differ.
fn unrepeated_groups(builder: &mut Builder, rows: Value, grid: Grid) -> Result<Value> {
    let mut from_each_group = |offset: usize| {
        let positions = vector(builder, DType::I64, (0..grid.groups()).map(|group| group * GROUP + offset))?;
        builder.apply(Op::Take { axis: 1 }, &[rows, positions])
    };
    let (firsts, lasts) = (from_each_group(0)?, from_each_group(GROUP - 1)?);
    let is_repeated = builder.binary(Binary::Equal, firsts, lasts)?;
    let (counts, none) = (vector(builder, DType::F32, 1..=grid.groups())?, builder.scalar(0.0, DType::F32));
    let counts = builder.reshape(counts, shape![grid.groups(), 1])?;
    let needed = builder.apply(Op::Select, &[is_repeated, none, counts])?;
    // OpenVINO keeps this as a state, which cannot be of 64 bits.
    largest_count(builder, needed, DType::I32)
}
