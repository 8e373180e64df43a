//! Values that several states are filled from. The CPU plug-in would compute them at each step, so they are states too.

use std::collections::{HashMap, HashSet};

use wgc_ir::{Module, Op, Value};

use super::net::{Attributes, Out};
use super::translator::Translator;

/// The computed values that serve only to fill states, and whose readers do not all lead to the same one.
pub(super) fn shared_by_states(module: &Module) -> HashSet<Value> {
    let (uses, mut shared) = (module.uses(), HashSet::new());
    // For each value that only fills states, the one that it is computed with.
    let mut owners: HashMap<Value, Value> = HashMap::new();
    for node in module.nodes().iter().rev().filter(|node| node.results.len() == 1) {
        let value = node.result();
        let readers: Option<HashSet<_>> =
            uses.readers(value).iter().map(|reader| owners.get(&reader.result()).copied()).collect();
        match (&node.op, readers.filter(|_| !uses.is_exposed(value))) {
            (Op::Cache(cache), _) if cache.length.is_none() => _ = owners.insert(value, value),
            (Op::Constant(_) | Op::Dequantize(_) | Op::Cache(_), _) | (_, None) => {}
            // It gives its operand as it is, and an input is at hand anyway.
            (Op::Round { .. }, _) if module.producer(node.operands[0]).is_none() => {}
            (_, Some(readers)) if readers.len() == 1 => owners.extend(readers.into_iter().map(|owner| (value, owner))),
            (_, Some(_)) => {
                owners.insert(value, value);
                shared.insert(value);
            }
        }
    }
    shared
}

impl Translator<'_> {
    /// A state that holds `out` from the first run after each reset.
    pub(super) fn keep(&mut self, value: Value, out: Out) -> Out {
        let (id, port) = (format!("{}.{}", self.net.scope, value.index()), self.net.type_of(out));
        let (element_type, shape) = (port.element_type(), port.shape());
        let variable: Attributes =
            &[("variable_id", &id), ("variable_type", &element_type), ("variable_shape", &shape)];
        let kept = self.net.add("ReadValue", variable, &[out], port.clone());
        self.net.add("Assign", &variable[..1], &[kept], port);
        self.net.forget_constants();
        kept
    }
}
