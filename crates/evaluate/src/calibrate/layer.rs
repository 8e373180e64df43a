//! One layer of a module as a module of its own, which also gives out what its matrices multiply.

use std::collections::HashMap;
use std::sync::Arc;

use wgc_driver::Result;
use wgc_interpreter::{Options, Program, Session, Tensor};
use wgc_ir::{Builder, Call, Constant, Module, Node, Op, Value};
use wgc_quantize::{MatrixUse, Statistics};
use wgc_whisper::{Checkpoint, Half, Part, WeightId};

use crate::plain;

/// The input that takes the result of the layer before.
pub(super) const EARLIER: &str = "earlier";
/// Padding is smooth, so one row in this many stands for it.
const PADDING_STRIDE: usize = 8;
/// What a row of padding counts for beside one of speech. The decoder attends to it, but the words are not in it.
const PADDING_WEIGHT: f32 = 0.1;

pub(super) struct LayerModule {
    /// Its first output is its result, and each further one is one of `inputs`.
    pub module: Module,
    pub inputs: Vec<Input>,
}

/// A value that matrices multiply.
pub(super) struct Input {
    /// Each of them, as the graph holds it.
    pub readers: Vec<(WeightId, Constant)>,
    pub matrix_use: MatrixUse,
    /// The scale of the layer norm that gives it, if that can change together with the readers.
    pub norm: Option<WeightId>,
    /// What reads it: a linear layer or a convolution.
    op: Op,
    /// Whether its rows are positions in the audio, and not tokens.
    is_audio: bool,
}

/// What the rows of one run count for.
#[derive(Clone, Copy)]
pub(super) struct RowWeights {
    /// The weight of the window.
    pub window: f32,
    /// That of a token, beside it.
    pub text: f32,
    /// How much of the audio is sound, unless it has been counted already.
    pub sound: Option<f32>,
}

/// The weight that the nodes of each scope use.
pub(super) fn ids_by_scope(model: &Checkpoint) -> HashMap<String, WeightId> {
    let weights = model.weights_by_id().filter(|(id, _)| !id.is_bias).map(|(id, _)| (id.scope(), id));
    weights.chain([(Half::Decoder.weight(Part::Logits).scope(), model.output_id())]).collect()
}

impl LayerModule {
    /// A layer reaches from one tap to the next. The last one has the matrices after it too.
    pub(super) fn all(whole: &Module, model: &Checkpoint) -> Result<Vec<Self>> {
        let ids = ids_by_scope(model);
        let (mut layers, mut earlier, mut rest) = (Vec::new(), None, whole.nodes());
        for (index, tap) in whole.taps().iter().enumerate() {
            let end = rest
                .iter()
                .position(|node| node.results.contains(&tap.value))
                .filter(|_| index + 1 < whole.taps().len());
            let nodes = rest.split_off(..end.map_or(rest.len(), |end| end + 1)).unwrap_or_default();
            // At half rate, the last tap is not yet the output.
            let repeat = nodes.last().filter(|node| matches!(node.op, Op::RepeatTwice { .. }));
            let result = repeat.map_or(tap.value, Node::result);
            layers.push(Self::new(whole, &ids, nodes, earlier.replace(tap.value), result)?);
        }
        Ok(layers)
    }

    fn new(
        whole: &Module,
        ids: &HashMap<String, WeightId>,
        nodes: &[Node],
        earlier: Option<Value>,
        result: Value,
    ) -> Result<Self> {
        let (mut builder, mut new) = (Builder::new(whole.name()), HashMap::new());
        let ports = whole.inputs().iter().map(|port| (port.name.as_str(), port.value));
        for (name, value) in earlier.map(|value| (EARLIER, value)).into_iter().chain(ports) {
            new.insert(value, builder.input(name, whole.type_of(value).clone()));
        }
        for node in whole.nodes().iter().filter(|node| Some(node.result()) != earlier) {
            builder.set_scope(&node.scope);
            let operands: Vec<_> = node.operands.iter().map(|operand| new[operand]).collect();
            new.extend(node.results.iter().copied().zip(builder.apply_all(node.op.clone(), &operands)?));
        }
        builder.output("result", new[&result]);

        let (mut inputs, mut places) = (Vec::<Input>::new(), HashMap::new());
        for node in nodes {
            let (Call::Linear { x, weight, .. } | Call::Conv { x, weight, .. }) = node.call() else { continue };
            let Some((weight, &id)) = whole.as_constant(weight).zip(ids.get(&*node.scope)) else { continue };
            let place = *places.entry(x).or_insert_with(|| {
                builder.output(&format!("input{}", inputs.len()), new[&x]);
                inputs.push(Input::new(whole, node, id, x));
                inputs.len() - 1
            });
            inputs[place].readers.push((id, weight.clone()));
        }
        Ok(Self { module: builder.finish()?.without_unused_inputs()?, inputs })
    }

