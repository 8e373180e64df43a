use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use wgc_ir::{Call, DType, Module, Node, Op, Result, Value};

use crate::{Note, Pass};

/// The lengths of block that runtimes have kernels for, fastest first.
const BLOCKS: [usize; 3] = [128, 64, 32];

/// Puts [`Op::Round`] before the linear layers that are to multiply in integers.
///
/// The many rows of audio get a scale each, which the fastest kernels need. The few rows that come from tokens are
/// rounded in blocks: their time goes into reading the weights, so the accuracy is free.
pub enum RoundActivations {
    /// Those with signed weights of a byte each.
    Signed {
        /// Whether the runtime has kernels for blocks. Without, a token's row has one scale too.
        has_blocks: bool,
    },
    /// Those that take tokens and have unsigned 8-bit weights, which the runtime would otherwise decode for each token.
    UnsignedOnTokens,
}

impl Pass for RoundActivations {
    fn name(&self) -> &str {
        "round-activations"
    }

    fn run(&self, module: &Module, _: &mut Vec<Note>) -> Result<Module> {
        let inputs = module.inputs().iter().map(|port| port.value);
        let mut from_tokens: HashSet<Value> = inputs.filter(|&input| module.type_of(input).dtype.is_index()).collect();
        let mut rounded = HashMap::new();
        module.rewrite(|builder, node, operands| {
            if node.operands.iter().any(|operand| from_tokens.contains(operand)) {
                from_tokens.extend(&node.results);
            }
            let Call::Linear { x, weight, bias } = node.op.call(operands) else { return Ok(None) };
            let Some(Call::Dequantize { codes, .. }) = builder.producer(weight).map(Node::call) else {
                return Ok(None);
            };
            let [_, width] = builder.dims(weight)?;
            let block = BLOCKS.into_iter().find(|&block| width.offset().is_multiple_of(block));
            let block =
                match (self, builder.type_of(codes).dtype, block.filter(|_| from_tokens.contains(&node.result()))) {
                    (&Self::Signed { has_blocks }, DType::I8, block) => block.filter(|_| has_blocks),
                    (Self::UnsignedOnTokens, DType::U8, Some(block)) => Some(block),
                    _ => return Ok(None),
                };
            if let Entry::Vacant(first) = rounded.entry(x) {
                first.insert(builder.apply(Op::Round { block }, &[x])?);
            }
            let operands: Vec<_> = [rounded[&x], weight].into_iter().chain(bias).collect();
            builder.apply_all(Op::Linear, &operands).map(Some)
        })
    }
}
