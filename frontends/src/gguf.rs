//! transcribe.cpp's model file, which has its tokenizer and its settings inside.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};
use wgc_codecs::ggml::TensorType;
use wgc_codecs::gguf::{self, Header, TensorInfo, token_type};
use wgc_codecs::huggingface::{AddedToken, Tokenizer};
use wgc_codecs::{alphabet, json};
use wgc_whisper::{HeadCounts, mel};

use crate::contents::{Contents, OwnTokens};
use crate::error::Result;
use crate::file::InputFile;
use crate::stored::{Encoding, Run};
use crate::{ggml, limits};

pub(crate) const CONTAINER: &str = "gguf";

type Settings = BTreeMap<String, Value>;

pub(crate) fn read(file: &Arc<InputFile>) -> Result<Contents> {
    let mut reader = file.header_at(0);
    let Header { settings, tensors } =
        Header::read(&mut reader.input).map_err(|error| ggml::explain(&reader, error))?;
    check_is_whisper(file, &settings)?;
    let number = |key: &str| settings.get(key).and_then(Value::as_u64);
    let alignment = number("general.alignment").unwrap_or(gguf::ALIGNMENT);
    let data = reader.position().checked_next_multiple_of(alignment);
    let data = data.ok_or_else(|| file.damaged(format!("aligns its tensors to {alignment} bytes")))?;

    let mut contents = Contents::new(CONTAINER, &file.path);
    for tensor in &tensors {
        let TensorInfo { name, shape, offset, .. } = tensor;
        let run = Run { file: file.clone(), offset: data.saturating_add(*offset), encoding: encoding(file, tensor)? };
        let entry = run.tensor(name, shape)?;
        if name == gguf::MEL_FILTERS {
            contents.keep_unusual_filters(contents.needed(name, &entry)?.values.clone());
        } else {
            contents.insert(&gguf::huggingface_name(name), entry)?;
        }
    }
    let heads = |half| number(&format!("stt.whisper.{half}.n_heads")).map(|count| count as usize);
    contents.heads = HeadCounts { encoder: heads("encoder"), decoder: heads("decoder") };
    let tokenizer = tokenizer(&settings).ok_or_else(|| file.damaged("its tokenizer is missing or malformed"))?;
    contents.tokens = Some(OwnTokens::Listed(tokenizer));
    contents.provenance.generation = generation_config(file, &settings)?;
    Ok(contents)
}

fn check_is_whisper(file: &InputFile, settings: &Settings) -> Result<()> {
    let architecture = settings.get("general.architecture").and_then(Value::as_str).unwrap_or("unknown");
    if architecture != "whisper" || !settings.contains_key("stt.whisper.encoder.n_heads") {
        return Err(file.unsupported(format!(
            "is a GGUF model of the architecture {architecture}, and not a Whisper model in transcribe.cpp's layout. \
             Give the checkpoint that it was converted from"
        )));
    }
    let usual = [
        ("stt.frontend.sample_rate", json!(mel::SAMPLE_RATE)),
        ("stt.frontend.hop_length", json!(mel::HOP)),
        ("stt.frontend.n_fft", json!(mel::WINDOW)),
        ("stt.whisper.encoder.activation", json!("gelu")),
        ("stt.whisper.decoder.activation", json!("gelu")),
    ];
    match usual.iter().find(|(key, usual)| settings.get(*key).is_some_and(|stated| stated != usual)) {
        Some((key, usual)) => Err(file.unsupported(format!("has another {key} than {usual}. Give a standard Whisper"))),
        None => Ok(()),
    }
}

fn encoding(file: &InputFile, TensorInfo { name, shape, type_id, .. }: &TensorInfo) -> Result<Encoding> {
    match TensorType::all().find(|known| known.id() == *type_id) {
        Some(known) if shape[shape.len() - 1].is_multiple_of(known.block_len()) => Ok(Encoding::Ggml(known)),
        Some(known) => Err(file.damaged(format!("the rows of tensor {name} are not whole {} blocks", known.name()))),
        None if *type_id == gguf::BF16 => Ok(Encoding::Bf16),
        None => Err(file.unsupported(format!(
            "tensor {name} has ggml's type {type_id}, which wgc does not read. Give the original checkpoint"
        ))),
    }
}

fn tokenizer(settings: &Settings) -> Option<Tokenizer> {
    let list = |name: &str| settings.get(&format!("tokenizer.ggml.{name}")).and_then(Value::as_array);
    let merge = |merge: &Value| {
        let (left, right) = merge.as_str()?.split_once(' ')?;
        alphabet::bytes(left).zip(alphabet::bytes(right))
    };
    let merges = list("merges").into_iter().flatten().map(merge).collect::<Option<_>>()?;
    let mut tokenizer = Tokenizer { vocabulary: BTreeMap::new(), added: Vec::new(), merges };
    for (id, token) in list("tokens")?.iter().enumerate() {
        let kind = list("token_type").map_or(Some(token_type::NORMAL), |kinds| kinds.get(id)?.as_u64())?;
        let (content, special) = (token.as_str()?.to_owned(), Some(kind == token_type::CONTROL));
        match (kind, alphabet::bytes(&content)) {
            (token_type::UNUSED, _) => {}
            // transcribe.cpp's converter fills the gaps in a tokenizer with these.
            _ if content == format!("<|unused_{id}|>") => {}
            (_, Some(bytes)) if kind == token_type::NORMAL || bytes.is_empty() => {
                tokenizer.vocabulary.insert(id, bytes);
            }
            _ => tokenizer.added.push(AddedToken { id, content, special }),
        }
    }
    Some(tokenizer)
}

fn generation_config(file: &InputFile, settings: &Settings) -> Result<Settings> {
    let text = settings.get(gguf::GENERATION_CONFIG).and_then(Value::as_str).unwrap_or("{}");
    let limits = json::Limits { values: limits::TENSORS.most, objects: limits::PATTERNS.most };
    let mut config: Settings = json::parse(text.as_bytes(), limits)
        .map_err(|error| file.damaged(format!("its {} is malformed: {error}", gguf::GENERATION_CONFIG)))?;
    // An empty list is left out of the file.
    for key in ["suppress_tokens", "begin_suppress_tokens"] {
        config.insert(key.into(), settings.get(&format!("stt.whisper.{key}")).cloned().unwrap_or(json!([])));
    }
    Ok(config)
}
