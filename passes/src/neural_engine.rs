use std::collections::{HashMap, HashSet};

use wgc_ir::{Attention, Binary, Call, Layout, Module, Node, Op, Result, Rewriter, Value, shape};

use crate::lower::{additive_mask, scaled_queries};
use crate::{Note, Pass};

/// The longest axis that the Neural Engine is known to take.
const MAX_AXIS: usize = 16384;
/// Scores for this many queries fit the Neural Engine's cache.
const MAX_QUERIES: usize = 512;

/// Lays sequences out as `[B, D, 1, S]`, the form that Apple's Neural Engine runs best.
///
/// Linear layers become 1x1 convolutions, cut to at most 16384 outputs. Attention runs head by head on at most 512
/// queries at a time. Layer norm stays one op. Transposes appear only where the rest of the module needs rows, and
/// [`CleanUp`](crate::CleanUp) then cancels those that it can.
pub struct NeuralEngineLayout;

impl Pass for NeuralEngineLayout {
    fn name(&self) -> &str {
        "neural-engine-layout"
    }

    fn run(&self, module: &Module, _: &mut Vec<Note>) -> Result<Module> {
        let sequences = sequences(module);
        let mut converter = Converter { rewriter: Rewriter::new(module), converted: HashMap::new() };
        for node in module.nodes() {
            let operands = converter.rewriter.enter(node)?;
            let is_converted = is_layer(module, node)
                || (is_elementwise(module, node) || along_width(&node.op).is_some())
                    && node.operands.iter().chain(&node.results).any(|value| sequences.contains(value));
            let results = match (&node.op, &operands[..]) {
                _ if is_converted => converter.convert(&node.op, &operands)?,
                (Op::Gather, &[table, indices]) => vec![converter.gather(table, indices)?],
                (op, _) => converter.rewriter.apply_all(op.clone(), &operands)?,
            };
            converter.rewriter.set_results(node, &results);
        }
        for tap in module.taps() {
            if let Some(&converted) = converter.converted.get(&converter.rewriter.get(tap.value)?) {
                converter.rewriter.tap(&tap.name, converted, Layout::ChannelsFirst);
            }
        }
        converter.rewriter.finish()
    }
}

fn is_sequence(module: &Module, value: Value) -> bool {
    module.type_of(value).fixed_shape().is_some_and(|shape| shape.len() == 3)
}

/// Whether a node is a layer on fixed-size sequences, and so has a channels-first form.
fn is_layer(module: &Module, node: &Node) -> bool {
    match (&node.op, node.call()) {
        (_, Call::Linear { x, .. }) | (Op::LayerNorm { axis: 2, .. }, Call::LayerNorm { x, .. }) => {
            is_sequence(module, x)
        }
        (_, Call::Attention { query, key, .. }) => is_sequence(module, query) && is_sequence(module, key),
        _ => false,
    }
}

fn is_elementwise(module: &Module, node: &Node) -> bool {
    matches!(node.op, Op::Unary(_) | Op::Binary(_) | Op::Select | Op::Gelu) && is_sequence(module, node.result())
}

/// The channels-first form of an op that cuts, joins or resamples rows.
fn along_width(op: &Op) -> Option<Op> {
    match op {
        Op::Split { axis: 1, sizes } => Some(Op::Split { axis: 3, sizes: sizes.clone() }),
        Op::Concat { axis: 1 } => Some(Op::Concat { axis: 3 }),
        Op::AveragePairs { axis: 1 } => Some(Op::AveragePairs { axis: 3 }),
        Op::RepeatTwice { axis: 1 } => Some(Op::RepeatTwice { axis: 3 }),
        _ => None,
    }
}

/// The values that layers read or make, and all that elementwise ops connect to them.
fn sequences(module: &Module) -> HashSet<Value> {
    let uses = module.uses();
    let values_of = |node: &Node| [&node.operands[..], &node.results].concat();
    let layers = module.nodes().iter().filter(|node| is_layer(module, node));
    let (mut found, mut pending) = (HashSet::new(), layers.flat_map(values_of).collect::<Vec<_>>());
    while let Some(value) = pending.pop() {
        if is_sequence(module, value) && found.insert(value) {
            let neighbours = uses.readers(value).iter().copied().chain(module.producer(value));
            pending.extend(neighbours.filter(|node| is_elementwise(module, node)).flat_map(values_of));
        }
    }
    found
}

struct Converter<'m> {
    rewriter: Rewriter<'m>,
    /// The channels-first form of each value in rows that has one.
    converted: HashMap<Value, Value>,
}

