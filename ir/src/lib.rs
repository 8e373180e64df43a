//! The typed tensor IR of wgc.
//!
//! A [`Module`] is a list of [`Node`]s, each applying one [`Op`]. A [`Builder`] makes modules and infers every type,
//! and a [`Rewriter`] makes one module from another. Weights are [`Constant`]s: expressions over data that is read a
//! block of rows at a time, and only when somebody asks.

mod builder;
mod call;
mod constant;
mod error;
mod infer;
mod module;
mod op;
mod picture;
mod rewrite;
mod text;
mod types;
mod verify;

pub use builder::Builder;
pub use call::Call;
pub use constant::{Constant, Derivation, LANES, Leaf, LeafError, nearest, peak, round_to_f16, small_integer};
pub use error::{Error, Result, WeightFault};
pub use module::{Layout, Module, Node, Port, Role, Tap, Uses, Value};
pub use op::{Attention, Binary, Cache, CachePart, Encoding, Mask, Op, Reduction, Unary};
pub use picture::Picture;
pub use rewrite::Rewriter;
pub use text::{parse, parse_with};
pub use types::{DType, Dim, TensorType};
