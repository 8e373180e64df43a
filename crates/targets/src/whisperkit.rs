//! Core ML for WhisperKit: the spectrogram, the encoder, and a decoder whose cache the host keeps.

use std::path::Path;

use wgc_api::ir::{Cache, DType, Layout, Mask, shape};
use wgc_api::passes::{CacheLayout, CachePolicy, CachePorts, CacheUpdate, RepeatedRows};
use wgc_api::program::{Argument, Command, LoadTime, Program};
use wgc_api::whisper::{self, Decoding, FRAMES_PER_POSITION, Prompt, Task, stock_languages};
use wgc_api::{Checkpoint, Contract, Error, Graph, Plan, Result, Settings, Signal, Signature, Target, TargetOption};

use crate::{POOL_SILENCE, after_controls, attend_to_distinct_rows, coreml, text_positions};

const NAME: &str = "WhisperKit";
const MEL: &str = "melspectrogram_features";
const AUDIO: &str = "encoder_output_embeds";
const UPDATE_MASK: &str = "kv_cache_update_mask";
/// WhisperKit uses this many slots of the cache and its masks, whatever their length.
const SLOTS: usize = 224;
/// WhisperKit takes a model of this many tokens, and no other, for English-only.
const ENGLISH_VOCABULARY: usize = 51_864;

/// `-o coreml --for whisperkit`
pub struct CoreMlWhisperKit;

impl Target for CoreMlWhisperKit {
    fn format(&self) -> &str {
        "coreml"
    }

    fn consumer(&self) -> &str {
        "whisperkit"
    }

    fn contract(&self) -> Contract {
        let mut contract = coreml::contract(NAME);
        (contract.word_times, contract.pools_short_window) = (true, true);
        contract
    }

    fn quantizations(&self) -> &[&str] {
        coreml::QUANTIZATIONS
    }

    fn options(&self) -> Vec<TargetOption> {
        [coreml::options(), vec![POOL_SILENCE]].concat()
    }

    fn hub_library(&self) -> Option<&str> {
        Some("whisperkit")
    }

    fn plan(&self, checkpoint: &Checkpoint, settings: &Settings) -> Result<Plan> {
        if !settings.encoder_only {
            check(checkpoint)?;
        }
        let mut plan = coreml::new_plan(self, checkpoint, settings, "");
        // A prefill model holds the caches of another decoder's prompts.
        let stale =
            ["TextDecoder.mlmodelc", "TextDecoderContextPrefill.mlmodelc", "TextDecoderContextPrefill.mlpackage"];
        plan.stale_files = stale.map(String::from).into();
        plan.add_exact(coreml::emitter(settings), vec![spectrogram(checkpoint)?]);
        let ports = [(MEL, Layout::ChannelsFirst), (AUDIO, Layout::ChannelsFirst)];
        plan.add(coreml::emitter(settings), [Graph::encoder_with(checkpoint, "AudioEncoder", ports, DType::F16, 1)?]);
        if !settings.encoder_only {
            let alignment_heads = plan.add_side_files(checkpoint)?;
            plan.add(coreml::emitter(settings), [decoder(checkpoint, alignment_heads, plan.recipe.repeated_rows())?]);
            (plan.usage, plan.program) = (swift(checkpoint), command(checkpoint.prompt()).map(Program::Command));
        }
        Ok(plan)
    }
}

/// Refuses a whole model that WhisperKit would crash on or misread.
fn check(checkpoint: &Checkpoint) -> Result<()> {
    let (vocabulary, slots) = (checkpoint.vocabulary()?, text_positions(checkpoint));
    let (tokens, special) = (vocabulary.tokens(), vocabulary.special());
    let timestamps = tokens.iter().filter(|token| token.is_timestamp()).count();
    let mut added = tokens[special.end_of_text..].iter().filter(|token| !token.is_special());
    let added = added
        .find(|token| !token.is_timestamp())
        .or(after_controls(vocabulary).iter().find(|token| !token.is_timestamp()));
    let why = if slots < SLOTS {
        format!("its decoder has {slots} positions, and WhisperKit assumes at least {SLOTS}")
    } else if let Some(token) = added {
        let text = String::from_utf8_lossy(&token.bytes);
        format!("it has the token {text:?} after its special ones, which WhisperKit would drop or take for a timestamp")
    } else if timestamps <= checkpoint.dimensions().encoder.positions {
        format!("it has only {timestamps} timestamp tokens, and WhisperKit needs one for each moment of the window")
    } else if special.multilingual == (tokens.len() == ENGLISH_VOCABULARY) {
        format!("it has {} tokens, and WhisperKit takes exactly {ENGLISH_VOCABULARY} for English-only", tokens.len())
    } else {
        return Ok(());
    };
    Err(Error::unsuited(NAME, checkpoint, why))
}

