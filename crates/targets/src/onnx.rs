//! What the ONNX targets share: their defaults, and the graphs that optimum and transformers.js both load.

use wgc_api::ir::{Cache, DType, Dim, Layout, Op, shape};
use wgc_api::passes::{CacheLayout, CachePolicy, CachePorts, CacheUpdate, RepeatedRows};
use wgc_api::whisper::Decoding;
use wgc_api::{Checkpoint, Graph, Mixture, Precision, Recipe, Result, Settings, Signal, Signature, Target};

use crate::INTEGER_SCHEMES;
use crate::alignment::{all_heads, give_cross_attentions};

pub(crate) const MIXTURE: Mixture = Mixture::new(INTEGER_SCHEMES, Some("ONNX Runtime 1.22 (1.23 on ARM)"));

/// The input of the merged decoder that says whether there is a past.
pub(crate) const SWITCH: &str = "use_cache_branch";

/// ONNX defaults to f32, where folding is exact. In f16 it would round weights that were exact.
pub(crate) fn recipe(target: &dyn Target, checkpoint: &Checkpoint, settings: &Settings) -> Recipe {
    Recipe::for_target(target, checkpoint, settings, Precision::F32, settings.precision != Some(Precision::F16))
}

pub(crate) const ENCODER_PORTS: [&str; 2] = ["input_features", "last_hidden_state"];
pub(crate) const BATCH: &str = "batch_size";

/// How a decoder gets the distinct rows of the encoder's output, and keeps their keys and values.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum AudioRows {
    /// It takes them from the whole output, and its caches are as short.
    Short,
    /// The same, but its caches are padded to the length of that output.
    Padded,
    /// The encoder gives no others.
    Given,
}

/// The first call, which fills the caches, and each later one. optimum pairs the caches by their order.
///
/// With `alignment_heads`, they give the cross-attention of every head, and the consumer picks those.
pub(crate) fn decoders(
    checkpoint: &Checkpoint,
    recipe: &Recipe,
    rows: AudioRows,
    alignment_heads: Option<&[(usize, usize)]>,
) -> Result<[Graph; 2]> {
    let build = |has_past| decoder(checkpoint, recipe.repeated_rows(), rows, has_past, alignment_heads);
    Ok([build(false)?, build(true)?])
}

fn decoder(
    checkpoint: &Checkpoint,
    repeats: RepeatedRows,
    rows: AudioRows,
    has_past: bool,
    alignment_heads: Option<&[(usize, usize)]>,
) -> Result<Graph> {
    let [batch, fresh, past] = [BATCH, "decoder_sequence_length", "past_decoder_sequence_length"].map(Dim::symbol);
    let (name, past) = if has_past { ("decoder_with_past", past) } else { ("decoder", 0.into()) };
    let mut signature = Signature::new(name, checkpoint, &batch);
    let tokens = signature.take("input_ids", DType::I64, shape![&batch, &fresh], Signal::Tokens)?;
    let whole = checkpoint.encoded_positions();
    // The merged decoder's first call gets every cache empty, so none can have a fixed length.
    let is_padded = rows == AudioRows::Padded;
    let (frames, signal) = match rows {
        _ if has_past => (Dim::symbol("encoder_sequence_length"), Signal::Audio(Layout::Rows)),
        AudioRows::Given => (repeats.length(), Signal::OutputOf(ENCODER_PORTS[1].into())),
        _ => (whole.into(), Signal::Audio(Layout::Rows)),
    };
    let audio_shape = shape![batch, frames.clone(), checkpoint.dimensions().width];
    let audio = signature.take("encoder_hidden_states", DType::F32, audio_shape, signal)?;
    let distinct = match is_padded || rows == AudioRows::Short && !has_past {
        true => repeats.take(&mut signature, audio)?,
        false => repeats.taken(&mut signature, audio)?,
    };
    let audio_mask = distinct.mask(&mut signature)?;
    let audio_padding = if is_padded { distinct.padding(&mut signature, frames)? } else { None };
    signature.set_scope("");
    let positions =
        signature.apply(Op::Range { start: past.clone(), length: fresh.clone(), dtype: DType::I64 }, &[])?;
    let mut run = Decoding::new(tokens, positions, distinct.rows);
    (run.cache_length, run.audio_mask, run.audio_padding) = (Some(past + &fresh), audio_mask, audio_padding);
    run.alignment_heads = alignment_heads.map(|_| all_heads(checkpoint)).unwrap_or_default();
    let decoded = checkpoint.decode(&mut signature, &run)?;
    signature.give("logits", decoded.logits, DType::F32, Signal::Logits)?;
    give_cross_attentions(&mut signature, &distinct, alignment_heads.unwrap_or_default())?;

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
