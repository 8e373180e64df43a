//! Recognises softmax(scale · Q Kᵀ + mask) V, wherever an exporter has put the scale and however it computes it.

use std::collections::HashSet;

use wgc_codecs::onnx::Node;

use super::graph::{Fault, Graph, MatchResult, NodeExt, is_float};
use super::layers::LayerWeights;
use super::{pattern, store};

/// Far more operations than an exporter spends on a scale.
const SCALE_DEPTH: usize = 16;
const MAX_MASK_ELEMENTS: usize = 1 << 22;
/// A score lowered by this much has no weight left after the softmax.
const HIDDEN: f64 = -1e3;

pub(super) struct Attention<'a> {
    pub(super) query: LayerWeights<'a>,
    pub(super) memory: Memory<'a>,
    pub(super) heads: usize,
    /// The scale over Whisper's own. It is not 1 when some of the scale has been folded into the queries' weights.
    pub(super) query_factor: Option<f32>,
    pub(super) masks: Vec<&'a str>,
}

pub(super) enum Memory<'a> {
    /// The layers that make the keys and the values.
    Projected([LayerWeights<'a>; 2]),
    /// sherpa-onnx's encoder makes them, for this layer of the decoder.
    Given(usize),
}

/// What happens to a value on its way from a projection to a product, or from there to the softmax.
#[derive(Default)]
struct PathOps<'a> {
    /// Each with its exponent: 1 or -1.
    factors: Vec<(&'a str, i32)>,
    /// The target of each `Reshape`.
    shapes: Vec<&'a str>,
    masks: Vec<&'a str>,
}

#[derive(Clone, Copy)]
struct Widths {
    stream: usize,
    head: usize,
}

impl<'a> Graph<'a> {
    /// `value` is the input of the output projection.
    pub(super) fn attention(&self, value: &'a str) -> MatchResult<Attention<'a>> {
        let mix = self.expect(value, "MatMul", "attention or an MLP")?;
        let softmax = self.expect(self.without_nan_guard(mix.operand(0)), "Softmax", "a softmax")?;
        let (mut scaled, mut plain) = (PathOps::default(), PathOps::default());
        let product = self.expect(self.scores(softmax.operand(0), &mut scaled), "MatMul", "queries times keys")?;
        let query = self.projection(product.operand(0), &mut scaled)?;
        let (key, value) = (self.unscaled(product.operand(1), &mut scaled), self.unscaled(mix.operand(1), &mut plain));
        let memory = match self.given(key, "n_layer_cross_k").zip(self.given(value, "n_layer_cross_v")) {
            Some((layer, same)) if layer == same => Memory::Given(layer),
            _ => Memory::Projected([self.projection(key, &mut scaled)?, self.projection(value, &mut plain)?]),
        };

        let unclear = |what| self.unexpected(self.source(mix.operand(0)), &format!("attention with {what}"));
        // The scores are [batch, head, query, key], or have the first two axes merged.
        let is_merged = || self.made_directly_by(product.operand(0), "Reshape");
        match softmax.integer("axis", -1) {
            -1 | 3 if plain.factors.is_empty() => {}
            2 if plain.factors.is_empty() && is_merged() => {}
            _ => return Err(unclear("a softmax over the keys, and unscaled values")),
        }
        let stream = query.weight.axes[0].len;
        let heads = plain.shapes.iter().rev().find_map(|shape| self.head_count(shape, stream));
        let heads = heads.ok_or_else(|| unclear("a fixed number of heads"))?;
        let widths = Widths { stream, head: stream / heads };
        let factor = |&(value, exponent)| Some(self.scalar(value, widths, SCALE_DEPTH)?.powi(exponent));
        let scale = scaled.factors.iter().map(factor).product::<Option<f64>>().filter(|scale| scale.is_normal());
        let excess = scale.ok_or_else(|| unclear("a fixed scale"))? * (widths.head as f64).sqrt();
        let query_factor = (!pattern::is_near(excess, 1.0)).then_some(excess as f32);
        Ok(Attention { query, memory, heads, query_factor, masks: scaled.masks })
    }

    fn expect(&self, value: &'a str, op_type: &str, expected: &str) -> MatchResult<&'a Node> {
        self.made_by(value, op_type).ok_or_else(|| self.unexpected(self.source(value), expected))
    }

    fn made_directly_by(&self, value: &'a str, op_type: &str) -> bool {
        self.producer(self.skip(value, Node::is_copy)).is_some_and(|node| node.is(op_type))
    }

    /// PyTorch zeroes the rows in which every key is hidden. Whisper has none.
    fn without_nan_guard(&self, value: &'a str) -> &'a str {
        let guard = self.made_by(value, "Where").filter(|node| self.made_by(node.operand(0), "IsNaN").is_some());
        guard.map_or(value, |node| node.operand(2))
    }

    /// Goes back from the softmax, over scales and masks.
    fn scores(&self, mut value: &'a str, path_ops: &mut PathOps<'a>) -> &'a str {
        loop {
            value = self.unscaled(value, path_ops);
            let masked = self.made_by(value, "Add").and_then(|add| {
                add.either_order().into_iter().find(|[scores, _]| self.tables_behind(scores).is_none())
            });
            let Some([scores, mask]) = masked else { return value };
            path_ops.masks.push(mask);
            value = scores;
        }
    }

    /// Goes back over layout, over multiplication, and over joining an empty cache.
    fn unscaled(&self, mut value: &'a str, path_ops: &mut PathOps<'a>) -> &'a str {
        while let Some(node) = self.producer(value) {
            let [first, second] = node.either_order()[0];
            value = if node.is_layout() {
                path_ops.shapes.extend(node.is("Reshape").then_some(second));
                first
            } else if node.is_any(&["Mul", "Div"]) {
                let is_swapped = node.is("Mul") && self.tables_behind(second).is_none();
                let (scaled, factor) = if is_swapped { (second, first) } else { (first, second) };
                path_ops.factors.push((factor, if node.is("Mul") { 1 } else { -1 }));
                scaled
            } else if node.is("Concat") && node.input.len() == 2 && self.numbers(first, 0).is_some() {
                second
            } else {
                break;
            };
        }
        value
    }

    /// Which step of the input of this name `value` is.
    fn given(&self, value: &'a str, input: &str) -> Option<usize> {
        let step =
            self.made_by(value, "Gather").filter(|node| node.operand(0) == input && node.integer("axis", 0) == 0)?;
        self.input(input).and(self.number(step.operand(1))).map(|index| index as usize)
    }

    fn projection(&self, value: &'a str, path_ops: &mut PathOps<'a>) -> MatchResult<LayerWeights<'a>> {
        let mut value = self.unscaled(value, path_ops);
        // sherpa-onnx's decoder writes the fresh rows into its cache, and has no branch without one.
        if let Some(write) =
            self.made_by(value, "ScatterND").filter(|_| self.input("in_n_layer_self_k_cache").is_some())
        {
            value = self.skip(write.operand(2), |node| node.is_layout() || node.is("Expand"));
        }
        let is_input = |value: &'a str| self.input(self.source(value)).is_some();
        let reads_cache = |node: &'a Node| {
            node.is_any(&["Concat", "ScatterND", "Where"]) && node.input.iter().any(|operand| is_input(operand))
        };
        if is_input(value) || self.producer(value).is_some_and(reads_cache) {
            return Err(Fault::Cached);
        }
        self.expect_linear(value)
    }

    /// From a target of `[batch, position, heads, head width]`, in which one of the last two may be left open.
    /// A single head needs no transpose, and may be given as `[batch, 1, position, width]`: so the width decides.
    fn head_count(&self, shape: &'a str, width: usize) -> Option<usize> {
        let lengths: Vec<Option<f64>> = match self.made_by(shape, "Concat") {
            Some(parts) => {
                let part = |part: &'a String| {
                    self.numbers(part, 4).map_or(vec![None], |all| all.into_iter().map(Some).collect())
                };
                parts.input.iter().take(5).flat_map(part).collect()
            }
            None => self.numbers(shape, 4)?.into_iter().map(Some).collect(),
        };
        let divisor =
            |length: Option<f64>| length.map(|length| length as usize).filter(|&n| n > 0 && width.is_multiple_of(n));
        let [_, _, heads, head_width] = lengths[..] else { return None };
        divisor(head_width).map(|head_width| width / head_width).or_else(|| divisor(heads)).filter(|&heads| heads > 0)
    }

    /// Evaluates a scale, which a trace computes from the last axis of the queries.
    fn scalar(&self, value: &'a str, widths: Widths, depth: usize) -> Option<f64> {
        if let Some(number) = self.number(value) {
            return Some(number);
        }
        let node = self.producer(self.skip(value, |node| node.is_layout() || node.is("Cast")))?;
        let operand = |index| self.scalar(node.operand(index), widths, depth.checked_sub(1)?);
        Some(match node.op_type.as_str() {
            "Mul" => operand(0)? * operand(1)?,
            "Div" => operand(0)? / operand(1)?,
            "Pow" => operand(0)?.powf(operand(1)?),
            "Sqrt" => operand(0)?.sqrt(),
            "Reciprocal" => operand(0)?.recip(),
            "Gather" | "Slice" => {
                let measured = self.made_by(node.operand(0), "Shape")?.operand(0);
                let is_split = self.made_directly_by(measured, "Transpose");
                match (operand(1)? as i64, is_split) {
                    (-1 | 3, true) => widths.head as f64,
                    (-1 | 2, false) => widths.stream as f64,
                    _ => return None,
                }
            }
            _ => return None,
        })
    }

    /// The float tables that `value` is made from, unless it depends on more of an activation than its shape.
    fn tables_behind(&self, value: &'a str) -> Option<Vec<&'a str>> {
        let (mut pending, mut seen, mut tables) = (vec![value], HashSet::new(), Vec::new());
        while let Some(value) = pending.pop() {
            if let Some(tensor) = self.tensor(value) {
                let is_scalar = store::shape(tensor)?.iter().all(|&len| len == 1);
                tables.extend((is_float(tensor.data_type) && !is_scalar).then_some(value));
            } else if let Some(node) = self.producer(value).filter(|node| !node.is_any(&["Shape", "Size"])) {
                if node.is_any(&["MatMul", "Gemm", "Conv"]) {
                    return None;
                }
                pending.extend(node.input.iter().map(String::as_str).filter(|&operand| seen.insert(operand)));
            }
        }
        Some(tables)
    }

    /// Fails unless `mask` is made of positions, inputs, and tables that hide the future and do nothing else.
    /// `known` has the masks and tables that have passed already.
    pub(super) fn check_mask(&self, mask: &'a str, known: &mut HashSet<&'a str>) -> MatchResult<()> {
        if known.contains(mask) {
            return Ok(());
        }
        let is_causal = |table: &'a str| {
            let values = self.numbers(table, MAX_MASK_ELEMENTS)?;
            let keys = store::shape(self.tensor(table)?)?.pop().filter(|&keys| keys > 0)?;
            let fits =
                |(at, &value): (usize, &f64)| if at % keys > at / keys % keys { value < HIDDEN } else { value == 0.0 };
            values.iter().enumerate().all(fits).then_some(())
        };
        let mut tables = self.tables_behind(mask).ok_or_else(|| self.unexpected(mask, "a causal mask"))?;
        tables.retain(|table| known.insert(table));
        known.insert(mask);
        match tables.into_iter().find(|table| is_causal(table).is_none()) {
            Some(table) => Err(self.unexpected(table, "a causal mask")),
            None => Ok(()),
        }
    }
}
