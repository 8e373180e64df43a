//! ONNX for browsers and phones: small files that stand alone, and only ops that every build of ONNX Runtime runs fast.

use wgc_api::emit::Onnx;
use wgc_api::{Checkpoint, Contract, Graph, Mode, Precision, Recipe, Settings, Target};

use crate::onnx;

/// A little under protobuf's limit, to leave room for the graph.
const MAX_EMBEDDED_BYTES: f64 = 2e9;
/// What a weight takes at most in any mode, on average over a large model.
pub(crate) const QUANTIZED_BYTES: f64 = 1.5;

pub(crate) fn contract(name: &str) -> Contract {
    let mut contract = Contract::new(name);
    (contract.word_times, contract.rounds_in_blocks, contract.needs_integer_products) = (true, false, true);
    contract.mixture = Some(onnx::MIXTURE);
    contract
}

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
    recipe
}

/// Whether a graph's weights may be too many for one file, at this many bytes each.
pub(crate) fn is_too_large(graph: &Graph, bytes_each: f64) -> bool {
    let weights = graph.module.nodes().iter().filter_map(|node| graph.module.as_constant(node.result()));
    weights.map(|weight| weight.element_count() as f64).sum::<f64>() * bytes_each > MAX_EMBEDDED_BYTES
}

/// It puts a graph's weights inside its file, or else in one of this name.
pub(crate) fn emitter(graph: &Graph, bytes_each: f64, weights_file: &str) -> Onnx {
    if is_too_large(graph, bytes_each) { Onnx::new(weights_file) } else { Onnx::embedded() }.decoding_at_load()
}
