//! The type rule of each op.

use crate::error::ensure;
use crate::{Attention, Binary, Cache, DType, Dim, Encoding, Error, Mask, Op, Result, TensorType, shape};

/// The types of the results, or why the operands do not fit.
pub(crate) fn infer(op: &Op, operands: &[&TensorType]) -> Result<Vec<TensorType>> {
    let result = match (op, operands) {
        (Op::Constant(constant), []) => constant.tensor_type(),
        (Op::Range { length, dtype, .. }, []) if dtype.is_index() => TensorType::new(*dtype, [length]),
        (Op::Cast(dtype), [x]) => TensorType::new(*dtype, &x.shape),
        (Op::Reshape(shape), [x]) => {
            ensure!(element_count(shape) == element_count(&x.shape), "the element count changes");
            TensorType::new(x.dtype, shape)
        }
        (Op::Transpose(order), [x]) => {
            let complete = order.len() == x.rank() && (0..x.rank()).all(|axis| order.contains(&axis));
            ensure!(complete, "the order must name each axis once");
            TensorType::new(x.dtype, order.iter().map(|&axis| &x.shape[axis]))
        }
        (Op::Split { axis, sizes }, [x]) => {
            ensure!(*length(x, *axis)? == sizes.iter().sum::<usize>(), "the sizes must sum to the axis's length");
            return Ok(sizes.iter().map(|&size| x.with_axis(*axis, size)).collect());
        }
        (Op::Concat { axis }, [first, ..]) => {
            let mut total = Dim::from(0);
            for piece in operands {
                total = total + length(piece, *axis)?;
                ensure!(piece.with_axis(*axis, 0) == first.with_axis(*axis, 0), "the pieces differ off the axis");
            }
            first.with_axis(*axis, total)
        }
        (Op::ReflectPad { before, after }, [x]) => {
            let size = x.shape.last().and_then(Dim::fixed).unwrap_or(0);
            ensure!(*before.max(after) < size, "the last axis must be fixed and longer than the padding");
            x.with_axis(x.rank() - 1, before + size + after)
        }
        (Op::Gather, [table, indices]) if table.rank() > 0 && indices.dtype.is_index() => {
            TensorType::new(table.dtype, indices.shape.iter().chain(&table.shape[1..]))
        }
        (&Op::Take { axis }, [x, indices]) if indices.dtype.is_index() && indices.rank() == 1 && axis < x.rank() => {
            x.with_axis(axis, &indices.shape[0])
        }
        (&Op::AveragePairs { axis }, [x]) if x.dtype.is_float() => {
            let steps = length(x, axis)?;
            ensure!(steps.fixed().is_some_and(|steps| steps % 2 == 0), "the axis must have a fixed, even length");
            x.with_axis(axis, steps.offset() / 2)
        }
        (&Op::RepeatTwice { axis }, [x]) => {
            let steps = length(x, axis)?;
            ensure!(steps.fixed().is_some(), "the axis must have a fixed length");
            x.with_axis(axis, 2 * steps.offset())
        }
        (Op::Scatter { axis }, [table, slice, position]) => {
            length(table, *axis)?;
            ensure!(**slice == table.with_axis(*axis, 1), "the slice must be one step of the table");
            ensure!(is_positions(position, &Dim::from(1)), "the position must be one index");
            (*table).clone()
        }
        (Op::Nonzero { count }, [condition]) if condition.dtype == DType::Bool && condition.rank() == 1 => {
            ensure!(count.as_symbol().is_some(), "the count must be one symbol");
            TensorType::new(DType::I64, [count])
        }
        (Op::Unary(_) | Op::Gelu, [x]) if x.dtype.is_float() => (*x).clone(),
        (Op::Binary(kind), [a, b]) => {
            ensure!(a.dtype == b.dtype, "the element types differ");
            ensure!(a.dtype.is_float() || (a.dtype.is_index() && *kind != Binary::Div), "wrong element type");
            let compares = matches!(kind, Binary::Equal | Binary::LessEqual);
            TensorType::new(if compares { DType::Bool } else { a.dtype }, broadcast(&a.shape, &b.shape)?)
        }
        (Op::Select, [condition, a, b]) if condition.dtype == DType::Bool && a.dtype == b.dtype => {
            TensorType::new(a.dtype, broadcast(&condition.shape, &broadcast(&a.shape, &b.shape)?)?)
        }
        (Op::Reduce { axis, .. }, [x]) if x.dtype.is_float() && *axis < x.rank() => x.with_axis(*axis, 1),
        (Op::Softmax { axis }, [x]) if x.dtype.is_float() && *axis < x.rank() => (*x).clone(),
        (Op::MatMul, [a, b]) if same_floats(operands) => match (&a.shape[..], &b.shape[..]) {
            ([outer @ .., _, k], [other @ .., inner, n]) if k == inner && (other.is_empty() || outer == other) => {
                a.with_axis(a.rank() - 1, n)
            }
            _ => return misfit(),
        },
        (Op::Einsum, [a, b]) if same_floats(operands) => match (&a.shape[..], &b.shape[..]) {
            ([batch, _, h, k], [.., n]) if b.shape == shape![batch, k, h, n] => a.with_axis(3, n),
            _ => return misfit(),
        },
        (Op::Linear, [x, weight, bias @ ..]) if same_floats(operands) => match (x.shape.last(), &weight.shape[..]) {
            (Some(width), [out, inner]) if width == inner && is_bias(bias, out) => x.with_axis(x.rank() - 1, out),
            _ => return misfit(),
        },
        (&Op::Conv { stride, padding }, [x, weight, bias @ ..]) if same_floats(operands) => {
            conv(x, weight, bias, stride, padding)?
        }
        (Op::LayerNorm { axis, .. }, [x, affine @ ..]) if same_floats(operands) && matches!(affine.len(), 0 | 2) => {
            let width = shape![length(x, *axis)?];
            ensure!(affine.iter().all(|vector| vector.shape == width), "scale and bias must match the axis");
            (*x).clone()
        }
        (Op::Attention(how), [query, key, value, mask @ ..]) if same_floats(&operands[..3]) && key == value => {
            return attention(how, query, key, mask);
        }
        (Op::Cache(how), [rows, positions @ ..]) if rows.dtype.is_float() => cache(how, rows, positions)?,
        (Op::Dequantize(encoding), [codes, floats, rest @ ..]) if floats.dtype.is_float() => {
            ensure!(decodes(*encoding, codes, &floats.shape, rest), "the parts do not fit the encoding");
            TensorType::new(floats.dtype, &codes.shape)
        }
        (Op::Round { block }, [x]) if x.dtype.is_float() => {
            let fits = x.shape.last().is_some_and(|width| divides(width, block.unwrap_or(1)));
            ensure!(fits, "the blocks do not divide the last axis");
            (*x).clone()
        }
        _ => return misfit(),
    };
    Ok(vec![result])
}

