//! Compiles Whisper checkpoints to Core ML, OpenVINO, ONNX and ggml.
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
mod driver;
mod error;
mod graph;
mod output;
mod quantization;
mod recipe;
mod settings;
mod side_files;
pub mod suite;
mod target;
pub mod targets;
#[cfg(feature = "cli")]
mod verify;

use std::path::Path;

pub use driver::{Compiled, compile};
pub use error::{Error, Result};
pub use graph::{Graph, Signal, Signature};
pub use recipe::Recipe;
pub use settings::{Precision, Settings};
pub use target::{Group, Plan, Target};
pub use wgc_frontends::Error as InputError;
pub use wgc_whisper::Checkpoint;

/// The typed tensor IR.
pub mod ir {
    pub use wgc_interpreter::{Interpreter, Tensor};
    pub use wgc_ir::{
        Attention, Binary, Builder, Cache, CachePart, Constant, DType, Dim, Encoding, Error, Layout, Leaf, LeafError,
        Mask, Module, Node, Op, Port, Quantized, Reduction, Result, Rewriter, Scheme, Tap, TensorType, Unary, Uses,
        Value, WeightFault, parse, shape,
    };
}

/// Rewrites of the IR. A [`Recipe`] picks the built-in ones.
pub mod passes {
    pub use wgc_passes::{CacheLayout, CachePolicy, CachePorts, CacheUpdate, CleanUp, Note, Pass, expose_caches};
}

/// Turning modules into files.
pub mod emit {
    pub use wgc_emitters::{Block, Contents, CoreMl, Emitter, File, Files, Onnx, OpenVino, Unit};
}

/// What a [`Checkpoint`] is made of, and what its functions take and give.
pub mod whisper {
    pub use wgc_whisper::mel::spectrogram;
    pub use wgc_whisper::vocabulary::{Merge, SpecialTokens, Token, TokenKind, Vocabulary};
    pub use wgc_whisper::{Decoded, Decoding, Dimensions, Error, Prompt, Provenance, Stack, Task};
}

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Opens the model in a file or a folder, reading only its headers. The content decides the format, never the name.
///
/// An adapter is merged onto the base that its config names, if that is a local path.
pub fn open(path: impl AsRef<Path>) -> Result<Checkpoint> {
    let mut find_base = |named: Option<&str>| match named {
        Some(base) if Path::new(base).exists() => Ok(base.into()),
        _ => Err("its config names no local path. Use `open_adapter`".into()),
    };
    Ok(wgc_frontends::open(path.as_ref(), &mut find_base)?)
}

/// Like [`open`], but merges an adapter onto the model at `base`.
pub fn open_adapter(path: impl AsRef<Path>, base: impl AsRef<Path>) -> Result<Checkpoint> {
    Ok(wgc_frontends::open(path.as_ref(), &mut |_| Ok(base.as_ref().into()))?)
}

#[cfg(all(doctest, feature = "cli"))]
#[doc = include_str!("../docs/extending.md")]
struct ExtendingGuide;
