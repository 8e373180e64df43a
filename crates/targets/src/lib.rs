//! The targets that wgc ships. Of the compiler, this crate sees only what a plug-in sees.

mod coreml;
mod ctranslate2;
mod genai;
mod ggml;
mod migraphx;
mod mlx;
mod onnx;
mod openvino;
mod optimum;
mod portable;
mod sherpa_onnx;
mod transformers_js;
mod weights_only;
mod whisper_cpp;
mod whisperkit;

use wgc_api::{Checkpoint, Settings, Target, TargetOption};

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

/// The output folder as a string of Python or JavaScript. A bare name could be taken for one on the Hub.
fn quoted_folder(settings: &Settings) -> String {
    serde_json::json!(std::path::Path::new(".").join(&settings.folder).to_string_lossy()).to_string()
}

/// The longest text that the decoder takes.
fn text_positions(checkpoint: &Checkpoint) -> usize {
    checkpoint.dimensions().decoder.map_or(0, |decoder| decoder.positions)
}