impl Converter<'_> {
    /// Applies an op channels-first, and returns its results in rows. Those that nobody reads are dropped as dead.
    fn convert(&mut self, op: &Op, operands: &[Value]) -> Result<Vec<Value>> {
        let results = match (op, op.call(operands)) {
            (_, Call::Linear { x, weight, bias }) => match self.linear(x, weight, bias)? {
                whole if whole.len() == 1 => whole,
                // Joined channels-first, the pieces would pass the limit that they were cut for.
                pieces => {
                    let rows = pieces.into_iter().map(|piece| self.rewriter.to_rows(piece));
                    let rows = rows.collect::<Result<Vec<_>>>()?;
                    return Ok(vec![self.rewriter.concat(&rows, 2)?]);
                }
            },
            (&Op::LayerNorm { epsilon, .. }, Call::LayerNorm { x, affine }) => {
                let operands: Vec<_> =
                    [self.channels_first(x)?].into_iter().chain(affine.into_iter().flatten()).collect();
                self.rewriter.apply_all(Op::LayerNorm { axis: 1, epsilon }, &operands)?
            }
            (_, Call::Attention { how, query, key, value, mask }) => self.attention(how, [query, key, value], mask)?,
            _ => {
                let operands =
                    operands.iter().map(|&operand| self.channels_first(operand)).collect::<Result<Vec<_>>>()?;
                self.rewriter.apply_all(along_width(op).unwrap_or(op.clone()), &operands)?
            }
        };
        let in_rows = |converted| {
            let rows = self.rewriter.to_rows(converted)?;
            self.converted.insert(rows, converted);
            Ok(rows)
        };
        results.into_iter().map(in_rows).collect()
    }

    /// A sequence, or anything that broadcasts to one, in the form that broadcasts to `[B, D, 1, S]`.
    fn channels_first(&mut self, x: Value) -> Result<Value> {
        if let Some(&converted) = self.converted.get(&x) {
            return Ok(converted);
        }
        let builder = &mut self.rewriter;
        let converted = match &builder.type_of(x).shape.clone()[..] {
            [] => x,
            [width] => builder.reshape(x, shape![width, 1, 1])?,
            [length, width] => {
                let swapped = builder.transpose(x, &[1, 0])?;
                builder.reshape(swapped, shape![width, 1, length])?
            }
            _ => builder.to_channels_first(x)?,
        };
        self.converted.insert(x, converted);
        Ok(converted)
    }

    /// The result, in pieces of at most [`MAX_AXIS`] channels.
    fn linear(&mut self, x: Value, weight: Value, bias: Option<Value>) -> Result<Vec<Value>> {
        let x = self.channels_first(x)?;
        let builder = &mut self.rewriter;
        let biases = bias.map(|bias| builder.chunks(bias, 0, MAX_AXIS)).transpose()?;
        let mut pieces = Vec::new();
        for (index, weight) in builder.chunks(weight, 0, MAX_AXIS)?.into_iter().enumerate() {
            let [outputs, inputs] = builder.dims(weight)?;
            let mut operands = vec![x, builder.reshape(weight, shape![outputs, inputs, 1, 1])?];
            operands.extend(biases.as_ref().map(|biases| biases[index]));
            pieces.push(builder.apply(Op::Conv { stride: 1, padding: 0 }, &operands)?);
        }
        Ok(pieces)
    }

    /// Looks rows up in the same pieces that `linear` cuts, so that a tied embedding is stored once.
    fn gather(&mut self, table: Value, indices: Value) -> Result<Value> {
        let builder = &mut self.rewriter;
        if builder.as_constant(table).is_none_or(|table| table.shape().len() != 2 || table.row_count() <= MAX_AXIS) {
            return builder.apply(Op::Gather, &[table, indices]);
        }
        let column = [&builder.type_of(indices).shape[..], &shape![1]].concat();
        let column = builder.reshape(indices, column)?;
        let mut found = None;
        for (piece, first) in builder.chunks(table, 0, MAX_AXIS)?.into_iter().zip((0..).step_by(MAX_AXIS)) {
            let [rows, _] = builder.dims(piece)?;
            let local = builder.binary_scalar(Binary::Sub, indices, first as f32)?;
            let local = builder.binary_scalar(Binary::Max, local, 0.0)?;
            let local = builder.binary_scalar(Binary::Min, local, (rows.offset() - 1) as f32)?;
            let here = builder.apply(Op::Gather, &[piece, local])?;
            let is_earlier = builder.binary_scalar(Binary::LessEqual, column, first as f32 - 1.0)?;
            found = Some(found.map_or(Ok(here), |earlier| builder.apply(Op::Select, &[is_earlier, earlier, here]))?);
        }
        Ok(found.expect("the table has rows"))
    }

    fn attention(
        &mut self,
        how: &Attention,
        [query, key, value]: [Value; 3],
        mask: Option<Value>,
    ) -> Result<Vec<Value>> {
        let (query, key, value) = (self.channels_first(query)?, self.channels_first(key)?, self.channels_first(value)?);
        let builder = &mut self.rewriter;
        let ([_, width, _, keys], dtype) = (builder.dims(key)?, builder.type_of(key).dtype);
        let size = width.offset() / how.heads;
        let masks = match mask {
            Some(mask) => {
                let mask = additive_mask(builder, how, mask, &keys, dtype)?;
                let mask = self.channels_first(mask)?;
                self.rewriter.chunks(mask, 2, MAX_QUERIES)?
            }
            None => Vec::new(),
        };

        let builder = &mut self.rewriter;
        let key = builder.transpose(key, &[0, 3, 2, 1])?;
        let (keys, values) = (builder.chunks(key, 3, size)?, builder.chunks(value, 1, size)?);
        let query = scaled_queries(builder, how, query)?;
        // For each result, its piece for each chunk of queries.
        let mut pieces = vec![Vec::new(); 1 + how.probabilities.len()];
        for (chunk, query) in builder.chunks(query, 3, MAX_QUERIES)?.into_iter().enumerate() {
            let (mut attended, mut probabilities) = (Vec::new(), Vec::new());
            for (head, query) in builder.chunks(query, 1, size)?.into_iter().enumerate() {
                let mut scores = builder.apply(Op::Einsum, &[keys[head], query])?;
                if let Some(&mask) = masks.get(chunk).or(masks.first()) {
                    scores = builder.binary(Binary::Add, scores, mask)?;
                }
                probabilities.push(builder.apply(Op::Softmax { axis: 1 }, &[scores])?);
                attended.push(builder.apply(Op::Einsum, &[values[head], probabilities[head]])?);
            }
            pieces[0].push(builder.concat(&attended, 1)?);
            pieces[1..].iter_mut().zip(&how.probabilities).for_each(|(pieces, &head)| pieces.push(probabilities[head]));
        }
        pieces.iter().map(|pieces| builder.concat(pieces, 3)).collect()
    }
}
