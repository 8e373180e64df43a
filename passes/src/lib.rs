//! The rewrites of wgc's IR. Each works on any module that has its pattern: none knows Whisper or a target.

mod cache;
mod clean_up;
mod fold;
mod half;
mod half_rate;
mod lower;
mod neural_engine;
mod pool;
mod quantize;
mod round;

use wgc_ir::{Module, Result};

pub use cache::{CacheLayout, CachePolicy, CachePorts, CacheUpdate, expose_caches};
pub use clean_up::CleanUp;
pub use fold::{FoldAttentionScale, FoldLayerNorm};
pub use half::{HalfPrecision, HalfWeights};
pub use half_rate::HalfRate;
pub use lower::Lower;
pub use neural_engine::NeuralEngineLayout;
pub use pool::{DistinctRows, PoolSilence, RepeatedRows};
pub use quantize::Quantize;
pub use round::RoundActivations;

/// A rewrite that keeps a module's inputs, outputs and taps, and its function, exactly or as nearly as it says.
pub trait Pass: Send + Sync {
    /// A short name in kebab case, for messages and for the files of `--dump-ir`.
    fn name(&self) -> &str;

    /// Returns the rewritten module, and adds to `notes` each decision that a user may wonder about.
    fn run(&self, module: &Module, notes: &mut Vec<Note>) -> Result<Module>;
}

/// What a pass decided about one part of a module, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Note {
    /// The scope of that part.
    pub scope: String,
    /// What was done, such as `not folded` or `int8`.
    pub decision: String,
    /// Why.
    pub reason: String,
}

impl Note {
    /// A note with these fields.
    pub fn new(scope: &str, decision: &str, reason: &str) -> Self {
        Self { scope: scope.into(), decision: decision.into(), reason: reason.into() }
    }
}
