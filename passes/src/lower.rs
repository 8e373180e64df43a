use std::f32::consts::SQRT_2;

use wgc_ir::{
    Attention, Binary, Builder, Call, Constant, DType, Dim, Encoding, Error, Mask, Module, Node, Op, Reduction, Result,
    Unary, Value, shape,
};

use crate::{Note, Pass};

/// Expands each op that an emitter does not take into simpler ones. The function says which nodes it takes.
pub struct Lower<F>(pub F);

impl<F: Fn(&Module, &Node) -> bool + Send + Sync> Pass for Lower<F> {
    fn name(&self) -> &str {
        "lower"
    }

    fn run(&self, module: &Module, _: &mut Vec<Note>) -> Result<Module> {
        let mut module = module.clone();
        // Each expansion uses only simpler ops, so this ends.
        while !module.nodes().iter().all(|node| self.0(&module, node)) {
            module = module.rewrite(|builder, node, operands| {
                if self.0(&module, node) {
                    return Ok(None);
                }
                let stuck = || Error::Unsupported(format!("the emitter does not take {}, in {}", node.op, node.scope));
                expand(builder, &node.op, operands)?.ok_or_else(stuck).map(Some)
            })?;
        }
        Ok(module)
    }
}

fn expand(builder: &mut Builder, op: &Op, operands: &[Value]) -> Result<Option<Vec<Value>>> {
    let result = match (op, operands) {
        _ if let Call::Attention { how, query, key, value, mask } = op.call(operands) => {
            return attention(builder, how, [query, key, value], mask).map(Some);
        }
        (Op::Cache(cache), &[rows]) if cache.length.is_none() => rows,
        (Op::Round { .. }, &[x]) => x,
        (Op::Range { start, length, dtype }, []) => {
            let (Some(start), Some(length)) = (start.fixed(), length.fixed()) else { return Ok(None) };
            builder.constant(Constant::literal(*dtype, &[length], (start..start + length).map(|index| index as f32))?)
        }
        (Op::Gelu, &[x]) => {
            let scaled = builder.binary_scalar(Binary::Div, x, SQRT_2)?;
            let erf = builder.apply(Op::Unary(Unary::Erf), &[scaled])?;
            let gate = builder.binary_scalar(Binary::Add, erf, 1.0)?;
            let gated = builder.binary(Binary::Mul, x, gate)?;
            builder.binary_scalar(Binary::Mul, gated, 0.5)?
        }
        (Op::Linear, &[x, weight, ref bias @ ..]) => linear(builder, x, weight, bias)?,
        (Op::Einsum, &[a, b]) => {
            let operands = [builder.transpose(a, &[0, 2, 1, 3])?, builder.transpose(b, &[0, 2, 1, 3])?];
            let product = builder.apply(Op::MatMul, &operands)?;
            builder.transpose(product, &[0, 2, 1, 3])?
        }
        (&Op::LayerNorm { axis, epsilon }, &[x, ref affine @ ..]) => layer_norm(builder, x, affine, axis, epsilon)?,
        (&Op::Take { axis }, &[x, indices]) => {
            let mut order: Vec<usize> = (0..builder.type_of(x).rank()).collect();
            order.swap(0, axis);
            let table = builder.transpose(x, &order)?;
            let rows = builder.apply(Op::Gather, &[table, indices])?;
            builder.transpose(rows, &order)?
        }
        (&Op::AveragePairs { axis }, &[x]) => {
            let mut halved = builder.type_of(x).shape.clone();
            halved[axis] = (halved[axis].offset() / 2).into();
            let pairs = builder.reshape(x, [&halved[..=axis], &shape![2], &halved[axis + 1..]].concat())?;
            let means = builder.apply(Op::Reduce { kind: Reduction::Mean, axis: axis + 1 }, &[pairs])?;
            builder.reshape(means, halved)?
        }
        (&Op::RepeatTwice { axis }, &[x]) => {
            let mut shape = builder.type_of(x).shape.clone();
            let singles = builder.reshape(x, [&shape[..=axis], &shape![1], &shape[axis + 1..]].concat())?;
            let pairs = builder.concat(&[singles, singles], axis + 1)?;
            shape[axis] = (2 * shape[axis].offset()).into();
            builder.reshape(pairs, shape)?
        }
        (&Op::Scatter { axis }, &[table, slice, position]) => {
            let steps = range_along(builder, table, axis, builder.type_of(position).dtype)?;
            let is_target = builder.binary(Binary::Equal, steps, position)?;
            builder.apply(Op::Select, &[is_target, slice, table])?
        }
        // Some runtimes take the shape of the result from the choices alone.
        (Op::Select, &[condition, a, b]) => {
            let chosen = builder.apply(Op::Select, operands)?;
            let whole = builder.type_of(chosen).clone();
            let Some(shape) = whole.fixed_shape().filter(|_| *builder.type_of(a) != whole) else { return Ok(None) };
            let zeros = builder.constant(Constant::literal(whole.dtype, &shape, vec![0.0; shape.iter().product()])?);
            let widened = builder.binary(Binary::Add, a, zeros)?;
            builder.apply(Op::Select, &[condition, widened, b])?
        }
        (&Op::Dequantize(encoding), _) if let Call::Dequantize { codes, floats, zero_points } = op.call(operands) => {
            dequantize(builder, encoding, codes, floats, zero_points)?
        }
        _ => return Ok(None),
    };
    Ok(Some(vec![result]))
}

