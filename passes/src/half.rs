//! The two ways to use f16: for everything, or for storage alone.

use wgc_ir::{Call, DType, Module, Op, Result, Rewriter, Role};

use crate::{Note, Pass};

/// Stores and computes in f16. Inputs and outputs keep their types, through casts.
pub struct HalfPrecision;

impl Pass for HalfPrecision {
    fn name(&self) -> &str {
        "half-precision"
    }

    fn run(&self, module: &Module, _: &mut Vec<Note>) -> Result<Module> {
        let mut rewriter = Rewriter::new(module);
        for port in module.inputs().iter().filter(|port| module.type_of(port.value).dtype == DType::F32) {
            let input = rewriter.get(port.value)?;
            let narrowed = rewriter.cast(input, DType::F16)?;
            rewriter.set(port.value, narrowed);
        }
        for node in module.nodes() {
            let operands = rewriter.enter(node)?;
            let results = match (&node.op, node.op.call(&operands)) {
                (Op::Constant(constant), _) if constant.dtype() == DType::F32 => {
                    vec![rewriter.constant(constant.cast(DType::F16))]
                }
                (Op::Cast(dtype), Call::Unary { x }) if dtype.is_float() => vec![rewriter.cast(x, DType::F16)?],
                (op, _) => rewriter.apply_all(op.clone(), &operands)?,
            };
            rewriter.set_results(node, &results);
        }
        rewriter.keep_taps()?;
        for port in module.outputs() {
            let output = rewriter.get(port.value)?;
            let restored = rewriter.cast(output, module.type_of(port.value).dtype)?;
            rewriter.set(port.value, restored);
        }
        rewriter.finish()
    }
}

/// Stores matrices, and the scales of quantized ones, in f16. Arithmetic stays f32, and so do vectors, which are small.
pub struct HalfWeights {
    /// Whether a convolution of an input keeps f32 weights. They are few, and every layer inherits their error.
    pub spares_first_layer: bool,
}

impl Pass for HalfWeights {
    fn name(&self) -> &str {
        "half-weights"
    }

    fn run(&self, module: &Module, _: &mut Vec<Note>) -> Result<Module> {
        let uses = module.uses();
        let readers = module.inputs().iter().flat_map(|port| uses.readers(port.value));
        let readers = readers.copied().chain(module.nodes().iter().filter(|node| node.role == Some(Role::Entry)));
        let kernels =
            readers.filter_map(|node| if let Call::Conv { weight, .. } = node.call() { Some(weight) } else { None });
        let spared: Vec<_> = kernels.filter(|_| self.spares_first_layer).collect();
        module.rewrite(|builder, node, _| {
            let stored = match &node.op {
                _ if module.type_of(node.result()).dtype != DType::F32 || spared.contains(&node.result()) => {
                    return Ok(None);
                }
                Op::Constant(weight) if weight.shape().len() > 1 => builder.constant(weight.cast(DType::F16)),
                Op::Dequantize(_) => {
                    let parts = node.operands.iter().filter_map(|&part| module.as_constant(part));
                    let parts =
                        parts.map(|part| if part.dtype().is_float() { part.cast(DType::F16) } else { part.clone() });
                    let operands: Vec<_> = parts.map(|part| builder.constant(part)).collect();
                    builder.apply(node.op.clone(), &operands)?
                }
                _ => return Ok(None),
            };
            builder.apply_all(Op::Cast(DType::F32), &[stored]).map(Some)
        })
    }
}