fn misfit<T>() -> Result<T> {
    Err(Error::Malformed("the operands do not fit the op".into()))
}

fn length(tensor: &TensorType, axis: usize) -> Result<&Dim> {
    tensor.shape.get(axis).ok_or_else(|| Error::Malformed(format!("there is no axis {axis}")))
}

fn same_floats(operands: &[&TensorType]) -> bool {
    operands.iter().all(|operand| operand.dtype.is_float() && operand.dtype == operands[0].dtype)
}

fn is_bias(bias: &[&TensorType], width: &Dim) -> bool {
    bias.len() <= 1 && bias.iter().all(|bias| bias.shape == shape![width])
}

fn is_positions(positions: &TensorType, count: &Dim) -> bool {
    positions.dtype.is_index() && positions.shape == shape![count]
}

/// The product of the numeric factors, and the symbolic ones in a canonical order.
fn element_count(shape: &[Dim]) -> (usize, Vec<Dim>) {
    let (numbers, mut symbolic): (Vec<_>, Vec<_>) = shape.iter().map(Dim::factors).unzip();
    symbolic.retain(|rest| *rest != 1);
    symbolic.sort();
    (numbers.iter().product(), symbolic)
}

fn broadcast(a: &[Dim], b: &[Dim]) -> Result<Vec<Dim>> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = long.to_vec();
    for (ours, theirs) in shape.iter_mut().rev().zip(short.iter().rev()) {
        ensure!(ours == theirs || *ours == 1 || *theirs == 1, "lengths {ours} and {theirs} do not broadcast");
        if *ours == 1 {
            *ours = theirs.clone();
        }
    }
    Ok(shape)
}

