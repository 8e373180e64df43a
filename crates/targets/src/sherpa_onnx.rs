//! ONNX for sherpa-onnx: an encoder that ends in the decoder's keys and values, a decoder, and the tokens.
//!
//! The runtime knows ports by their order. It makes the first caches, and hands all else on without looking at it.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use wgc_api::ir::{
    self, Binary, Builder, Cache, CachePart, Constant, DType, Dim, Layout, Mask, Op, Role, Value, shape,
};
use wgc_api::passes::{CacheLayout, CachePolicy, CachePorts, CacheUpdate, RepeatedRows};
use wgc_api::program::{Program, Script};
use wgc_api::whisper::{Decoding, FRAMES_PER_POSITION, Stack, Task, Vocabulary, silence_beside};
use wgc_api::{
    Checkpoint, Contract, Error, Graph, Mode, Plan, Precision, Result, Settings, SideFiles, Signal, Signature, Target,
    TargetOption, Window,
};

use crate::portable::{self, QUANTIZED_BYTES};
use crate::{POOL_SILENCE, alignment, python, weights_only};

/// It cuts a recording at 29.5 seconds.
const MAX_SAMPLES: usize = 29 * 16_000;

/// `-o onnx --for sherpa-onnx`
pub struct OnnxSherpa;

impl Target for OnnxSherpa {
    fn format(&self) -> &str {
        "onnx"
    }

    fn consumer(&self) -> &str {
        "sherpa-onnx"
    }

    fn contract(&self) -> Contract {
        let mut contract = portable::contract("sherpa-onnx");
        (contract.needs_decoder, contract.window) = (true, Window::ModelsOwn);
        contract
    }

    fn quantizations(&self) -> &[&str] {
        &["int8", "w8a8"]
    }

    fn mode(&self, name: &str) -> Option<Mode> {
        portable::mode(name)
    }

    fn options(&self) -> Vec<TargetOption> {
        vec![POOL_SILENCE]
    }

    fn hub_library(&self) -> Option<&str> {
        Some("sherpa-onnx")
    }

    fn plan(&self, checkpoint: &Checkpoint, settings: &Settings) -> Result<Plan> {
        let (sizes, recipe) =
            (weights_only::decoder("sherpa-onnx", checkpoint)?, portable::recipe(self, checkpoint, settings));
        let (suffix, bytes) = match (recipe.mode, recipe.precision) {
            (Some(mode), _) if mode.name == Mode::MIXED => (".mixed", QUANTIZED_BYTES),
            (Some(_), _) => (".int8", QUANTIZED_BYTES),
            (None, Precision::F16) => (".fp16", 2.0),
            (None, _) => ("", 4.0),
        };
        let [encoder_stem, decoder_stem] =
            ["encoder", "decoder"].map(|half| format!("{}-{half}{suffix}", settings.name));
        let tokens = format!("{}-tokens.txt", settings.name);
        let mut plan = Plan::new(recipe, "");
        let files = [format!("{encoder_stem}.onnx"), format!("{decoder_stem}.onnx"), tokens.clone()];
        plan.program = Some(Program::Script(script(checkpoint, files)));
        let side_files = SideFiles::new(checkpoint)?;
        plan.warnings.extend_from_slice(side_files.warnings());
        plan.files.add(&tokens, token_list(checkpoint.vocabulary()?));

        let repeats = plan.recipe.repeated_rows();
        let metadata = metadata(checkpoint, &sizes, side_files.alignment_heads())?;
        for (graph, metadata) in [
            (encoder(checkpoint, &encoder_stem, &sizes, repeats)?, metadata),
            (decoder(checkpoint, &decoder_stem, &sizes, &side_files, repeats)?, Vec::new()),
        ] {
            let emitter = portable::emitter(&graph, bytes, &format!("{}.weights", graph.stem));
            plan.add(emitter.with_metadata(metadata), [graph]);
        }
        Ok(plan)
    }
}

fn script(checkpoint: &Checkpoint, files: [String; 3]) -> Script {
    // Its default is English, and with the empty code it detects the language.
    let language = checkpoint.prompt().language.as_deref().or(Some(""));
    let arguments = python::prompt_arguments(language, checkpoint.prompt().task);
    let load = format!("recognizer = sherpa_onnx.OfflineRecognizer.from_whisper(encoder, decoder, tokens{arguments})");
    let transcribe = format!(
        "{}\ntext = \"\"\nfor piece in pieces:\n    stream = recognizer.create_stream()\n    \
         stream.accept_waveform(16000, piece)\n    recognizer.decode_stream(stream)\n    text += \" \" + stream.result.text.strip()",
        python::split_audio(checkpoint.dimensions().window_samples().min(MAX_SAMPLES))
    );
    let mut script = python::script("sherpa-onnx", ["import sherpa_onnx", &load, &transcribe]);
    script.paths = ["encoder", "decoder", "tokens"].into_iter().zip(files).collect();
    script.install += " numpy";
    script
}

