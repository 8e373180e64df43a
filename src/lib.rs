//! Compiles Whisper checkpoints to Core ML, OpenVINO, ONNX, ggml, CTranslate2 and MLX.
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
//! What this crate exports keeps working in every later release. The `wgc-*` crates under it promise nothing.

#[cfg(feature = "cli")]
pub mod cli;

#[doc(inline)]
pub use wgc_api::*;
#[doc(inline)]
pub use wgc_targets as targets;

#[cfg(all(doctest, feature = "cli"))]
#[doc = include_str!("../docs/extending.md")]
struct ExtendingGuide;
