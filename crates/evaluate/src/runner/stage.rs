//! One graph, ready to run, and the largest values that it has computed so far.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use wgc_driver::{Graph, Result, Signal};
use wgc_interpreter::{Options, Program, Session, Tensor};
use wgc_ir::{DType, Module, Node, Op, Port, Value};

use crate::runner::trace::{Span, Trace, in_rows};

/// An encoder with more weights than this reads them again for each window. That is little beside its arithmetic.
const MAX_KEPT_ENCODER_WEIGHTS: usize = 120_000_000;

pub(crate) const F16_MAX: f32 = 65504.0;
/// On the Neural Engine a product overflows from 32768. On M1 and M2, a slice of the last axis that does not start at 0
/// is scaled by 16 on its way. Both figures are from the repository sbryngelson/ane-guide.
const NEURAL_ENGINE_PRODUCT: f32 = 32752.0;
const NEURAL_ENGINE_SLICE: f32 = F16_MAX / 16.0;

pub(crate) struct Stage {
    program: Arc<Program>,
    signals: HashMap<String, Signal>,
    /// For each watched value of a graph that ships, the bits of its largest magnitude.
    peaks: Vec<Option<AtomicU32>>,
    /// The f32 values that the consumer rounds to f16 before it multiplies by them.
    f16_operands: HashSet<Value>,
    purpose: Purpose,
}

/// Why a graph is run.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// It is what the consumer gets, so it is rounded to its types and watched.
    Shipped,
    /// The same, for a consumer that computes all of it in f16.
    ShippedInF16,
    /// The same, for a consumer that rounds the operands of each product to f16.
    ShippedWithF16Operands,
    /// The same, for Apple's Neural Engine.
    ShippedToNeuralEngine,
    /// It stands for something else, in f32.
    Plain,
}

impl Stage {
    /// `module` is `graph`'s, after any passes.
    pub(crate) fn new(graph: &Graph, module: &Module, purpose: Purpose, is_run_often: bool) -> Result<Self> {
        let signals = graph.signals.clone();
        let is_steady = |port: &&Port| matches!(signals.get(&port.name), Some(Signal::Audio(_) | Signal::OutputOf(_)));
        let decodes = signals.values().any(|signal| *signal == Signal::Logits);
        let weights = graph.module.nodes().iter().filter_map(|node| graph.module.as_constant(node.result()));
        let is_small = weights.map(|weight| weight.element_count()).sum::<usize>() <= MAX_KEPT_ENCODER_WEIGHTS;
        let options = Options {
            rounds: purpose != Purpose::Plain,
            keeps_weights: is_run_often && (decodes || is_small),
            steady_inputs: module.inputs().iter().filter(is_steady).map(|port| port.value).collect(),
        };
        let mut peaks = Vec::new();
        if purpose != Purpose::Plain {
            peaks.resize_with(module.value_count(), || None);
            watched(module, &signals).into_iter().for_each(|value| peaks[value.index()] = Some(AtomicU32::new(0)));
        }
        let is_product =
            |node: &&Node| matches!(node.op, Op::Linear | Op::Conv { .. } | Op::Attention(_) | Op::Cache(_));
        let products = module.nodes().iter().filter(is_product).filter(|_| purpose == Purpose::ShippedWithF16Operands);
        let f16_operands = products.flat_map(|node| node.operands.clone()).collect();
        Ok(Self { program: Arc::new(Program::new(module.clone(), &options)?), signals, peaks, f16_operands, purpose })
    }

    pub(crate) fn module(&self) -> &Module {
        self.program.module()
    }

    pub(crate) fn signal(&self, port: &Port) -> Option<&Signal> {
        self.signals.get(&port.name)
    }

    pub(crate) fn is_shipped(&self) -> bool {
        !self.peaks.is_empty()
    }

