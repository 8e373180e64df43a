//! All that wgc promises to programs and plug-ins, and nothing else. The crate `wgc` exports it.
//!
//! The built-in targets depend on this crate alone, so a plug-in can do whatever they do.

pub use wgc_driver::{
    Compiled, Error, ErrorKind, Frontend, Graph, Group, Plan, Precision, Recipe, Result, Settings, Signal, Signature,
    Target, TargetOption, assemble, compile, open, open_adapter, suite,
};
pub use wgc_frontends::Error as InputError;
pub use wgc_quantize::{Mode, Tolerance};
pub use wgc_whisper::Checkpoint;

/// The typed tensor IR.
pub mod ir {
    pub use wgc_interpreter::{Interpreter, Tensor};
    pub use wgc_ir::{
        Attention, Binary, Builder, Cache, CachePart, Call, Constant, DType, Dim, Encoding, Error, Layout, Leaf,
        LeafError, Mask, Module, Node, Op, Port, Quantized, Reduction, Result, Rewriter, Role, Tap, TensorType, Unary,
        Uses, Value, WeightFault, shape,
    };
    pub use wgc_quantize::{Compressed, Scheme, parse};
}

/// Rewrites of the IR. A [`Recipe`] picks the built-in ones.
pub mod passes {
    pub use wgc_passes::{CacheLayout, CachePolicy, CachePorts, CacheUpdate, CleanUp, Note, Pass, expose_caches};
}

/// Turning modules into files.
pub mod emit {
    pub use wgc_emitters::{
        Block, BytePairTokenizer, Contents, CoreMl, Emitter, File, Files, Ggml, GgmlStorage, Onnx, OpenVino, Unit,
    };
}

/// What a [`Checkpoint`] is made of, and what its functions take and give.
pub mod whisper {
    pub use wgc_whisper::mel::{FRAMES_PER_POSITION, filters as mel_filters, silence_beside, spectrogram};
    pub use wgc_whisper::vocabulary::{Merge, SpecialTokens, Token, TokenKind, Vocabulary};
    pub use wgc_whisper::{Decoded, Decoding, Dimensions, Error, Prompt, Provenance, Stack, Task, openai_name};
    #[doc(hidden)]
    pub use wgc_whisper::{ctranslate2_variables, mlx_name, sinusoids};
}