/// WhisperKit reads neither the language nor the task from the configs, and by default it takes speech for English.
fn swift(checkpoint: &Checkpoint) -> String {
    let Prompt { language, task, .. } = checkpoint.prompt();
    let detects = language.is_none() && checkpoint.dimensions().vocabulary != ENGLISH_VOCABULARY;
    let options = [
        (*task == Task::Translate).then(|| "task: .translate".to_owned()),
        language.as_ref().map(|code| format!("language: \"{code}\"")),
        detects.then(|| "detectLanguage: true".into()),
    ];
    format!(
        "In Swift, with WhisperKit 0.14 or later and the path of this folder as `folder`:\n  \
         try await WhisperKit(WhisperKitConfig(modelFolder: folder, tokenizerFolder: URL(filePath: folder)))\n    \
         .transcribe(audioPath: audio, decodeOptions: DecodingOptions({}))",
        Vec::from_iter(options.into_iter().flatten()).join(", ")
    )
}

/// With no option it detects the language. `None` for a prompt that only the Swift API takes: a language that
/// OpenAI's models lack, or a translation from one that is to be detected.
fn command(Prompt { language, task, .. }: &Prompt) -> Option<Command> {
    let folder = || Argument::Path(String::new());
    let mut arguments =
        vec!["transcribe".into(), "--model-path".into(), folder(), "--download-tokenizer-path".into(), folder()];
    if let Some(code) = language {
        arguments.extend(["--language", stock_languages().find(|stock| stock == code)?].map(Argument::from));
    }
    if *task == Task::Translate {
        language.as_ref()?;
        arguments.extend(["--task", "translate"].map(Argument::from));
    }
    let install = "Install it on a Mac with `brew install whisperkit-cli`";
    let mut command = Command::new("whisperkit-cli", install, arguments, "--audio-path");
    command.saving_arguments = vec!["--verbose".into(), "--report".into(), "--report-path".into(), folder()];
    command.transcript = read_report;
    command.load_time = Some(LoadTime::Stated("Total load time:"));
    command.failures = &["Error when transcribing", "Transcription failed"];
    Some(command)
}

fn read_report(recording: &Path) -> Option<String> {
    let report: serde_json::Value = wgc_codecs::huggingface::read_json(&recording.with_extension("json")).ok()?;
    Some(report["text"].as_str()?.into())
}

fn spectrogram(checkpoint: &Checkpoint) -> Result<Graph> {
    let sizes = checkpoint.dimensions();
    let frames = sizes.encoder.positions * FRAMES_PER_POSITION;
    let mut signature = Signature::new("spectrogram", checkpoint, 1);
    let samples = signature.take("audio", DType::F16, shape![sizes.window_samples()], Signal::Samples)?;
    let features = whisper::spectrogram(&mut signature, samples, checkpoint.mel_filters())?;
    let features = signature.reshape(features, shape![1, sizes.mels, 1, frames])?;
    signature.give(MEL, features, DType::F16, Signal::Mel)?;
    signature.finish("MelSpectrogram")
}

fn decoder(checkpoint: &Checkpoint, alignment_heads: Vec<(usize, usize)>, repeats: RepeatedRows) -> Result<Graph> {
    let mut signature = Signature::new("decoder", checkpoint, 1);
    let token = signature.take("input_ids", DType::I32, shape![1], Signal::Tokens)?;
    let tokens = signature.reshape(token, shape![1, 1])?;
    let position = signature.take("cache_length", DType::I32, shape![1], Signal::Positions)?;
    let mut run = Decoding::new(tokens, position, signature.audio(AUDIO, DType::F16, Layout::ChannelsFirst)?);
    let padding = Signal::Slots { before: 0.0, at: 0.0, after: Mask::HIDDEN };
    run.mask = Some(signature.take("decoder_key_padding_mask", DType::F16, shape![1, SLOTS], padding)?);
    run.cache_length = Some(SLOTS.into());
    run.alignment_heads = alignment_heads;
    let distinct = attend_to_distinct_rows(&mut signature, &mut run, repeats)?;

    let decoded = checkpoint.decode(&mut signature, &run)?;
    signature.give("logits", decoded.logits, DType::F16, Signal::Logits)?;
    if let Some(alignment) = decoded.alignment {
        let alignment = distinct.expand(&mut signature, alignment)?;
        let row = signature.reshape(alignment, shape![1, checkpoint.encoded_positions()])?;
        signature.give("alignment_heads_weights", row, DType::F16, Signal::Alignment(vec![0]))?;
    }

    // All layers share one port for keys and one for values. Cross-attention is computed again at each step.
    let ports = |cache: &Cache| {
        let name = |suffix| cache.length.is_some().then(|| format!("{}_cache{suffix}", cache.part));
        CachePorts::new(name(""), name("_updates"), CacheLayout::ChannelsFirst)
    };
    let mut graph = signature.finish("TextDecoder")?;
    graph.expose_caches(&CachePolicy::new(CacheUpdate::Blend(UPDATE_MASK), DType::F16, &ports))?;
    Ok(graph)
}
