//! What the ONNX targets share: their defaults, and the graphs that optimum and transformers.js both load.

use wgc_api::ir::{self, Builder, Cache, DType, Dim, Layout, Node, Op, Value, shape};
use wgc_api::passes::{CacheLayout, CachePolicy, CachePorts, CacheUpdate};
use wgc_api::whisper::Decoding;
use wgc_api::{Checkpoint, Graph, Precision, Recipe, Result, Settings, Signal, Signature, Target};

/// The input of the merged decoder that says whether there is a past.
pub(crate) const SWITCH: &str = "use_cache_branch";

/// ONNX defaults to f32, where folding is exact. In f16 it would round weights that were exact.
pub(crate) fn recipe(target: &dyn Target, checkpoint: &Checkpoint, settings: &Settings) -> Recipe {
    Recipe::for_target(target, checkpoint, settings, Precision::F32, settings.precision != Some(Precision::F16))
}

pub(crate) fn encoder(checkpoint: &Checkpoint, stem: &str) -> Result<Graph> {
    Graph::encoder(checkpoint, stem, ["input_features", "last_hidden_state"], Dim::symbol("batch_size"))
}

/// The first call, which fills the caches, or with `has_past` each later one. optimum pairs the caches by their order.
///
/// With `alignment_heads`, it gives the cross-attention of every head, and the consumer picks those.
pub(crate) fn decoder(
    checkpoint: &Checkpoint,
    has_past: bool,
    alignment_heads: Option<&[(usize, usize)]>,
) -> Result<Graph> {
    let [batch, fresh, past] =
        ["batch_size", "decoder_sequence_length", "past_decoder_sequence_length"].map(Dim::symbol);
    let (name, past) = if has_past { ("decoder_with_past", past) } else { ("decoder", 0.into()) };
    let mut signature = Signature::new(name, checkpoint, &batch);
    let tokens = signature.take("input_ids", DType::I64, shape![&batch, &fresh], Signal::Tokens)?;
    // The merged decoder's first call gets every cache empty, so none can have a fixed length.
    let frames = if has_past { Dim::symbol("encoder_sequence_length") } else { checkpoint.encoded_positions().into() };
    let audio_shape = shape![batch, frames, checkpoint.dimensions().width];
    let audio = signature.take("encoder_hidden_states", DType::F32, audio_shape, Signal::Audio(Layout::Rows))?;
    let positions =
        signature.apply(Op::Range { start: past.clone(), length: fresh.clone(), dtype: DType::I64 }, &[])?;
    let mut run = Decoding::new(tokens, positions, audio);
    run.cache_length = Some(past + &fresh);
    if let Some(sizes) = checkpoint.dimensions().decoder.filter(|_| alignment_heads.is_some()) {
        run.alignment_heads =
            (0..sizes.layers).flat_map(|layer| (0..sizes.heads).map(move |head| (layer, head))).collect();
    }
    let decoded = checkpoint.decode(&mut signature, &run)?;
    signature.give("logits", decoded.logits, DType::F32, Signal::Logits)?;
    for (layer, probabilities) in cross_attentions(&mut signature)?.into_iter().enumerate() {
        let heads = alignment_heads.into_iter().flatten().filter(|pair| pair.0 == layer).map(|pair| pair.1);
        signature.give(
            &format!("cross_attentions.{layer}"),
            probabilities,
            DType::F32,
            Signal::Alignment(heads.collect()),
        )?;
    }

    let ports = |cache: &Cache| {
        let grows = cache.length.is_some();
        let name =
            |when| format!("{when}.{}.{}.{}", cache.layer, if grows { "decoder" } else { "encoder" }, cache.part);
        CachePorts::new(
            has_past.then(|| name("past_key_values")),
            (grows || !has_past).then(|| name("present")),
            CacheLayout::Heads,
        )
    };
    let mut graph = signature.finish(&format!("{name}_model"))?;
    graph.expose_caches(&CachePolicy::new(CacheUpdate::Grow, DType::F32, &ports))?;
    for port in graph.module.inputs().iter().filter(|port| port.name.contains(".encoder.")) {
        graph.signals.insert(port.name.clone(), Signal::OutputOf(port.name.replace("past_key_values", "present")));
    }
    Ok(graph)
}

/// For each layer that has any, the probabilities `[B, H, N, S]` of the heads that the decoder was asked for.
pub(crate) fn cross_attentions(builder: &mut Builder) -> ir::Result<Vec<Value>> {
    let attentions =
        builder.nodes().iter().filter(|node| matches!(node.op, Op::Attention(_)) && node.results.len() > 1);
    let attentions: Vec<Node> = attentions.cloned().collect();
    let stack = |node: Node| {
        builder.set_scope(&node.scope);
        let [batch, tokens, frames] = builder.dims(node.results[1])?;
        let heads = node.results[1..].iter().map(|&head| builder.reshape(head, shape![&batch, 1, &tokens, &frames]));
        let heads = heads.collect::<ir::Result<Vec<_>>>()?;
        builder.concat(&heads, 1)
    };
    attentions.into_iter().map(stack).collect()
}
