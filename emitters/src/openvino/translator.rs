//! The bookkeeping of one OpenVINO model: the port that holds each value, and shapes that are known only at run time.

use std::collections::HashMap;

use wgc_ir::{Constant, DType, Dim, Module, Op, Port, Result, Value, shape};

use super::net::{Net, Out, PortType};
use crate::names::Names;
use crate::{cannot_express, reshape};

pub(super) struct Translator<'m> {
    pub(super) module: &'m Module,
    pub(super) net: Net,
    pub(super) values: HashMap<Value, Out>,
    /// Each symbol's length, as a scalar.
    pub(super) symbols: HashMap<String, Out>,
    pub(super) attention: AttentionState,
    /// For each result of a `round` by rows, the rows between -1 and 1, and what they were divided by.
    pub(super) rounded: HashMap<Value, [Out; 2]>,
}

#[derive(Default)]
pub(super) struct AttentionState {
    /// Each cache's result, which stays `[B, H, T, D / H]`.
    pub(super) caches: HashMap<Value, Out>,
    pub(super) causal_masks: HashMap<(Value, Dim), Out>,
    pub(super) beam_indices: Option<Out>,
}

impl<'m> Translator<'m> {
    pub(super) fn new(module: &'m Module, declares_dynamic_batch: bool) -> Self {
        let mut net = Net::new(Names::new(module));
        let declare = |port: &Port| {
            let tensor = module.type_of(port.value);
            let Some(shape) = tensor.fixed_shape().filter(|shape| declares_dynamic_batch && !shape.is_empty()) else {
                return (port.value, net.parameter(&port.name, tensor.into()));
            };
            let mut declared = PortType::from(tensor);
            declared.dims[0] = None;
            let inputs = [net.parameter(&port.name, declared), net.indices(shape.iter().map(|&length| length as i64))];
            (port.value, net.add("Reshape", &[("special_zero", &false)], &inputs, tensor.into()))
        };
        let values = module.inputs().iter().map(declare).collect();
        Self {
            module,
            net,
            attention: AttentionState::default(),
            values,
            symbols: HashMap::new(),
            rounded: HashMap::new(),
        }
    }

    /// The port that holds a value. Constants and caches are given one when they are first asked for.
    pub(super) fn out(&mut self, value: Value) -> Result<Out> {
        match (self.values.get(&value), self.module.as_constant(value)) {
            (Some(&out), _) => Ok(out),
            (None, Some(constant)) => Ok(self.net.constant(constant)),
            (None, None) => self.merge_heads(self.attention.caches[&value], value),
        }
    }

    pub(super) fn scalar(&mut self, number: f32, dtype: DType) -> Out {
        self.net.constant(&Constant::scalar(number, dtype))
    }

    pub(super) fn merge_heads(&mut self, x: Out, like: Value) -> Result<Out> {
        let (rows, swapped) = (&self.module.type_of(like).shape, self.transpose(x, &[0, 2, 1, 3]));
        self.reshape(swapped, rows, rows)
    }

    pub(super) fn reshape(&mut self, x: Out, from: &[Dim], to: &[Dim]) -> Result<Out> {
        let target = match reshape::pattern(from, to) {
            Some(pattern) => self.net.indices(pattern),
            None => self.lengths(to)?,
        };
        let port = PortType { dims: to.iter().map(Dim::fixed).collect(), ..self.net.type_of(x) };
        Ok(self.net.add("Reshape", &[("special_zero", &true)], &[x, target], port))
    }

    pub(super) fn transpose(&mut self, x: Out, order: &[usize]) -> Out {
        let from = self.net.type_of(x);
        let port = PortType { dims: order.iter().map(|&axis| from.dims[axis]).collect(), ..from };
        let order = self.net.indices(order.iter().map(|&axis| axis as i64));
        self.net.add("Transpose", &[], &[x, order], port)
    }

    pub(super) fn unsqueeze(&mut self, x: Out, axis: usize) -> Out {
        let mut port = self.net.type_of(x);
        port.dims.insert(axis, Some(1));
        let axis = self.net.index(axis);
        self.net.add("Unsqueeze", &[], &[x, axis], port)
    }

    /// A length, as a scalar that is computed at run time.
    pub(super) fn length(&mut self, dim: &Dim) -> Result<Out> {
        let mut terms = dim.symbols().map(|symbol| self.symbol(symbol)).collect::<Result<Vec<_>>>()?;
        if terms.is_empty() || dim.offset() > 0 {
            terms.push(self.net.index(dim.offset()));
        }
        Ok(terms[1..]
            .iter()
            .fold(terms[0], |sum, &term| self.net.elementwise("Add", &[sum, term], self.net.type_of(sum))))
    }

    /// A shape, as a vector that is computed at run time.
    pub(super) fn lengths(&mut self, dims: &[Dim]) -> Result<Out> {
        let mut each = Vec::new();
        for dim in dims {
            each.push(match dim.fixed() {
                Some(length) => self.net.indices([length as i64]),
                None => self.length(dim).map(|scalar| self.unsqueeze(scalar, 0))?,
            });
        }
        Ok(self.net.add("Concat", &[("axis", &0)], &each, PortType::new(DType::I64, &shape![dims.len()])))
    }

    fn symbol(&mut self, name: &str) -> Result<Out> {
        if let Some(&length) = self.symbols.get(name) {
            return Ok(length);
        }
        let early = || cannot_express("OpenVINO", format_args!("a use of {name} before the cache that defines it"));
        let (input, axis) = reshape::find_symbol(self.module, name).ok_or_else(early)?;
        let (input, axis) = (self.out(input)?, self.net.index(axis));
        let length = self.net.axis_length(input, axis);
        self.symbols.insert(name.into(), length);
        Ok(length)
    }
}

pub(super) fn has_state(module: &Module) -> bool {
    module.nodes().iter().any(|node| matches!(node.op, Op::Cache(_)))
}
