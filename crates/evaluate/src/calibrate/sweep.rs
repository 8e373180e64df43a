//! Runs the plain model over speech a layer at a time, and gathers statistics of what each matrix multiplies.
//!
//! Only one layer's weights and statistics are in memory. What passes between layers is in temporary files.

use std::sync::Arc;

use wgc_driver::{Graph, Padding, Planned, Progress, Result};
use wgc_interpreter::Tensor;
use wgc_passes::Pass;
use wgc_quantize::{Spill, Statistics};
use wgc_whisper::mel::SAMPLES_PER_POSITION;
use wgc_whisper::{Checkpoint, Half};

use super::corpus::Corpus;
use super::layer::{self, Input, LayerModule, RowWeights};
use super::texts;
use crate::runner::pipeline::padded;
use crate::runner::stage::{Purpose, Stage};
use crate::{plain, temp_file_error};

/// What takes the statistics of a sweep.
pub(super) trait StatisticsSink {
    /// Whether it needs any of this half.
    fn wants(&self, half: Half) -> bool;
    /// Whether it needs those of this input.
    fn reads(&self, input: &Input) -> bool;
    fn take(&mut self, input: &Input, statistics: &Statistics) -> Result<()>;
}

/// One pass over the speech. It serves all jobs whose matrices multiply the same values.
pub(super) struct Sweep<'p> {
    pub model: &'p Checkpoint,
    padding: Padding,
    /// Those that change what a matrix is, or what it multiplies.
    passes: Vec<Arc<dyn Pass>>,
}

/// A tensor in a temporary file.
pub(super) struct Spilled {
    spill: Arc<Spill>,
    offset: u64,
    shape: Vec<usize>,
}

impl Spilled {
    fn new(spill: &Arc<Spill>, tensor: &Tensor) -> Result<Self> {
        let offset = spill.append(tensor.values()).map_err(temp_file_error)?;
        Ok(Self { spill: spill.clone(), offset, shape: tensor.shape().into() })
    }

    pub(super) fn read(&self) -> Result<Tensor> {
        Ok(Tensor::new(
            &self.shape,
            self.spill.read(self.offset, self.shape.iter().product()).map_err(temp_file_error)?,
        )?)
    }
}

pub(super) fn new_spill() -> Result<Arc<Spill>> {
    Spill::new().map(Arc::new).map_err(temp_file_error)
}

/// One window, as far as it has come.
pub(super) struct Window {
    /// The mel, then each layer's result, and at last the encoder's output.
    pub audio: Spilled,
    /// How much of it is sound, from 0 to 1. The rest is padding.
    sound: f32,
    /// How many times it counts.
    weight: f32,
    pub texts: Vec<Text>,
}

pub(super) struct Text {
    pub tokens: Vec<usize>,
    pub weight: f32,
    /// The latest layer's result.
    pub state: Option<Spilled>,
}

impl<'p> Sweep<'p> {
    pub(super) fn new(Planned { request, plan, .. }: &'p Planned) -> Self {
        let passes = plan.recipe.half_rate_pass().into_iter().chain(plan.recipe.folding_passes()).collect();
        Self { model: &request.model, padding: plan.recipe.contract.padding, passes }
    }

    pub(super) fn steps_per_window(&self, sink: &dyn StatisticsSink) -> usize {
        let sizes = self.model.dimensions();
        sizes.encoder.layers + 2 + sizes.decoder.filter(|_| self.decodes(sink)).map_or(0, |decoder| decoder.layers + 3)
    }

    fn decodes(&self, sink: &dyn StatisticsSink) -> bool {
        sink.wants(Half::Decoder) && self.model.vocabulary().is_ok()
    }

    pub(super) fn run(
        &self,
        mut windows: Vec<Window>,
        sink: &mut dyn StatisticsSink,
        progress: &dyn Progress,
    ) -> Result<()> {
        for layer in &self.layers(plain::encoder(self.model)?)? {
            let (next, mut statistics) = (new_spill()?, layer.statistics(|input| sink.reads(input)));
            let mut session = layer.session()?;
            for window in &mut windows {
                let weights = RowWeights { window: window.weight, text: 0.0, sound: Some(window.sound) };
                let result = layer.run(&mut session, |_| window.audio.read(), weights, &mut statistics)?;
                window.audio = Spilled::new(&next, &result)?;
                progress.step(1)?;
            }
            hand_over(layer, statistics, sink)?;
        }
        if self.decodes(sink) {
            texts::write(self.model, &mut windows, progress)?;
            for layer in &self.layers(plain::whole_decoder(self.model)?)? {
                let statistics = self.decode(layer, &mut windows, sink, progress)?;
                hand_over(layer, statistics, sink)?;
            }
        }
        Ok(())
    }

    pub(super) fn layers(&self, graph: Graph) -> Result<Vec<LayerModule>> {
        LayerModule::all(&plain::rewritten(&graph.module, &self.passes)?, self.model)
    }

    /// The windows whose indices are picked.
    pub(super) fn spectrograms(&self, corpus: &Corpus, is_picked: impl Fn(usize) -> bool) -> Result<Vec<Window>> {
        let (graph, spill) = (plain::spectrogram(self.model)?, new_spill()?);
        let stage = Stage::new(&graph, &graph.module, Purpose::Plain, true)?;
        let (length, encoded) =
            (self.model.dimensions().window_samples(), self.model.encoded_positions() * SAMPLES_PER_POSITION);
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
        corpus
            .read_windows()?
            .enumerate()
            .filter(|(index, _)| is_picked(*index))
            .map(|(_, each)| window(each))
            .collect()
    }

    /// Takes every text through one layer of the decoder.
    fn decode(
        &self,
        layer: &LayerModule,
        windows: &mut [Window],
        sink: &dyn StatisticsSink,
        progress: &dyn Progress,
    ) -> Result<Vec<Option<Statistics>>> {
        let (next, mut statistics) = (new_spill()?, layer.statistics(|input| sink.reads(input)));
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
}

fn hand_over(layer: &LayerModule, statistics: Vec<Option<Statistics>>, sink: &mut dyn StatisticsSink) -> Result<()> {
    let mut gathered = layer.inputs.iter().zip(statistics).filter_map(|(input, statistics)| Some((input, statistics?)));
    gathered.try_for_each(|(input, statistics)| sink.take(input, &statistics))
}
