//! Runs one emitted module, and measures each layer's error and largest value.

use std::collections::{HashMap, HashSet};

use serde::Serialize;
use wgc_interpreter::{Interpreter, Tensor};
use wgc_ir::{DType, Layout, Mask, Module, Node, Op, Port, Value};

use crate::{Error, Graph, Recipe, Result, Signal};

pub(crate) const F16_MAX: f32 = 65504.0;
/// The first step's logits are small, since terms cancel, so a sound model's relative error is a few times larger there.
const LOGITS_ALLOWANCE: f64 = 4.0;

/// The reference's values: of the whole clip for the encoder, and of the first step for the decoder.
pub(super) struct Known {
    pub samples: Tensor,
    pub mel: Tensor,
    pub audio: Tensor,
    pub first_token: usize,
    pub logits: Option<Tensor>,
    pub taps: HashMap<String, Tensor>,
}

#[derive(Serialize)]
pub(crate) struct Measured {
    pub name: String,
    pub layers: Vec<Layer>,
    pub outputs: Vec<Output>,
}

/// In JSON, a number that is not finite is `null`.
#[derive(Serialize)]
pub(crate) struct Layer {
    pub name: String,
    /// The relative error of its result, if the reference has that.
    pub error: Option<f64>,
    /// The largest magnitude computed in it.
    pub peak: f32,
    /// For a layer in f16, how many times larger its values could be. Below 1, it overflows.
    pub headroom: Option<f32>,
    /// The scope of the first op whose result f16 could not hold.
    pub overflow: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct Output {
    pub name: String,
    pub error: f64,
    /// The largest error that passes.
    pub bound: f64,
}

impl Measured {
    /// Each compared layer and then each output, with its error and its bound. `bound` is that of the layers.
    pub(crate) fn errors(&self, bound: f64) -> impl Iterator<Item = (String, f64, f64)> {
        let layers = self.layers.iter().filter_map(move |layer| Some((layer.name.clone(), layer.error?, bound)));
        layers.chain(self.outputs.iter().map(|each| (format!("{}'s {}", self.name, each.name), each.error, each.bound)))
    }

    /// The first thing that is wrong. What follows it is mostly its consequence.
    pub(super) fn fault(&self, bound: f64, recipe: &Recipe) -> Option<String> {
        if let Some((layer, scope)) = self.layers.iter().find_map(|layer| Some((layer, layer.overflow.as_ref()?))) {
            return Some(format!(
                "f16 overflows first in layer {}: {scope} reaches {:.1e}, past {F16_MAX}. Compile with --precision f32",
                layer.name, layer.peak
            ));
        }
        let (place, error, bound) = self.errors(bound).find(|(_, error, bound)| error > bound)?;
        let remedy = match (&recipe.quantization, recipe.precision.dtype()) {
            (Some(_), _) => "Quantize with more bits, or not at all",
            (None, DType::F16) => "Try --fold-layer-norm False, or --precision f32",
            (None, _) => "In f32 that points to a faulty pass, or to weights that are not sound",
        };
        Some(format!("the error first passes the bound of {bound:.1e} at {place}, where it is {error:.1e}. {remedy}"))
    }
}

/// An observer that keeps the taps, and reports how much of the module has run.
pub(super) fn tap_collector<'a>(
    module: &'a Module,
    taps: &'a mut HashMap<String, Tensor>,
    progress: impl Fn(f32) + 'a,
) -> impl FnMut(&Node, &[Tensor]) + 'a {
    let mut done = 0;
    move |node, results| {
        done += 1;
        progress(done as f32 / module.nodes().len() as f32);
        for tap in module.taps() {
            if let Some(index) = node.results.iter().position(|&result| result == tap.value) {
                taps.insert(tap.name.clone(), results[index].clone());
            }
        }
    }
}

/// Feeds the module from `known` and from the `outputs` of earlier ones, and adds its own to those.
pub(super) fn run(
    graph: &Graph,
    module: &Module,
    known: &Known,
    bound: f64,
    outputs: &mut HashMap<String, Tensor>,
    progress: &dyn Fn(f32),
) -> Result<Measured> {
    let inputs = module.inputs().iter().map(|port| feed(module, port, graph.signals.get(&port.name), known, outputs));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let (mut taps, mut layers, masked) = (HashMap::new(), Vec::new(), masked_values(graph, module)?);
    let mut collect = tap_collector(module, &mut taps, progress);
    let results = Interpreter::new(module).rounding().run_observed(&inputs, |node, results| {
        collect(node, results);
        if !masked.contains(&node.results[0]) {
            record_peak(module, node, results, &mut layers);
        }
    })?;
    drop(collect);

    for tap in module.taps() {
        let layer = layers.iter_mut().find(|layer| layer.name == tap.name);
        if let (Some(layer), Some(ours), Some(expected)) = (layer, taps.get(&tap.name), known.taps.get(&tap.name)) {
            layer.error = Some(error_of_start(&in_rows(ours, tap.layout), expected));
        }
    }
    let mut compared = Vec::new();
    for (port, result) in module.outputs().iter().zip(results) {
        let measured = match (graph.signals.get(&port.name), &known.logits) {
            (Some(Signal::Mel), _) => Some((error_of_start(&result, &known.mel), bound)),
            (Some(&Signal::Audio(layout)), _) => Some((in_rows(&result, layout).relative_error(&known.audio), bound)),
            (Some(Signal::Logits), Some(logits)) => Some((error_of_start(&result, logits), bound * LOGITS_ALLOWANCE)),
            _ => None,
        };
        compared.extend(measured.map(|(error, bound)| Output { name: port.name.clone(), error, bound }));
        outputs.insert(port.name.clone(), result);
    }
    Ok(Measured { name: module.name().into(), layers, outputs: compared })
}

