use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use wgc_ir::DType;
use wgc_quantize::Mode;
use wgc_whisper::Task;

use crate::Calibration;

/// The floating-point type of a compiled model. A consumer's inputs and outputs keep the types that it expects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// Half precision.
    F16,
    /// Single precision.
    F32,
}

impl Precision {
    /// The IR's type for it.
    pub fn dtype(self) -> DType {
        match self {
            Self::F16 => DType::F16,
            Self::F32 => DType::F32,
        }
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.dtype().fmt(f)
    }
}

/// What the user asks of one target. Each `None` leaves the choice to the target.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The `NAME` in file names such as `ggml-NAME.bin`.
    pub name: String,
    /// The name, without `.bin`, of the ggml model beside which whisper.cpp is to find an encoder. By default `ggml-NAME`.
    pub ggml_stem: Option<String>,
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
    /// Lets a few positions stand for the silence that pads a window. The target must list the option `pool-silence`.
    pub pool_silence: bool,
    /// The language to force, by code or by name, in place of the model's own. `auto` forces none.
    pub language: Option<String>,
    /// The task to force, in place of the model's own.
    pub task: Option<Task>,
    /// The folder that the files will be written to, for the commands that [`Plan::usage`](crate::Plan::usage) prints.
    pub folder: PathBuf,
    /// The values of the target's own [`options`](crate::Target::options), by name. That of a flag is `true`.
    pub options: BTreeMap<String, String>,
    /// What `--calibrate` found for these settings.
    #[doc(hidden)]
    pub calibration: Option<Calibration>,
    /// What the target means by `quantization`.
    pub(crate) mode: Option<Mode>,
    /// The length of the encoder's output.
    pub(crate) encoded_positions: Option<usize>,
}

impl Settings {
    /// The defaults, for a model of this name.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            ggml_stem: None,
            precision: None,
            quantization: None,
            optimize_ane: None,
            fold_layer_norm: None,
            encoder_only: false,
            compiled_only: false,
            audio_ctx: None,
            pool_silence: false,
            language: None,
            task: None,
            folder: PathBuf::new(),
            options: BTreeMap::new(),
            calibration: None,
            mode: None,
            encoded_positions: None,
        }
    }
}