    /// The largest magnitude that a node has given, if it is watched.
    pub(crate) fn peak(&self, node: &Node) -> Option<f32> {
        Some(f32::from_bits(self.peaks.get(node.result().index())?.as_ref()?.load(Ordering::Relaxed)))
    }

    /// The largest magnitude that a node can give, if the consumer holds its result in f16.
    pub(crate) fn limit(&self, node: &Node) -> Option<f32> {
        let is_f16 =
            self.module().type_of(node.result()).dtype == DType::F16 || self.f16_operands.contains(&node.result());
        is_f16.then(|| match node.op {
            _ if self.purpose != Purpose::ShippedToNeuralEngine => F16_MAX,
            Op::Conv { .. } | Op::Einsum | Op::Linear | Op::MatMul => NEURAL_ENGINE_PRODUCT,
            _ if splits_last_axis(self.module(), node) => NEURAL_ENGINE_SLICE,
            _ => F16_MAX,
        })
    }

    pub(crate) fn session(&self) -> Session {
        Session::new(self.program.clone())
    }

    /// Each output with its port. Taps and outputs go into the trace, if there is one.
    pub(crate) fn run(
        &self,
        session: &mut Session,
        inputs: Vec<Tensor>,
        mut trace: Option<(&mut Trace, Span)>,
    ) -> Result<Vec<(&Port, Tensor)>> {
        let module = self.module();
        let outputs = session.run(inputs, &mut |node, results| {
            if let Some(Some(peak)) = self.peaks.get(node.result().index()) {
                let magnitude = results.iter().map(Tensor::peak).fold(0.0, f32::max);
                peak.fetch_max(magnitude.to_bits(), Ordering::Relaxed);
            }
            let Some((trace, span)) = &mut trace else { return };
            for tap in module.taps() {
                if let Some(index) = node.results.iter().position(|&result| result == tap.value) {
                    trace.record(&tap.name, &in_rows(&results[index], tap.layout), span);
                }
            }
        })?;
        let outputs: Vec<_> = module.outputs().iter().zip(outputs).collect();
        if let Some((trace, span)) = trace {
            for (port, output) in &outputs {
                self.signal(port).into_iter().for_each(|signal| trace.record_output(signal, output, &span));
            }
        }
        Ok(outputs)
    }
}

fn splits_last_axis(module: &Module, node: &Node) -> bool {
    matches!(node.op, Op::Split { axis, .. } if axis + 1 == module.type_of(node.result()).shape.len())
}

/// The floats that could overflow: those that are computed from weights or audio, and not from masks alone.
fn watched(module: &Module, signals: &HashMap<String, Signal>) -> Vec<Value> {
    let carries_activations = |port: &&Port| {
        !matches!(signals.get(&port.name), None | Some(Signal::Tokens | Signal::Positions | Signal::Slots { .. }))
    };
    let mut activations: HashSet<Value> =
        module.inputs().iter().filter(carries_activations).map(|port| port.value).collect();
    let (uses, mut watched) = (module.uses(), Vec::new());
    for node in module.nodes() {
        let is_weight = matches!(&node.op, Op::Constant(constant) if constant.origin().is_some());
        let active = node.operands.iter().filter(|operand| activations.contains(operand)).count();
        if active == 0 && !is_weight {
            continue;
        }
        activations.extend(&node.results);
        let only_moves = matches!(
            node.op,
            Op::Constant(_)
                | Op::Dequantize(_)
                | Op::Reshape(_)
                | Op::Transpose(_)
                | Op::Split { .. }
                | Op::Concat { .. }
        );
        // Masked scores are as large as the mask, which says nothing of the model.
        let is_masked = active < node.operands.len()
            && uses.readers(node.result()).iter().any(|reader| matches!(reader.op, Op::Softmax { .. }));
        if (!only_moves || splits_last_axis(module, node))
            && !is_masked
            && module.type_of(node.result()).dtype.is_float()
        {
            watched.push(node.result());
        }
    }
    watched
}
