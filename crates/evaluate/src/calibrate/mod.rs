//! Runs the plain model over speech a layer at a time, and chooses each matrix's codes by what it multiplies there.
//!
//! Only one layer's weights and statistics are in memory. What passes between layers, and the codes, are in temporary files.

mod corpus;
mod layer;
mod named;
mod outliers;
mod texts;
mod tuning;

use std::sync::Arc;

use wgc_driver::{Calibration, Result, Settings, Target};
use wgc_interpreter::Tensor;
use wgc_quantize::{Spill, Statistics};
use wgc_whisper::Checkpoint;
use wgc_whisper::mel::{FRAMES_PER_POSITION, HOP};

use crate::stage::{Purpose, Stage};
use crate::{Progress, plain, unspillable};
pub use corpus::Corpus;
use layer::{LayerModule, Share};
use tuning::Tuning;

/// Calibrates any number of builds of one model, with one prompt and one window, and listens only once.
pub struct Calibrator {
    model: Checkpoint,
    tunings: Vec<Tuning>,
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
        let offset = spill.append(tensor.values()).map_err(unspillable)?;
        Ok(Self { spill: spill.clone(), offset, shape: tensor.shape().into() })
    }

    fn read(&self) -> Result<Tensor> {
        Ok(Tensor::new(&self.shape, self.spill.read(self.offset, self.shape.iter().product()).map_err(unspillable)?)?)
    }
}

fn new_spill() -> Result<Arc<Spill>> {
    Spill::new().map(Arc::new).map_err(unspillable)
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

impl Calibrator {
    /// Finds what each target does with each weight. It reads none, so a refusal comes at once.
    pub fn new<'j>(
        checkpoint: &Checkpoint,
        jobs: impl IntoIterator<Item = (&'j dyn Target, &'j Settings)>,
    ) -> Result<Self> {
        let (mut model, mut tunings) = (checkpoint.clone(), Vec::new());
        for (target, settings) in jobs {
            let (tuning, windowed) = Tuning::survey(checkpoint, target, settings)?;
            tunings.push(tuning);
            model = windowed;
        }
        Ok(Self { model: named::with_names(&model)?, tunings })
    }

    /// The model that will listen.
    pub fn model(&self) -> &Checkpoint {
        &self.model
    }

    fn wants_decoder(&self) -> bool {
        self.tunings.iter().any(|tuning| tuning.wants("decoder.")) && self.model.vocabulary().is_ok()
    }

    /// How often [`run`](Self::run) will report progress.
    pub fn steps(&self, corpus: &Corpus) -> usize {
        let sizes = self.model.dimensions();
        let decoder = sizes.decoder.filter(|_| self.wants_decoder()).map_or(0, |decoder| decoder.layers + 3);
        corpus.windows() * (sizes.encoder.layers + 2 + decoder)
    }

    /// For each job, what was found, and any warnings about it.
    pub fn run(mut self, corpus: &Corpus, progress: &Progress) -> Result<Vec<(Calibration, Vec<String>)>> {
        let (mut windows, codes) = (self.spectrograms(corpus)?, new_spill()?);
        for layer in LayerModule::all(&plain::encoder(&self.model)?.module)? {
            let (next, mut statistics) = (new_spill()?, layer.statistics(&self.tunings));
            let mut session = layer.session()?;
            for window in &mut windows {
                let share = Share { window: window.weight, text: 0.0, sound: Some(window.sound) };
                let result = layer.run(&mut session, |_| window.audio.read(), share, &mut statistics)?;
                window.audio = Spilled::new(&next, &result)?;
                progress();
            }
            self.solve(&layer, statistics, &codes)?;
        }
        if self.wants_decoder() {
            texts::write(&self.model, &mut windows, progress)?;
            for layer in LayerModule::all(&plain::whole_decoder(&self.model)?.module)? {
                let statistics = self.decode(&layer, &mut windows, progress)?;
                self.solve(&layer, statistics, &codes)?;
            }
        }
        Ok(self.tunings.into_iter().map(|tuning| tuning.finish(corpus.digest())).collect())
    }

    fn spectrograms(&self, corpus: &Corpus) -> Result<Vec<Window>> {
        let (graph, spill) = (plain::spectrogram(&self.model)?, new_spill()?);
        let stage = Stage::new(&graph, &graph.module, Purpose::Plain, true)?;
        let (length, encoded) =
            (self.model.dimensions().window_samples(), self.model.encoded_positions() * FRAMES_PER_POSITION * HOP);
        let window = |(samples, weight): (Result<Vec<f32>>, f32)| {
            let mut samples = samples?;
            let sound = samples.len() as f32 / encoded as f32;
            samples.resize(length, 0.0);
            let mel = stage.run(&mut stage.session(), vec![Tensor::new(&[length], samples)?], None)?.remove(0).1;
            Ok(Window { audio: Spilled::new(&spill, &mel)?, sound, weight, texts: Vec::new() })
        };
        corpus.read_windows()?.map(window).collect()
    }

    /// Takes every text through one layer of the decoder.
    fn decode(
        &self,
        layer: &LayerModule,
        windows: &mut [Window],
        progress: &Progress,
    ) -> Result<Vec<Option<Statistics>>> {
        let (next, mut statistics) = (new_spill()?, layer.statistics(&self.tunings));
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
                    Share { window: window.weight, text: text.weight, sound: sound.take() },
                    &mut statistics,
                )?;
                text.state = Some(Spilled::new(&next, &result)?);
            }
            progress();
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
