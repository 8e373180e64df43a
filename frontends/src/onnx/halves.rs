//! Follows the residual stream from a graph's output back to its stem, and names each weight by its place.

use std::collections::HashSet;
use std::ops::Range;

use wgc_ir::{Constant, DType, Leaf, LeafError};

use super::attention::{Attention, Memory};
use super::graph::{Fault, Graph, MatchResult, NodeExt};
use super::layers::LayerWeights;
use super::store::Weight;
use crate::contents::Contents;
use crate::limits;
use crate::names::{EMBEDDING, OUTPUT};
use crate::stored::{Entry, Stored};

/// What one step adds to the stream: `output(inner(norm(stream)))`.
struct Sublayer<'a> {
    norm: LayerWeights<'a>,
    inner: Inner<'a>,
    output: LayerWeights<'a>,
}

enum Inner<'a> {
    SelfAttention(Attention<'a>),
    CrossAttention(Attention<'a>),
    Mlp(LayerWeights<'a>),
}

/// The encoder or the decoder, from its stem on.
struct Stack<'a> {
    stem: &'a str,
    steps: Vec<Sublayer<'a>>,
    norm: LayerWeights<'a>,
}

/// The weights of the encoder, of the decoder, or of both, as the graph has them.
pub(super) fn recover(graph: &Graph) -> MatchResult<Contents> {
    let mut extractor =
        WeightExtractor { graph, contents: Contents::new("onnx", &graph.store.file.path), masks: HashSet::new() };
    if let Some(layers) = graph.stacked_keys_and_values() {
        extractor.encoder_with_memory(&layers)?;
        return extractor.finish();
    }
    let logits = graph.linear(graph.output).or_else(|| graph.transposed_linear(graph.output));
    // The graph of the cross-attention's keys and values is nothing but their projections.
    if logits.as_ref().is_some_and(|layer| graph.input(layer.input).is_some()) {
        return Err(Fault::Cached);
    }
    let stack = graph.stack(logits.as_ref().map_or(graph.output, |layer| layer.input))?;
    let is_decoder = stack.steps.iter().any(|step| matches!(step.inner, Inner::CrossAttention(_)));
    match logits {
        Some(LayerWeights { bias: Some(_), .. }) => return Err(graph.unexpected(graph.output, "logits without a bias")),
        Some(_) if !is_decoder => return Err(graph.unexpected(graph.output, "the encoder's last layer norm")),
        _ if is_decoder => extractor.decoder(&stack, logits)?,
        _ => extractor.encoder(&stack)?,
    }
    extractor.finish()
}

impl<'a> Graph<'a> {
    /// For each layer of the decoder, the projections that sherpa-onnx's encoder ends in.
    fn stacked_keys_and_values(&self) -> Option<Vec<[LayerWeights<'a>; 2]>> {
        let [keys, values] = [self.output, self.second_output].map(|output| {
            let stack = self.made_by(output, "Concat").filter(|node| node.integer("axis", 0) == 0)?;
            stack.input.iter().map(|layer| self.linear(layer)).collect::<Option<Vec<_>>>()
        });
        let (keys, values) =
            keys.zip(values).filter(|(keys, values)| keys.len() == values.len() && !keys.is_empty())?;
        Some(keys.into_iter().zip(values).map(Into::into).collect())
    }

    fn stack(&self, output: &'a str) -> MatchResult<Stack<'a>> {
        let (norm, mut steps) = (self.norm(output)?, Vec::new());
        let mut stream = norm.input;
        while let Some((before, output)) = self.residual(stream) {
            limits::TENSORS.check(&self.store.file.path, steps.len() as u64)?;
            let step = steps.push_mut(self.step(output)?);
            if step.norm.input != before {
                return Err(self.unexpected(stream, "the sum of a block's input and its output"));
            }
            stream = before;
        }
        steps.reverse();
        Ok(Stack { stem: stream, steps, norm })
    }

    /// The stream before `value`, and the last layer of what was added to it.
    fn residual(&self, value: &'a str) -> Option<(&'a str, LayerWeights<'a>)> {
        let orders = self.made_by(value, "Add")?.either_order();
        orders.into_iter().find_map(|[before, added]| self.linear(added).map(|layer| (self.source(before), layer)))
    }

    fn step(&self, output: LayerWeights<'a>) -> MatchResult<Sublayer<'a>> {
        if let Some(hidden) = self.gelu(output.input) {
            let first = self.expect_linear(hidden)?;
            return Ok(Sublayer { norm: self.norm(first.input)?, inner: Inner::Mlp(first), output });
        }
        let attention = self.attention(output.input)?;
        let norm = self.norm(attention.query.input)?;
        let inner = match &attention.memory {
            Memory::Projected([keys, values]) if keys.input != values.input => {
                return Err(self.unexpected(values.input, "the input of the keys"));
            }
            Memory::Projected([keys, _]) if keys.input == attention.query.input => Inner::SelfAttention(attention),
            _ => Inner::CrossAttention(attention),
        };
        Ok(Sublayer { norm, inner, output })
    }

    /// The table that `value` is, or is rows of from the first on; and their number, if it is fixed.
    fn position_table(&self, value: &'a str) -> Option<(Weight<'a>, Option<usize>)> {
        let Some(node) = self.producer(self.source(value)) else { return Some((self.weight(value, 2)?, None)) };
        let count = if node.is("Slice") {
            let is = |index, usual| node.operand(index).is_empty() || self.number(node.operand(index)) == Some(usual);
            let starts_late = self.number(node.operand(1)).is_some_and(|start| start != 0.0);
            (!starts_late && is(3, 0.0) && is(4, 1.0)).then(|| self.number(node.operand(2)).map(|end| end as usize))?
        } else if node.is("Gather") && node.integer("axis", 0) == 0 {
            match self.numbers(node.operand(1), limits::DIMENSION.most) {
                Some(rows) => Some(rows.iter().zip(0..).all(|(&row, at)| row == f64::from(at)).then_some(rows.len())?),
                None => None,
            }
        } else {
            return None;
        };
        Some((self.weight(node.operand(0), 2)?, count))
    }

    /// The table in which `value` looks up an input of the graph, and whether that is always a single token.
    fn embedding(&self, value: &'a str) -> Option<(Weight<'a>, bool)> {
        let lookup = self.made_by(value, "Gather").filter(|node| node.integer("axis", 0) == 0)?;
        let tokens = self.input(self.skip(lookup.operand(1), |node| node.is_layout() || node.is("Cast")))?;
        let length = || tokens.r#type.as_ref()?.tensor_type.as_ref()?.shape.as_ref()?.dim.last()?.dim_value;
        Some((self.weight(lookup.operand(0), 2)?, length() == Some(1)))
    }
}

struct WeightExtractor<'g, 'a> {
    graph: &'g Graph<'a>,
    contents: Contents,
    masks: HashSet<&'a str>,
}

impl<'a> WeightExtractor<'_, 'a> {
    fn finish(mut self) -> MatchResult<Contents> {
        // Without a budget every value looks like an input, which some checks take for a pass.
        if !self.graph.spend(0) {
            return Err(self.graph.unexpected(self.graph.output, "a graph of ordinary size"));
        }
        self.contents.provenance.weight_files.extend(self.graph.store.external_files());
        Ok(self.contents)
    }

    fn encoder_with_memory(&mut self, layers: &[[LayerWeights<'a>; 2]]) -> MatchResult<()> {
        let audio = layers[0][0].input;
        if let Some(other) = layers.as_flattened().iter().find(|layer| layer.input != audio) {
            return Err(self.graph.unexpected(other.input, "the encoder's output"));
        }
        for (index, memory) in layers.iter().enumerate() {
            self.memory(&format!("decoder.layers.{index}.encoder_attn"), memory)?;
        }
        self.encoder(&self.graph.stack(audio)?)
    }

    fn encoder(&mut self, stack: &Stack<'a>) -> MatchResult<()> {
        let graph = self.graph;
        let sum = graph.made_by(stack.stem, "Add").into_iter().flat_map(NodeExt::either_order);
        let found = sum.into_iter().find_map(|[audio, table]| Some((audio, graph.position_table(table)?)));
        let (audio, (mut table, count)) =
            found.ok_or_else(|| graph.unexpected(stack.stem, "the sum with the positions"))?;
        table.axes[0].len = table.axes[0].len.min(count.unwrap_or(usize::MAX));
        self.put("encoder.embed_positions.weight", graph.entry(&table)?)?;

        let second = graph.convolution(graph.expect_gelu(audio)?, 2)?;
        let first = graph.convolution(graph.expect_gelu(second.input)?, 1)?;
        graph.input(first.input).ok_or_else(|| graph.unexpected(first.input, "the spectrogram as an input"))?;
        self.layer("encoder.conv1", &first, None)?;
        self.layer("encoder.conv2", &second, None)?;

        let mut heads = None;
        for (index, block) in stack.steps.chunks(2).enumerate() {
            let prefix = format!("encoder.layers.{index}");
            let [attend @ Sublayer { inner: Inner::SelfAttention(attention), .. }, mlp] = block else {
                return Err(graph.unexpected(block[0].output.input, "self-attention, and then an MLP"));
            };
            self.attention(&format!("{prefix}.self_attn"), attend, attention, &mut heads, false)?;
            self.mlp(&prefix, mlp)?;
        }
        self.contents.heads.encoder = heads;
        self.layer("encoder.layer_norm", &stack.norm, None)
    }

    fn decoder(&mut self, stack: &Stack<'a>, logits: Option<LayerWeights<'a>>) -> MatchResult<()> {
        let graph = self.graph;
        let sum = graph.made_by(stack.stem, "Add").into_iter().flat_map(NodeExt::either_order);
        let found =
            sum.into_iter().find_map(|[tokens, rows]| Some((graph.embedding(tokens)?, graph.position_table(rows)?)));
        let ((embedding, is_one_token), (table, _)) =
            found.ok_or_else(|| graph.unexpected(stack.stem, "the sum of the tokens and the positions"))?;
        self.put(EMBEDDING, graph.entry(&embedding)?)?;
        self.put("decoder.embed_positions.weight", graph.entry(&table)?)?;
        self.put(OUTPUT, graph.entry(&logits.map_or(embedding, |layer| layer.weight))?)?;

        let (mut heads, mut audio) = (None, None);
        for (index, block) in stack.steps.chunks(3).enumerate() {
            let prefix = format!("decoder.layers.{index}");
            let [
                attend @ Sublayer { inner: Inner::SelfAttention(own), .. },
                listen @ Sublayer { inner: Inner::CrossAttention(cross), .. },
                mlp,
            ] = block
            else {
                return Err(graph.unexpected(block[0].output.input, "self-attention, cross-attention and an MLP"));
            };
            if own.masks.is_empty() && !is_one_token {
                return Err(graph.unexpected(attend.output.input, "attention with a causal mask"));
            }
            let hears_the_audio = match &cross.memory {
                Memory::Projected([key, _]) => *audio.get_or_insert(key.input) == key.input,
                Memory::Given(layer) => *layer == index,
            };
            if !hears_the_audio {
                return Err(graph.unexpected(listen.output.input, "attention to the encoder's output"));
            }
            self.attention(&format!("{prefix}.self_attn"), attend, own, &mut heads, true)?;
            self.attention(&format!("{prefix}.encoder_attn"), listen, cross, &mut heads, false)?;
            self.mlp(&prefix, mlp)?;
        }
        self.contents.heads.decoder = heads;
        self.layer("decoder.layer_norm", &stack.norm, None)?;
        // An export of the whole model computes the audio features itself.
        match audio.filter(|audio| graph.input(audio).is_none()) {
            Some(audio) => self.encoder(&graph.stack(audio)?),
            None => Ok(()),
        }
    }

    fn attention(
        &mut self,
        prefix: &str,
        step: &Sublayer<'a>,
        attention: &Attention<'a>,
        heads: &mut Option<usize>,
        is_causal: bool,
    ) -> MatchResult<()> {
        if *heads.get_or_insert(attention.heads) != attention.heads {
            return Err(self.graph.unexpected(step.output.input, "as many heads as in the other layers"));
        }
        for &mask in &attention.masks {
            if !is_causal {
                return Err(self.graph.unexpected(mask, "no mask"));
            }
            self.graph.check_mask(mask, &mut self.masks)?;
        }
        self.layer(&format!("{prefix}_layer_norm"), &step.norm, None)?;
        self.layer(&format!("{prefix}.q_proj"), &attention.query, attention.query_factor)?;
        if let Memory::Projected(memory) = &attention.memory {
            self.memory(prefix, memory)?;
        }
        self.layer(&format!("{prefix}.out_proj"), &step.output, None)
    }

    fn memory(&mut self, prefix: &str, [key, value]: &[LayerWeights<'a>; 2]) -> MatchResult<()> {
        // A bias on the keys cancels in the softmax.
        self.put(&format!("{prefix}.k_proj.weight"), self.graph.entry(&key.weight)?)?;
        self.layer(&format!("{prefix}.v_proj"), value, None)
    }

    fn mlp(&mut self, prefix: &str, step: &Sublayer<'a>) -> MatchResult<()> {
        let Inner::Mlp(first) = &step.inner else { return Err(self.graph.unexpected(step.output.input, "an MLP")) };
        self.layer(&format!("{prefix}.final_layer_norm"), &step.norm, None)?;
        self.layer(&format!("{prefix}.fc1"), first, None)?;
        self.layer(&format!("{prefix}.fc2"), &step.output, None)
    }

    fn layer(&mut self, name: &str, layer: &LayerWeights<'a>, factor: Option<f32>) -> MatchResult<()> {
        let weight = self.graph.entry(&layer.weight)?;
        let bias = match &layer.bias {
            Some(bias) => self.graph.entry(bias)?,
            None => weight.clone().map(|Stored { values, encoding }| {
                let file = self.contents.path.display().to_string();
                Stored { values: Constant::lazy(&file, name, &[values.row_count()], Zeros), encoding }
            }),
        };
        let scaled = |entry: Entry| {
            let (Stored { values, encoding }, Some(factor)) = (entry.clone()?, factor) else { return entry };
            let values = values.scale(&Constant::scalar(factor, DType::F32)).map_err(|error| error.to_string())?;
            Ok(Stored { values, encoding })
        };
        self.put(&format!("{name}.weight"), scaled(weight))?;
        self.put(&format!("{name}.bias"), scaled(bias))
    }

    fn put(&mut self, name: &str, entry: Entry) -> MatchResult<()> {
        Ok(self.contents.insert(name, entry)?)
    }
}

/// The bias of a layer that has none.
struct Zeros;

impl Leaf for Zeros {
    fn read_rows(&self, _: Range<usize>, out: &mut [f32]) -> Result<(), LeafError> {
        out.fill(0.0);
        Ok(())
    }
}