    /// Empty statistics for each input that somebody needs.
    pub(super) fn statistics(&self, is_needed: impl Fn(&Input) -> bool) -> Vec<Option<Statistics>> {
        self.inputs
            .iter()
            .map(|input| is_needed(input).then(|| Statistics::new(input.readers[0].1.row_len())))
            .collect()
    }

    pub(super) fn session(&self) -> Result<Session> {
        let audio = self.module.inputs().iter().filter(|port| port.name == plain::AUDIO);
        let options =
            Options { rounds: false, keeps_weights: true, steady_inputs: audio.map(|port| port.value).collect() };
        Ok(Session::new(Arc::new(Program::new(self.module.clone(), &options)?)))
    }

    /// Runs it on what `input` gives for each name, adds to the statistics, and returns its result.
    pub(super) fn run(
        &self,
        session: &mut Session,
        input: impl Fn(&str) -> Result<Tensor>,
        weights: RowWeights,
        statistics: &mut [Option<Statistics>],
    ) -> Result<Tensor> {
        let inputs = self.module.inputs().iter().map(|port| input(&port.name)).collect::<Result<_>>()?;
        let mut outputs = session.run(inputs, &mut |_, _| {})?;
        for ((input, tensor), statistics) in self.inputs.iter().zip(&outputs[1..]).zip(statistics) {
            statistics.iter_mut().for_each(|statistics| input.count(tensor, weights, statistics));
        }
        Ok(outputs.swap_remove(0))
    }
}

impl Input {
    fn new(whole: &Module, reader: &Node, id: WeightId, x: Value) -> Self {
        let is_normed = matches!(whole.producer(x).map(Node::call), Some(Call::LayerNorm { affine: Some(_), .. }));
        let norm = id.norm_before().filter(|_| is_normed && !whole.uses().is_exposed(x));
        let is_vocabulary = matches!(id.part, Part::TokenEmbedding | Part::Logits);
        let matrix_use = if is_vocabulary { MatrixUse::Table } else { MatrixUse::Centred };
        let is_audio = whole.type_of(x).fixed_shape().is_some();
        Self { readers: Vec::new(), matrix_use, norm, op: reader.op.clone(), is_audio }
    }

    fn count(&self, tensor: &Tensor, weights: RowWeights, statistics: &mut Statistics) {
        let width = statistics.width();
        match (self.is_audio, weights.sound) {
            (false, _) => statistics.add(tensor.values().to_vec(), weights.window * weights.text),
            (true, None) => {}
            (true, Some(sound)) => {
                let mut rows = multiplied_rows(&self.op, tensor, width);
                let end = (((rows.len() / width) as f32 * sound).ceil() as usize * width).min(rows.len());
                let padding = rows[end..].chunks(width).step_by(PADDING_STRIDE).flatten().copied().collect();
                rows.truncate(end);
                statistics.add(rows, weights.window);
                statistics.add(padding, weights.window * PADDING_WEIGHT * PADDING_STRIDE as f32);
            }
        }
    }
}

/// What each row of an op's matrix is multiplied by. For a convolution, that is each channel at each tap.
pub(super) fn multiplied_rows(op: &Op, tensor: &Tensor, width: usize) -> Vec<f32> {
    let (&Op::Conv { stride, padding }, &[_, channels, length]) = (op, tensor.shape()) else {
        return tensor.values().to_vec();
    };
    let taps = width / channels;
    let mut rows = Vec::new();
    for start in (0..=length + 2 * padding - taps).step_by(stride) {
        for channel in tensor.values().chunks(length) {
            let at = |frame: usize| frame.checked_sub(padding).and_then(|frame| channel.get(frame)).copied();
            rows.extend((start..start + taps).map(|frame| at(frame).unwrap_or(0.0)));
        }
    }
    rows
}
