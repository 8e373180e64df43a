//! Follows one window through every layer of every graph that ships, and of the models that those are held to.

use wgc_driver::{Recipe, Result};
use wgc_ir::{Constant, Module, Role};
use wgc_whisper::Checkpoint;

use crate::runner::decoder::Decoder;
use crate::runner::feed::{StepInputs, WindowState};
use crate::runner::pipeline::Pipeline;
use crate::runner::stage::{Purpose, Stage};
use crate::runner::trace::Trace;
use crate::score::EncodedWindow;
use crate::{GraphReport, Reference, plain};

/// A text of fewer tokens hardly uses a cache.
const MIN_CHOICES: usize = 8;
/// Stands for a text where the tokens are unknown.
const ANY_TEXT: [usize; 4] = [0, 1, 2, 3];

pub(crate) struct Probe {
    pub encoded: EncodedWindow,
    /// One for each stage of the pipeline.
    pub traces: Vec<Trace>,
    samples: Vec<f32>,
    text: Vec<usize>,
}

impl Probe {
    pub(crate) fn new(reference: &Reference, pipeline: &Pipeline) -> Result<Self> {
        let clips = reference.clips.iter().enumerate();
        let windows = clips.flat_map(|(clip, expected)| {
            expected.windows.iter().enumerate().map(move |(index, window)| (clip, index, window.text.as_ref()))
        });
        let (clip, window, text) = windows
            .min_by_key(|(.., text)| text.is_none_or(|text| text.choices.len() < MIN_CHOICES))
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
        Ok(Self { encoded: EncodedWindow { clip, window, state }, traces, samples, text })
    }

    /// Each graph that ships, against another model's trace.
    pub(crate) fn measure(&self, pipeline: &Pipeline, expected: &Trace, bound: f64) -> Vec<GraphReport> {
        let shipped = pipeline.stages.iter().zip(&self.traces).filter(|(stage, _)| stage.is_shipped());
        shipped.map(|(stage, trace)| GraphReport::new(stage, trace, expected, bound)).collect()
    }

    /// What the plain model gives. Each half gets what the pipeline's own half got, so a fault stays where it is.
    ///
    /// It has the rows that the recipe leaves, since only then do their layers compare. The KL judges the shortening.
    pub(crate) fn plain(&self, pipeline: &Pipeline, model: &Checkpoint, recipe: &Recipe) -> Result<Trace> {
        self.trace(pipeline, model, |module| plain::rewritten(module, &recipe.shortening_passes()))
    }

    /// What the plain model gives with the weights that the recipe stores, in f32 arithmetic.
    /// A graph must agree with this closely, however far quantizing has taken both from the original.
    pub(crate) fn with_same_weights(&self, pipeline: &Pipeline, model: &Checkpoint, recipe: &Recipe) -> Result<Trace> {
        let before = [recipe.shortening_passes(), recipe.folding_passes()].concat();
        let after = recipe.precision_pass().filter(|_| recipe.computes_in_f32);
        self.trace(pipeline, model, |module| {
            plain::rewritten(&with_decoded_weights(&plain::rewritten(module, &before)?, recipe)?, after.as_slice())
        })
    }

    fn trace(
        &self,
        pipeline: &Pipeline,
        model: &Checkpoint,
        rewrite: impl Fn(&Module) -> Result<Module>,
    ) -> Result<Trace> {
        let decodes = pipeline.paths.iter().any(|path| pipeline.stages[path.stage].is_shipped());
        let decoder = decodes.then(|| plain::decoder_on(model, &self.text));
        let (mut all, mut audio) = (Trace::default(), self.encoded.state.audio.clone());
        for (index, graph) in [plain::spectrogram(model), plain::encoder(model)].into_iter().chain(decoder).enumerate()
        {
            let (graph, mut trace) = (graph?, Trace::default());
            // No recipe applies to the spectrogram.
            let module = if index == 0 { graph.module.clone() } else { rewrite(&graph.module)? };
            let stage = Stage::new(&graph, &module, Purpose::Plain, false)?;
            let mut state =
                WindowState { held: Default::default(), audio: audio.clone(), ..self.encoded.state.clone() };
            let inputs = state.inputs(&stage, &StepInputs { samples: &self.samples, ..StepInputs::default() })?;
            state.absorb(&stage, stage.run(&mut stage.session(), inputs, Some((&mut trace, None)))?);
            audio = audio.or(state.audio);
            all.extend(trace);
        }
        Ok(all)
    }
}

/// Replaces each matrix that the recipe quantizes by what its codes stand for.
fn with_decoded_weights(module: &Module, recipe: &Recipe) -> Result<Module> {
    let plan = recipe.weights.pass();
    Ok(module.rewrite(|builder, node, _| {
        let Some((weight, storage)) = plan.storage_of(node) else { return Ok(None) };
        // The Neural Engine's layout stores the encoder's position table transposed, so its scales run the other way.
        let is_transposed = recipe.optimize_ane && node.role == Some(Role::Positions) && module.name() == "encoder";
        let turn = |matrix: &Constant| if is_transposed { matrix.transpose() } else { Ok(matrix.clone()) };
        let Some(compressed) = storage.compress(&turn(weight)?)? else { return Ok(None) };
        Ok(Some(vec![builder.constant(turn(&compressed.values())?)]))
    })?)
}
