//! Cross-attention's probabilities as outputs, for the consumers that time words by them.

use wgc_api::ir::{self, Builder, DType, Node, Op, Value, shape};
use wgc_api::passes::DistinctRows;
use wgc_api::{Checkpoint, Result, Signal, Signature};

pub(crate) fn all_heads(checkpoint: &Checkpoint) -> Vec<(usize, usize)> {
    let (layers, heads) = checkpoint.dimensions().decoder.map_or((0, 0), |sizes| (sizes.layers, sizes.heads));
    (0..layers).flat_map(|layer| (0..heads).map(move |head| (layer, head))).collect()
}

/// Gives out each layer's probabilities, if the decoder was asked for [`all_heads`], and returns them.
pub(crate) fn give_cross_attentions(
    signature: &mut Signature,
    distinct: &DistinctRows,
    alignment_heads: &[(usize, usize)],
) -> Result<Vec<Value>> {
    let layers = cross_attentions(signature, distinct)?;
    for (layer, &probabilities) in layers.iter().enumerate() {
        let heads = alignment_heads.iter().filter(|pair| pair.0 == layer).map(|pair| pair.1);
        signature.give(
            &format!("cross_attentions.{layer}"),
            probabilities,
            DType::F32,
            Signal::Alignment(heads.collect()),
        )?;
    }
    Ok(layers)
}

/// For each layer that has any, the probabilities `[B, H, N, S]` of the heads that the decoder was asked for.
pub(crate) fn cross_attentions(builder: &mut Builder, distinct: &DistinctRows) -> ir::Result<Vec<Value>> {
    let attentions =
        builder.nodes().iter().filter(|node| matches!(node.op, Op::Attention(_)) && node.results.len() > 1);
    let attentions: Vec<Node> = attentions.cloned().collect();
    let stack = |node: Node| {
        builder.set_scope(&node.scope);
        let [batch, tokens, frames] = builder.dims(node.results[1])?;
        let heads = node.results[1..].iter().map(|&head| builder.reshape(head, shape![&batch, 1, &tokens, &frames]));
        let heads = heads.collect::<ir::Result<Vec<_>>>()?;
        let heads = builder.concat(&heads, 1)?;
        distinct.expand(builder, heads)
    };
    attentions.into_iter().map(stack).collect()
}
