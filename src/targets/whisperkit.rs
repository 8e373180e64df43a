//! Core ML for WhisperKit: the spectrogram, the encoder, and a decoder whose cache the host keeps.

use wgc_ir::{Cache, DType, Layout, Mask, shape};
use wgc_passes::{CacheLayout, CachePolicy, CachePorts, CacheUpdate, expose_caches};
use wgc_whisper::{Checkpoint, Decoding, mel};

use super::{coreml, text_positions};
use crate::{Graph, Plan, Result, Settings, Signal, Signature, Target};

const MEL: &str = "melspectrogram_features";
const AUDIO: &str = "encoder_output_embeds";
const UPDATE_MASK: &str = "kv_cache_update_mask";

/// `-o coreml --for whisperkit`
pub struct CoreMlWhisperKit;

impl Target for CoreMlWhisperKit {
    fn format(&self) -> &str {
        "coreml"
    }

    fn consumer(&self) -> &str {
        "whisperkit"
    }

    fn quantizations(&self) -> &[&str] {
        coreml::QUANTIZATIONS
    }

    fn plan(&self, checkpoint: &Checkpoint, settings: &Settings) -> Result<Plan> {
        let usage = "In Swift, with the path of this folder as `folder`:\n  \
                     try await WhisperKit(WhisperKitConfig(modelFolder: folder, tokenizerFolder: URL(filePath: folder)))";
        let mut plan = coreml::new_plan(settings, usage);
        plan.rivals.push("TextDecoder.mlmodelc".into());
        plan.add_exact(coreml::emitter(settings), vec![spectrogram(checkpoint)?]);
        let ports = [(MEL, Layout::ChannelsFirst), (AUDIO, Layout::ChannelsFirst)];
        plan.add(coreml::emitter(settings), [coreml::encoder(checkpoint, "AudioEncoder", ports, DType::F16)?]);
        if !settings.encoder_only {
            let alignment_heads = plan.add_side_files(checkpoint)?;
            plan.add(coreml::emitter(settings), [decoder(checkpoint, alignment_heads)?]);
        }
        Ok(plan)
    }
}

fn spectrogram(checkpoint: &Checkpoint) -> Result<Graph> {
    let sizes = checkpoint.dimensions();
    let frames = sizes.encoder.positions * mel::FRAMES_PER_POSITION;
    let mut signature = Signature::new("spectrogram", checkpoint, 1);
    let samples = signature.take("audio", DType::F16, shape![frames * mel::HOP], Signal::Samples)?;
    let features = mel::spectrogram(&mut signature, samples, sizes.mels)?;
    let features = signature.reshape(features, shape![1, sizes.mels, 1, frames])?;
    signature.give(MEL, features, DType::F16, Signal::Mel)?;
    signature.finish("MelSpectrogram")
}

fn decoder(checkpoint: &Checkpoint, alignment_heads: Vec<(usize, usize)>) -> Result<Graph> {
    let slots = text_positions(checkpoint);
    let mut signature = Signature::new("decoder", checkpoint, 1);
    let token = signature.take("input_ids", DType::I32, shape![1], Signal::Tokens)?;
    let tokens = signature.reshape(token, shape![1, 1])?;
    let position = signature.take("cache_length", DType::I32, shape![1], Signal::FirstThen(0.0, 0.0))?;
    let mut run = Decoding::new(tokens, position, signature.audio(AUDIO, DType::F16, Layout::ChannelsFirst)?);
    let padding = Signal::FirstThen(0.0, Mask::HIDDEN);
    run.mask = Some(signature.take("decoder_key_padding_mask", DType::F16, shape![1, slots], padding)?);
    run.cache_length = Some(slots.into());
    run.alignment_heads = alignment_heads;

    let decoded = checkpoint.decode(&mut signature, &run)?;
    signature.give("logits", decoded.logits, DType::F16, Signal::Logits)?;
    if let Some(alignment) = decoded.alignment {
        let row = signature.reshape(alignment, shape![1, checkpoint.dimensions().encoder.positions])?;
        let row = signature.cast(row, DType::F16)?;
        signature.output("alignment_heads_weights", row);
    }

    // All layers share one port for keys and one for values. Cross-attention is computed again at each step.
    let ports = |cache: &Cache| {
        let name = |suffix| cache.length.is_some().then(|| format!("{}_cache{suffix}", cache.part));
        CachePorts::new(name(""), name("_updates"), CacheLayout::ChannelsFirst)
    };
    let mut graph = signature.finish("TextDecoder")?;
    graph.module =
        expose_caches(&graph.module, &CachePolicy::new(CacheUpdate::Blend(UPDATE_MASK), DType::F16, &ports))?;
    graph.signals.insert(UPDATE_MASK.into(), Signal::FirstThen(1.0, 0.0));
    Ok(graph)
}
