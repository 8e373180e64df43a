//! The targets that wgc ships. This crate sees only what a plug-in sees.

mod coreml;
mod ctranslate2;
mod genai;
mod ggml;
mod migraphx;
mod mlx;
mod openvino;
mod optimum;
mod portable;
mod sherpa_onnx;
mod side_files;
mod transformers_js;
mod weights_only;
mod whisper_cpp;
mod whisperkit;

use wgc_api::{Checkpoint, Error, Result, Settings, Target, TargetOption};

pub use coreml::{CoreMlWhisperCoreMl, CoreMlWhisperCpp};
pub use ctranslate2::CTranslate2FasterWhisper;
pub use genai::OpenVinoGenAi;
pub use ggml::GgmlWhisperCpp;
pub use migraphx::{MiGraphXAmdExample, MiGraphXWhisperMgx};
pub use mlx::MlxWhisper;
pub use openvino::OpenVinoWhisperCpp;
pub use optimum::OnnxOptimum;
pub use sherpa_onnx::OnnxSherpa;
pub use transformers_js::OnnxTransformersJs;
pub use whisperkit::CoreMlWhisperKit;

const POOL_SILENCE: TargetOption = TargetOption::built_in("pool-silence");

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
        Box::new(OnnxTransformersJs),
        Box::new(OnnxSherpa),
        Box::new(GgmlWhisperCpp),
        Box::new(CTranslate2FasterWhisper),
        Box::new(MlxWhisper),
    ]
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

/// With static shapes, the place of the padding must be known beforehand.
fn require_known_padding(runtime: &str, settings: &Settings) -> Result<()> {
    if settings.pool_silence && settings.audio_ctx.is_none() {
        return Err(Error::Refused(format!(
            "{runtime} needs static shapes, so --pool-silence must be told how long the speech can be. \
             Give a window shorter than the model's own: --audio-ctx 500 is for 10 seconds"
        )));
    }
    Ok(())
}

/// The output folder as a string of Python or JavaScript. A bare name could be taken for one on the Hub.
fn quoted_folder(settings: &Settings) -> String {
    serde_json::json!(std::path::Path::new(".").join(&settings.folder).to_string_lossy()).to_string()
}

/// The longest text that the decoder takes.
fn text_positions(checkpoint: &Checkpoint) -> usize {
    checkpoint.dimensions().decoder.map_or(0, |decoder| decoder.positions)
}
