//! ONNX for browsers and phones: small files that stand alone, and only ops that every build of ONNX Runtime runs fast.

use wgc_api::emit::{Emitter, Files, Onnx, Unit};
use wgc_api::ir::{self, Encoding, Module, Node, Op};
use wgc_api::{Checkpoint, Graph, Mode, Precision, Recipe, Settings, Target};

use crate::onnx;

/// A little under protobuf's limit, to leave room for the graph.
const MAX_EMBEDDED_BYTES: f64 = 2e9;
/// What a weight takes at most in any mode, on average over a large model.
pub(crate) const QUANTIZED_BYTES: f64 = 1.5;

/// Users of these runtimes expect 8 bits to compute in integers.
pub(crate) fn mode(name: &str) -> Option<Mode> {
    let mut integers = Mode::W8A8;
    integers.name = "int8";
    if name == integers.name { Some(integers) } else { Mode::named(name) }
}

/// With a mode, the matrices that it spares are stored in f16. They are widened once, as the model loads.
pub(crate) fn recipe(target: &dyn Target, checkpoint: &Checkpoint, settings: &Settings) -> Recipe {
    let mut recipe = onnx::recipe(target, checkpoint, settings);
    if settings.quantization.is_some() {
        (recipe.precision, recipe.computes_in_f32) = (settings.precision.unwrap_or(Precision::F16), true);
    }
    recipe.rounds_in_blocks = false;
    recipe
}

/// Whether a graph's weights may be too many for one file, at this many bytes each.
pub(crate) fn is_too_large(graph: &Graph, bytes_each: f64) -> bool {
    let weights = graph.module.nodes().iter().filter_map(|node| graph.module.as_constant(node.result()));
    weights.map(|weight| weight.element_count() as f64).sum::<f64>() * bytes_each > MAX_EMBEDDED_BYTES
}

/// The ONNX emitter, with more metadata.
pub(crate) struct Portable(pub Onnx, pub Vec<(String, String)>);

impl Emitter for Portable {
    /// ONNX Runtime would run `DequantizeLinear` at each step. Its expansion is computed once, as the model loads.
    fn takes(&self, module: &Module, node: &Node) -> bool {
        node.op != Op::Dequantize(Encoding::Affine) && self.0.takes(module, node)
    }

    fn emit(&self, units: &[Unit], metadata: &[(String, String)], files: &mut Files) -> ir::Result<()> {
        self.0.emit(units, &[metadata, &self.1].concat(), files)
    }
}
