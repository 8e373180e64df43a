//! Runs the plain model over speech a layer at a time, and chooses each matrix's codes by what it multiplies there.
//!
//! Only one layer's weights and statistics are in memory. What passes between layers, and the codes, are in temporary files.

mod corpus;
mod layer;
mod outliers;
mod texts;
mod tuning;

use std::sync::Arc;

use wgc_driver::{Graph, Job, Padding, Planned, Progress, Result, Settings, fingerprint};
use wgc_interpreter::Tensor;
use wgc_passes::Pass;
use wgc_quantize::{Spill, Statistics};
use wgc_speech::Speech;
use wgc_whisper::mel::{FRAMES_PER_POSITION, HOP};
use wgc_whisper::{Checkpoint, Half};

use crate::runner::pipeline::padded;
use crate::runner::stage::{Purpose, Stage};
use crate::{plain, temp_file_error};
use corpus::Corpus;
use layer::{LayerModule, RowWeights};
use tuning::Tuning;

/// Chooses the quantized weights of each job that has a mode, by running the model on some speech.
///
/// The result goes into that job's [`Settings::calibration`]. Jobs that can share one pass over the speech do.
pub fn calibrate(checkpoint: &Checkpoint, jobs: &mut [Job], speech: &Speech, progress: &dyn Progress) -> Result<()> {
    let mut pending = Vec::new();
    for job in jobs.iter_mut().filter(|job| job.settings.quantization.is_some()) {
        job.settings.calibration = None;
        pending.push((Planned::new(checkpoint, job.target, &job.settings)?, &mut job.settings));
    }
    let inputs_of = |Planned { request, plan, .. }: &Planned| {
        let model = &request.model;
        (
            plan.recipe.fold_layer_norm,
            plan.recipe.half_rate,
            plan.recipe.contract.padding,
            *model.dimensions(),
            model.encoded_positions(),
            model.prompt().clone(),
        )
    };
    while let Some(shared) = pending.first().map(|(planned, _)| inputs_of(planned)) {
        let (plans, settings): (Vec<Planned>, Vec<&mut Settings>) =
            pending.extract_if(.., |(planned, _)| inputs_of(planned) == shared).unzip();
        let corpus = Corpus::new(speech, &plans[0].request.model)?;
        let mut blank = corpus.describe()?;
        blank.model = fingerprint(checkpoint)?;
        let tunings = plans.iter().map(|planned| Tuning::new(planned, blank.clone())).collect();
        let (model, recipe) = (&plans[0].request.model, &plans[0].plan.recipe);
        let passes = recipe.half_rate_pass().into_iter().chain(recipe.folding_passes()).collect();
        let mut calibrator = Calibrator { model, padding: recipe.contract.padding, passes, tunings };
        calibrator.run(&corpus, progress)?;
        for (settings, tuning) in settings.into_iter().zip(calibrator.tunings) {
            settings.calibration = Some(Arc::new(tuning.finish()));
        }
    }
    Ok(())
}

/// One pass over the speech, for jobs whose matrices multiply the same values.
struct Calibrator<'p> {
    model: &'p Checkpoint,
    padding: Padding,
    /// Those that change what a matrix is, or what it multiplies.
    passes: Vec<Arc<dyn Pass>>,
    tunings: Vec<Tuning<'p>>,
}

/// A tensor in a temporary file.
#[derive(Clone)]
struct Spilled {
    spill: Arc<Spill>,
    offset: u64,
    shape: Vec<usize>,
}

impl Spilled {
    fn new(spill: &Arc<Spill>, tensor: &Tensor) -> Result<Self> {
        let offset = spill.append(tensor.values()).map_err(temp_file_error)?;
        Ok(Self { spill: spill.clone(), offset, shape: tensor.shape().into() })
    }

    fn read(&self) -> Result<Tensor> {
        Ok(Tensor::new(
            &self.shape,
            self.spill.read(self.offset, self.shape.iter().product()).map_err(temp_file_error)?,
        )?)
    }
}

fn new_spill() -> Result<Arc<Spill>> {
    Spill::new().map(Arc::new).map_err(temp_file_error)
}

/// One window, as far as it has come.
struct Window {
    /// The mel, then each layer's result, and at last the encoder's output.
    audio: Spilled,
    /// How much of it is sound, from 0 to 1. The rest is padding.
    sound: f32,
    /// How many times it counts.
    weight: f32,
    texts: Vec<Text>,
}

struct Text {
    tokens: Vec<usize>,
    weight: f32,
    /// The latest layer's result.
    state: Option<Spilled>,
}

