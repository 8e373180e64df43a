//! ONNX, in the dialect that both MIGraphX and ONNX Runtime load: IR version 8, opset 17.

mod graph;
mod ops;

use prost::Message;
use wgc_codecs::onnx::{Entry, Model, OperatorSet};
use wgc_ir::{Encoding, Module, Node, Op, Result};

use crate::{Emitter, Files, Unit, is_basic};
use graph::{GraphWriter, Weights};

const IR_VERSION: i64 = 8;
const OPSET: i64 = 17;
/// The domain of `MatMulNBits`.
const MICROSOFT: &str = "com.microsoft";

/// Writes `STEM.onnx` for each module, and one file of weights that they share.
pub struct Onnx {
    weights_file: String,
}

impl Onnx {
    /// An emitter whose external weights go to a file of this name.
    pub fn new(weights_file: &str) -> Self {
        Self { weights_file: weights_file.into() }
    }
}

impl Emitter for Onnx {
    fn takes(&self, module: &Module, node: &Node) -> bool {
        match node.op {
            Op::LayerNorm { axis, .. } => axis + 1 == module.type_of(node.result()).rank(),
            Op::Dequantize(Encoding::Affine | Encoding::Grouped) => true,
            Op::Range { .. } | Op::Scatter { .. } | Op::Select | Op::Linear => true,
            ref op => is_basic(op),
        }
    }

    fn emit(&self, units: &[Unit], metadata: &[(String, String)], files: &mut Files) -> Result<()> {
        let mut weights = Weights::new(&self.weights_file);
        for unit in units {
            let graph = GraphWriter::new(&unit.module, &mut weights).write()?;
            let mut opset_import = vec![OperatorSet { domain: String::new(), version: OPSET }];
            if graph.node.iter().any(|node| node.domain == MICROSOFT) {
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
            files.add(&format!("{}.onnx", unit.stem), model.encode_to_vec());
        }
        files.add(&self.weights_file, weights.contents);
        Ok(())
    }
}
