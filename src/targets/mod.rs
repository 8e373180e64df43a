//! The targets that wgc ships. They build their graphs with the public API alone.

mod coreml;
mod genai;
mod ggml;
mod migraphx;
mod openvino;
mod optimum;
mod whisper_cpp;
mod whisperkit;

use wgc_whisper::Checkpoint;

pub use coreml::{CoreMlWhisperCoreMl, CoreMlWhisperCpp};
pub use genai::OpenVinoGenAi;
pub use ggml::GgmlWhisperCpp;
pub use migraphx::{MiGraphXAmdExample, MiGraphXWhisperMgx};
pub use openvino::OpenVinoWhisperCpp;
pub use optimum::OnnxOptimum;
#[cfg(feature = "cli")]
pub(crate) use whisper_cpp::without_quantization;
pub use whisperkit::CoreMlWhisperKit;

use crate::side_files::SideFiles;
use crate::{Error, Plan, Result, Settings, Target};

/// Every built-in target. The first of each format is that format's default.
pub fn all() -> Vec<Box<dyn Target>> {
    vec![
        Box::new(CoreMlWhisperCpp),
        Box::new(CoreMlWhisperCoreMl),
        Box::new(CoreMlWhisperKit),
        Box::new(OpenVinoWhisperCpp),
        Box::new(OpenVinoGenAi),
        Box::new(MiGraphXWhisperMgx),
        Box::new(MiGraphXAmdExample),
        Box::new(OnnxOptimum),
        Box::new(GgmlWhisperCpp),
    ]
}

impl Plan {
    /// Adds the configs and the tokenizer of a Hugging Face folder, building from the checkpoint whatever the input
    /// lacked. Returns the `(layer, head)` pairs that the generation config names for word timing.
    pub fn add_side_files(&mut self, checkpoint: &Checkpoint) -> Result<Vec<(usize, usize)>> {
        let side_files = SideFiles::new(checkpoint)?;
        side_files.files().into_iter().for_each(|(name, bytes)| self.files.add(name, bytes));
        self.warnings.extend_from_slice(side_files.warnings());
        Ok(side_files.alignment_heads().to_vec())
    }
}

/// Hugging Face's feature extractor counts its window in whole seconds.
fn require_whole_seconds(consumer: &str, settings: &Settings) -> Result<()> {
    const POSITIONS_PER_SECOND: usize = 50;
    match settings.audio_ctx {
        Some(positions) if positions % POSITIONS_PER_SECOND != 0 => Err(Error::Refused(format!(
            "{consumer} counts its window in whole seconds, so --audio-ctx must be a multiple of {POSITIONS_PER_SECOND}, \
             such as {}",
            positions.next_multiple_of(POSITIONS_PER_SECOND)
        ))),
        _ => Ok(()),
    }
}

/// The longest text that the decoder takes.
fn text_positions(checkpoint: &Checkpoint) -> usize {
    checkpoint.dimensions().decoder.map_or(0, |decoder| decoder.positions)
}
