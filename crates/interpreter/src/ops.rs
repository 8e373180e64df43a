//! Sends each op to its kernel.

use rayon::prelude::*;
use rten_simd::SimdUnaryOp;
use wgc_ir::{Constant, Encoding, Error, Op, Reduction, Result, Unary};

use crate::{Tensor, elementwise, movement, neural, thin};

/// Whether an op only moves numbers about, so that its result needs no rounding.
pub(crate) fn is_exact(op: &Op) -> bool {
    matches!(
        op,
        Op::Constant(_)
            | Op::Reshape(_)
            | Op::Transpose(_)
            | Op::Split { .. }
            | Op::Concat { .. }
            | Op::Gather
            | Op::Take { .. }
            | Op::RepeatTwice { .. }
    )
}

/// Whether an op is the product of a matrix of this shape with a few rows `x`.
pub(crate) fn is_thin(op: &Op, x: &Tensor, matrix: &[usize]) -> bool {
    let is_product = match op {
        Op::Conv { padding: 0, .. } => x.shape().last() == Some(&1),
        _ => *op == Op::Linear,
    };
    is_product && x.values().len() <= thin::MAX_ROWS * matrix[1]
}

/// The results of an op without state. `shape` is that of the first.
pub(crate) fn compute(op: &Op, mut operands: Vec<Tensor>, shape: Vec<usize>) -> Result<Vec<Tensor>> {
    if let Op::Constant(constant) = op {
        return Ok(vec![evaluate(constant)?]);
    }
    let x = operands.remove(0);
    let result = match (op, &operands[..]) {
        (Op::Cast(_) | Op::Cache(_), []) => x,
        (Op::Reshape(_), []) => x.with_shape(shape),
        (Op::Transpose(order), []) => movement::transpose(&x, order),
        (Op::Split { axis, sizes }, []) => return Ok(movement::split(&x, *axis, sizes)),
        (Op::Concat { axis }, rest) => movement::concat(&[&[x], rest].concat(), *axis, shape),
        (Op::ReflectPad { before, .. }, []) => movement::reflect_pad(&x, *before, shape),
        (Op::Gather, [indices]) => movement::gather(&x, indices, 0, shape)?,
        (Op::Take { axis }, [indices]) => movement::gather(&x, indices, *axis, shape)?,
        (&Op::AveragePairs { axis }, []) => {
            let (outer, length, inner) = x.around(axis);
            neural::mean(&x.with_shape(vec![outer * length / 2, 2, inner]), 1, shape)
        }
        (&Op::RepeatTwice { axis }, []) => {
            movement::gather(&x, &Tensor::from_fn(&[shape[axis]], |step| (step / 2) as f32), axis, shape)?
        }
        (Op::Scatter { axis }, [slice, position]) => movement::scatter(x, slice, position, *axis)?,
        (Op::Nonzero { .. }, []) => movement::nonzero(&x),
        (Op::Unary(Unary::Erf), []) => map(x, |block| rten_vecmath::Erf {}.map_mut(block)),
        (Op::Unary(Unary::Log), []) => map(x, |block| block.iter_mut().for_each(|value| *value = value.ln())),
        (Op::Unary(Unary::Sqrt), []) => map(x, |block| block.iter_mut().for_each(|value| *value = value.sqrt())),
        (Op::Gelu, []) => map(x, |block| rten_vecmath::Gelu {}.map_mut(block)),
        (Op::Binary(kind), [b]) => elementwise::binary(*kind, x, b, &shape).ok_or_else(|| unknown(op))?,
        (Op::Select, [a, b]) => elementwise::select(x, a, b, &shape),
        (Op::Reduce { kind: Reduction::Max, axis }, []) => neural::maximum(&x, *axis, shape),
        (Op::Reduce { kind: Reduction::Mean, axis }, []) => neural::mean(&x, *axis, shape),
        (Op::Softmax { axis }, []) => neural::softmax(x, *axis),
        (Op::MatMul, [b]) => neural::matmul(&x, b, shape),
        (Op::Einsum, [b]) => neural::einsum(&x, b),
        (_, [weight, bias @ ..]) if is_thin(op, &x, weight.shape()) => {
            thin::product(&x, weight.values(), weight.shape()[1], bias.first(), shape)
        }
        (Op::Linear, [weight, bias @ ..]) => neural::linear(&x, weight, bias.first(), shape),
        (&Op::Conv { stride, padding }, [weight, bias @ ..]) => {
            neural::conv(&x, weight, bias.first(), stride, padding, shape)
        }
        (&Op::LayerNorm { axis, epsilon }, affine) => neural::layer_norm(x, affine, axis, epsilon),
        (Op::Attention(how), [key, value, mask @ ..]) => {
            return Ok(neural::attention(how, &x, key, value, mask.first()));
        }
        (Op::Dequantize(Encoding::Palette), [palette]) => movement::gather(palette, &x, 0, shape)?,
        (Op::Dequantize(_), [scales, zero_points @ ..]) => dequantize(x, scales, zero_points.first()),
        (Op::Round { block }, []) => round(x, block.or(shape.last().copied()).unwrap_or(1)),
        _ => return Err(unknown(op)),
    };
    Ok(vec![result])
}

fn unknown(op: &Op) -> Error {
    Error::Unsupported(format!("the interpreter cannot run {op}"))
}

fn map(mut x: Tensor, update: impl Fn(&mut [f32]) + Send + Sync) -> Tensor {
    x.update_blocks(1, update);
    x
}

fn evaluate(constant: &Constant) -> Result<Tensor> {
    let mut values = vec![0.0; constant.element_count()];
    let blocks: Vec<_> = constant.blocks().collect();
    let block_len = blocks.first().map_or(0, |rows| rows.len() * constant.row_len()).max(1);
    values.par_chunks_mut(block_len).zip(blocks).try_for_each(|(out, rows)| constant.read_rows(rows, out))?;
    Ok(Tensor::from_parts(constant.shape().to_vec(), values))
}

/// Each scale, and each zero point, covers an equal run of codes.
fn dequantize(mut codes: Tensor, scales: &Tensor, zero_points: Option<&Tensor>) -> Tensor {
    let run = codes.values().len() / scales.values().len();
    for (index, (codes, scale)) in codes.values_mut().chunks_mut(run).zip(scales.values()).enumerate() {
        let zero = zero_points.map_or(0.0, |zero_points| zero_points.values()[index]);
        codes.iter_mut().for_each(|code| *code = (*code - zero) * scale);
    }
    codes
}

fn round(mut x: Tensor, block: usize) -> Tensor {
    x.update_blocks(block, |blocks| {
        for block in blocks.chunks_mut(block) {
            let step = wgc_ir::peak(block).max(f32::MIN_POSITIVE) / 127.0;
            block.iter_mut().for_each(|value| *value = wgc_ir::nearest(*value / step) * step);
        }
    });
    x
}
