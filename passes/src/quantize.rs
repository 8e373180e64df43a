use std::collections::{HashMap, HashSet};

use wgc_ir::{Binary, Builder, Call, Constant, DType, Module, Node, Op, Result, Value};
use wgc_quantize::{Choice, Matrix, Scheme};

use crate::lower::along;
use crate::{Note, Pass};

/// Replaces each f32 matrix by [`Op::Dequantize`] of its compressed form. The function chooses the form.
///
/// The choice is made before any weight is read, so the size of the result is known at once.
pub struct Quantize<F>(pub F);

impl<F: Fn(&Matrix) -> Choice + Send + Sync> Pass for Quantize<F> {
    fn name(&self) -> &str {
        "quantize"
    }

    fn run(&self, module: &Module, notes: &mut Vec<Note>) -> Result<Module> {
        let uses = module.uses();
        let constants = module.nodes().iter().filter_map(|node| module.as_constant(node.result()));
        let total: usize =
            constants.map(Constant::storage).collect::<HashSet<_>>().into_iter().map(Constant::element_count).sum();
        let mut row_scales = HashMap::new();
        module.rewrite(|builder, node, operands| match &node.op {
            Op::Constant(weight)
                if weight.dtype() == DType::F32 && weight.shape().len() > 1 && weight.origin().is_some() =>
            {
                let value = node.result();
                let is_weight_of = |reader: &&Node| match reader.call() {
                    Call::Linear { x, weight, .. } | Call::Conv { x, weight, .. } => weight == value && x != value,
                    _ => false,
                };
                let only_multiplies = !uses.is_exposed(value) && uses.readers(value).iter().all(is_weight_of);
                let matrix = Matrix { role: node.role, share: weight.element_count() as f64 / total as f64 };
                let Choice { scheme, reason } = fit(self.0(&matrix), weight, only_multiplies);
                notes.push(Note::new(&node.scope, &scheme.map_or("float".into(), |scheme| scheme.to_string()), reason));
                let Some(scheme) = scheme else { return Ok(None) };
                let (decoded, scales) = dequantize(builder, weight, scheme)?;
                row_scales.extend(scales.map(|scales| (decoded, scales)));
                Ok(Some(vec![decoded]))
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

/// Falls back to 8 bits where a narrower scheme does not suit the matrix.
fn fit(choice: Choice, weight: &Constant, only_multiplies: bool) -> Choice {
    let reason = match choice.scheme {
        Some(Scheme::Int4(_) | Scheme::Palette(_)) if !only_multiplies => {
            "it is read as a table, not only multiplied by"
        }
        Some(Scheme::Int4(group)) if weight.shape().len() != 2 || !weight.row_len().is_multiple_of(group) => {
            "its rows do not divide into groups"
        }
        Some(Scheme::Signed8) if weight.shape().len() != 2 => "it is a convolution",
        _ => return choice,
    };
    Choice { scheme: Some(Scheme::Int8), reason }
}

/// The decoded weight, and what its rows must still be multiplied by.
fn dequantize(builder: &mut Builder, weight: &Constant, scheme: Scheme) -> Result<(Value, Option<Constant>)> {
    // Two shapes of one matrix then share their codes.
    let stored = weight.storage();
    let matrix = if stored.shape().len() == 2 && stored.row_count() == weight.row_count() { stored } else { weight };
    let mut parts = matrix.quantize(scheme)?;
    if let [codes, ..] = &mut parts.operands[..] {
        *codes = codes.reshape(weight.shape())?;
    }
    let operands: Vec<_> = parts.operands.into_iter().map(|part| builder.constant(part)).collect();
    Ok((builder.apply(Op::Dequantize(parts.encoding), &operands)?, parts.row_scales))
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