/// Reshapes a vector so that it broadcasts along one axis of `like`.
pub(crate) fn along(builder: &mut Builder, vector: Value, like: Value, axis: usize) -> Result<Value> {
    let mut shape = builder.type_of(vector).shape.clone();
    shape.resize(builder.type_of(like).rank() - axis, Dim::from(1));
    builder.reshape(vector, shape)
}

/// The indices of one axis of `like`, shaped to broadcast along it.
fn range_along(builder: &mut Builder, like: Value, axis: usize, dtype: DType) -> Result<Value> {
    let length = builder.type_of(like).shape[axis].clone();
    let indices = builder.apply(Op::Range { start: 0.into(), length, dtype }, &[])?;
    along(builder, indices, like, axis)
}

fn linear(builder: &mut Builder, x: Value, weight: Value, bias: &[Value]) -> Result<Value> {
    let transposed = builder.transpose(weight, &[1, 0])?;
    let product = if let Ok([width]) = builder.dims(x) {
        let row = builder.reshape(x, shape![1, width])?;
        let product = builder.apply(Op::MatMul, &[row, transposed])?;
        let [outputs, _] = builder.dims(weight)?;
        builder.reshape(product, shape![outputs])?
    } else {
        builder.apply(Op::MatMul, &[x, transposed])?
    };
    bias.iter().try_fold(product, |sum, &bias| builder.binary(Binary::Add, sum, bias))
}

fn layer_norm(builder: &mut Builder, x: Value, affine: &[Value], axis: usize, epsilon: f32) -> Result<Value> {
    // In f16 a square overflows from 256 on, which real activations pass.
    let (dtype, mean) = (builder.type_of(x).dtype, Op::Reduce { kind: Reduction::Mean, axis });
    let wide = builder.cast(x, DType::F32)?;
    let centre = builder.apply(mean.clone(), &[wide])?;
    let centred = builder.binary(Binary::Sub, wide, centre)?;
    let squares = builder.binary(Binary::Mul, centred, centred)?;
    let variance = builder.apply(mean, &[squares])?;
    let padded = builder.binary_scalar(Binary::Add, variance, epsilon)?;
    let deviation = builder.apply(Op::Unary(Unary::Sqrt), &[padded])?;
    let normed = builder.binary(Binary::Div, centred, deviation)?;
    let normed = builder.cast(normed, dtype)?;
    [Binary::Mul, Binary::Add].into_iter().zip(affine).try_fold(normed, |y, (kind, &vector)| {
        let vector = along(builder, vector, x, axis)?;
        builder.binary(kind, y, vector)
    })
}

