//! Takes random gradients back from the model's output, to learn how sensitive that is to each matrix.
//!
//! Only each layer's input is kept on the way forward. On the way back, one layer at a time is run again.

use std::collections::{BTreeMap, HashMap};

use fastrand::Rng;
use wgc_driver::{Progress, Result};
use wgc_interpreter::{Interpreter, Tape, Tensor};
use wgc_ir::{Constant, Module, Node, Op};
use wgc_quantize::Sensitivity;
use wgc_whisper::{Checkpoint, WeightId};

use super::layer::{EARLIER, ids_by_scope, multiplied_rows};
use super::sweep::{Sweep, Window};
use super::texts::Writer;
use crate::plain::{self, AUDIO, STATES};
use crate::runner::pipeline::{Pipeline, PipelineConfig};

/// One use of a matrix. A tied embedding has two.
pub(super) struct MatrixSensitivity {
    pub id: WeightId,
    /// As the graph holds it.
    pub weight: Constant,
    pub sensitivity: Sensitivity,
}

/// Each use of a matrix by its scope, and how many outputs the gradients came from.
pub(super) fn measure(
    sweep: &Sweep,
    windows: &[Window],
    progress: &dyn Progress,
) -> Result<(BTreeMap<String, MatrixSensitivity>, usize)> {
    let model = sweep.model;
    let modules =
        |graph| Ok::<_, wgc_driver::Error>(Vec::from_iter(sweep.layers(graph)?.into_iter().map(|layer| layer.module)));
    let mut backward = Backward { ids: ids_by_scope(model), found: BTreeMap::new(), progress };
    let (encoder, mut random, mut outputs) = (modules(plain::encoder(model)?)?, Rng::with_seed(0), 0);
    let decoder = match plain::head(model)?.filter(|_| model.vocabulary().is_ok()) {
        Some(head) => {
            let layers = [modules(plain::whole_decoder(model)?)?, vec![head.module]].concat();
            Some((layers, Pipeline::new(PipelineConfig::plain(model, 1))?))
        }
        None => None,
    };
    for window in windows {
        let (inputs, audio) = forward(&encoder, window.audio.read()?, None, progress)?;
        let (of_audio, count) = match &decoder {
            Some((layers, pipeline)) => backward.through_decoder(model, layers, pipeline, audio, &mut random)?,
            None => (relative_error_probe(&audio, &mut random), 1),
        };
        backward.through(&encoder, inputs, of_audio)?;
        outputs += count;
    }
    Ok((backward.found, outputs))
}

/// The steps of progress that [`measure`] takes for each window.
pub(super) fn steps_per_window(model: &Checkpoint) -> usize {
    STEPS_PER_LAYER * (model.dimensions().encoder.layers + 2)
}

/// A layer of the encoder takes about three times as long on the way back as on the way forward.
const STEPS_PER_LAYER: usize = 4;

/// Each layer's inputs, and the last one's result.
fn forward(
    layers: &[Module],
    first: Tensor,
    audio: Option<&Tensor>,
    progress: &dyn Progress,
) -> Result<(Vec<Vec<Tensor>>, Tensor)> {
    let (mut all, mut result) = (Vec::new(), first.clone());
    for layer in layers {
        let input = |name: &str| match (name, audio) {
            (EARLIER, _) => Ok(result.clone()),
            (STATES, _) => Tensor::new(&result.shape()[1..], result.values().into()),
            (AUDIO, Some(audio)) => Ok(audio.clone()),
            _ => Ok(first.clone()),
        };
        let inputs = layer.inputs().iter().map(|port| input(&port.name)).collect::<Result<Vec<_>, _>>()?;
        result = Interpreter::new(layer).run(all.push_mut(inputs))?.swap_remove(0);
        progress.step(audio.is_none().into())?;
    }
    Ok((all, result))
}

struct Backward<'p> {
    ids: HashMap<String, WeightId>,
    found: BTreeMap<String, MatrixSensitivity>,
    progress: &'p dyn Progress,
}

