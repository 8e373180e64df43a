//! Reverse-mode differentiation, for the ops of a transformer's layers on one sequence.

use std::collections::{HashMap, HashSet};

use rayon::prelude::*;
use rten_simd::{SimdOp, SimdUnaryOp};
use wgc_ir::{Attention, Binary, Error, Mask, Module, Node, Op, Result, Value};

use crate::gemm::{Matrix, multiply, multiply_add};
use crate::{Interpreter, Tensor, movement, ops};

/// Attention takes this many queries at a time.
const QUERY_BLOCK: usize = 128;

/// One run of a module, with every value that it computed.
pub struct Tape<'m> {
    module: &'m Module,
    values: HashMap<Value, Tensor>,
}

impl<'m> Tape<'m> {
    /// Runs the module on these inputs.
    pub fn record(module: &'m Module, inputs: &[Tensor]) -> Result<Self> {
        let mut values: HashMap<_, _> = module.inputs().iter().map(|port| port.value).zip(inputs.to_vec()).collect();
        Interpreter::new(module).run_observed(inputs, |node, results| {
            if !matches!(node.op, Op::Constant(_)) {
                values.extend(node.results.iter().copied().zip(results.to_vec()));
            }
        })?;
        Ok(Self { module, values })
    }

    /// What a value held. A constant is read again.
    pub fn value(&self, value: Value) -> Result<Tensor> {
        match self.module.as_constant(value) {
            Some(constant) => Tensor::new(constant.shape(), constant.to_vec()?),
            None => self.values.get(&value).cloned().ok_or_else(|| Error::Malformed("a value was not computed".into())),
        }
    }

    /// The gradient of each of `wanted` that the first output depends on, given the gradient of that output.
    pub fn gradients(&self, of_output: Tensor, wanted: &[Value]) -> Result<HashMap<Value, Tensor>> {
        let mut varies: HashSet<Value> = wanted.iter().copied().collect();
        for node in self.module.nodes() {
            if node.operands.iter().any(|operand| varies.contains(operand)) {
                varies.extend(&node.results);
            }
        }
        let (mut pending, mut found) = (HashMap::from([(self.module.outputs()[0].value, of_output)]), HashMap::new());
        for node in self.module.nodes().iter().rev() {
            let Some(gradient) = pending.remove(&node.result()) else { continue };
            found.extend(wanted.contains(&node.result()).then(|| (node.result(), gradient.clone())));
            if !node.operands.iter().any(|operand| varies.contains(operand)) {
                continue;
            }
            let mut shares = self.of_operands(node, gradient)?.into_iter();
            for (operand, share) in node.operands.iter().map(|operand| (operand, shares.next())) {
                if varies.contains(operand) {
                    let share = share.filter(|share| share.values().len() == self.values[operand].values().len());
                    let share = share.ok_or_else(|| no_gradient(node))?.with_shape(self.values[operand].shape().into());
                    let sum = pending.remove(operand).into_iter().fold(share, |sum, earlier| sum.plus(&earlier));
                    pending.insert(*operand, sum);
                }
            }
        }
        Ok(found.into_iter().chain(pending).collect())
    }

    /// The gradients of a node's first operands, in any shape. Weights get none.
    fn of_operands(&self, node: &Node, mut gradient: Tensor) -> Result<Vec<Tensor>> {
        let operand = |index: usize| self.value(node.operands[index]);
        let x = operand(0)?;
        let resampled = |op: Op, factor: f32, gradient: Tensor| {
            let mut result = ops::compute(&op, vec![gradient], x.shape().into())?.remove(0);
            result.values_mut().iter_mut().for_each(|value| *value *= factor);
            Ok::<_, Error>(result)
        };
        Ok(vec![match &node.op {
            Op::Binary(Binary::Add) => return Ok(vec![gradient; 2]),
            Op::Reshape(_) => gradient,
            Op::Transpose(order) => {
                let mut inverse = Vec::from_iter(0..order.len());
                inverse.sort_by_key(|&axis| order[axis]);
                movement::transpose(&gradient, &inverse)
            }
            &Op::AveragePairs { axis } => resampled(Op::RepeatTwice { axis }, 0.5, gradient)?,
            &Op::RepeatTwice { axis } => resampled(Op::AveragePairs { axis }, 2.0, gradient)?,
            Op::Gelu => {
                gradient.values_mut().par_chunks_mut(1024).zip(x.values().par_chunks(1024)).for_each(gelu);
                gradient
            }
            Op::Linear => linear(&gradient, &operand(1)?),
            &Op::Conv { stride, padding } => conv(&gradient, &x, &operand(1)?, stride, padding),
            &Op::LayerNorm { axis, epsilon } if axis + 1 == x.shape().len() => {
                let scale = node.operands.get(1).map(|_| operand(1)).transpose()?;
                let (width, scale) = (x.shape()[axis], scale.as_ref().map(Tensor::values));
                let rows = gradient.values_mut().par_chunks_mut(width).zip(x.values().par_chunks(width));
                rows.for_each(|(gradient, x)| layer_norm(gradient, x, scale, epsilon));
                gradient
            }
            Op::Attention(how) if how.mask != Mask::Additive && x.shape()[0] == 1 => {
                let positions = node.operands.get(3).map(|_| operand(3)).transpose()?;
                return Ok(attention(how, &gradient, [&x, &operand(1)?, &operand(2)?], positions.as_ref()));
            }
            _ => return Err(no_gradient(node)),
        }])
    }
}

fn no_gradient(node: &Node) -> Error {
    Error::Unsupported(format!("the interpreter cannot differentiate {} in {}", node.op, node.scope))
}

