//! An ONNX graph, indexed for walking from its output back to its inputs. A value is its name.

use std::cell::Cell;
use std::collections::HashMap;

use wgc_codecs::onnx::{self, Attribute, Node, Tensor, ValueInfo, data_type};

use super::coding::{Coding, Unquantized};
use super::store::Store;
use crate::error::Error;

/// A graph may have cycles, so walking it gets a budget. large-v3's decoder takes about 100,000 steps.
const MAX_STEPS: usize = 2_000_000;
const FLOATS: [i32; 4] = [data_type::FLOAT, data_type::FLOAT16, data_type::BFLOAT16, data_type::DOUBLE];

/// Why a file gives no half of a model.
pub(super) enum Fault {
    /// It is a step of cached decoding, which takes as inputs what only other files' weights can compute.
    Cached,
    Refused(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

pub(super) type MatchResult<T> = Result<T, Fault>;

pub(super) struct Graph<'a> {
    pub(super) store: Store<'a>,
    pub(super) output: &'a str,
    pub(super) second_output: &'a str,
    inputs: HashMap<&'a str, &'a ValueInfo>,
    producers: HashMap<&'a str, &'a Node>,
    tensors: HashMap<&'a str, &'a Tensor>,
    codings: HashMap<&'a str, &'a Coding>,
    steps: Cell<usize>,
}

impl<'a> Graph<'a> {
    pub(super) fn new(store: Store<'a>, main: &'a onnx::Graph) -> Self {
        let inputs = main.input.iter().map(|input| (input.name.as_str(), input)).collect();
        let (producers, tensors, codings, steps) = Default::default();
        let mut graph = Self { store, output: "", second_output: "", inputs, producers, tensors, codings, steps };
        graph.add(main);
        // A merged decoder is one `If`, and only its branch without a cache uses every weight.
        let merged = graph.producer(graph.skip(graph.output, Node::is_copy)).filter(|node| node.is("If"));
        if let Some(branch) = merged.and_then(|node| node.attribute("else_branch")?.g.as_deref()) {
            graph.add(branch);
        }
        graph
    }

    fn add(&mut self, graph: &'a onnx::Graph) {
        [self.output, self.second_output] =
            [0, 1].map(|index| graph.output.get(index).map_or("", |output| &output.name));
        self.tensors.extend(graph.initializer.iter().map(|tensor| (tensor.name.as_str(), tensor)));
        for node in &graph.node {
            let literal = node.attribute("value").and_then(|value| value.t.as_deref()).filter(|_| node.is("Constant"));
            for output in node.output.iter().filter(|name| !name.is_empty()) {
                match literal {
                    Some(tensor) => drop(self.tensors.insert(output, tensor)),
                    None => drop(self.producers.insert(output, node)),
                }
            }
        }
    }

    /// From here on, the graph is walked as if it had never been quantized.
    pub(super) fn adopt(&mut self, plain: &'a Unquantized) {
        self.producers
            .extend(plain.nodes.iter().flat_map(|node| node.output.iter().map(move |output| (output.as_str(), node))));
        self.codings = plain.codings.iter().map(|(name, coding)| (name.as_str(), coding)).collect();
    }

    pub(super) fn coding(&self, tensor: &str) -> Option<&'a Coding> {
        self.codings.get(tensor).copied()
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = &'a Node> {
        self.producers.values().copied()
    }

