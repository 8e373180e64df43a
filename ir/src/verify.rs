//! A module is well-formed when:
//!
//! 1. every operand is defined before it is read, and every result has the type that its op infers. The builder
//!    admits no other node, so this holds by construction;
//! 2. it has an output, and its ports and taps name values of its own;
//! 3. no two ports share a name, nor do two taps;
//! 4. each tap has the shape of its layout;
//! 5. every symbol of a range or a cache is the whole length of an input's axis, or the past of a growing cache;
//! 6. no two caches stand for the same state;
//! 7. the operands of `dequantize` are constants;
//! 8. each `nonzero` defines a symbol of its own, which other nodes get only through their operands.

use std::collections::HashSet;

use crate::error::ensure;
use crate::{Dim, Layout, Module, Node, Op, Result};

impl Module {
    /// Rules 2 and 3, which must hold before anything else looks at the module.
    pub(crate) fn verify_ports(&self) -> Result<()> {
        let ports = self.inputs.iter().chain(&self.outputs).map(|port| ("port", &port.name, port.value));
        let taps = self.taps.iter().map(|tap| ("tap", &tap.name, tap.value));
        let (mut names, mut faults) = (HashSet::new(), Vec::new());
        if self.outputs.is_empty() {
            faults.push("there is no output".into());
        }
        for (kind, name, value) in ports.chain(taps) {
            if value.index() >= self.types.len() {
                faults.push(format!("{kind} {name:?} names another module's value"));
            }
            if !names.insert((kind, name)) {
                faults.push(format!("two {kind}s are named {name:?}"));
            }
        }
        self.report(&faults)
    }

    /// Rules 4 to 8.
    pub(crate) fn verify(&self) -> Result<()> {
        let mut faults = Vec::new();
        for tap in &self.taps {
            let found = self.type_of(tap.value);
            let fits = match tap.layout {
                Layout::Rows => found.rank() == 3,
                Layout::ChannelsFirst => found.rank() == 4 && found.shape[2] == 1,
            };
            if !fits {
                faults.push(format!("tap {:?} is {found}, which is not {:?}", tap.name, tap.layout));
            }
        }
        let (bound, mut states, mut counts) = (self.bound_symbols(), HashSet::new(), HashSet::new());
        for node in &self.nodes {
            let mut fault = |what: String| faults.push(format!("in scope {:?}, {}: {what}", node.scope, node.op));
            if let Some(free) = new_lengths(node).iter().flat_map(|dim| dim.symbols()).find(|s| !bound.contains(s)) {
                fault(format!("nothing defines the symbol {free}"));
            }
            match &node.op {
                Op::Cache(cache) if !states.insert((cache.layer, cache.part, cache.length.is_some())) => {
                    fault("another cache stands for the same state".into());
                }
                Op::Dequantize(_) if node.operands.iter().any(|&part| self.as_constant(part).is_none()) => {
                    fault("an operand is not a constant".into());
                }
                Op::Nonzero { count } if count.symbols().any(|name| bound.contains(name) || !counts.insert(name)) => {
                    fault("its symbol is defined already".into());
                }
                _ => {}
            }
        }
        self.report(&faults)
    }

    fn bound_symbols(&self) -> HashSet<&str> {
        let axes = self.inputs.iter().flat_map(|port| &self.type_of(port.value).shape);
        let pasts = self.nodes.iter().filter_map(|node| self.past_of(node));
        axes.filter_map(Dim::as_symbol).chain(pasts).collect()
    }

    fn report(&self, faults: &[String]) -> Result<()> {
        ensure!(faults.is_empty(), "module {:?} is malformed: {}", self.name, faults.join("; "));
        Ok(())
    }
}

/// The lengths that a node brings in by itself, not through an operand.
fn new_lengths(node: &Node) -> Vec<&Dim> {
    match &node.op {
        Op::Range { start, length, .. } => vec![start, length],
        Op::Cache(cache) => cache.length.iter().collect(),
        _ => Vec::new(),
    }
}