fn conv(x: &TensorType, weight: &TensorType, bias: &[&TensorType], stride: usize, pad: usize) -> Result<TensorType> {
    let ([_, channels, height @ .., time], [out, inner, kernel_height @ .., kernel]) =
        (&x.shape[..], &weight.shape[..])
    else {
        return misfit();
    };
    ensure!(height == kernel_height && (height.is_empty() || height == shape![1]), "only the last axis may slide");
    ensure!(channels == inner && is_bias(bias, out), "the channel counts differ");
    let slack = kernel.fixed().and_then(|kernel| (time.offset() + 2 * pad + stride).checked_sub(kernel));
    match slack.and_then(|slack| time.with_offset(slack).floor_div(stride)) {
        Some(steps) if steps != 0 => Ok(x.with_axis(1, out).with_axis(x.rank() - 1, steps)),
        _ => misfit(),
    }
}

fn attention(how: &Attention, query: &TensorType, key: &TensorType, mask: &[&TensorType]) -> Result<Vec<TensorType>> {
    let ([batch, queries, width], [_, keys, _]) = (&query.shape[..], &key.shape[..]) else { return misfit() };
    ensure!(key.shape == shape![batch, keys, width], "queries and keys differ in batch or width");
    ensure!(divides(width, how.heads), "{} heads do not divide the width", how.heads);
    ensure!(how.probabilities.iter().all(|&head| head < how.heads), "probabilities of a head that does not exist");
    let mask_fits = match (how.mask, mask) {
        (Mask::None, []) => true,
        (Mask::Causal, [positions]) => is_positions(positions, queries),
        (Mask::Additive, [mask]) => {
            mask.dtype == query.dtype && (mask.shape == shape![queries, keys] || mask.shape == shape![1, keys])
        }
        _ => false,
    };
    ensure!(mask_fits, "the mask does not fit its kind");
    let probabilities = how.probabilities.iter().map(|_| query.with_axis(2, keys));
    Ok([query.clone()].into_iter().chain(probabilities).collect())
}

fn divides(width: &Dim, parts: usize) -> bool {
    parts > 0 && width.fixed().is_some_and(|width| width % parts == 0)
}

fn cache(how: &Cache, rows: &TensorType, positions: &[&TensorType]) -> Result<TensorType> {
    let [_, fresh, width] = &rows.shape[..] else { return misfit() };
    ensure!(divides(width, how.heads), "{} heads do not divide the width", how.heads);
    match (&how.length, positions) {
        (None, []) => Ok(rows.clone()),
        (Some(length), [positions]) if is_positions(positions, fresh) => Ok(rows.with_axis(1, length)),
        _ => misfit(),
    }
}

fn decodes(encoding: Encoding, codes: &TensorType, floats: &[Dim], rest: &[&TensorType]) -> bool {
    match (encoding, codes.dtype, &codes.shape[..], floats, rest) {
        (Encoding::Affine, DType::U8, [rows, _, ..], [scales], [zero_points]) => {
            scales == rows && **zero_points == TensorType::new(DType::U8, [rows])
        }
        (Encoding::Grouped, DType::I4 | DType::I8, [rows, width], [scales, groups], []) => {
            scales == rows && groups.fixed().is_some_and(|groups| divides(width, groups))
        }
        (Encoding::Palette, DType::U2 | DType::U4 | DType::U6, _, [entries], []) => *entries == 1 << codes.dtype.bits(),
        _ => false,
    }
}
