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
    let run = a.shape().last().copied().unwrap_or(1).max(1);
    let significant = &b.shape()[b.shape().iter().take_while(|&&length| length == 1).count()..];
    if a.shape().ends_with(significant) && b.values().len() > 1 {
        let repeats = a.values_mut().chunks_mut(b.values().len());
        repeats.for_each(|block| block.iter_mut().zip(b.values()).for_each(|(a, &b)| *a = function(*a, b)));
    } else if b.shape().last().is_none_or(|&length| length == 1) {
        let per_run = broadcast(b.clone(), &[&a.shape()[..a.shape().len().saturating_sub(1)], &[1]].concat());
        for (block, &b) in a.values_mut().chunks_mut(run).zip(per_run.values()) {
            block.iter_mut().for_each(|a| *a = function(*a, b));
        }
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
