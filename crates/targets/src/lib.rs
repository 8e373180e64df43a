//! The targets that wgc ships. Of the compiler, this crate sees only what a plug-in sees.

mod alignment;
mod coreml;
mod ctranslate2;
mod genai;
mod ggml;
mod gguf;
mod migraphx;
mod mlx;
mod onnx;
mod openai_whisper;
mod openvino;
mod optimum;
mod portable;
mod python;
mod sherpa_onnx;
mod transformers;
mod transformers_js;
mod weights_only;
mod whisper_cpp;
mod whisperkit;

use wgc_api::ir::{Builder, Scheme};
use wgc_api::passes::{DistinctRows, RepeatedRows};
use wgc_api::whisper::{Decoding, POSITIONS_PER_SECOND, Token, Vocabulary, stock_languages};
use wgc_api::{Checkpoint, Result, Target, TargetOption};

pub use coreml::{CoreMlWhisperCoreMl, CoreMlWhisperCpp};
pub use ctranslate2::CTranslate2FasterWhisper;
pub use genai::OpenVinoGenAi;
pub use ggml::GgmlWhisperCpp;
pub use gguf::GgufTranscribeCpp;
pub use migraphx::{MiGraphXAmdExample, MiGraphXWhisperMgx};
pub use mlx::MlxWhisper;
pub use openai_whisper::PyTorchOpenAiWhisper;
pub use openvino::OpenVinoWhisperCpp;
pub use optimum::OnnxOptimum;
pub use sherpa_onnx::OnnxSherpa;
pub use transformers::SafetensorsTransformers;
pub use transformers_js::OnnxTransformersJs;
pub use whisperkit::CoreMlWhisperKit;

const POOL_SILENCE: TargetOption = TargetOption::built_in("pool-silence");
/// What OpenVINO, ONNX Runtime and MIGraphX have kernels for.
const INTEGER_SCHEMES: &[Scheme] = &[Scheme::Int8, Scheme::Int4(32), Scheme::Int4(64), Scheme::Int4(128)];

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
        Box::new(GgufTranscribeCpp),
        Box::new(CTranslate2FasterWhisper),
        Box::new(MlxWhisper),
        Box::new(SafetensorsTransformers),
        Box::new(PyTorchOpenAiWhisper),
    ]
}

/// The forced language, for a runtime that has OpenAI's codes built in and finds a language's token by its place.
fn stock_code(checkpoint: &Checkpoint) -> Option<&str> {
    let code = checkpoint.prompt().language.as_deref()?;
    let by_place = || {
        let special = checkpoint.vocabulary().ok()?.special();
        stock_languages().nth(special.language(code)?.checked_sub(special.start_of_transcript + 1)?)
    };
    by_place().or(Some(code))
}

/// The tokens after `<|notimestamps|>`, which most runtimes take for timestamps.
fn after_controls(vocabulary: &Vocabulary) -> &[Token] {
    let special = vocabulary.special();
    &vocabulary.tokens()[special.no_timestamps.unwrap_or(special.start_of_transcript) + 1..]
}

/// How much speech the model takes at a time.
fn window_seconds(checkpoint: &Checkpoint) -> f64 {
    checkpoint.speech_positions() as f64 / POSITIONS_PER_SECOND as f64
}

/// The longest text that the decoder takes.
fn text_positions(checkpoint: &Checkpoint) -> usize {
    checkpoint.dimensions().decoder.map_or(0, |decoder| decoder.positions)
}

/// Has a run of the decoder take the distinct rows out of its audio, and attend to those alone.
fn attend_to_distinct_rows(builder: &mut Builder, run: &mut Decoding, repeats: RepeatedRows) -> Result<DistinctRows> {
    let distinct = repeats.take(builder, run.audio)?;
    (run.audio, run.audio_mask) = (distinct.rows, distinct.mask(builder)?);
    Ok(distinct)
}
