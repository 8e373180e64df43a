//! What a consumer can take and how it computes. Refusals, the weight plan and `wgc verify` follow from it.

use wgc_quantize::Scheme;
use wgc_whisper::Checkpoint;
use wgc_whisper::mel::{FULL_WINDOW, POSITIONS_PER_SECOND};

use crate::{Error, Precision, Recipe, Result, Settings};

/// What a target declares about its consumer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Contract {
    /// What messages call the consumer.
    pub name: String,
    /// What its files hold.
    pub form: Form,
    /// Whether it refuses to load an encoder alone.
    pub needs_decoder: bool,
    /// The windows that it can feed.
    pub window: Window,
    /// Whether its decoder can take the whole window's positions from an encoder with a shorter one. That encoder then
    /// pools the rest as silence, which is more accurate than to end it with the last positions.
    pub pools_short_window: bool,
    /// Whether it moves through a recording by 30 seconds whatever the window, and so skips speech past a shorter one.
    pub steps_thirty_seconds: bool,
    /// How it fills a window after the speech.
    pub padding: Padding,
    /// Whether each length must be known when compiling.
    pub static_shapes: bool,
    /// What it computes in.
    pub arithmetic: Arithmetic,
    /// Whether it has integer kernels for a row that is rounded in blocks, and not only as a whole.
    pub rounds_in_blocks: bool,
    /// Whether it would decode 8-bit weights for each token, unless it may multiply them in integers.
    pub needs_integer_products: bool,
    /// The only precision that the format has beside a mode, if there is no choice.
    pub quantized_precision: Option<Precision>,
    /// What `--max-size` may choose from, if each matrix can have a scheme of its own.
    pub mixture: Option<Mixture>,
    /// Whether its files can hold bf16.
    pub reads_bf16: bool,
    /// Whether it gives each word's time, from the alignment heads.
    pub word_times: bool,
}

/// The schemes that a consumer runs well side by side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mixture {
    /// Those of a linear layer. Other matrices get the ones that suit them.
    pub schemes: &'static [Scheme],
    /// What takes their place in a matrix whose rows do not divide into the blocks of all of them. These may
    /// be slower than floats on many rows, so `--max-size` gives them only to a matrix that multiplies one token.
    pub for_narrow_rows: &'static [Scheme],
    /// The oldest runtime or system that takes them all, if floats would run on an older one.
    pub oldest_runtime: Option<&'static str>,
}

impl Mixture {
    /// One with the same schemes for rows of any length.
    pub const fn new(schemes: &'static [Scheme], oldest_runtime: Option<&'static str>) -> Self {
        Self { schemes, for_narrow_rows: schemes, oldest_runtime }
    }

    /// The schemes whose blocks divide a row of this length.
    pub(crate) fn schemes_dividing(&self, row_len: usize) -> impl Iterator<Item = Scheme> + use<> {
        let divides = move |scheme: &Scheme| row_len.is_multiple_of(scheme.block_len());
        let all = if self.schemes.iter().all(divides) { self.schemes } else { self.for_narrow_rows };
        all.iter().copied().filter(divides)
    }
}

/// What a consumer's files hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Form {
    /// Tensor graphs.
    Graphs,
    /// Weights alone, of which a mode gives all matrices one scheme. The runtime has Whisper built in.
    Weights {
        /// Whether the convolutions get that scheme too.
        quantizes_convolutions: bool,
    },
}

/// The lengths of audio that a consumer can feed its encoder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Window {
    /// Whatever the model has.
    Any,
    /// Any whole number of seconds.
    WholeSeconds,
    /// Whatever the model has, but the consumer cannot be told of a shorter one.
    ModelsOwn,
    /// Thirty seconds, whatever the model has.
    ThirtySeconds,
}

/// What fills a window after the speech.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Padding {
    /// Samples of zero, as in Whisper's training.
    Silence,
    /// Zeros in the spectrogram, which are far louder than silence.
    ZeroFrames,
}

/// What a consumer computes in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Arithmetic {
    /// The precision that the model is stored in.
    ModelPrecision,
    /// The same on Apple's Neural Engine, where some ops overflow before f16 does.
    NeuralEngine,
    /// f32 on a CPU. Another device may choose f16.
    F32,
    /// f32, but whatever multiplies an f16 matrix is first rounded to f16.
    F16Operands,
}

