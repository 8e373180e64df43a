//! GGUF for transcribe.cpp: ggml's types, one for each matrix, with the tokenizer and the settings in the same file.

use std::collections::BTreeMap;
use std::f64::consts::TAU;

use serde_json::{Value, json};
use wgc_api::emit::Contents;
use wgc_api::ir::{Constant, DType, Scheme};
use wgc_api::program::{Program, Script};
use wgc_api::whisper::{FRAMES_PER_POSITION, HOP, SAMPLE_RATE, Stack, Token, TokenKind, Vocabulary, WINDOW};
use wgc_api::{
    Arithmetic, Checkpoint, Contract, Error, Mixture, Mode, Plan, Precision, Recipe, Result, Settings, SideFiles,
    Target, Window,
};
use wgc_codecs::alphabet::spell;
use wgc_codecs::ggml::TensorType;
use wgc_codecs::gguf::{self as codec, ALIGNMENT, Header, TensorInfo, token_type};

use crate::{ggml, python, weights_only, whisper_cpp};

const NAME: &str = "transcribe.cpp";
/// It leaves tokens from this id on out of the text.
const TEXT_TOKENS: usize = 50_257;
/// Its loader refuses the types below four bits.
const SCHEMES: &[Scheme] = &[Scheme::Q8_0, Scheme::Q6K, Scheme::Q5K, Scheme::Q4K];
/// These are less exact for their size than the K types, and slower on a CPU.
const FOR_NARROW_ROWS: &[Scheme] = &[Scheme::Q8_0, Scheme::Q5_1, Scheme::Q5_0, Scheme::Q4_1, Scheme::Q4_0];

/// `-o gguf`
pub struct GgufTranscribeCpp;

impl Target for GgufTranscribeCpp {
    fn format(&self) -> &str {
        "gguf"
    }

    fn consumer(&self) -> &str {
        NAME
    }

    fn other_names(&self) -> &[&str] {
        &["handy"]
    }

    fn contract(&self) -> Contract {
        let mut contract = weights_only::contract(NAME, false);
        (contract.arithmetic, contract.quantized_precision) = (Arithmetic::F16Operands, Some(Precision::F16));
        let mut mixture = Mixture::new(SCHEMES, None);
        mixture.for_narrow_rows = FOR_NARROW_ROWS;
        (contract.window, contract.mixture) = (Window::ModelsOwn, Some(mixture));
        contract
    }

    fn quantizations(&self) -> &[&str] {
        &["q8_0", "q5_0", "q5_1", "q4_0", "q4_1", "q6_k", "q5_k", "q4_k"]
    }

    fn hub_library(&self) -> Option<&str> {
        Some(NAME)
    }

    fn plan(&self, checkpoint: &Checkpoint, settings: &Settings) -> Result<Plan> {
        let (decoder, vocabulary) = (weights_only::decoder(NAME, checkpoint)?, checkpoint.vocabulary()?);
        if let Some(why) = weights_only::untied_output(checkpoint).or_else(|| unusual_tokens(vocabulary)) {
            return Err(Error::unsuited(NAME, checkpoint, why));
        }
        let mut plan = Plan::new(weights_only::recipe(self, checkpoint, settings), "");
        let mut all = model_settings(checkpoint, decoder);
        all.extend(token_settings(vocabulary, &SideFiles::new(checkpoint)?));
        all.extend(plan.recipe.metadata().into_iter().map(|(key, value)| (key, value.into())));
        all.insert("general.name".into(), json!(settings.name));

        let plain = whisper_cpp::without_quantization(&settings.name);
        let name = match (plan.recipe.mode, &settings.size_fit) {
            (Some(mode), Some(fit)) if mode.name == Mode::MIXED => format!("{plain}-{}.gguf", fit.max_size),
            (Some(mode), _) => format!("{plain}-{}.gguf", mode.name),
            (None, _) => format!("{}.gguf", settings.name),
        };
        plan.files.add(&name, model_file(checkpoint, &plan.recipe, all)?);
        plan.warnings.extend(vocabulary.warning());
        plan.program = Some(Program::Script(script(checkpoint, name)));
        Ok(plan)
    }
}

