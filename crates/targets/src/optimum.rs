//! ONNX with dynamic shapes, as the folder that optimum's `ORTModelForSpeechSeq2Seq` loads.

use wgc_api::emit::Onnx;
use wgc_api::ir::{Cache, DType, Dim, Layout, Op, shape};
use wgc_api::passes::{CacheLayout, CachePolicy, CachePorts, CacheUpdate};
use wgc_api::whisper::Decoding;
use wgc_api::{Checkpoint, Graph, Plan, Precision, Recipe, Result, Settings, Signal, Signature, Target, TargetOption};

use crate::{POOL_SILENCE, portable, quoted_folder, require_whole_seconds};

/// The input of the merged decoder that says whether there is a past.
pub(crate) const SWITCH: &str = "use_cache_branch";

/// ONNX defaults to f32, where folding is exact. In f16 it would round weights that were exact.
pub(crate) fn recipe(settings: &Settings) -> Recipe {
    Recipe::new(settings, Precision::F32, settings.precision != Some(Precision::F16))
}

/// `-o onnx --for optimum`
pub struct OnnxOptimum;

impl Target for OnnxOptimum {
    fn format(&self) -> &str {
        "onnx"
    }

    fn consumer(&self) -> &str {
        "optimum"
    }

    fn quantizations(&self) -> &[&str] {
        &["int8", "w8a8", "int4"]
    }

    fn options(&self) -> Vec<TargetOption> {
        vec![POOL_SILENCE]
    }

    fn hub_library(&self) -> Option<&str> {
        Some("transformers")
    }

    fn plan(&self, checkpoint: &Checkpoint, settings: &Settings) -> Result<Plan> {
        require_whole_seconds("optimum", settings)?;
        let folder = quoted_folder(settings);
        let usage = format!("In Python:\n  optimum.onnxruntime.ORTModelForSpeechSeq2Seq.from_pretrained({folder})");
        let mut plan = Plan::new(recipe(settings), &usage);
        plan.rivals = ["decoder_model.onnx", "**/decoder*merged*.onnx"].map(String::from).into();
        plan.add(Onnx::new("encoder_model.onnx_data"), [encoder(checkpoint, "encoder_model")?]);
        if !settings.encoder_only {
            let emitter = Onnx::new("decoder_model.onnx_data").merged("decoder_model_merged", SWITCH);
            plan.add(emitter, [decoder(checkpoint, false, false)?, decoder(checkpoint, true, false)?]);
            plan.add_side_files(checkpoint)?;
        }
        Ok(plan)
    }
}

pub(crate) fn encoder(checkpoint: &Checkpoint, stem: &str) -> Result<Graph> {
    Graph::encoder(checkpoint, stem, ["input_features", "last_hidden_state"], Dim::symbol("batch_size"))
}

/// The first call, which fills the caches, or with `has_past` each later one. optimum pairs the caches by their order.
pub(crate) fn decoder(checkpoint: &Checkpoint, has_past: bool, gives_attention: bool) -> Result<Graph> {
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
    if let Some(sizes) = checkpoint.dimensions().decoder.filter(|_| gives_attention) {
        run.alignment_heads =
            (0..sizes.layers).flat_map(|layer| (0..sizes.heads).map(move |head| (layer, head))).collect();
    }
    let decoded = checkpoint.decode(&mut signature, &run)?;
    signature.give("logits", decoded.logits, DType::F32, Signal::Logits)?;
    for (layer, probabilities) in portable::cross_attentions(&mut signature)?.into_iter().enumerate() {
        signature.output(&format!("cross_attentions.{layer}"), probabilities);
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