/// An attention's queries times its scale. Scaling before the product keeps f16 scores small.
pub(crate) fn scaled_queries(builder: &mut Builder, how: &Attention, query: Value) -> Result<Value> {
    if how.scale == 1.0 { Ok(query) } else { builder.binary_scalar(Binary::Mul, query, how.scale) }
}

/// What to add to an attention's scores, `[N, T]` or `[1, T]`, given its mask operand and its `T` keys.
pub(crate) fn additive_mask(
    builder: &mut Builder,
    how: &Attention,
    mask: Value,
    keys: &Dim,
    dtype: DType,
) -> Result<Value> {
    if how.mask != Mask::Causal {
        return Ok(mask);
    }
    let ([queries], index) = (builder.dims(mask)?, builder.type_of(mask).dtype);
    let slots = builder.apply(Op::Range { start: 0.into(), length: keys.clone(), dtype: index }, &[])?;
    let positions = builder.reshape(mask, shape![queries, 1])?;
    let is_visible = builder.binary(Binary::LessEqual, slots, positions)?;
    let (visible, hidden) = (builder.scalar(0.0, dtype), builder.scalar(Mask::HIDDEN, dtype));
    builder.apply(Op::Select, &[is_visible, visible, hidden])
}

fn attention(
    builder: &mut Builder,
    how: &Attention,
    [query, key, value]: [Value; 3],
    mask: Option<Value>,
) -> Result<Vec<Value>> {
    let ([batch, queries, _], [_, keys, _]) = (builder.dims(query)?, builder.dims(key)?);
    let query = scaled_queries(builder, how, query)?;
    let query = builder.split_heads(query, how.heads)?;
    let key = builder.split_heads(key, how.heads)?;
    let key = builder.transpose(key, &[0, 1, 3, 2])?;
    let mut scores = builder.apply(Op::MatMul, &[query, key])?;
    if let Some(mask) = mask {
        let mask = additive_mask(builder, how, mask, &keys, builder.type_of(scores).dtype)?;
        scores = builder.binary(Binary::Add, scores, mask)?;
    }
    let probabilities = builder.apply(Op::Softmax { axis: 3 }, &[scores])?;
    let value = builder.split_heads(value, how.heads)?;
    let attended = builder.apply(Op::MatMul, &[probabilities, value])?;

    let mut results = vec![builder.merge_heads(attended)?];
    let by_head = builder.chunks(probabilities, 1, 1)?;
    for &head in &how.probabilities {
        results.push(builder.reshape(by_head[head], shape![&batch, &queries, &keys])?);
    }
    Ok(results)
}

fn dequantize(
    builder: &mut Builder,
    encoding: Encoding,
    codes: Value,
    floats: Value,
    zero_points: Option<Value>,
) -> Result<Value> {
    let dtype = builder.type_of(floats).dtype;
    // Codes are stored a byte each or wider, since an emitter that needs this may know no packed type.
    let widened = |builder: &mut Builder, codes: Value, to: DType| {
        let stored = if matches!(builder.type_of(codes).dtype, DType::I4 | DType::I8) { DType::I32 } else { DType::U8 };
        let codes = builder.as_constant(codes).cloned().map_or(codes, |codes| builder.constant(codes.cast(stored)));
        builder.cast(codes, to)
    };
    if encoding == Encoding::Palette {
        let indices = widened(builder, codes, DType::I32)?;
        return builder.apply(Op::Gather, &[floats, indices]);
    }
    let whole = builder.type_of(codes).shape.clone();
    let mut runs = builder.type_of(floats).shape.clone();
    let count = |shape: &[Dim]| shape.iter().map(Dim::offset).product::<usize>();
    runs.push((count(&whole) / count(&runs)).into());
    let codes = widened(builder, codes, dtype)?;
    let mut steps = builder.reshape(codes, runs)?;
    if let Some(zero_points) = zero_points {
        let zero_points = widened(builder, zero_points, dtype)?;
        let zero_points = along(builder, zero_points, steps, 0)?;
        steps = builder.binary(Binary::Sub, steps, zero_points)?;
    }
    let scales = along(builder, floats, steps, 0)?;
    let weights = builder.binary(Binary::Mul, steps, scales)?;
    builder.reshape(weights, whole)
}