impl Calibrator<'_> {
    fn run(&mut self, corpus: &Corpus, progress: &dyn Progress) -> Result<()> {
        let sizes = self.model.dimensions();
        let wants_decoder =
            self.tunings.iter().any(|tuning| tuning.wants(Half::Decoder)) && self.model.vocabulary().is_ok();
        let decoder_steps = sizes.decoder.filter(|_| wants_decoder).map_or(0, |decoder| decoder.layers + 3);
        progress.start((corpus.windows() * (sizes.encoder.layers + 2 + decoder_steps)) as u64);
        progress.describe("calibrating");

        let (mut windows, codes) = (self.spectrograms(corpus)?, new_spill()?);
        for layer in &self.layers(plain::encoder(self.model)?)? {
            let (next, mut statistics) = (new_spill()?, self.empty_statistics(layer));
            let mut session = layer.session()?;
            for window in &mut windows {
                let weights = RowWeights { window: window.weight, text: 0.0, sound: Some(window.sound) };
                let result = layer.run(&mut session, |_| window.audio.read(), weights, &mut statistics)?;
                window.audio = Spilled::new(&next, &result)?;
                progress.step(1)?;
            }
            self.solve(layer, statistics, &codes)?;
        }
        if wants_decoder {
            texts::write(self.model, &mut windows, progress)?;
            for layer in &self.layers(plain::whole_decoder(self.model)?)? {
                let statistics = self.decode(layer, &mut windows, progress)?;
                self.solve(layer, statistics, &codes)?;
            }
        }
        Ok(())
    }

    fn layers(&self, graph: Graph) -> Result<Vec<LayerModule>> {
        LayerModule::all(&plain::rewritten(&graph.module, &self.passes)?, self.model)
    }

    fn empty_statistics(&self, layer: &LayerModule) -> Vec<Option<Statistics>> {
        layer.statistics(|input| self.tunings.iter().any(|tuning| tuning.reads(input)))
    }

    fn spectrograms(&self, corpus: &Corpus) -> Result<Vec<Window>> {
        let (graph, spill) = (plain::spectrogram(self.model)?, new_spill()?);
        let stage = Stage::new(&graph, &graph.module, Purpose::Plain, true)?;
        let (length, encoded) =
            (self.model.dimensions().window_samples(), self.model.encoded_positions() * FRAMES_PER_POSITION * HOP);
        let window = |(samples, weight): (Result<Vec<f32>>, f32)| {
            let mut samples = samples?;
            let (spoken, sound) = (samples.len(), samples.len() as f32 / encoded as f32);
            samples.resize(length, 0.0);
            let mel = stage.run(&mut stage.session(), vec![Tensor::new(&[length], samples)?], None)?.remove(0).1;
            Ok(Window {
                audio: Spilled::new(&spill, &padded(mel, spoken, self.padding))?,
                sound,
                weight,
                texts: Vec::new(),
            })
        };
        corpus.read_windows()?.map(window).collect()
    }

    /// Takes every text through one layer of the decoder.
    fn decode(
        &self,
        layer: &LayerModule,
        windows: &mut [Window],
        progress: &dyn Progress,
    ) -> Result<Vec<Option<Statistics>>> {
        let (next, mut statistics) = (new_spill()?, self.empty_statistics(layer));
        let mut session = layer.session()?;
        for window in windows {
            let (audio, mut sound) = (window.audio.read()?, Some(window.sound));
            for text in &mut window.texts {
                let input = |name: &str| match (name, &text.state) {
                    (plain::AUDIO, _) => Ok(audio.clone()),
                    (layer::EARLIER, Some(state)) => state.read(),
                    _ => Ok(Tensor::from_fn(&[1, text.tokens.len()], |index| text.tokens[index] as f32)),
                };
                let result = layer.run(
                    &mut session,
                    input,
                    RowWeights { window: window.weight, text: text.weight, sound: sound.take() },
                    &mut statistics,
                )?;
                text.state = Some(Spilled::new(&next, &result)?);
            }
            progress.step(1)?;
        }
        Ok(statistics)
    }

    fn solve(&mut self, layer: &LayerModule, statistics: Vec<Option<Statistics>>, codes: &Arc<Spill>) -> Result<()> {
        let gathered = layer.inputs.iter().zip(statistics).filter_map(|(input, statistics)| Some((input, statistics?)));
        gathered
            .into_iter()
            .try_for_each(|(input, statistics)| tuning::solve(&mut self.tunings, input, &statistics, codes))
    }
}
