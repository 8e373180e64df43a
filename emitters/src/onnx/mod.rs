//! ONNX, in the dialect that both MIGraphX and ONNX Runtime load: IR version 8, opset 17.

mod graph;
mod merged;
mod ops;
mod quantized;

use prost::Message;
use wgc_codecs::onnx::{Entry, Graph, Model, OperatorSet};
use wgc_ir::{Encoding, Module, Node, Op, Result};

use crate::{Emitter, Files, Unit, cannot_express, is_basic};
use graph::{GraphWriter, Weights};

const IR_VERSION: i64 = 8;
const OPSET: i64 = 17;
/// The domain of ONNX Runtime's own ops.
const MICROSOFT: &str = "com.microsoft";

/// Writes `STEM.onnx` for each module, and one file of weights that they share.
pub struct Onnx {
    weights_file: String,
    /// The stem of the model that holds two modules, and the input that picks one.
    merged: Option<(String, String)>,
}

impl Onnx {
    /// An emitter whose external weights go to a file of this name.
    pub fn new(weights_file: &str) -> Self {
        Self { weights_file: weights_file.into(), merged: None }
    }

    /// Given two modules, also writes `STEM.onnx`: it runs the first if its input `switch` is false, and else the second.
    ///
    /// It has the ports of both. An output that the running module lacks is empty.
    pub fn merged(self, stem: &str, switch: &str) -> Self {
        Self { merged: Some((stem.into(), switch.into())), ..self }
    }
}

impl Emitter for Onnx {
    fn takes(&self, module: &Module, node: &Node) -> bool {
        match node.op {
            Op::LayerNorm { axis, .. } => axis + 1 == module.type_of(node.result()).rank(),
            Op::Dequantize(Encoding::Affine | Encoding::Grouped) => true,
            Op::Range { .. } | Op::Nonzero { .. } | Op::Scatter { .. } | Op::Take { .. } => true,
            Op::Select | Op::Linear | Op::Round { .. } => true,
            ref op => is_basic(op),
        }
    }

    fn emit(&self, units: &[Unit], metadata: &[(String, String)], files: &mut Files) -> Result<()> {
        let mut weights = Weights::new(&self.weights_file);
        let graphs = units.iter().map(|unit| GraphWriter::new(&unit.module, &mut weights).write());
        let graphs = graphs.collect::<Result<Vec<_>>>()?;
        for (unit, graph) in units.iter().zip(&graphs) {
            files.add(&format!("{}.onnx", unit.stem), model(graph.clone(), metadata));
        }
        if let Some((stem, switch)) = &self.merged {
            let both = graphs.try_into().map_err(|_| cannot_express("ONNX", "other than two modules in one model"))?;
            files.add(&format!("{stem}.onnx"), model(merged::either(stem, switch, both), metadata));
        }
        files.add(&self.weights_file, weights.contents);
        Ok(())
    }
}

fn model(graph: Graph, metadata: &[(String, String)]) -> Vec<u8> {
    let mut opset_import = vec![OperatorSet { domain: String::new(), version: OPSET }];
    if needs_onnx_runtime(&graph) {
        opset_import.push(OperatorSet { domain: MICROSOFT.into(), version: 1 });
    }
    let model = Model {
        ir_version: IR_VERSION,
        producer_name: "wgc".into(),
        producer_version: env!("CARGO_PKG_VERSION").into(),
        graph: Some(graph),
        opset_import,
        metadata_props: metadata.iter().cloned().map(|(key, value)| Entry { key, value }).collect(),
    };
    model.encode_to_vec()
}

fn needs_onnx_runtime(graph: &Graph) -> bool {
    let mut branches = graph.node.iter().flat_map(|node| &node.attribute).filter_map(|each| each.g.as_deref());
    graph.node.iter().any(|node| node.domain == MICROSOFT) || branches.any(needs_onnx_runtime)
}
