//! ONNX, in the dialect that both MIGraphX and ONNX Runtime load: IR version 8, opset 17.

mod graph;
mod merged;
mod ops;
mod quantized;
mod weights;

use prost::Message;
use wgc_codecs::onnx::{Entry, Graph, ModelProto, OperatorSet};
use wgc_ir::{Encoding, Module, Node, Op, Result};

use crate::{Emitter, Files, Unit, cannot_express, is_basic};
use graph::GraphWriter;
use quantized::Coded;
use weights::Weights;

const IR_VERSION: i64 = 8;
const OPSET: i64 = 17;
/// The domain of ONNX Runtime's own ops.
const MICROSOFT: &str = "com.microsoft";

/// Writes `STEM.onnx` for each module.
pub struct Onnx {
    weights_file: Option<String>,
    merged: Option<Merged>,
    decodes_at_load: bool,
    metadata: Vec<(String, String)>,
}

/// A model that holds two modules.
struct Merged {
    stem: String,
    /// The input that picks one.
    switch: String,
    is_alone: bool,
}

impl Onnx {
    /// An emitter whose modules share their external weights, in a file of this name beside them.
    pub fn new(weights_file: &str) -> Self {
        Self { weights_file: Some(weights_file.into()), ..Self::embedded() }
    }

    /// An emitter that puts the weights inside each model's file, which cannot be larger than 2 GB.
    pub fn embedded() -> Self {
        Self { weights_file: None, merged: None, decodes_at_load: false, metadata: Vec::new() }
    }

    /// Adds these entries to each model's metadata.
    pub fn with_metadata(self, metadata: Vec<(String, String)>) -> Self {
        Self { metadata, ..self }
    }

    /// Leaves `DequantizeLinear` out, which ONNX Runtime would run at each call. It computes the expansion once, as it loads.
    pub fn decoding_at_load(self) -> Self {
        Self { decodes_at_load: true, ..self }
    }

    /// Given two modules, also writes `STEM.onnx`: it runs the first if its input `switch` is false, and else the second.
    ///
    /// It has the ports of both. An output that the running module lacks is empty.
    pub fn merged(self, stem: &str, switch: &str) -> Self {
        Self { merged: Some(Merged { stem: stem.into(), switch: switch.into(), is_alone: false }), ..self }
    }

    /// Like [`merged`](Self::merged), but the two modules get no files of their own.
    pub fn only_merged(self, stem: &str, switch: &str) -> Self {
        Self { merged: Some(Merged { stem: stem.into(), switch: switch.into(), is_alone: true }), ..self }
    }
}

impl Emitter for Onnx {
    fn takes(&self, module: &Module, node: &Node) -> bool {
        match node.op {
            Op::LayerNorm { axis, .. } => axis + 1 == module.type_of(node.result()).rank(),
            Op::Dequantize(Encoding::Affine) => !self.decodes_at_load || Coded::of(module, node.result()).is_some(),
            Op::Dequantize(Encoding::Grouped) => true,
            Op::Range { .. } | Op::Nonzero { .. } | Op::Scatter { .. } | Op::Take { .. } => true,
            Op::Select | Op::Linear | Op::Round { .. } => true,
            ref op => is_basic(op),
        }
    }

    fn emit(&self, units: &[Unit], metadata: &[(String, String)], files: &mut Files) -> Result<()> {
        let (mut weights, mut models) = (Weights::new(self.weights_file.as_deref().unwrap_or_default()), Vec::new());
        for unit in units {
            models.push((&unit.stem, GraphWriter::new(&unit.module, &mut weights).write()?));
        }
        if let Some(Merged { stem, switch, is_alone }) = &self.merged {
            let [(_, first), (_, second)] = &models[..] else {
                return Err(cannot_express("ONNX", "other than two modules in one model"));
            };
            let both = merged::either(stem, switch, [first.clone(), second.clone()]);
            models.retain(|_| !is_alone);
            models.push((stem, both));
        }
        for (stem, graph) in models {
            let model = model(graph, &[metadata, &self.metadata].concat());
            let contents =
                if self.weights_file.is_some() { model.encode_to_vec().into() } else { weights.embed(model)? };
            files.add(&format!("{stem}.onnx"), contents);
        }
        if let Some(file) = &self.weights_file {
            files.add(file, weights.contents);
        }
        Ok(())
    }
}

fn model(graph: Graph, metadata: &[(String, String)]) -> ModelProto {
    let mut opset_import = vec![OperatorSet { domain: String::new(), version: OPSET }];
    if needs_onnx_runtime(&graph) {
        opset_import.push(OperatorSet { domain: MICROSOFT.into(), version: 1 });
    }
    ModelProto {
        ir_version: IR_VERSION,
        producer_name: "wgc".into(),
        producer_version: env!("CARGO_PKG_VERSION").into(),
        graph: Some(graph),
        opset_import,
        metadata_props: metadata.iter().cloned().map(|(key, value)| Entry { key, value }).collect(),
    }
}

fn needs_onnx_runtime(graph: &Graph) -> bool {
    let mut branches = graph.node.iter().flat_map(|node| &node.attribute).filter_map(|each| each.g.as_deref());
    graph.node.iter().any(|node| node.domain == MICROSOFT) || branches.any(needs_onnx_runtime)
}
