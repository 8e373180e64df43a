use std::ops::{Deref, DerefMut};

use crate::error::ensure;
use crate::{Builder, Error, Module, Node, Result, Value};

/// Builds a new module from an old one, keeping a map from old values to new.
///
/// It dereferences to the [`Builder`] of the new module. For a rewrite that keeps every value's type,
/// [`Module::rewrite`] is shorter.
pub struct Rewriter<'m> {
    source: &'m Module,
    builder: Builder,
    map: Vec<Option<Value>>,
}

impl<'m> Rewriter<'m> {
    /// Starts a module with the name and inputs of `source`.
    pub fn new(source: &'m Module) -> Self {
        let mut rewriter = Self { source, builder: Builder::new(&source.name), map: vec![None; source.types.len()] };
        for port in &source.inputs {
            let value = rewriter.builder.input(&port.name, source.type_of(port.value).clone());
            rewriter.set(port.value, value);
        }
        rewriter
    }

    /// The new value that stands for an old one.
    pub fn get(&self, old: Value) -> Result<Value> {
        let new = self.map.get(old.index()).copied().flatten();
        new.ok_or_else(|| Error::Malformed(format!("in scope {:?}, a value was not carried over", self.scope)))
    }

    /// Records that `new` stands for `old`.
    pub fn set(&mut self, old: Value, new: Value) {
        self.map[old.index()] = Some(new);
    }

    /// Enters an old node's scope, and returns the new values of its operands.
    pub fn enter(&mut self, node: &Node) -> Result<Vec<Value>> {
        (self.builder.scope, self.builder.role) = (node.scope.clone(), node.role);
        node.operands.iter().map(|&operand| self.get(operand)).collect()
    }

    /// Records what stands for the results of an old node.
    pub fn set_results(&mut self, node: &Node, results: &[Value]) {
        node.results.iter().zip(results).for_each(|(&old, &new)| self.set(old, new));
    }

    /// Carries over, in order, each tap that the new module lacks so far.
    pub fn keep_taps(&mut self) -> Result<()> {
        let mut declared = std::mem::take(&mut self.builder.module.taps);
        for tap in &self.source.taps {
            match declared.iter().position(|new| new.name == tap.name) {
                Some(index) => self.builder.module.taps.push(declared.remove(index)),
                None => self.builder.tap(&tap.name, self.get(tap.value)?, tap.layout),
            }
        }
        self.builder.module.taps.append(&mut declared);
        Ok(())
    }

    /// Carries over the taps and the outputs, which come before any new ones, and finishes the module.
    pub fn finish(mut self) -> Result<Module> {
        self.keep_taps()?;
        let mut added = std::mem::take(&mut self.builder.module.outputs);
        for port in &self.source.outputs {
            self.builder.output(&port.name, self.get(port.value)?);
        }
        self.builder.module.outputs.append(&mut added);
        self.builder.finish()
    }
}

impl Deref for Rewriter<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        &self.builder
    }
}

impl DerefMut for Rewriter<'_> {
    fn deref_mut(&mut self) -> &mut Builder {
        &mut self.builder
    }
}

impl Module {
    /// Rebuilds the module node by node.
    ///
    /// `rule` gets the new module's builder, an old node and the new values of its operands. It returns what replaces
    /// the node's results, or `None` to copy the node. A replacement of another type is refused.
    pub fn rewrite(
        &self,
        mut rule: impl FnMut(&mut Builder, &Node, &[Value]) -> Result<Option<Vec<Value>>>,
    ) -> Result<Module> {
        let mut rewriter = Rewriter::new(self);
        for node in &self.nodes {
            let operands = rewriter.enter(node)?;
            let results = match rule(&mut rewriter, node, &operands)? {
                Some(results) => results,
                None => rewriter.apply_all(node.op.clone(), &operands)?,
            };
            let old_types = node.results.iter().map(|&old| self.types.get(old.index()));
            let keeps_types = old_types.eq(results.iter().map(|&new| rewriter.types.get(new.index())));
            ensure!(keeps_types, "in scope {:?}, the replacement of {} has another type", node.scope, node.op);
            rewriter.set_results(node, &results);
        }
        rewriter.finish()
    }

    /// The module with the inputs and outputs of these names after the others.
    pub fn with_ports_last(mut self, names: &[&str]) -> Module {
        [&mut self.inputs, &mut self.outputs]
            .into_iter()
            .for_each(|ports| ports.sort_by_key(|port| names.contains(&&*port.name)));
        self
    }

    /// The module without the inputs that nothing reads.
    pub fn without_unused_inputs(mut self) -> Result<Module> {
        let uses = self.uses();
        let is_used = |value| !uses.readers(value).is_empty() || uses.is_exposed(value);
        self.inputs = self.inputs.iter().filter(|port| is_used(port.value)).cloned().collect();
        self.verify()?;
        Ok(self)
    }
}
