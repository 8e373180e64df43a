//! What wgc offers to programs that compile, and to plug-ins. The crate `wgc` exports it.
//!
//! The built-in targets use no other part of wgc than this and the file formats, so a plug-in can do whatever they do.

pub use wgc_driver::output::{Delivery, FolderComparison};
pub use wgc_driver::{
    Arithmetic, ByteSize, Calibration, Compiled, Contract, Emitted, Error, ErrorKind, Form, Frontend, Graph, Group,
    HalfRate, Job, Mixture, Padding, PassStep, Plan, Planned, Precision, Progress, Recipe, Request, Result, Settings,
    SideFiles, Signal, Signature, SizeFit, Target, TargetOption, WeightPlan, Window, assemble, compile, open,
    open_adapter, plan_all, suite,
};
pub use wgc_frontends::Error as InputError;
pub use wgc_quantize::{Mode, Storage, Tolerance};
pub use wgc_whisper::Checkpoint;

/// The typed tensor IR.
pub mod ir {
    pub use wgc_interpreter::{Interpreter, Tensor};
    pub use wgc_ir::{
        Attention, Binary, Builder, Cache, CachePart, Call, Constant, DType, Dim, Encoding, Error, Layout, Leaf,
        LeafError, Mask, Module, Node, Op, Port, Reduction, Result, Rewriter, Role, Tap, TensorType, Unary, Uses,
        Value, WeightFault, shape,
    };
    pub use wgc_quantize::{Compressed, Scheme, parse};
}

/// Rewrites of the IR. A [`Recipe`] picks the built-in ones.
pub mod passes {
    pub use wgc_passes::{
        CacheLayout, CachePolicy, CachePorts, CacheUpdate, CleanUp, DistinctRows, Note, Pass, RepeatedRows,
    };
}

/// How a consumer is run: what `wgc compile` prints, and `wgc verify --run` executes.
pub mod program {
    pub use wgc_driver::{Argument, Command, Companion, LoadTime, Program, Script, ScriptLanguage};
}

/// Turning modules into files.
pub mod emit {
    pub use wgc_emitters::{Block, BytePairTokenizer, Contents, CoreMl, Emitter, File, Files, Onnx, OpenVino, Unit};
}

/// What a [`Checkpoint`] is made of, and what its functions take and give.
pub mod whisper {
    pub use wgc_whisper::mel::{
        FRAMES_PER_POSITION, FULL_WINDOW, HOP, POSITIONS_PER_SECOND, SAMPLE_RATE, WINDOW, silence_beside, spectrogram,
    };
    pub use wgc_whisper::vocabulary::{Merge, SpecialTokens, Token, TokenKind, Vocabulary};
    pub use wgc_whisper::{
        AttentionKind, Decoded, Decoding, Dimensions, Error, Half, Part, Prompt, Provenance, Stack, Task, WeightId,
        sinusoids, stock_languages,
    };
}
