//! One graph, ready to run, and the largest values that it has computed so far.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use wgc_driver::{Graph, Result, Signal};
use wgc_interpreter::{Options, Program, Session, Tensor};
use wgc_ir::{Mask, Module, Node, Op, Port, Value};

use crate::trace::{Span, Trace, in_rows};

/// An encoder with more weights than this reads them again for each window. That is little beside its arithmetic.
const MAX_KEPT_ENCODER_WEIGHTS: usize = 120_000_000;

pub(crate) struct Stage {
    program: Arc<Program>,
    signals: HashMap<String, Signal>,
    /// For each watched value of a graph that ships, the bits of its largest magnitude.
    peaks: Vec<Option<AtomicU32>>,
}

/// Why a graph is run.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// It is what the consumer gets, so it is rounded to its types and watched.
    Shipped,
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
            rounds: purpose == Purpose::Shipped,
            keeps_weights: is_run_often && (decodes || is_small),
            steady_inputs: module.inputs().iter().filter(is_steady).map(|port| port.value).collect(),
        };
        let mut peaks = Vec::new();
        if purpose == Purpose::Shipped {
            peaks.resize_with(module.value_count(), || None);
            watched(module, &signals)?.for_each(|value| peaks[value.index()] = Some(AtomicU32::new(0)));
        }
        Ok(Self { program: Arc::new(Program::new(module.clone(), &options)?), signals, peaks })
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

/// The floats that could overflow. The -10000 of masks, and of the scores that they are added to, says nothing of that.
fn watched<'m>(module: &'m Module, signals: &HashMap<String, Signal>) -> Result<impl Iterator<Item = Value> + use<'m>> {
    let is_mask = |port: &&Port| {
        matches!(
            signals.get(&port.name),
            Some(&(Signal::FirstThen(_, Mask::HIDDEN) | Signal::Slots { after: Mask::HIDDEN, .. }))
        )
    };
    let mut masked: HashSet<Value> = module.inputs().iter().filter(is_mask).map(|port| port.value).collect();
    for node in module.nodes() {
        let carries_mask = match &node.op {
            Op::Constant(constant) => constant.shape().is_empty() && constant.to_vec()? == [Mask::HIDDEN],
            Op::Softmax { .. } | Op::Attention(_) => false,
            _ => node.operands.iter().any(|operand| masked.contains(operand)),
        };
        masked.extend(node.results.iter().filter(|_| carries_mask));
    }
    let only_moves = |node: &&Node| {
        matches!(
            node.op,
            Op::Constant(_)
                | Op::Dequantize(_)
                | Op::Reshape(_)
                | Op::Transpose(_)
                | Op::Split { .. }
                | Op::Concat { .. }
        )
    };
    let results = module.nodes().iter().filter(move |node| !only_moves(node)).map(Node::result);
    Ok(results.filter(move |&value| module.type_of(value).dtype.is_float() && !masked.contains(&value)))
}