/// The name and layout of all layers' keys or values of the audio. They lie as attention multiplies them.
fn cross_port(part: CachePart) -> (&'static str, CacheLayout) {
    match part {
        CachePart::Key => ("n_layer_cross_k", CacheLayout::TransposedHeads),
        CachePart::Value => ("n_layer_cross_v", CacheLayout::Heads),
    }
}

fn encoder(checkpoint: &Checkpoint, stem: &str, decoder: &Stack, repeats: RepeatedRows) -> Result<Graph> {
    let (sizes, mut signature) = (checkpoint.dimensions(), Signature::new("encoder_kv", checkpoint, 1));
    let mel = signature.take("mel", DType::F32, shape![1, sizes.mels, Dim::symbol("T")], Signal::Mel)?;
    signature.set_scope("encoder.stem.padding");
    let mel = whole_window(&mut signature, mel, FRAMES_PER_POSITION * sizes.encoder.positions)?;
    let audio = checkpoint.encode(&mut signature, mel)?;
    let distinct = repeats.take(&mut signature, audio)?;
    let layers = checkpoint.cross_keys_and_values(&mut signature, distinct.rows)?;
    for (index, part) in [CachePart::Key, CachePart::Value].into_iter().enumerate() {
        let (name, layout) = cross_port(part);
        let stored = layers.iter().map(|pair| layout.store(&mut signature, pair[index], decoder.heads));
        let stored = stored.collect::<ir::Result<Vec<_>>>()?;
        let stacked = signature.concat(&stored, 1)?;
        signature.output(name, stacked);
    }
    signature.finish(stem)
}

/// sherpa-onnx adds some frames of zeros to the speech. Whisper learned on a whole window, padded with silence.
fn whole_window(builder: &mut Builder, mel: Value, frames: usize) -> ir::Result<Value> {
    let [_, mels, _] = builder.dims(mel)?;
    let zeros = |builder: &mut Builder, shape: &[usize]| {
        Constant::literal(DType::F32, shape, vec![0.0; shape.iter().product()]).map(|zeros| builder.constant(zeros))
    };
    let (column, row) = (zeros(builder, &[1, mels.offset(), 1])?, zeros(builder, &[frames])?);
    let padding = builder.binary(Binary::Add, column, row)?;
    let (long, first) = (
        builder.concat(&[mel, padding], 2)?,
        builder.apply(Op::Range { start: 0.into(), length: frames.into(), dtype: DType::I64 }, &[])?,
    );
    let window = builder.apply(Op::Take { axis: 2 }, &[long, first])?;

    let squares = builder.binary(Binary::Mul, window, window)?;
    let energy = builder.max_over(squares, &[1])?;
    let (is_padding, far_below) =
        (builder.binary_scalar(Binary::Equal, energy, 0.0)?, builder.scalar(-10.0, DType::F32));
    let speech = builder.apply(Op::Select, &[is_padding, far_below, window])?;
    let silence = silence_beside(builder, speech)?;
    builder.apply(Op::Select, &[is_padding, silence, window])
}