    pub(super) fn tensors(&self) -> impl Iterator<Item = &'a Tensor> {
        self.tensors.values().copied()
    }

    /// Spends some of the budget, and tells whether there was enough.
    pub(super) fn spend(&self, steps: usize) -> bool {
        self.steps.set(self.steps.get().saturating_add(steps));
        self.steps.get() <= MAX_STEPS
    }

    pub(super) fn producer(&self, value: &str) -> Option<&'a Node> {
        let node = *self.producers.get(value)?;
        // Long names and long lists take longer to search.
        self.spend(1 + value.len() / 256 + (node.input.len() + node.attribute.len()) / 8).then_some(node)
    }

    pub(super) fn tensor(&self, value: &str) -> Option<&'a Tensor> {
        self.tensors.get(value).copied()
    }

    /// The graph's input of this name. Old exporters list the initializers as inputs too.
    pub(super) fn input(&self, value: &str) -> Option<&'a ValueInfo> {
        self.inputs.get(value).copied().filter(|_| self.tensor(value).is_none())
    }

    /// Goes back from `value` over the nodes that `passes`, through the first input of each.
    pub(super) fn skip(&self, mut value: &'a str, passes: impl Fn(&'a Node) -> bool) -> &'a str {
        while let Some(node) = self.producer(value).filter(|node| passes(node)) {
            value = node.operand(0);
        }
        value
    }

    /// The same numbers, before any renaming, reshaping or change of float type.
    pub(super) fn source(&self, value: &'a str) -> &'a str {
        self.skip(value, |node| node.is_layout() || self.is_overflow_guard(node))
    }

    /// The node behind `value`, if it is of this type.
    pub(super) fn made_by(&self, value: &'a str, op_type: &str) -> Option<&'a Node> {
        self.producer(self.source(value)).filter(|node| node.is(op_type))
    }

    /// transformers clamps an f16 encoder's stream to just under the largest f16.
    fn is_overflow_guard(&self, node: &'a Node) -> bool {
        let bound = |index| self.number(node.operand(index));
        node.is("Clip") && bound(1).is_some_and(|low| low < -6e4) && bound(2).is_some_and(|high| high > 6e4)
    }

    /// The refusal of a graph that has something else where Whisper has `expected`.
    pub(super) fn unexpected(&self, value: &str, expected: &str) -> Fault {
        let found = match self.producers.get(value) {
            _ if !self.spend(0) => "a cycle, or more nodes than wgc follows".into(),
            Some(node) => format!("the {} node that makes {value}", node.op_type),
            None => format!("the value {value}"),
        };
        self.refuse(format!("has {found} where Whisper has {expected}, so its weights cannot be accounted for"))
    }

    pub(super) fn refuse(&self, what: impl std::fmt::Display) -> Fault {
        self.store
            .file
            .unsupported(format!("{what}. Give a plain export, or the checkpoint that it was made from"))
            .into()
    }
}

pub(super) trait NodeExt {
    fn is(&self, op_type: &str) -> bool;
    /// An absent input has the empty name, as ONNX's optional ones do.
    fn operand(&self, index: usize) -> &str;
    fn attribute(&self, name: &str) -> Option<&Attribute>;

    fn integer(&self, name: &str, default: i64) -> i64 {
        self.attribute(name).map_or(default, |attribute| attribute.i.unwrap_or(0))
    }

    fn float(&self, name: &str, default: f32) -> f32 {
        self.attribute(name).map_or(default, |attribute| attribute.f.unwrap_or(0.0))
    }

    fn integers(&self, name: &str) -> &[i64] {
        self.attribute(name).map_or(&[], |attribute| &attribute.ints)
    }

    /// The first two inputs, both ways round.
    fn either_order(&self) -> [[&str; 2]; 2] {
        [[self.operand(0), self.operand(1)], [self.operand(1), self.operand(0)]]
    }

    fn is_any(&self, op_types: &[&str]) -> bool {
        op_types.iter().any(|op_type| self.is(op_type))
    }

    /// Whether it gives its input back, perhaps as another type of float.
    fn is_copy(&self) -> bool {
        self.is_any(&["Identity", "CastLike"]) || self.is("Cast") && is_float(self.integer("to", 0) as i32)
    }

    /// Whether it only arranges its input's numbers.
    fn is_layout(&self) -> bool {
        self.is_copy() || self.is_any(&["Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten"])
    }
}

impl NodeExt for Node {
    fn is(&self, op_type: &str) -> bool {
        self.op_type == op_type && (self.domain.is_empty() || self.domain == "ai.onnx")
    }

    fn operand(&self, index: usize) -> &str {
        self.input.get(index).map_or("", String::as_str)
    }

    fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attribute.iter().find(|attribute| attribute.name == name)
    }
}

pub(super) fn is_float(data_type: i32) -> bool {
    FLOATS.contains(&data_type)
}
