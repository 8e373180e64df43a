use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use wgc_ir::{Call, DType, Module, Node, Op, Result, Value};

use crate::{Note, Pass};

/// The lengths of block that runtimes have kernels for, fastest first.
const BLOCKS: [usize; 3] = [128, 64, 32];

/// Puts [`Op::Round`] before each linear layer that has signed 8-bit weights.
///
/// The many rows of audio get a scale each, which the fastest kernels need. The few rows that come from tokens are
/// rounded in blocks: their time goes into reading the weights, so the accuracy is free.
pub struct RoundActivations {
    /// Whether the runtime has kernels for blocks. Without, a token's row has one scale too.
    pub has_blocks: bool,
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
            if builder.type_of(codes).dtype != DType::I8 {
                return Ok(None);
            }
            if let Entry::Vacant(first) = rounded.entry(x) {
                let [_, width] = builder.dims(weight)?;
                let block = BLOCKS.into_iter().find(|&block| width.offset().is_multiple_of(block));
                let block = block.filter(|_| self.has_blocks && from_tokens.contains(&node.result()));
                first.insert(builder.apply(Op::Round { block }, &[x])?);
            }
            let operands: Vec<_> = [rounded[&x], weight].into_iter().chain(bias).collect();
            builder.apply_all(Op::Linear, &operands).map(Some)
        })
    }
}
