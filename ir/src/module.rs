use std::sync::Arc;

use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::Dfs;

use crate::{Call, Constant, Op, TensorType};

/// Names one tensor of one module: an input or the result of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value(pub(crate) u32);

impl Value {
    /// A small number that no other value of the module has, for tables of facts about values.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// One application of an op.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Node {
    /// What it computes.
    pub op: Op,
    /// What it reads, in the op's order.
    pub operands: Vec<Value>,
    /// What it defines. There is always at least one.
    pub results: Vec<Value>,
    /// The part of the model that it belongs to, such as `decoder.3.encoder_attn`.
    pub scope: Arc<str>,
    /// What that part does, if a pass needs to know.
    pub role: Option<Role>,
}

/// What passes must know of a part of a transformer, and cannot see from its ops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// It reads the model's input.
    Entry,
    /// It adds a table of positions.
    Positions,
    /// It adds a constant to the logits that rules some tokens out, for a runtime that cannot do so itself.
    Suppression,
    /// It takes the first steps of an axis: its indices count up from 0.
    Prefix,
}

impl Node {
    /// The first two parts of the scope, such as `decoder.3`.
    pub fn layer(&self) -> &str {
        self.scope.match_indices('.').nth(1).map_or(&self.scope, |(end, _)| &self.scope[..end])
    }
}

/// A named input or output of a module.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Port {
    /// The name that the consumer uses.
    pub name: String,
    /// The tensor behind it.
    pub value: Value,
}

/// How a sequence of `S` vectors of width `D` is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Layout {
    /// `[B, S, D]`
    Rows,
    /// `[B, D, 1, S]`
    ChannelsFirst,
}

/// A named intermediate that passes keep, so that two forms of a model can be compared layer by layer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Tap {
    /// The layer whose output it is.
    pub name: String,
    /// The tensor.
    pub value: Value,
    /// How the tensor is stored.
    pub layout: Layout,
}

/// A function on tensors: inputs, nodes in an order that can be run, and outputs.
///
/// Make one with a [`Builder`](crate::Builder). It prints as the text that [`parse`](crate::parse) reads.
#[derive(Clone, Debug, Default)]
pub struct Module {
    pub(crate) name: String,
    pub(crate) inputs: Vec<Port>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) outputs: Vec<Port>,
    pub(crate) taps: Vec<Tap>,
    pub(crate) types: Vec<TensorType>,
    /// For each value, the index of the node that defines it.
    pub(crate) producers: Vec<Option<usize>>,
}

impl Module {
    /// What the module is called. Emitters name its files after it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The inputs, in order.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// The nodes, each after those that it reads.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The outputs, in order.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// The taps, in the order of the layers.
    pub fn taps(&self) -> &[Tap] {
        &self.taps
    }

    /// The type of a value.
    ///
    /// # Panics
    /// May panic if the value belongs to another module, as may the methods below.
    pub fn type_of(&self, value: Value) -> &TensorType {
        &self.types[value.index()]
    }

    /// The node that defines a value, unless it is an input.
    pub fn producer(&self, value: Value) -> Option<&Node> {
        self.producers[value.index()].map(|index| &self.nodes[index])
    }

    /// The constant that a value stands for, if it is one.
    pub fn as_constant(&self, value: Value) -> Option<&Constant> {
        match &self.producer(value)?.op {
            Op::Constant(constant) => Some(constant),
            _ => None,
        }
    }

    /// The symbol that counts the rows of earlier runs, if the node is a cache that grows.
    pub fn past_of<'n>(&self, node: &'n Node) -> Option<&'n str> {
        let Call::Cache { how, rows, .. } = node.call() else { return None };
        how.past(&self.type_of(rows).shape[1])
    }

    /// One more than the largest [`Value::index`].
    pub fn value_count(&self) -> usize {
        self.types.len()
    }

    /// Who reads each value.
    pub fn uses(&self) -> Uses<'_> {
        let mut readers = vec![Vec::new(); self.types.len()];
        for node in &self.nodes {
            node.operands.iter().for_each(|operand| readers[operand.index()].push(node));
        }
        Uses { module: self, readers }
    }

    /// For each node, whether an output depends on it. The operands of a node for which `is_known` holds are not needed.
    pub fn needed_nodes(&self, is_known: impl Fn(&Node) -> bool) -> Vec<bool> {
        let root = self.nodes.len();
        let open = self.nodes.iter().enumerate().filter(|(_, node)| !is_known(node));
        let reads = open.flat_map(|(reader, node)| node.operands.iter().map(move |operand| (reader, *operand)));
        let reads = reads.chain(self.outputs.iter().map(|port| (root, port.value)));
        let edges = reads.filter_map(|(reader, value)| Some((reader, self.producers[value.index()]?)));
        let graph = DiGraph::<(), (), usize>::from_edges(edges.chain([(root, root)]));
        let mut search = Dfs::new(&graph, NodeIndex::new(root));
        while search.next(&graph).is_some() {}
        (0..root).map(|index| search.discovered.contains(index)).collect()
    }

    /// Drops the nodes that no output depends on, and their taps.
    pub(crate) fn prune(&mut self) {
        let needed = self.needed_nodes(|_| false);
        self.taps.retain(|tap| self.producers[tap.value.index()].is_none_or(|index| needed[index]));
        let mut needed = needed.into_iter();
        self.nodes.retain(|_| needed.next() == Some(true));
        self.producers.fill(None);
        for (index, node) in self.nodes.iter().enumerate() {
            node.results.iter().for_each(|result| self.producers[result.index()] = Some(index));
        }
    }
}

/// The readers of each value of a module.
pub struct Uses<'m> {
    module: &'m Module,
    readers: Vec<Vec<&'m Node>>,
}

impl<'m> Uses<'m> {
    /// The nodes that read a value, once for each time that they read it.
    pub fn readers(&self, value: Value) -> &[&'m Node] {
        &self.readers[value.index()]
    }

    /// Whether a value is an output or a tap, so that a rewrite must leave its meaning alone.
    pub fn is_exposed(&self, value: Value) -> bool {
        self.module.outputs.iter().any(|port| port.value == value)
            || self.module.taps.iter().any(|tap| tap.value == value)
    }
}