/// The derivative of `x·Φ(x)` is `Φ(x) + x·φ(x)`.
fn gelu((gradient, x): (&mut [f32], &[f32])) {
    let mut erf = Vec::from_iter(x.iter().map(|x| x * std::f32::consts::FRAC_1_SQRT_2));
    let mut bell = Vec::from_iter(x.iter().map(|x| -0.5 * x * x));
    rten_vecmath::Erf {}.map_mut(&mut erf);
    rten_vecmath::Exp {}.map_mut(&mut bell);
    let density = std::f32::consts::TAU.sqrt().recip();
    for ((gradient, x), (erf, bell)) in gradient.iter_mut().zip(x).zip(erf.iter().zip(bell)) {
        *gradient *= 0.5 + 0.5 * erf + x * bell * density;
    }
}

fn linear(gradient: &Tensor, weight: &Tensor) -> Tensor {
    let (_, outputs, inputs) = weight.around(0);
    let rows = gradient.values().len() / outputs;
    let mut out = vec![0.0; rows * inputs];
    multiply(
        &mut out,
        Matrix::dense(gradient.values(), rows, outputs),
        Matrix::dense(weight.values(), outputs, inputs),
        1.0,
    );
    Tensor::from_parts(vec![rows, inputs], out)
}

fn conv(gradient: &Tensor, x: &Tensor, weight: &Tensor, stride: usize, padding: usize) -> Tensor {
    let ((_, channels, length), (outputs, _, taps)) = (x.around(1), weight.around(1));
    let steps = gradient.values().len() / outputs;
    let (mut patches, mut out) = (vec![0.0; channels * taps * steps], vec![0.0; channels * length]);
    let weight = Matrix::dense(weight.values(), outputs, channels * taps).transposed();
    multiply(&mut patches, weight, Matrix::dense(gradient.values(), outputs, steps), 1.0);
    for (index, row) in patches.chunks(steps).enumerate() {
        let channel = &mut out[index / taps * length..][..length];
        for (step, share) in row.iter().enumerate() {
            channel
                .get_mut((step * stride + index % taps).wrapping_sub(padding))
                .into_iter()
                .for_each(|sum| *sum += share);
        }
    }
    Tensor::from_parts(vec![channels, length], out)
}

fn layer_norm(gradient: &mut [f32], x: &[f32], scale: Option<&[f32]>, epsilon: f32) {
    gradient.iter_mut().zip(scale.unwrap_or_default()).for_each(|(gradient, scale)| *gradient *= scale);
    let width = x.len() as f32;
    let mean = x.iter().sum::<f32>() / width;
    let variance = x.iter().map(|x| (x - mean).powi(2)).sum::<f32>() / width + epsilon;
    let shift = gradient.iter().sum::<f32>() / width;
    let stretch = gradient.iter().zip(x).map(|(gradient, x)| gradient * (x - mean)).sum::<f32>() / width / variance;
    for (gradient, x) in gradient.iter_mut().zip(x) {
        *gradient = (*gradient - shift - stretch * (x - mean)) / variance.sqrt();
    }
}

/// The gradients of the queries, the keys and the values. With `positions`, it is causal.
fn attention(how: &Attention, gradient: &Tensor, operands: [&Tensor; 3], positions: Option<&Tensor>) -> Vec<Tensor> {
    let ([query, key, value], (_, queries, width)) = (operands, operands[0].around(1));
    let (keys, size) = (key.shape()[1], width / how.heads);
    let one_head = |head: usize| {
        let rows_of =
            |x, first, count| Matrix::strided(&Tensor::values(x)[first * width + head * size..], count, size, width);
        let (key, value) = (rows_of(key, 0, keys), rows_of(value, 0, keys));
        let [mut of_query, mut of_key, mut of_value] = [queries, keys, keys].map(|rows| vec![0.0; rows * size]);
        for (of_query, first) in of_query.chunks_mut(QUERY_BLOCK * size).zip((0..).step_by(QUERY_BLOCK)) {
            let count = of_query.len() / size;
            let (query, gradient) = (rows_of(query, first, count), rows_of(gradient, first, count));
            let (mut probabilities, mut of_scores) = (vec![0.0; count * keys], vec![0.0; count * keys]);
            multiply(&mut probabilities, query, key.transposed(), how.scale);
            multiply(&mut of_scores, gradient, value.transposed(), 1.0);
            for (index, (row, of_row)) in probabilities.chunks_mut(keys).zip(of_scores.chunks_mut(keys)).enumerate() {
                let visible = positions.map_or(keys, |positions| positions.values()[first + index] as usize + 1);
                row.iter_mut().skip(visible).for_each(|score| *score += Mask::HIDDEN);
                rten_vecmath::Softmax::new_mut(row).dispatch();
                of_row.iter_mut().zip(&*row).for_each(|(of_score, probability)| *of_score *= probability);
                let mean = rten_vecmath::Sum::new(of_row).dispatch();
                of_row.iter_mut().zip(&*row).for_each(|(of_score, probability)| *of_score -= mean * probability);
            }
            let [probabilities, of_scores] = [&probabilities, &of_scores].map(|each| Matrix::dense(each, count, keys));
            multiply(of_query, of_scores, key, how.scale);
            multiply_add(&mut of_key, of_scores.transposed(), query, how.scale, 1.0);
            multiply_add(&mut of_value, probabilities.transposed(), gradient, 1.0, 1.0);
        }
        [of_query, of_key, of_value]
    };
    let heads: Vec<_> = (0..how.heads).into_par_iter().map(one_head).collect();
    let merged = |(operand, rows): (usize, usize)| {
        let by_head = Vec::from_iter(heads.iter().map(|head| &head[operand][..])).concat();
        movement::transpose(&Tensor::from_parts(vec![how.heads, rows, size], by_head), &[1, 0, 2])
    };
    [queries, keys, keys].into_iter().enumerate().map(merged).collect()
}