fn feed(
    module: &Module,
    port: &Port,
    signal: Option<&Signal>,
    known: &Known,
    outputs: &HashMap<String, Tensor>,
) -> Result<Tensor> {
    // At the first step there is one sequence, of one token, with no past.
    let open_length = if signal.is_some() { 1 } else { 0 };
    let lengths = module.type_of(port.value).shape.iter().enumerate();
    let shape: Vec<_> =
        lengths.map(|(axis, dim)| dim.fixed().unwrap_or(if axis == 0 { 1 } else { open_length })).collect();
    Ok(match signal {
        Some(Signal::Samples) => known.samples.clone(),
        Some(Signal::Mel) => Tensor::new(&shape, known.mel.values().to_vec())?,
        Some(Signal::Audio(Layout::ChannelsFirst)) => Tensor::new(&shape, transposed(&known.audio).values().to_vec())?,
        Some(Signal::Audio(_)) => known.audio.clone(),
        Some(Signal::Tokens) => Tensor::from_fn(&shape, |_| known.first_token as f32),
        Some(&Signal::FirstThen(first, rest)) => Tensor::from_fn(&shape, |index| if index == 0 { first } else { rest }),
        Some(Signal::OutputOf(name)) => {
            let absent = || {
                Error::Refused(format!("input {} is to be fed from {name}, which no earlier graph gives", port.name))
            };
            outputs.get(name).ok_or_else(absent)?.clone()
        }
        Some(Signal::Logits) | None => Tensor::from_fn(&shape, |_| 0.0),
    })
}

/// Masks, and the scores that they are added to. Their -10000 says nothing of how near a layer is to overflow.
fn masked_values(graph: &Graph, module: &Module) -> Result<HashSet<Value>> {
    let is_mask = |port: &&Port| matches!(graph.signals.get(&port.name), Some(&Signal::FirstThen(_, Mask::HIDDEN)));
    let mut masked: HashSet<Value> = module.inputs().iter().filter(is_mask).map(|port| port.value).collect();
    for node in module.nodes() {
        let carries_mask = match &node.op {
            Op::Constant(constant) => constant.shape().is_empty() && constant.to_vec()? == [Mask::HIDDEN],
            Op::Softmax { .. } | Op::Attention(_) => false,
            _ => node.operands.iter().any(|operand| masked.contains(operand)),
        };
        masked.extend(node.results.iter().filter(|_| carries_mask));
    }
    Ok(masked)
}

pub(super) fn record_peak(module: &Module, node: &Node, results: &[Tensor], layers: &mut Vec<Layer>) {
    let dtype = module.type_of(node.results[0]).dtype;
    if !dtype.is_float() || matches!(node.op, Op::Constant(_) | Op::Dequantize(_)) {
        return;
    }
    let name = if node.scope.is_empty() { "input" } else { node.layer() };
    let layer = match layers.iter().rposition(|layer| layer.name == name) {
        Some(index) => &mut layers[index],
        None => layers.push_mut(Layer { name: name.into(), error: None, peak: 0.0, headroom: None, overflow: None }),
    };
    if layer.overflow.is_some() {
        return;
    }
    let peak = results.iter().map(Tensor::peak).fold(0.0, f32::max);
    layer.peak = layer.peak.max(peak);
    if dtype == DType::F16 && peak > 0.0 {
        layer.headroom = Some(layer.headroom.unwrap_or(f32::INFINITY).min(F16_MAX / peak));
        layer.overflow = (peak > F16_MAX).then(|| node.scope.to_string());
    }
}

/// The error of as much of `ours` as the reference has: a padded decoder is compared on its first row.
fn error_of_start(ours: &Tensor, expected: &Tensor) -> f64 {
    let element = |index| ours.values().get(index).copied().unwrap_or(f32::NAN);
    Tensor::from_fn(expected.shape(), element).relative_error(expected)
}

/// A batch of one sequence, as `[1, S, D]`.
pub(super) fn in_rows(sequence: &Tensor, layout: Layout) -> Tensor {
    if layout == Layout::ChannelsFirst { transposed(sequence) } else { sequence.clone() }
}

/// A batch of one matrix, transposed.
fn transposed(matrix: &Tensor) -> Tensor {
    let rows = matrix.shape()[1];
    let columns = matrix.values().len() / rows;
    Tensor::from_fn(&[1, columns, rows], |index| matrix.values()[index % rows * columns + index / rows])
}