fn decoder(
    checkpoint: &Checkpoint,
    stem: &str,
    sizes: &Stack,
    side_files: &SideFiles,
    repeats: RepeatedRows,
) -> Result<Graph> {
    let (count, mut signature) = (Dim::symbol("n_tokens"), Signature::new("decoder", checkpoint, 1));
    let tokens = signature.take("tokens", DType::I64, shape![1, &count], Signal::Tokens)?;
    let offset = signature.take("offset", DType::I64, shape![1], Signal::Positions)?;
    let steps = signature.apply(Op::Range { start: 0.into(), length: count, dtype: DType::I64 }, &[])?;
    let positions = signature.binary(Binary::Add, steps, offset)?;
    let rows = shape![1, repeats.length(), checkpoint.dimensions().width];
    let rows = signature.take("audio", DType::F32, rows, Signal::Audio(Layout::Rows))?;
    let distinct = repeats.taken(&mut signature, rows)?;
    let mut run = Decoding::new(tokens, positions, rows);
    run.audio_mask = distinct.mask(&mut signature)?;
    (run.cache_length, run.alignment_heads) = (Some(sizes.positions.into()), side_files.alignment_heads().into());
    let decoded = checkpoint.decode(&mut signature, &run)?;
    let logits = suppress(&mut signature, decoded.logits, &side_files.suppressed_text(checkpoint.vocabulary()?))?;
    signature.give("logits", logits, DType::F32, Signal::Logits)?;
    let attentions = alignment::cross_attentions(&mut signature, &distinct)?;
    let attentions = signature.concat(&attentions, 1)?;
    let every_head = Signal::Alignment((0..run.alignment_heads.len()).collect());
    signature.give("cross_attention_weights", attentions, DType::F32, every_head)?;

    let ports = |cache: &Cache| {
        let (cross, layout) = cross_port(cache.part);
        let own = |side| Some(format!("{side}_{}_cache", cross.replace("cross", "self")));
        match cache.length {
            Some(_) => CachePorts::new(own("in"), own("out"), CacheLayout::Layers),
            None => CachePorts::new(Some(cross.into()), None, layout),
        }
    };
    let mut graph = signature.finish(stem)?;
    graph.expose_caches(&CachePolicy::new(CacheUpdate::Scatter, DType::F32, &ports))?;
    graph.module = graph.module.with_ports_last(&["offset", "cross_attention_weights"]);
    Ok(graph)
}

/// sherpa-onnx suppresses no token, so the graph does.
fn suppress(builder: &mut Builder, logits: Value, ids: &BTreeSet<usize>) -> ir::Result<Value> {
    let [.., tokens] = builder.dims::<3>(logits)?.map(|dim| dim.offset());
    builder.set_scope("decoder.suppression");
    builder.set_role(Role::Suppression);
    let penalties = (0..tokens).map(|id| if ids.contains(&id) { Mask::HIDDEN } else { 0.0 });
    let penalties = builder.constant(Constant::literal(DType::F32, &[tokens], penalties)?);
    builder.binary(Binary::Add, logits, penalties)
}

fn metadata(checkpoint: &Checkpoint, decoder: &Stack, heads: &[(usize, usize)]) -> Result<Vec<(String, String)>> {
    let (sizes, vocabulary) = (checkpoint.dimensions(), checkpoint.vocabulary()?);
    let special = vocabulary.special();
    let list = |items: &mut dyn Iterator<Item = String>| items.collect::<Vec<_>>().join(",");
    let mut start = special.prompt(special.languages.first().map(|&(_, id)| id), Task::Transcribe);
    start.retain(|&id| Some(id) != special.no_timestamps);
    let lists = [
        ("model_type", "whisper".into()),
        ("sot_sequence", list(&mut start.iter().map(usize::to_string))),
        ("all_language_tokens", list(&mut special.languages.iter().map(|(_, id)| id.to_string()))),
        ("all_language_codes", list(&mut special.languages.iter().map(|(code, _)| code.clone()))),
        ("alignment_heads", list(&mut heads.iter().map(|(layer, head)| format!("{layer}:{head}")))),
    ];
    // The loader wants each of these, though it may never use it.
    let id = |id: Option<usize>| id.unwrap_or(special.end_of_text);
    let missing = || Error::unsuited("sherpa-onnx", checkpoint, "it has no token <|notimestamps|>");
    let no_timestamps = special.no_timestamps.ok_or_else(missing)?;
    let numbers = [
        ("version", 1),
        ("n_mels", sizes.mels),
        ("n_vocab", sizes.vocabulary),
        ("n_audio_ctx", sizes.encoder.positions),
        ("n_text_ctx", decoder.positions),
        ("n_text_layer", decoder.layers),
        ("n_text_state", sizes.width),
        ("n_alignment_heads", heads.len()),
        ("is_multilingual", special.multilingual.into()),
        ("sot", special.start_of_transcript),
        ("eot", special.end_of_text),
        ("no_timestamps", no_timestamps),
        ("blank_id", id(vocabulary.id(" "))),
        ("no_speech", id(special.no_speech)),
        ("transcribe", id(special.transcribe)),
        ("translate", id(special.translate)),
    ];
    let all = lists.into_iter().chain(numbers.map(|(key, number)| (key, number.to_string())));
    Ok(all.map(|(key, value)| (key.into(), value)).collect())
}

/// Each token that is spoken, in base 64, with its id. The runtime leaves any other out of its text.
fn token_list(vocabulary: &Vocabulary) -> String {
    let tokens = vocabulary.tokens().iter().enumerate();
    let spoken = tokens.filter(|(_, token)| token.is_text() && !token.bytes.is_empty());
    spoken.map(|(id, token)| format!("{} {id}\n", BASE64_STANDARD.encode(&token.bytes))).collect()
}
