//! The nodes that some values need, in order, and when each tensor can be let go.

use std::collections::HashMap;

use wgc_ir::{DType, Error, Module, Node, Op, Result, Value};

use crate::narrow::{self, HalfMatrix};
use crate::symbols::Symbols;
use crate::{Tensor, movement, ops};

/// Sees the results of each node that is computed, before they are rounded.
pub(crate) type Observer<'a> = dyn FnMut(&Node, &[Tensor]) + 'a;

/// A tensor for some of a module's values.
#[derive(Clone)]
pub(crate) struct Values {
    tensors: Vec<Option<Tensor>>,
    narrow: HashMap<Value, HalfMatrix>,
}

impl Values {
    pub(crate) fn new(module: &Module) -> Self {
        Self { tensors: vec![None; module.value_count()], narrow: HashMap::new() }
    }

    pub(crate) fn get(&self, value: Value) -> Option<&Tensor> {
        self.tensors[value.index()].as_ref()
    }

    pub(crate) fn set(&mut self, value: Value, tensor: Tensor) {
        self.tensors[value.index()] = Some(tensor);
    }

    /// Holds a matrix in f16, if that is exact. Only [`narrow::matrix_of`] may read it then.
    pub(crate) fn narrow(&mut self, value: Value) {
        if let Some(narrow) = self.get(value).and_then(HalfMatrix::exactly) {
            self.take(value);
            self.narrow.insert(value, narrow);
        }
    }

    fn take(&mut self, value: Value) -> Option<Tensor> {
        self.tensors[value.index()].take()
    }
}

pub(crate) struct Schedule(Vec<ScheduledNode>);

struct ScheduledNode {
    node: usize,
    /// For each operand, whether nothing reads it later. The last reader owns a tensor, so it can work in place.
    is_last_read: Vec<bool>,
}

impl Schedule {
    /// What computes `wanted` from the inputs and from the values that are known.
    pub(crate) fn new(module: &Module, wanted: &[Value], is_known: impl Fn(Value) -> bool) -> Self {
        let (mut is_read, mut steps) = (vec![false; module.value_count()], Vec::new());
        wanted.iter().for_each(|value| is_read[value.index()] = true);
        for (index, node) in module.nodes().iter().enumerate().rev() {
            if node.results.iter().any(|&result| is_read[result.index()] && !is_known(result)) {
                let first_seen = |operand: &Value| !std::mem::replace(&mut is_read[operand.index()], true);
                let mut is_last_read: Vec<bool> = node.operands.iter().rev().map(first_seen).collect();
                is_last_read.reverse();
                steps.push(ScheduledNode { node: index, is_last_read });
            }
        }
        steps.reverse();
        Self(steps)
    }

    /// `values` starts with the inputs, and with each cache's earlier table as its result. It ends with what is wanted.
    /// `known` are the weights, and any other values that are not computed again.
    pub(crate) fn run<'m>(
        &self,
        module: &'m Module,
        rounds: bool,
        symbols: &mut Symbols<'m>,
        known: [&Values; 2],
        values: &mut Values,
        observe: &mut Observer,
    ) -> Result<()> {
        for ScheduledNode { node, is_last_read } in &self.0 {
            let node = &module.nodes()[*node];
            let operand = |(&value, &is_last): (&Value, &bool)| {
                let own = if is_last { values.take(value) } else { values.get(value).cloned() };
                own.or_else(|| known.iter().find_map(|known| known.get(value)).cloned())
                    .expect("a module defines each value before it is read")
            };
            let narrow = narrow::matrix_of(node).and_then(|matrix| known[0].narrow.get_key_value(&matrix));
            let is_wide = |(value, _): &(&Value, &bool)| narrow.is_none_or(|(matrix, _)| matrix != *value);
            let operands = node.operands.iter().zip(is_last_read).filter(is_wide).map(operand).collect();
            let shape = symbols.shape(&module.type_of(node.result()).shape);
            let results = match narrow {
                Some((_, matrix)) => matrix.compute(&node.op, operands, shape),
                None => compute(&node.op, operands, shape, values.take(node.result()), symbols),
            };
            let results = results.map_err(|error| match error {
                Error::Malformed(reason) => {
                    Error::Malformed(format!("in scope {:?}, {}: {reason}", node.scope, node.op))
                }
                other => other,
            })?;
            if let Op::Nonzero { count } = &node.op {
                count.symbols().for_each(|name| symbols.define(name, results[0].values().len()));
            }
            observe(node, &results);
            for (&value, result) in node.results.iter().zip(results) {
                values.set(
                    value,
                    if rounds && !ops::is_exact(&node.op) { rounded(module, value, result) } else { result },
                );
            }
        }
        Ok(())
    }
}

fn compute(
    op: &Op,
    operands: Vec<Tensor>,
    shape: Vec<usize>,
    earlier: Option<Tensor>,
    symbols: &Symbols,
) -> Result<Vec<Tensor>> {
    match (op, &operands[..]) {
        (Op::Range { start, .. }, _) => {
            let first = symbols.length(start);
            Ok(vec![Tensor::from_fn(&shape, |index| (first + index) as f32)])
        }
        (Op::Cache(_), [rows, positions]) => {
            movement::write_rows(earlier.as_ref(), rows, positions, shape).map(|table| vec![table])
        }
        (op, _) => ops::compute(op, operands, shape),
    }
}

pub(crate) fn rounded(module: &Module, value: Value, mut tensor: Tensor) -> Tensor {
    if module.type_of(value).dtype == DType::F16 {
        tensor.update_blocks(1, wgc_ir::round_to_f16);
    }
    tensor
}
