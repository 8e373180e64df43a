//! Passes that move a multiplication into the weights of a linear layer.

use std::collections::{HashMap, HashSet};

use wgc_ir::{Builder, Constant, DType, Module, Node, Op, Result, Uses, Value};

use crate::{Note, Pass};

/// Folds a layer norm's scale γ and bias β into the linear layers that read it: `W·diag(γ)` and `b + W·β`.
///
/// Nothing is divided by γ, which may be zero.
pub struct FoldLayerNorm;

impl Pass for FoldLayerNorm {
    fn name(&self) -> &str {
        "fold-layer-norm"
    }

    fn run(&self, module: &Module, notes: &mut Vec<Note>) -> Result<Module> {
        let uses = module.uses();
        let mut folded = HashMap::new();
        for norm in module.nodes().iter().filter(|node| node.operands.len() == 3) {
            if let Op::LayerNorm { axis, .. } = norm.op {
                match foldable(module, &uses, norm, axis) {
                    Ok(affine) => _ = folded.insert(norm.results[0], affine),
                    Err(reason) => notes.push(Note::new(&norm.scope, "not folded", reason)),
                }
            }
        }
        module.rewrite(|builder, node, operands| {
            if folded.contains_key(&node.results[0]) {
                return builder.apply_all(node.op.clone(), &operands[..1]).map(Some);
            }
            let affine = node.operands.first().and_then(|x| folded.get(x));
            let (Some((scale, shift)), Some((weight, bias))) = (affine, parameters(module, node)) else {
                return Ok(None);
            };
            // A constant added to every key cancels in softmax.
            let needs_bias = bias.is_some() || !is_only_a_key(&uses, node.results[0]);
            let bias = needs_bias.then(|| weight.matvec(shift, bias)).transpose()?;
            linear(builder, operands[0], weight.scale(scale)?, bias)
        })
    }
}

/// The norm's scale and bias, or why they must stay.
fn foldable<'m>(
    module: &'m Module,
    uses: &Uses,
    norm: &Node,
    axis: usize,
) -> Result<(&'m Constant, &'m Constant), &'static str> {
    let (result, readers) = (norm.results[0], uses.readers(norm.results[0]));
    let is_linear = |reader: &&Node| reader.operands[0] == result && parameters(module, reader).is_some();
    let (Some(scale), Some(shift)) = (f32_constant(module, norm.operands[1]), f32_constant(module, norm.operands[2]))
    else {
        return Err("its scale and bias are not f32 constants");
    };
    if readers.iter().any(|reader| is_linear(reader) && uses.readers(reader.operands[1]).len() > 1) {
        Err("the next layer shares its matrix, which would be stored twice")
    } else if uses.is_exposed(result) {
        Err("its result is an output")
    } else if axis + 1 != module.type_of(result).rank() || !readers.iter().all(is_linear) {
        Err("something other than a linear layer reads it")
    } else {
        Ok((scale, shift))
    }
}

fn is_only_a_key(uses: &Uses, value: Value) -> bool {
    let as_key = |reader: &&Node| match reader.op {
        Op::Attention(_) => reader.operands.iter().enumerate().all(|(index, &operand)| operand != value || index == 1),
        Op::Cache(_) => is_only_a_key(uses, reader.results[0]),
        _ => false,
    };
    !uses.is_exposed(value) && uses.readers(value).iter().all(as_key)
}

/// Folds attention's scale into the linear layer that makes its queries.
pub struct FoldAttentionScale;

impl Pass for FoldAttentionScale {
    fn name(&self) -> &str {
        "fold-attention-scale"
    }

    fn run(&self, module: &Module, _: &mut Vec<Note>) -> Result<Module> {
        let uses = module.uses();
        let mut scaled = HashSet::new();
        module.rewrite(|builder, node, operands| {
            let result = node.results[0];
            if let (Some((weight, bias)), [reader]) = (parameters(module, node), uses.readers(result))
                && let Op::Attention(how) = &reader.op
                && reader.operands[0] == result
                && !uses.is_exposed(result)
            {
                scaled.insert(result);
                let factor = Constant::scalar(how.scale, DType::F32);
                let bias = bias.map(|bias| bias.scale(&factor)).transpose()?;
                return linear(builder, operands[0], weight.scale(&factor)?, bias);
            }
            match &node.op {
                Op::Attention(how) if scaled.contains(&node.operands[0]) => {
                    let mut how = how.clone();
                    how.scale = 1.0;
                    builder.apply_all(Op::Attention(how), operands).map(Some)
                }
                _ => Ok(None),
            }
        })
    }
}

fn f32_constant(module: &Module, value: Value) -> Option<&Constant> {
    module.as_constant(value).filter(|constant| constant.dtype() == DType::F32)
}

/// The weight and bias of a linear layer whose parameters are f32 constants.
fn parameters<'m>(module: &'m Module, node: &Node) -> Option<(&'m Constant, Option<&'m Constant>)> {
    match (&node.op, &node.operands[..]) {
        (Op::Linear, &[_, weight]) => Some((f32_constant(module, weight)?, None)),
        (Op::Linear, &[_, weight, bias]) => Some((f32_constant(module, weight)?, Some(f32_constant(module, bias)?))),
        _ => None,
    }
}

fn linear(builder: &mut Builder, x: Value, weight: Constant, bias: Option<Constant>) -> Result<Option<Vec<Value>>> {
    let mut operands = vec![x, builder.constant(weight)];
    operands.extend(bias.map(|bias| builder.constant(bias)));
    builder.apply_all(Op::Linear, &operands).map(Some)
}
