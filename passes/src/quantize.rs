use std::collections::HashMap;

use wgc_ir::{Binary, Builder, Call, Constant, DType, Module, Node, Op, Result, Value};
use wgc_quantize::{Compressed, GraphWeight, Scheme, Storage};

use crate::lower::along;
use crate::{Note, Pass};

/// Replaces the f32 matrix in each of these scopes by [`Op::Dequantize`] of its compressed form.
pub struct Quantize(pub HashMap<String, Storage>);

impl Quantize {
    /// The matrix that a node holds, and how it is to be stored.
    pub fn storage_of<'n>(&self, node: &'n Node) -> Option<(&'n Constant, &Storage)> {
        let Op::Constant(weight) = &node.op else { return None };
        let is_matrix = weight.dtype() == DType::F32 && weight.shape().len() > 1 && weight.origin().is_some();
        Some((weight, self.0.get(&*node.scope).filter(|_| is_matrix)?))
    }
}

impl Pass for Quantize {
    fn name(&self) -> &str {
        "quantize"
    }

    fn run(&self, module: &Module, notes: &mut Vec<Note>) -> Result<Module> {
        let (uses, mut row_scales) = (module.uses(), HashMap::<Value, Constant>::new());
        module.rewrite(|builder, node, operands| match &node.op {
            _ if let Some((weight, storage)) = self.storage_of(node) => {
                let value = node.result();
                let takes_any_scheme = |reader: &&Node| match reader.call() {
                    Call::Linear { x, weight, .. } | Call::Conv { x, weight, .. } => weight == value && x != value,
                    _ => reader.op == Op::Gather && weight.shape().len() == 2,
                };
                let is_read_whole = uses.is_exposed(value) || !uses.readers(value).iter().all(takes_any_scheme);
                let mut storage = storage.clone();
                if is_read_whole && matches!(storage.scheme, Some(Scheme::Int4(_) | Scheme::Palette(_))) {
                    notes.push(Note::new(&node.scope, "int8", "something other than a product or a lookup reads it"));
                    storage.scheme = Some(Scheme::Int8);
                }
                let Some(compressed) = storage.compress(as_matrix(weight))? else { return Ok(None) };
                let (decoded, scales) = dequantize(builder, &compressed, weight.shape())?;
                row_scales.extend(scales.map(|scales| (decoded, scales)));
                Ok(Some(vec![decoded]))
            }
            Op::Gather if let Some(scales) = row_scales.get(&operands[0]) => {
                let column = builder.constant(scales.reshape(&[scales.row_count(), 1])?);
                let rows = builder.apply(Op::Gather, operands)?;
                let scales = builder.apply(Op::Gather, &[column, operands[1]])?;
                Ok(Some(vec![builder.binary(Binary::Mul, rows, scales)?]))
            }
            op => match op.call(operands) {
                Call::Linear { x, weight, bias } | Call::Conv { x, weight, bias }
                    if row_scales.contains_key(&weight) =>
                {
                    Ok(Some(vec![scaled_product(builder, op, [x, weight], &row_scales[&weight], bias)?]))
                }
                _ => Ok(None),
            },
        })
    }
}

/// A weight without its reshape, so that two shapes of one matrix share their codes.
fn as_matrix(weight: &Constant) -> &Constant {
    let stored = weight.storage();
    if stored.shape().len() == 2 && stored.row_count() == weight.row_count() { stored } else { weight }
}

/// The decoded weight, and what its rows must still be multiplied by.
fn dequantize(builder: &mut Builder, compressed: &Compressed, shape: &[usize]) -> Result<(Value, Option<Constant>)> {
    let GraphWeight { encoding, mut operands, row_scales } = compressed.for_graph()?;
    operands[0] = operands[0].reshape(shape)?;
    let operands: Vec<_> = operands.into_iter().map(|part| builder.constant(part)).collect();
    Ok((builder.apply(Op::Dequantize(encoding), &operands)?, row_scales))
}

/// A linear layer or a convolution whose weight lacks its row scales: they multiply the product, before the bias.
fn scaled_product(
    builder: &mut Builder,
    op: &Op,
    factors: [Value; 2],
    scales: &Constant,
    bias: Option<Value>,
) -> Result<Value> {
    let product = builder.apply(op.clone(), &factors)?;
    let axis = if *op == Op::Linear { builder.type_of(product).rank() - 1 } else { 1 };
    let scales = builder.constant(scales.clone());
    let steps = [(Binary::Mul, scales)].into_iter().chain(bias.map(|bias| (Binary::Add, bias)));
    steps.into_iter().try_fold(product, |y, (kind, vector)| {
        let vector = along(builder, vector, product, axis)?;
        builder.binary(kind, y, vector)
    })
}