/// Why transcribe.cpp would fail on these tokens, or lose some of them.
fn unusual_tokens(vocabulary: &Vocabulary) -> Option<String> {
    let special = vocabulary.special();
    let Some(no_timestamps) = special.no_timestamps else { return Some("it has no token <|notimestamps|>".into()) };
    if special.multilingual && special.transcribe.is_none() {
        return Some("it has no token <|transcribe|>".into());
    }
    let (id, lost) = vocabulary
        .tokens()
        .iter()
        .enumerate()
        .skip(TEXT_TOKENS.min(no_timestamps))
        .find(|(_, token)| token.is_text())?;
    let fate = if id > no_timestamps { "takes it for a timestamp" } else { "leaves it out of the text" };
    Some(format!("its token {:?} has the id {id}, so {NAME} {fate}", lost.spelling()))
}

/// The keys of a JSON object, each after a prefix.
fn section(prefix: &str, object: Value) -> impl Iterator<Item = (String, Value)> {
    let entries = if let Value::Object(entries) = object { entries } else { Default::default() };
    entries.into_iter().map(move |(key, value)| (format!("{prefix}.{key}"), value))
}

fn model_settings(checkpoint: &Checkpoint, decoder: Stack) -> BTreeMap<String, Value> {
    let sizes = checkpoint.dimensions();
    let stack = |prefix, Stack { layers, heads, hidden, .. }| {
        let sizes = json!({"n_layers": layers, "d_model": sizes.width, "n_heads": heads, "ffn_dim": hidden, "activation": "gelu"});
        section(prefix, sizes)
    };
    let others = json!({
        "encoder.num_mel_bins": sizes.mels,
        "encoder.max_source_positions": sizes.encoder.positions,
        "decoder.max_target_positions": decoder.positions,
        "decoder.vocab_size": sizes.vocabulary,
    });
    let spectrogram = json!({
        "type": "mel",
        "num_mels": sizes.mels,
        "sample_rate": SAMPLE_RATE,
        "n_fft": WINDOW,
        "win_length": WINDOW,
        "hop_length": HOP,
        "window": "hann_periodic",
        "normalize": "whisper_logmel",
        "chunk_length": sizes.window_samples().div_ceil(SAMPLE_RATE),
        "n_samples": sizes.window_samples(),
        "nb_max_frames": sizes.encoder.positions * FRAMES_PER_POSITION,
    });
    section("general", json!({"architecture": "whisper", "basename": "whisper"}))
        .chain(stack("stt.whisper.encoder", sizes.encoder))
        .chain(stack("stt.whisper.decoder", decoder))
        .chain(section("stt.whisper", others))
        .chain(section("stt.frontend", spectrogram))
        .collect()
}