impl Backward<'_> {
    /// The gradient of the audio, and the number of tokens that the model chose.
    fn through_decoder(
        &mut self,
        model: &Checkpoint,
        layers: &[Module],
        pipeline: &Pipeline,
        audio: Tensor,
        random: &mut Rng,
    ) -> Result<(Tensor, usize)> {
        let mut writer = Writer::new(model, pipeline, audio.clone())?;
        let (text, forced) = (writer.transcript()?, writer.prompt.len() - 1);
        let tokens = Tensor::from_fn(&[1, text.len()], |index| text[index] as f32);
        let (inputs, logits) = forward(layers, tokens, Some(&audio), self.progress)?;
        let rows = logits.values().chunks(logits.shape()[1]).enumerate();
        let probes =
            rows.flat_map(|(index, row)| if index < forced { vec![0.0; row.len()] } else { fisher_probe(row, random) });
        let of_audio = self.through(layers, inputs, Tensor::new(logits.shape(), probes.collect())?)?;
        Ok((of_audio.expect("a decoder reads the audio"), text.len().saturating_sub(forced)))
    }

    /// Adds the gradient of each matrix in some layers, and returns that of the audio if they read any.
    fn through(&mut self, layers: &[Module], inputs: Vec<Vec<Tensor>>, mut gradient: Tensor) -> Result<Option<Tensor>> {
        let mut of_audio: Option<Tensor> = None;
        for (layer, inputs) in layers.iter().zip(inputs).rev() {
            let port =
                |names: &[&str]| layer.inputs().iter().find(|port| names.contains(&&*port.name)).map(|port| port.value);
            let (earlier, audio) = (port(&[EARLIER, STATES]), port(&[AUDIO]));
            let readers =
                Vec::from_iter(layer.nodes().iter().filter_map(|node| Some((node, self.matrix_of(layer, node)?))));
            let wanted = Vec::from_iter(readers.iter().map(|(node, _)| node.result()).chain(earlier).chain(audio));
            let tape = Tape::record(layer, &inputs)?;
            let mut gradients = tape.gradients(gradient.clone(), &wanted)?;
            for (node, (id, weight)) in readers {
                let Some(of_result) = gradients.get(&node.result()) else { continue };
                let [left, right] = factors(&tape, node, weight, of_result)?;
                let new = || MatrixSensitivity {
                    id,
                    weight: weight.clone(),
                    sensitivity: Sensitivity::new(weight.row_count()),
                };
                self.found.entry(node.scope.to_string()).or_insert_with(new).sensitivity.add(&left, &right);
            }
            let [of_earlier, share] = [earlier, audio].map(|input| gradients.remove(&input?));
            of_audio = of_audio.into_iter().chain(share).reduce(|sum, share| sum.plus(&share));
            gradient = of_earlier.unwrap_or(gradient);
            self.progress.step(if layer.name() == "encoder" { STEPS_PER_LAYER as u64 - 1 } else { 0 })?;
        }
        Ok(of_audio)
    }

    fn matrix_of<'m>(&self, layer: &'m Module, node: &Node) -> Option<(WeightId, &'m Constant)> {
        let mut constants = node.operands.iter().filter_map(|&operand| layer.as_constant(operand));
        self.ids.get(&*node.scope).copied().zip(constants.find(|constant| constant.shape().len() > 1))
    }
}

/// Two matrices with a row for each step. The gradient of the node's matrix is the first, transposed, times the second.
fn factors(tape: &Tape, node: &Node, weight: &Constant, of_result: &Tensor) -> Result<[Vec<f32>; 2]> {
    let rows = weight.row_count();
    let one_hot = |indices: &[f32]| {
        let mut all = vec![0.0; indices.len() * rows];
        all.chunks_mut(rows).zip(indices).for_each(|(step, &index)| step[index as usize] = 1.0);
        all
    };
    Ok(match node.op {
        Op::Linear => [of_result.values().into(), tape.value(node.operands[0])?.values().into()],
        Op::Conv { .. } => [
            multiplied_rows(&Op::Conv { stride: 1, padding: 0 }, of_result, rows),
            multiplied_rows(&node.op, &tape.value(node.operands[0])?, weight.row_len()),
        ],
        Op::Gather => [one_hot(tape.value(node.operands[1])?.values()), of_result.values().into()],
        // A table that is added whole.
        _ => [one_hot(&Vec::from_iter((0..rows).map(|row| row as f32))), of_result.values().into()],
    })
}

/// A random gradient of some logits, whose covariance is their Fisher information, `diag(p) - p·pᵀ`.
fn fisher_probe(logits: &[f32], random: &mut Rng) -> Vec<f32> {
    let top = logits.iter().copied().fold(f32::MIN, f32::max);
    let odds = Vec::from_iter(logits.iter().map(|logit| (logit - top).exp()));
    let total: f32 = odds.iter().sum();
    let noise = Vec::from_iter(odds.iter().map(|odds| sign(random) * (odds / total).sqrt()));
    let sum: f32 = noise.iter().sum();
    noise.iter().zip(odds).map(|(noise, odds)| noise - odds / total * sum).collect()
}

/// Without tokens there is no KL divergence. With this gradient, the cost is the output's squared relative error.
fn relative_error_probe(output: &Tensor, random: &mut Rng) -> Tensor {
    let size = (2.0 / output.values().iter().map(|x| x * x).sum::<f32>().max(f32::MIN_POSITIVE)).sqrt();
    Tensor::from_fn(output.shape(), |_| sign(random) * size)
}

fn sign(random: &mut Rng) -> f32 {
    if random.bool() { 1.0 } else { -1.0 }
}
