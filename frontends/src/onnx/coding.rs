//! How ONNX Runtime's quantizers store a weight.

use std::collections::HashMap;

use wgc_codecs::onnx::Node;

/// How a tensor of codes is decoded.
#[derive(Clone)]
pub(super) struct Coding {
    pub(super) scales: String,
    /// Empty if there are none.
    pub(super) zero_points: String,
    pub(super) layout: Layout,
}

#[derive(Clone, Copy)]
pub(super) enum Layout {
    /// A code is a byte. There is one scale, or one for each step of this axis.
    Channels(Option<usize>),
    /// `MatMulNBits`, whose matrix has this shape.
    Blocks { shape: [usize; 2], bits: usize },
}

/// The float nodes, which replace those with the same outputs, and the coding of each tensor of codes.
#[derive(Default)]
pub(super) struct Unquantized {
    pub(super) nodes: Vec<Node>,
    pub(super) codings: HashMap<String, Coding>,
}
