use std::collections::HashMap;

use wgc_ir::Module;

/// Hands out names that are unique within one module's file.
pub(crate) struct Names {
    /// How often each name has been asked for.
    counts: HashMap<String, usize>,
}

impl Names {
    /// Starts with the names of the module's ports taken.
    pub(crate) fn new(module: &Module) -> Self {
        Self { counts: module.inputs().iter().chain(module.outputs()).map(|port| (port.name.clone(), 1)).collect() }
    }

    /// `wanted`, with a number added if it is taken.
    pub(crate) fn fresh(&mut self, wanted: String) -> String {
        let count = self.counts.entry(wanted.clone()).or_default();
        *count += 1;
        match *count - 1 {
            0 => wanted,
            earlier => self.fresh(format!("{wanted}_{earlier}")),
        }
    }
}
