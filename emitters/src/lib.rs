//! The writers of wgc. An [`Emitter`] turns modules into [`Files`]: a layout of bytes and lazy weights, with nothing
//! read or written yet. None knows Whisper or a consumer.

mod coreml;
mod files;
mod names;
mod onnx;
mod openvino;
mod reshape;

use wgc_ir::{Binary, Error, Module, Node, Op, Reduction, Result, Unary};

pub use coreml::CoreMl;
pub use files::{Block, Contents, File, Files};
pub use onnx::Onnx;
pub use openvino::{BytePairTokenizer, OpenVino};

/// Writes modules in one format.
pub trait Emitter: Send + Sync {
    /// Whether [`emit`](Self::emit) can write this node as it is. Lowering expands the others.
    ///
    /// These have no expansion: constants, `cast`, `reshape`, `transpose`, `split`, `concat`, `reflect_pad`, `gather`,
    /// the unary and binary ops, `select`, `reduce`, `softmax`, `matmul`, `conv`, `nonzero`, a symbolic `range`, and a `cache`
    /// with a length. Answer `false` for any op that you do not know.
    fn takes(&self, module: &Module, node: &Node) -> bool;

    /// Adds the files for some modules, which may share weights. The same arguments must give the same bytes.
    ///
    /// `metadata` is wgc's version and settings, for the format's free-form properties if it has any.
    fn emit(&self, units: &[Unit], metadata: &[(String, String)], files: &mut Files) -> Result<()>;
}

/// A module, and the name of its file without the format's extension.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Unit {
    /// The file's name without its extension.
    pub stem: String,
    /// What the file holds.
    pub module: Module,
}

impl Unit {
    /// A unit with these fields.
    pub fn new(stem: &str, module: Module) -> Self {
        Self { stem: stem.into(), module }
    }
}

/// The ops that every built-in emitter writes in all their forms. A new op is no emitter's until it is listed.
fn is_basic(op: &Op) -> bool {
    use Binary::{Add, Div, Equal, LessEqual, Max, Min, Mul, Sub};
    matches!(op, Op::Constant(_) | Op::Cast(_) | Op::Reshape(_) | Op::Transpose(_) | Op::ReflectPad { .. })
        || matches!(
            op,
            Op::Split { .. } | Op::Concat { .. } | Op::Gather | Op::Softmax { .. } | Op::MatMul | Op::Conv { .. }
        )
        || matches!(op, Op::Reduce { kind: Reduction::Max | Reduction::Mean, .. })
        || matches!(op, Op::Unary(Unary::Erf | Unary::Log | Unary::Sqrt))
        || matches!(op, Op::Binary(Add | Sub | Mul | Div | Max | Min | Equal | LessEqual))
}

fn cannot_express(format: &str, what: impl std::fmt::Display) -> Error {
    Error::Unsupported(format!("wgc cannot write {what} as {format}"))
}
