//! Runs a compiled model beside the plain one on real speech. It checks arithmetic, not any device.

pub(crate) mod audio;
mod decoding;
pub(crate) mod files;
mod measure;
pub(crate) mod report;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use serde::Serialize;
use wgc_interpreter::{Interpreter, Tensor};
use wgc_ir::{Builder, DType, Module, TensorType};
use wgc_whisper::{Checkpoint, mel};

use crate::{Compiled, Graph, Precision, Recipe, Result, Signal, driver, side_files};
pub(crate) use decoding::cached_decoder;
use decoding::{Decoder, Transcripts};
pub(crate) use measure::Layer;
use measure::{F16_MAX, Known, Measured};

/// Hears what is being done, and how much of it is done, from 0 to 1.
pub(crate) type Progress<'a> = dyn Fn(&str, f32) + 'a;

/// What the unoptimized f32 model computes for one clip.
pub(crate) struct Reference {
    checkpoint: Checkpoint,
    known: Known,
    transcript: Option<decoding::Transcript>,
    /// What could not be checked, and why.
    pub warnings: Vec<String>,
}

/// How one target compares with the reference.
#[derive(Serialize)]
pub(crate) struct Verification {
    /// The largest relative error that passes in a layer.
    pub bound: f64,
    pub graphs: Vec<Measured>,
    pub transcripts: Option<Transcripts>,
    pub files: Option<files::Comparison>,
    /// Why it fails, with the first cause first. It passes if there is none.
    pub faults: Vec<String>,
    #[serde(skip)]
    pub warnings: Vec<String>,
}

/// The relative error that is past what a precision or a quantization explains. `docs/verify.md` lists these.
fn bound(recipe: &Recipe) -> f64 {
    match (recipe.quantization.as_deref(), recipe.precision) {
        (None, Precision::F32) => 1e-4,
        (None, Precision::F16) => 2e-2,
        (Some("int8" | "q8_0"), _) => 8e-2,
        (Some("palette6"), _) => 0.2,
        (Some("q5_0" | "q5_1"), _) => 0.35,
        (Some(_), _) => 0.6,
    }
}

impl Reference {
    /// `samples` are at 16 kHz, and are cut or padded to the model's window.
    pub(crate) fn new(checkpoint: &Checkpoint, samples: &[f32], progress: &Progress) -> Result<Self> {
        let mut warnings = Vec::new();
        let vocabulary = match checkpoint.dimensions().decoder.map(|_| checkpoint.vocabulary()) {
            Some(Ok(vocabulary)) => {
                warnings.extend(side_files::assumption(vocabulary));
                Some(vocabulary)
            }
            lacking => {
                let reason =
                    lacking.and_then(Result::err).map_or("the model has no decoder".into(), |error| error.to_string());
                warnings.push(format!("there are no transcripts: {reason}"));
                None
            }
        };
        let samples =
            Tensor::from_fn(&[window_samples(checkpoint)], |index| samples.get(index).copied().unwrap_or(0.0));
        let mel = Interpreter::new(&spectrogram(checkpoint)?).run(std::slice::from_ref(&samples))?.remove(0);
        let encoder = Graph::encoder(checkpoint, "", ["mel", "audio"], 1)?.module;
        let mut taps = HashMap::new();
        let observer = measure::tap_collector(&encoder, &mut taps, |done| progress("reference encoder", done));
        let audio = Interpreter::new(&encoder).run_observed(std::slice::from_ref(&mel), observer)?.remove(0);
        let first_token = vocabulary.map_or(0, |vocabulary| vocabulary.special().start_of_transcript);
        let mut known = Known { samples, mel, audio, first_token, logits: None, taps };

        let mut transcript = None;
        if checkpoint.dimensions().decoder.is_some() {
            let module = decoding::cached_decoder(checkpoint)?.module;
            let mut decoder = Decoder::new(checkpoint, &module, &known.audio);
            let logits = decoder.step(&[first_token], measure::tap_collector(&module, &mut known.taps, |_| {}))?;
            if let Some(vocabulary) = vocabulary {
                let forced =
                    checkpoint.prompt().language.as_deref().and_then(|code| vocabulary.special().language(code));
                let language = forced.or_else(|| decoding::likeliest_language(vocabulary, &logits));
                transcript =
                    Some(decoder.transcribe(vocabulary, language, &|done| progress("reference transcript", done))?);
            }
            known.logits = Some(logits);
        }
        Ok(Self { checkpoint: checkpoint.clone(), known, transcript, warnings })
    }

