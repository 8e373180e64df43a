//! Passes that move a multiplication into the weights of a linear layer.

use std::collections::{HashMap, HashSet};

use wgc_ir::{Builder, Call, Constant, DType, Module, Node, Op, Result, Uses, Value};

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
        for norm in module.nodes() {
            if let (&Op::LayerNorm { axis, .. }, Call::LayerNorm { affine: Some(affine), .. }) = (&norm.op, norm.call())
            {
                match foldable(module, &uses, norm.result(), affine, axis) {
                    Ok(affine) => _ = folded.insert(norm.result(), affine),
                    Err(reason) => notes.push(Note::new(&norm.scope, "not folded", reason)),
                }
            }
        }

        module.rewrite(|builder, node, operands| match (node.op.call(operands), Dense::of(module, node)) {
            (Call::LayerNorm { x, .. }, _) if folded.contains_key(&node.result()) => {
                builder.apply_all(node.op.clone(), &[x]).map(Some)
            }
            (Call::Linear { x, .. }, Some(Dense { input, weight, bias, .. })) if folded.contains_key(&input) => {
                let (scale, shift) = folded[&input];
                // A constant added to every key cancels in softmax.
                let needs_bias = bias.is_some() || !is_only_a_key(&uses, node.result());
                let bias = needs_bias.then(|| weight.matvec(shift, bias)).transpose()?;
                linear(builder, x, weight.scale(scale)?, bias)
            }
            _ => Ok(None),
        })
    }
}

/// The scale and bias of the norm that gives `result`, or why they must stay.
fn foldable<'m>(
    module: &'m Module,
    uses: &Uses,
    result: Value,
    affine: [Value; 2],
    axis: usize,
) -> Result<(&'m Constant, &'m Constant), &'static str> {
    let [Some(scale), Some(shift)] = affine.map(|vector| f32_constant(module, vector)) else {
        return Err("its scale and bias are not f32 constants");
    };
    let as_dense = |reader: &&Node| Dense::of(module, reader).filter(|layer| layer.input == result);
    let readers: Vec<_> = uses.readers(result).iter().map(as_dense).collect();
    if readers.iter().flatten().any(|layer| uses.readers(layer.matrix).len() > 1) {
        Err("the next layer shares its matrix, which would be stored twice")
    } else if uses.is_exposed(result) {
        Err("its result is an output")
    } else if axis + 1 != module.type_of(result).rank() || !readers.iter().all(Option::is_some) {
        Err("something other than a linear layer reads it")
    } else {
        Ok((scale, shift))
    }
}

fn is_only_a_key(uses: &Uses, keys: Value) -> bool {
    let as_key = |reader: &&Node| match reader.call() {
        Call::Attention { query, value, mask, .. } => query != keys && value != keys && mask != Some(keys),
        Call::Cache { .. } => is_only_a_key(uses, reader.result()),
        _ => false,
    };
    !uses.is_exposed(keys) && uses.readers(keys).iter().all(as_key)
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
            let result = node.result();
            if let (Call::Linear { x, .. }, Some(Dense { weight, bias, .. })) =
                (node.op.call(operands), Dense::of(module, node))
                && let [reader] = uses.readers(result)
                && let Call::Attention { how, query, .. } = reader.call()
                && query == result
                && !uses.is_exposed(result)
            {
                scaled.insert(result);
                let factor = Constant::scalar(how.scale, DType::F32);
                let bias = bias.map(|bias| bias.scale(&factor)).transpose()?;
                return linear(builder, x, weight.scale(&factor)?, bias);
            }
            match node.call() {
                Call::Attention { how, query, .. } if scaled.contains(&query) => {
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

/// A linear layer whose parameters are f32 constants.
struct Dense<'m> {
    input: Value,
    matrix: Value,
    weight: &'m Constant,
    bias: Option<&'m Constant>,
}

impl<'m> Dense<'m> {
    fn of(module: &'m Module, node: &Node) -> Option<Self> {
        let Call::Linear { x, weight, bias } = node.call() else { return None };
        let bias = if let Some(bias) = bias { Some(f32_constant(module, bias)?) } else { None };
        Some(Self { input: x, matrix: weight, weight: f32_constant(module, weight)?, bias })
    }
}

fn linear(builder: &mut Builder, x: Value, weight: Constant, bias: Option<Constant>) -> Result<Option<Vec<Value>>> {
    let mut operands = vec![x, builder.constant(weight)];
    operands.extend(bias.map(|bias| builder.constant(bias)));
    builder.apply_all(Op::Linear, &operands).map(Some)
}