fn token_settings(vocabulary: &Vocabulary, side_files: &SideFiles) -> impl Iterator<Item = (String, Value)> {
    let special = vocabulary.special();
    let token_type = |token: &Token| match token.kind {
        TokenKind::Ordinary => token_type::NORMAL,
        TokenKind::Added => token_type::USER_DEFINED,
        TokenKind::Unnamed => token_type::UNUSED,
        _ => token_type::CONTROL,
    };
    // transcribe.cpp does not use the types, and wgc tells those of Whisper's own tokens by their text.
    let is_usual = |(id, token): (usize, &Token)| match token.kind {
        TokenKind::Special => {
            Some(id) <= special.no_timestamps && token.bytes.starts_with(b"<|") && token.bytes.ends_with(b"|>")
        }
        kind => kind == TokenKind::Ordinary || token.is_timestamp(),
    };
    let has_own_kinds = !vocabulary.tokens().iter().enumerate().all(is_usual);
    let merges = vocabulary.merges().iter().map(|(left, right)| format!("{} {}", spell(left), spell(right)));
    let tokenizer = json!({
        "model": "gpt2",
        "pre": "gpt2",
        "tokens": Value::from_iter(vocabulary.tokens().iter().map(Token::spelling)),
        "token_type": has_own_kinds.then(|| Value::from_iter(vocabulary.tokens().iter().map(token_type))),
        "merges": Some(Vec::from_iter(merges)).filter(|merges| !merges.is_empty()),
        "bos_token_id": special.end_of_text,
        "eos_token_id": special.end_of_text,
    });
    let list = |key| Some(side_files.token_list(key)).filter(|ids| !ids.is_empty());
    let can_translate = special.multilingual && special.translate.is_some();
    let decoding = json!({
        "capability.lang_detect": special.multilingual,
        "capability.translate": can_translate,
        "capability.timestamps": true,
        "translation.target_languages": can_translate.then_some(["en"]),
        "whisper.decoder_start_token_id": special.start_of_transcript,
        "whisper.no_timestamps_token_id": special.no_timestamps,
        "whisper.transcribe_token_id": special.transcribe,
        "whisper.translate_token_id": special.translate,
        "whisper.prev_sot_token_id": special.previous,
        "whisper.suppress_tokens": list("suppress_tokens"),
        "whisper.begin_suppress_tokens": list("begin_suppress_tokens"),
    });
    let codes = special.languages.iter().map(|(code, _)| code.as_str());
    let others = [
        ("general.languages".into(), if special.multilingual { codes.collect() } else { json!(["en"]) }),
        (codec::GENERATION_CONFIG.into(), side_files.json("generation_config.json").to_string().into()),
    ];
    section("tokenizer.ggml", tokenizer).chain(section("stt", decoding)).chain(others)
}

fn model_file(checkpoint: &Checkpoint, recipe: &Recipe, settings: BTreeMap<String, Value>) -> Result<Contents> {
    let hann = (0..WINDOW).map(|sample| (0.5 - 0.5 * (TAU * sample as f64 / WINDOW as f64).cos()) as f32);
    let spectrogram = [
        (codec::MEL_FILTERS, checkpoint.mel_filters().clone()),
        (codec::WINDOW, Constant::literal(DType::F32, &[WINDOW], hann)?),
    ];
    let (mut header, mut data, mut end) = (Header { settings, tensors: Vec::new() }, Vec::new(), 0);
    let mut add = |name: String, shape: &[usize], (tensor_type, stored): (TensorType, Constant)| {
        header.tensors.push(TensorInfo { name, shape: shape.into(), type_id: tensor_type.id(), offset: end });
        end += (data.push_mut(stored).byte_len() as u64).next_multiple_of(ALIGNMENT);
    };
    for (name, floats) in &spectrogram {
        add((*name).into(), floats.shape(), (TensorType::F32, floats.clone()));
    }
    for (id, weight) in checkpoint.weights_by_id() {
        add(codec::name(&id.to_string()), weight.shape(), ggml::stored(id, weight, recipe)?);
    }
    let mut file = Contents::from(header.to_bytes());
    for stored in &data {
        file.push_constant(stored);
        file.align(ALIGNMENT);
    }
    Ok(file)
}

/// The file cannot force a language or a task.
fn script(checkpoint: &Checkpoint, file: String) -> Script {
    let mut arguments = python::prompt_arguments(checkpoint.prompt().language.as_deref(), checkpoint.prompt().task);
    if !python::has_timestamps(checkpoint) {
        arguments += ", timestamps=\"none\"";
    }
    let transcribe = format!("text = transcribe_cpp.transcribe(model, audio{arguments}).text");
    let mut script =
        python::script("transcribe-cpp", ["import transcribe_cpp", "model = transcribe_cpp.Model(path)", &transcribe]);
    script.paths = vec![("path", file)];
    script
}
