//! Symbolic lengths, as ONNX and OpenVINO both spell them.

use wgc_ir::{Dim, Module, Node, Op, Value};

/// A constant target for `Reshape`, where 0 copies the input's length and -1 takes the rest, if one can say it.
pub(crate) fn pattern(from: &[Dim], to: &[Dim]) -> Option<Vec<i64>> {
    let spell = |(axis, dim): (usize, &Dim)| match dim.fixed() {
        Some(length) => length as i64,
        None if from.get(axis) == Some(dim) => 0,
        None => -1,
    };
    let pattern: Vec<i64> = to.iter().enumerate().map(spell).collect();
    (pattern.iter().filter(|&&length| length == -1).count() <= 1).then_some(pattern)
}

/// The first input, or else the `nonzero`, that has a symbol as an axis, and that axis.
pub(crate) fn find_symbol(module: &Module, symbol: &str) -> Option<(Value, usize)> {
    let counted = module.nodes().iter().filter(|node| matches!(node.op, Op::Nonzero { .. })).map(Node::result);
    module.inputs().iter().map(|port| port.value).chain(counted).find_map(|value| {
        let axis = module.type_of(value).shape.iter().position(|dim| dim.as_symbol() == Some(symbol))?;
        Some((value, axis))
    })
}
