//! Follows one window through every layer of every graph that ships, and of the models that those are held to.

use std::sync::Arc;

use wgc_driver::{Build, Graph, Recipe, Result, Signal};
use wgc_ir::Constant;
use wgc_passes::Pass;
use wgc_whisper::Checkpoint;

use crate::decoder::Decoder;
use crate::feed::{StepInputs, WindowState};
use crate::pipeline::{Pipeline, unrounded};
use crate::score::Prepared;
use crate::stage::{Purpose, Stage};
use crate::trace::Trace;
use crate::{GraphReport, Reference, plain};

/// A text of fewer tokens hardly uses a cache.
const TELLING_CHOICES: usize = 8;
/// Stands for a text where the tokens are unknown.
const ANY_TEXT: [usize; 4] = [0, 1, 2, 3];

pub(crate) struct Probe {
    pub prepared: Prepared,
    /// One for each stage of the pipeline.
    pub traces: Vec<Trace>,
    samples: Vec<f32>,
    text: Vec<usize>,
}

impl Probe {
    pub(crate) fn new(reference: &Reference, pipeline: &Pipeline) -> Result<Self> {
        let clips = reference.clips.iter().enumerate();
        let windows = clips.flat_map(|(clip, answer)| {
            answer.windows.iter().enumerate().map(move |(index, window)| (clip, index, window.text.as_ref()))
        });
        let (clip, window, text) = windows
            .min_by_key(|(.., text)| text.is_none_or(|text| text.choices.len() < TELLING_CHOICES))
            .expect("there is a clip, and it has a window");
        let (prompt_len, text) = match text {
            Some(text) => (text.prompt.len(), [&text.prompt[..], &text.choices[..text.choices.len() - 1]].concat()),
            None => (2, ANY_TEXT.into()),
        };
        let samples = reference.config.read_windows(clip)?.nth(window).transpose()?.unwrap_or_default();

        let mut traces = vec![Trace::default(); pipeline.stages.len()];
        let state = pipeline.encode(&samples, &mut traces)?;
        let mut so_far = state.clone();
        for &path in pipeline.paths.iter().filter(|path| pipeline.stages[path.stage].is_shipped()) {
            let mut decoder = Decoder::new(pipeline, path, so_far.clone());
            decoder
                .pieces(&text, prompt_len)
                .into_iter()
                .try_for_each(|piece| decoder.feed(piece, &mut traces).map(drop))?;
            so_far.outputs = decoder.state.outputs;
        }
        Ok(Self { prepared: Prepared { clip, window, state }, traces, samples, text })
    }

    /// Each graph that ships, against another model's trace.
    pub(crate) fn measure(&self, pipeline: &Pipeline, expected: &Trace, bound: f64) -> Vec<GraphReport> {
        let shipped = pipeline.stages.iter().zip(&self.traces).filter(|(stage, _)| stage.is_shipped());
        shipped.map(|(stage, trace)| GraphReport::new(stage, trace, expected, bound)).collect()
    }

    /// What the plain model gives. Each half gets what the pipeline's own half got, so a fault stays where it is.
    ///
    /// It is pooled if the build is, since only then do their layers have the same rows. The KL judges the pooling.
    pub(crate) fn expected(&self, pipeline: &Pipeline, model: &Checkpoint, recipe: &Recipe) -> Result<Trace> {
        self.trace(pipeline, model, |_| Vec::from_iter(recipe.pooling()))
    }

    /// What the plain model gives with the build's own weights: it has had the recipe's passes, and nothing else.
    /// A graph must agree with this closely, however far quantizing has taken both from the original.
    pub(crate) fn twin(&self, pipeline: &Pipeline, build: &Build) -> Result<Trace> {
        self.trace(pipeline, &build.calibrated, |plain| {
            let gives_the_same =
                |graph: &&Graph| plain.module.outputs().iter().any(|port| gives(graph, &plain.signals[&port.name]));
            // An encoder may keep its output to itself, and give the decoder's keys and values.
            let has_its_layers = |graph: &&Graph| {
                plain
                    .module
                    .taps()
                    .last()
                    .is_some_and(|last| graph.module.taps().iter().any(|tap| tap.name == last.name))
            };
            let graphs = || build.emitted.iter().map(|emitted| &emitted.graph);
            let shipped = graphs().find(gives_the_same).or_else(|| graphs().find(has_its_layers));
            let has = |pass: &Arc<dyn Pass>| {
                shipped.is_some_and(|graph| graph.passes.iter().any(|own| own.name() == pass.name()))
            };
            build.plan.recipe.passes().into_iter().filter(has).collect()
        })
    }

    fn trace(
        &self,
        pipeline: &Pipeline,
        model: &Checkpoint,
        passes: impl Fn(&Graph) -> Vec<Arc<dyn Pass>>,
    ) -> Result<Trace> {
        let decodes = pipeline.paths.iter().any(|path| pipeline.stages[path.stage].is_shipped());
        let decoder = decodes.then(|| plain::decoder_on(model, &self.text));
        let (mut all, mut audio) = (Trace::default(), self.prepared.state.audio.clone());
        for graph in [plain::spectrogram(model), plain::encoder(model)].into_iter().chain(decoder) {
            let (graph, mut trace) = (graph?, Trace::default());
            let module = passes(&graph)
                .iter()
                .try_fold(graph.module.clone(), |module, pass| pass.run(&module, &mut Vec::new()))?;
            let stage = Stage::new(&graph, &unrounded(&module)?, Purpose::Plain, false)?;
            let mut state =
                WindowState { held: Default::default(), audio: audio.clone(), ..self.prepared.state.clone() };
            let inputs = state.inputs(&stage, &StepInputs { samples: &self.samples, ..StepInputs::default() })?;
            state.absorb(&stage, stage.run(&mut stage.session(), inputs, Some((&mut trace, None)))?);
            audio = audio.or(state.audio);
            all.extend(trace);
        }
        Ok(all)
    }
}

/// Whether a graph has an output of this kind, in any layout.
fn gives(graph: &Graph, kind: &Signal) -> bool {
    let mut signals = graph.module.outputs().iter().filter_map(|port| graph.signals.get(&port.name));
    signals.any(|signal| std::mem::discriminant(signal) == std::mem::discriminant(kind))
}

/// The first matrix that is stored further from its original than `bound`, with its relative error.
pub(crate) fn misstored_matrix<'c>(
    original: &'c Checkpoint,
    stored: &Checkpoint,
    bound: f64,
) -> Result<Option<(&'c str, f64)>> {
    for (name, weight) in original.weights().filter(|(_, weight)| weight.shape().len() > 1) {
        let error = stored.weight(name).map_or(Ok(f64::INFINITY), |stored| relative_error(stored, weight))?;
        if error > bound {
            return Ok(Some((name, error)));
        }
    }
    Ok(None)
}

fn relative_error(ours: &Constant, original: &Constant) -> Result<f64> {
    let (mut error, mut norm) = (0.0, f64::MIN_POSITIVE);
    for rows in original.blocks() {
        let [got, wanted] = [ours, original].map(|weight| weight.rows(rows.clone())?.to_vec());
        for (got, wanted) in got?.into_iter().zip(wanted?) {
            (error, norm) = (error + f64::from(got - wanted).powi(2), norm + f64::from(wanted).powi(2));
        }
    }
    Ok((error / norm).sqrt())
}
