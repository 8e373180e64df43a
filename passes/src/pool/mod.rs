//! Lets a few positions stand for the padding at the end of an encoder's input.

mod grid;
mod input;
mod repeats;
mod selection;

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use wgc_ir::{Binary, Call, Constant, Mask, Module, Node, Op, Result, Rewriter, Role, Value};

use crate::{Note, Pass};
use grid::Grid;
use input::PooledInput;
pub use repeats::{DistinctRows, RepeatedRows};
use selection::Selection;

/// Runs an encoder on the positions of its speech, and on one position for each group of its padding.
///
/// Padding is the run of identical frames at the input's end. The stem gives one vector for all of it, so a group's
/// mean is that vector plus the mean of its rows in the position table. Attention counts it as that many keys, and the
/// output repeats it. This is exact if there is no padding, and otherwise close. Taps keep the shorter length.
#[derive(Clone, Copy)]
pub struct PoolSilence {
    /// How many positions can hold speech, if all the others are known to be padding. Shapes then stay static.
    /// With `None`, each run finds the padding.
    pub speech: Option<usize>,
}

impl Pass for PoolSilence {
    fn name(&self) -> &str {
        "pool-silence"
    }

    fn run(&self, module: &Module, notes: &mut Vec<Note>) -> Result<Module> {
        let Some(stem) = Stem::of(module) else { return Ok(module.clone()) };
        let Some(grid) = Grid::new(stem.table.row_count(), self.speech.unwrap_or(0)) else {
            notes.push(Note::new(&stem.entry.scope, "not pooled", "the window has no room for padding"));
            return Ok(module.clone());
        };

        let mut rewriter = Rewriter::new(module);
        // The old values whose new ones have only some rows, and which rows those are.
        let (mut shortened, mut input) = (HashMap::<Value, Selection>::new(), None);
        // Attention's mask for each selection, by its `numbers`.
        let mut masks = HashMap::new();
        for node in module.nodes() {
            let (mut operands, mut op) = (rewriter.enter(node)?, node.op.clone());
            if std::ptr::eq(node, stem.entry) {
                let (frames, table) = (rewriter.get(stem.frames)?, stem.table);
                rewriter.set_scope(&format!("{}.pool", node.layer()));
                let pooled = input.insert(match self.speech {
                    Some(speech) => PooledInput::fixed(&mut rewriter, frames, table, grid, speech)?,
                    None => PooledInput::found(&mut rewriter, frames, table, grid)?,
                });
                rewriter.enter(node)?;
                operands[0] = pooled.frames;
                shortened.insert(node.result(), pooled.selection);
            }
            match node.operands.iter().find_map(|old| shortened.get(old)).copied() {
                Some(selection) if op == (Op::AveragePairs { axis: 1 }) => {
                    let (rows, halved) = selection.average_pairs(&mut rewriter, operands[0])?;
                    shortened.insert(node.result(), halved);
                    rewriter.set(node.result(), rows);
                    continue;
                }
                Some(selection)
                    if stem.steps.contains(&node.result())
                        || takes_any_rows(module, node, |old| shortened.contains_key(old)) =>
                {
                    shortened.extend(node.results.iter().map(|&result| (result, selection)));
                    if let Op::Attention(how) = &mut op {
                        how.mask = Mask::Additive;
                        if let Entry::Vacant(first) = masks.entry(selection.numbers) {
                            first.insert(selection.by_size(&mut rewriter, f32::ln)?);
                        }
                        operands.push(masks[&selection.numbers]);
                    } else if let Some(input) = input.filter(|_| node.result() == stem.sum) {
                        operands[1] = input.positions;
                    }
                }
                _ => {
                    for (new, old) in operands.iter_mut().zip(&node.operands) {
                        *new = shortened
                            .get(old)
                            .map_or(Ok(*new), |selection| selection.repeat(&mut rewriter, *new, 1))?;
                    }
                }
            }
            let results = rewriter.apply_all(op, &operands)?;
            rewriter.set_results(node, &results);
        }

        rewriter.keep_taps()?;
        for port in module.outputs() {
            if let Some(selection) = shortened.remove(&port.value) {
                let short = rewriter.get(port.value)?;
                let whole = selection.repeat(&mut rewriter, short, 1)?;
                rewriter.set(port.value, whole);
            }
        }
        rewriter.finish()
    }
}

/// Convolutions and activations from frames `[B, M, F]` to rows `[B, S, D]`, and then a position table.
struct Stem<'m> {
    entry: &'m Node,
    frames: Value,
    /// Each result from `entry`'s to `sum`.
    steps: Vec<Value>,
    table: &'m Constant,
    sum: Value,
}

impl<'m> Stem<'m> {
    fn of(module: &'m Module) -> Option<Self> {
        let uses = module.uses();
        let (entry, frames) = module.nodes().iter().find_map(|node| match (node.role, node.call()) {
            (Some(Role::Entry), Call::Conv { x, .. }) => Some((node, x)),
            _ => None,
        })?;
        let mut steps = vec![entry.result()];
        loop {
            let last = *steps.last()?;
            let &[node] = uses.readers(last) else { return None };
            steps.push(node.result());
            match (&node.op, &node.operands[..]) {
                _ if uses.is_exposed(last) => return None,
                (Op::Binary(Binary::Add), &[_, table]) if node.role == Some(Role::Positions) => {
                    return Some(Self { entry, frames, steps, table: module.as_constant(table)?, sum: node.result() });
                }
                (Op::Conv { .. } | Op::Gelu | Op::Transpose(_), _) => {}
                _ => return None,
            }
        }
    }
}

/// Whether a node's rows depend neither on how many there are nor on their order, given that its sequences are short.
pub(crate) fn takes_any_rows(module: &Module, node: &Node, is_short: impl Fn(&Value) -> bool) -> bool {
    match (&node.op, node.call()) {
        (_, Call::Linear { x, .. }) | (Op::LayerNorm { axis: 2, .. }, Call::LayerNorm { x, .. }) => is_short(&x),
        (Op::Attention(how), _) => {
            how.mask == Mask::None && how.probabilities.is_empty() && node.operands.iter().all(is_short)
        }
        (Op::Binary(_) | Op::Unary(_) | Op::Gelu, _) => {
            node.operands.iter().all(|operand| is_short(operand) || module.type_of(*operand).rank() < 2)
        }
        _ => false,
    }
}
