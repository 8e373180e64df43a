use wgc_ir::{Dim, Error, Module, Result};

use crate::Tensor;

/// The length that each symbol has in one run.
#[derive(Default)]
pub(crate) struct Symbols<'m>(Vec<(&'m str, usize)>);

impl<'m> Symbols<'m> {
    /// The symbols that the inputs' axes define.
    pub(crate) fn of_inputs(module: &'m Module, inputs: &[Tensor]) -> Result<Self> {
        if inputs.len() != module.inputs().len() {
            return Err(Error::Malformed(format!("{} takes {} inputs", module.name(), module.inputs().len())));
        }
        let declared = module.inputs().iter().map(|port| &module.type_of(port.value).shape);
        let axes = declared.zip(inputs).flat_map(|(dims, input)| dims.iter().zip(input.shape()));
        Ok(Self(axes.filter_map(|(dim, &length)| Some((dim.as_symbol()?, length))).collect()))
    }

    /// The first definition of a name holds.
    pub(crate) fn define(&mut self, name: &'m str, length: usize) {
        self.0.push((name, length));
    }

    pub(crate) fn check_inputs(&self, module: &Module, inputs: &[Tensor]) -> Result<()> {
        for (port, input) in module.inputs().iter().zip(inputs) {
            let (declared, given) = (module.type_of(port.value), input.shape());
            if self.shape(&declared.shape) != given {
                return Err(Error::Malformed(format!("input {} is {declared}, but was given {given:?}", port.name)));
            }
        }
        Ok(())
    }

    pub(crate) fn length(&self, dim: &Dim) -> usize {
        let length_of = |name| self.0.iter().find(|(known, _)| *known == name).map(|&(_, length)| length);
        dim.offset() + dim.symbols().filter_map(length_of).sum::<usize>()
    }

    pub(crate) fn shape(&self, dims: &[Dim]) -> Vec<usize> {
        dims.iter().map(|dim| self.length(dim)).collect()
    }
}