impl Contract {
    /// A consumer that runs graphs as they are written, and has no limits.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            form: Form::Graphs,
            needs_decoder: false,
            window: Window::Any,
            pools_short_window: false,
            steps_thirty_seconds: false,
            padding: Padding::Silence,
            static_shapes: false,
            arithmetic: Arithmetic::ModelPrecision,
            rounds_in_blocks: true,
            needs_integer_products: false,
            quantized_precision: None,
            mixture: None,
            reads_bf16: false,
            word_times: false,
        }
    }

    /// The options that other targets have and this consumer cannot use, each with the reason.
    pub fn unusable_options(&self) -> Vec<(&'static str, &'static str)> {
        let all = [
            (self.needs_decoder, "encoder-only", "it needs the decoder too"),
            (self.form != Form::Graphs, "fold-layer-norm", "it applies each layer norm itself"),
            (self.form != Form::Graphs, "half-rate", "its encoder is built in"),
            (self.window == Window::ThirtySeconds, "audio-ctx", "it always feeds 30 seconds"),
            (self.window == Window::ModelsOwn, "audio-ctx", "it always fills the model's whole window"),
        ];
        all.into_iter().filter_map(|(applies, name, reason)| applies.then_some((name, reason))).collect()
    }

    /// Refuses settings that the consumer cannot follow, whatever the model.
    pub fn check_settings(&self, settings: &Settings) -> Result<()> {
        let name = &self.name;
        let is_given = |option: &str| settings.given_options().any(|given| given == option);
        if let Some((option, reason)) = self.unusable_options().into_iter().find(|(option, _)| is_given(option)) {
            return Err(Error::Settings(format!("{name} cannot use --{option}: {reason}. Leave that out")));
        }
        match (self.quantized_precision, settings.precision, &settings.quantization) {
            (_, Some(Precision::Bf16), _) if !self.reads_bf16 => {
                Err(Error::Settings(format!("{name} cannot use --precision bf16. Give f16 or f32")))
            }
            (Some(only), Some(asked), Some(mode)) if only != asked => Err(Error::Settings(format!(
                "{name} cannot use --precision {asked} with {mode}: the format then stores {only}. Leave one of them out"
            ))),
            _ => Ok(()),
        }
    }

    /// Refuses a model that the consumer cannot run with this recipe.
    pub(crate) fn check_model(&self, model: &Checkpoint, recipe: &Recipe) -> Result<()> {
        let (name, positions) = (&self.name, model.dimensions().encoder.positions);
        let (depth, encoded) = (model.dimensions().encoder.layers, model.encoded_positions());
        let refusal = match self.window {
            _ if recipe.half_rate.is_some_and(|layers| layers >= depth) => {
                format!(
                    "--half-rate needs a layer to run at that rate, and the encoder has {depth}. Give at most {}",
                    depth - 1
                )
            }
            _ if recipe.half_rate.is_some() && !encoded.is_multiple_of(2) => {
                format!(
                    "--half-rate takes positions in pairs, and the window has {encoded}. Give --audio-ctx an even number"
                )
            }
            _ if self.needs_decoder && model.dimensions().decoder.is_none() => {
                format!("{name} cannot run this model: it is an encoder alone. Give the whole model")
            }
            _ if self.static_shapes && recipe.pool_silence && recipe.audio_ctx.is_none() => format!(
                "{name} needs static shapes, so --pool-silence must be told how long the speech can be. \
                 Give a window shorter than the model's own: --audio-ctx 500 is for 10 seconds"
            ),
            Window::WholeSeconds if recipe.audio_ctx.is_some() && positions % POSITIONS_PER_SECOND != 0 => format!(
                "{name} counts its window in whole seconds, so --audio-ctx must be a multiple of {POSITIONS_PER_SECOND}, \
                 such as {}",
                positions.next_multiple_of(POSITIONS_PER_SECOND)
            ),
            Window::ThirtySeconds if positions != FULL_WINDOW => {
                let why = format!("its window has {positions} positions, and {name} always feeds {FULL_WINDOW}");
                return Err(Error::unsuited(name, model, why));
            }
            _ => return Ok(()),
        };
        Err(Error::Refused(refusal))
    }
}
