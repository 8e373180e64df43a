//! Compiles Whisper checkpoints to Core ML, OpenVINO, ONNX, ggml, GGUF, CTranslate2 and MLX, and back to PyTorch.
//!
//! ```no_run
//! let checkpoint = wgc::open("whisper-small.safetensors")?;
//! let mut settings = wgc::Settings::new("small");
//! settings.quantization = Some("int8".into());
//! let compiled = wgc::compile(&checkpoint, &wgc::targets::CoreMlWhisperCpp, &settings)?;
//! compiled.write("coreml")?;
//! # Ok::<(), wgc::Error>(())
//! ```
//!
//! A [`Checkpoint`] holds lazy weights. A [`Target`] builds [`ir::Module`]s from it and picks the [`passes`] that
//! rewrite them and the [`emit::Emitter`] that lays them out as files. Weights are read only while those are written.
//!
//! The items that the manual shows keep working in later releases. The `wgc-*` crates under this one promise nothing.

#[cfg(feature = "cli")]
pub mod cli;

/// Runs compiled models on speech: to verify them, to compare them, to fit a size, and to calibrate their weights.
#[cfg(feature = "evaluate")]
pub mod evaluate {
    pub use wgc_evaluate::{
        Accuracy, Check, ClipAccuracy, Comparison, Derailment, Fault, FaultKind, GraphReport, LayerReport,
        OutputReport, Question, Reference, Row, Run, SpeechUsed, Timestamps, Transcripts, Verdict, Verification,
        VerifyOptions, WindowTranscripts, WordTimes, best_model, calibrate, check_runtime, compare, fit,
        jobs_for_modes, transcribe, verify,
    };
    pub use wgc_speech::{Clip, Error as SpeechError, Speech};
}

#[doc(inline)]
pub use wgc_api::*;
#[doc(inline)]
pub use wgc_targets as targets;

#[cfg(all(doctest, feature = "cli"))]
#[doc = include_str!("../docs/extending.md")]
struct ExtendingGuide;