    /// Runs what the emitters would get, rounding to each declared type.
    pub(crate) fn verify(&self, compiled: &Compiled, progress: &Progress) -> Result<Verification> {
        let plan = &compiled.plan;
        let model = plan.stored_model.as_ref().unwrap_or(&self.checkpoint);
        let (graphs, bound) = (emitted_graphs(compiled)?, bound(&plan.recipe));
        let (mut outputs, mut measured, mut audio) = (HashMap::new(), Vec::new(), self.known.audio.clone());
        for (graph, module) in &graphs {
            let activity = format!("compiled {}", module.name());
            measured.push(measure::run(graph, module, &self.known, bound, &mut outputs, &|done| {
                progress(&activity, done)
            })?);
            for port in module.outputs() {
                if let Some(&Signal::Audio(layout)) = graph.signals.get(&port.name) {
                    audio = measure::in_rows(&outputs[&port.name], layout);
                }
            }
        }
        drop(outputs);

        let mut transcripts = None;
        if let Some(reference) = &self.transcript {
            let mut graph = decoding::cached_decoder(model)?;
            let emits_decoder = plan
                .groups
                .iter()
                .flat_map(|group| &group.graphs)
                .any(|graph| graph.signals.values().any(|signal| *signal == Signal::Logits));
            if emits_decoder {
                graph.passes = Recipe { optimize_ane: false, ..plan.recipe.clone() }.passes();
            }
            let module =
                graph.passes.iter().try_fold(graph.module, |module, pass| pass.run(&module, &mut Vec::new()))?;
            let mut decoder = Decoder::new(model, &module, &audio);
            transcripts =
                Some(decoder.compare(self.checkpoint.vocabulary()?, reference, &|done| {
                    progress("compiled transcript", done)
                })?);
            // A later token may overflow where the first did not.
            if emits_decoder {
                measured.push(Measured { name: "greedy loop".into(), layers: decoder.layers, outputs: Vec::new() });
            }
        }

        let faults = measured.iter().filter_map(|graph| graph.fault(bound, &plan.recipe)).collect();
        let warnings = measured
            .iter()
            .flat_map(|graph| &graph.layers)
            .find(|layer| plan.recipe.computes_in_f32 && layer.peak > F16_MAX);
        let warnings = warnings.map(|layer| {
            format!("{} reaches {:.1e}, which a device that computes in f16 cannot hold", layer.name, layer.peak)
        });
        Ok(Verification {
            bound,
            graphs: measured,
            transcripts,
            files: None,
            faults,
            warnings: Vec::from_iter(warnings),
        })
    }
}

/// Each graph with its module as the emitter gets it. A format without graphs stands for the plain model.
fn emitted_graphs(compiled: &Compiled) -> Result<Vec<(Graph, Module)>> {
    let mut graphs = Vec::new();
    if let Some(stored) = &compiled.plan.stored_model {
        let decoder = stored.dimensions().decoder.map(|_| decoding::cached_decoder(stored));
        for graph in [Graph::encoder(stored, "", ["mel", "output"], 1)].into_iter().chain(decoder) {
            let graph = graph?;
            graphs.push((graph.clone(), graph.module));
        }
    }
    for group in &compiled.plan.groups {
        for graph in &group.graphs {
            graphs.push((graph.clone(), driver::rewrite(graph, &*group.emitter, &mut |_| Ok(()))?));
        }
    }
    Ok(graphs)
}

/// How many samples the model hears at once.
pub(crate) fn window_samples(checkpoint: &Checkpoint) -> usize {
    checkpoint.dimensions().encoder.positions * mel::FRAMES_PER_POSITION * mel::HOP
}

fn spectrogram(checkpoint: &Checkpoint) -> Result<Module> {
    let mut builder = Builder::new("spectrogram");
    let samples = builder.input("samples", TensorType::new(DType::F32, [window_samples(checkpoint)]));
    let mel = mel::spectrogram(&mut builder, samples, checkpoint.dimensions().mels)?;
    builder.output("mel", mel);
    Ok(builder.finish()?)
}
