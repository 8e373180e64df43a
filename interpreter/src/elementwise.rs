//! Ops that broadcast their operands.

use wgc_ir::Binary;

use crate::Tensor;
use crate::movement::{strided_copy, strides};

pub(crate) fn binary(kind: Binary, a: Tensor, b: &Tensor, shape: &[usize]) -> Option<Tensor> {
    let a = broadcast(a, shape);
    Some(match kind {
        Binary::Add => combine(a, b, |a, b| a + b),
        Binary::Sub => combine(a, b, |a, b| a - b),
        Binary::Mul => combine(a, b, |a, b| a * b),
        Binary::Div => combine(a, b, |a, b| a / b),
        Binary::Max => combine(a, b, f32::max),
        Binary::Min => combine(a, b, f32::min),
        Binary::Equal => combine(a, b, |a, b| f32::from(a == b)),
        Binary::LessEqual => combine(a, b, |a, b| f32::from(a <= b)),
        _ => return None,
    })
}

pub(crate) fn select(condition: Tensor, a: &Tensor, b: &Tensor, shape: &[usize]) -> Tensor {
    let [condition, a, b] = [condition, a.clone(), b.clone()].map(|operand| broadcast(operand, shape));
    Tensor::from_fn(shape, |index| if condition.values()[index] == 0.0 { b.values()[index] } else { a.values()[index] })
}

fn combine(mut a: Tensor, b: &Tensor, function: impl Fn(f32, f32) -> f32) -> Tensor {
    if let &[b] = b.values() {
        a.values_mut().iter_mut().for_each(|a| *a = function(*a, b));
    } else {
        let b = broadcast(b.clone(), a.shape());
        a.values_mut().iter_mut().zip(b.values()).for_each(|(a, &b)| *a = function(*a, b));
    }
    a
}

fn broadcast(x: Tensor, shape: &[usize]) -> Tensor {
    if x.values().len() == shape.iter().product::<usize>() {
        return x.with_shape(shape.to_vec());
    }
    let mut steps = vec![0; shape.len() - x.shape().len()];
    steps.extend(
        strides(x.shape()).iter().zip(x.shape()).map(|(&stride, &length)| if length == 1 { 0 } else { stride }),
    );
    strided_copy(x.values(), shape, &steps)
}
