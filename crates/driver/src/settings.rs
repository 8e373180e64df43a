use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use wgc_ir::DType;
use wgc_quantize::Mode;
use wgc_whisper::Task;

use crate::recipe::Context;
use crate::{Calibration, SizeFit, Target};

/// The floating-point type of a compiled model. A consumer's inputs and outputs keep the types that it expects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// Half precision.
    F16,
    /// Single precision.
    F32,
    /// f32's range in 16 bits, for a consumer that [reads it](crate::Contract::reads_bf16).
    Bf16,
}

impl Precision {
    /// The IR's type for it. bf16 is held as f32 until it is written.
    pub fn dtype(self) -> DType {
        match self {
            Self::F16 => DType::F16,
            Self::F32 | Self::Bf16 => DType::F32,
        }
    }

    /// The size of one number.
    pub fn bytes(self) -> usize {
        if self == Self::F32 { 4 } else { 2 }
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::Bf16 { f.write_str("bf16") } else { self.dtype().fmt(f) }
    }
}

/// Where an encoder starts to run at half rate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HalfRate {
    /// At the layer that measured best for a model of its depth.
    Usual,
    /// After this many layers.
    After(usize),
}

impl HalfRate {
    /// How many of an encoder's layers keep the full rate. `docs/speed.md` has the measurements.
    pub fn full_layers(self, depth: usize) -> usize {
        match self {
            Self::Usual => (depth / 8).max(2).min(depth - 1),
            Self::After(layers) => layers,
        }
    }
}

/// What the user asks of one target. Each `None` leaves the choice to the target.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Settings {
    /// The `NAME` in file names such as `ggml-NAME.bin`.
    pub name: String,
    /// The model file beside which the consumer is to find these files, without its extension. whisper.cpp derives its
    /// encoder's name from it, and by default it is `ggml-NAME`.
    pub model_stem: Option<String>,
    /// The floating-point type.
    pub precision: Option<Precision>,
    /// One of the target's [`quantizations`](crate::Target::quantizations). By default the weights stay floats.
    pub quantization: Option<String>,
    /// Whether Core ML models get the Neural Engine's layout.
    pub optimize_ane: Option<bool>,
    /// Whether layer norms are folded into the linear layers that read them.
    pub fold_layer_norm: Option<bool>,
    /// Leaves the decoder out.
    pub encoder_only: bool,
    /// Leaves Core ML's `.mlpackage`s out.
    pub compiled_only: bool,
    /// A shorter window, in encoder positions: 50 a second.
    pub audio_ctx: Option<usize>,
    /// Computes a few positions in place of the silence that pads a window. The target must list the option `pool-silence`.
    pub pool_silence: bool,
    /// Runs the encoder's later layers on half as many positions. It serves every target that has graphs.
    pub half_rate: Option<HalfRate>,
    /// The language to force, by code or by name, in place of the model's own. `auto` forces none.
    pub language: Option<String>,
    /// The task to force, in place of the model's own.
    pub task: Option<Task>,
    /// The folder that the files will be written to, for a target that names it in [`Plan::usage`](crate::Plan::usage).
    pub folder: PathBuf,
    /// The values of the target's own [`options`](crate::Target::options), by name. That of a flag is `true`.
    pub options: BTreeMap<String, String>,
    /// What fitting these settings to a size found. It goes with the `quantization` that fitting set.
    pub size_fit: Option<Arc<SizeFit>>,
    /// What calibrating found for these settings.
    pub calibration: Option<Arc<Calibration>>,
    /// Lets the files replace or join ones in the folder that would otherwise be refused. The input is never replaced.
    pub force: bool,
    /// What the driver knows when it asks a target for its plan.
    pub(crate) context: Option<Context>,
}

impl Settings {
    /// The defaults, for a model of this name.
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// The choices for each matrix, if the mode is a mixture.
    pub(crate) fn mixture(&self) -> Option<&SizeFit> {
        self.size_fit.as_deref().filter(|_| self.quantization.as_deref() == Some(Mode::MIXED))
    }

    /// The options that ask for something which not every target can do.
    pub fn given_options(&self) -> impl Iterator<Item = &str> {
        let built_in = [
            ("encoder-only", self.encoder_only),
            ("fold-layer-norm", self.fold_layer_norm == Some(true)),
            ("audio-ctx", self.audio_ctx.is_some()),
            ("half-rate", self.half_rate.is_some()),
            ("optimize-ane", self.optimize_ane == Some(true)),
            ("compiled-only", self.compiled_only),
            ("pool-silence", self.pool_silence),
        ];
        let given = built_in.into_iter().filter_map(|(name, is_given)| is_given.then_some(name));
        given.chain(self.options.keys().map(String::as_str))
    }

    /// These settings, less the options that a target cannot use. The window stays, since a run has only one.
    pub fn usable_by(&self, target: &dyn Target) -> Self {
        let (mut usable, keeps) = (self.clone(), |option: &str| crate::can_use(target, option));
        usable.encoder_only &= keeps("encoder-only");
        usable.fold_layer_norm.take_if(|_| !keeps("fold-layer-norm"));
        usable.optimize_ane.take_if(|_| !keeps("optimize-ane"));
        usable.half_rate.take_if(|_| !keeps("half-rate"));
        usable.compiled_only &= keeps("compiled-only");
        usable.pool_silence &= keeps("pool-silence");
        usable.options.retain(|option, _| keeps(option));
        let only = target.contract().quantized_precision.filter(|_| self.quantization.is_some());
        usable.precision.take_if(|asked| only.is_some_and(|only| only != *asked));
        usable
    }
}
