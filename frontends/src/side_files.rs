//! The configs and tokenizer files that go with some weights, and what the configs say that shapes cannot.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use wgc_codecs::huggingface::read_json;
use wgc_whisper::{Provenance, mel};

use crate::error::{Error, Result};
use crate::layout::{self, CONFIGS, TOKENIZER};
use crate::model::UncheckedModel;
use crate::names::{EMBEDDING, OUTPUT};
use crate::paths::{folder_above, folder_name};

const MODEL_TYPES: [&str; 2] = ["whisper", "lite-whisper"];

#[derive(Default, Deserialize)]
struct Config {
    model_type: Option<String>,
    d_model: Option<usize>,
    encoder_attention_heads: Option<usize>,
    decoder_attention_heads: Option<usize>,
    activation_function: Option<String>,
    tie_word_embeddings: Option<bool>,
}

#[derive(Deserialize)]
struct Preprocessor {
    sampling_rate: Option<f64>,
    hop_length: Option<f64>,
    n_fft: Option<f64>,
    /// Where `processor_config.json` keeps the same settings.
    feature_extractor: Option<Box<Self>>,
}

/// The side files beside `weights`, and in each folder above that theirs is a part of.
pub(crate) fn find(weights: &Path) -> Vec<PathBuf> {
    let (mut folder, mut found) = (weights.parent().unwrap_or(weights).to_owned(), Vec::new());
    loop {
        let within = CONFIGS.iter().chain(&TOKENIZER).map(|name| folder.join(name)).filter(|path| path.is_file());
        found = overlay(found, within.collect());
        let above = folder_above(&folder);
        if !layout::is_nested(&folder_name(&folder), &folder_name(&above)) {
            return overlay(found, Vec::new());
        }
        folder = above;
    }
}

/// `own`, and those of `inherited` that it has no replacement for. Two tokenizers are never mixed.
pub(crate) fn overlay<P: AsRef<Path>>(mut own: Vec<P>, mut inherited: Vec<P>) -> Vec<P> {
    if has_tokenizer(&own) {
        inherited.retain(|path| !is_one_of(path, &TOKENIZER));
    } else {
        own.retain(|path| !is_one_of(path, &TOKENIZER));
    }
    inherited.retain(|path| own.iter().all(|own| own.as_ref().file_name() != path.as_ref().file_name()));
    own.extend(inherited);
    own
}

pub(crate) fn has_tokenizer(files: &[impl AsRef<Path>]) -> bool {
    files.iter().any(|path| is_one_of(path, &TOKENIZER[..2]))
}

fn is_one_of(path: impl AsRef<Path>, names: &[&str]) -> bool {
    names.iter().any(|name| path.as_ref().ends_with(name))
}

/// Completes `model` from its configs, and refuses one that they make into something other than Whisper.
pub(crate) fn apply(model: &mut UncheckedModel) -> Result<()> {
    let files = model.provenance.clone();
    let config = files.side_file("config.json").map(|path| read_json::<Config>(path).map(|config| (path, config)));
    let config = config.transpose().map_err(Error::side_file)?;
    if config.as_ref().is_none_or(|(_, config)| config.tie_word_embeddings != Some(false)) {
        model.tie_rounded_output();
    }
    let Some((path, config)) = config else { return check_audio(&files) };
    let width = model.weights.get("encoder.conv1.weight").map(|weight| weight.row_count());
    let is_foreign = config.model_type.as_ref().is_some_and(|kind| !MODEL_TYPES.contains(&kind.as_str()));
    let is_stray = match config.d_model {
        Some(stated) => Some(stated) != width,
        None => is_foreign,
    };
    if is_stray {
        model.provenance.warnings.push(format!("{}: is about another model, and is not used", path.display()));
        return Ok(());
    }
    if is_foreign {
        return Err(other_architecture(path, &config));
    }
    if let Some(activation) = config.activation_function.filter(|name| name != "gelu" && name != "gelu_python") {
        let reason = format!("asks for the activation {activation}, and wgc builds only gelu. Give a standard Whisper");
        return Err(Error::unsupported(path, reason));
    }
    let lacks_output = model.weights.contains_key(EMBEDDING) && !model.weights.contains_key(OUTPUT);
    if config.tie_word_embeddings == Some(false) && lacks_output {
        return Err(Error::Model { path: model.path.clone(), source: wgc_whisper::Error::Missing(OUTPUT.into()) });
    }
    model.heads.encoder = model.heads.encoder.or(config.encoder_attention_heads);
    model.heads.decoder = model.heads.decoder.or(config.decoder_attention_heads);
    check_audio(&files)
}

/// Names the architecture of weights that are not Whisper's, if their config does.
pub(crate) fn name_architecture(files: &Provenance) -> Option<Error> {
    let path = files.side_file("config.json")?;
    let config: Config = read_json(path).ok()?;
    (!MODEL_TYPES.contains(&config.model_type.as_deref()?)).then(|| other_architecture(path, &config))
}

fn other_architecture(path: &Path, config: &Config) -> Error {
    let kind = config.model_type.as_deref().unwrap_or_default();
    Error::unsupported(
        path,
        format!("describes a model of type {kind}, not a Whisper model. Give a Whisper checkpoint"),
    )
}

/// Every target feeds the model Whisper's own spectrogram.
pub(crate) fn check_audio(files: &Provenance) -> Result<()> {
    for path in CONFIGS[2..].iter().filter_map(|name| files.side_file(name)) {
        let outer: Preprocessor = read_json(path).map_err(Error::side_file)?;
        let stated = outer.feature_extractor.as_deref().unwrap_or(&outer);
        for (key, stated, usual) in [
            ("sampling_rate", stated.sampling_rate, mel::SAMPLE_RATE),
            ("hop_length", stated.hop_length, mel::HOP),
            ("n_fft", stated.n_fft, mel::WINDOW),
        ] {
            if let Some(stated) = stated.filter(|&stated| stated != usual as f64) {
                let reason = format!(
                    "sets {key} to {stated}, and wgc's targets compute Whisper's spectrogram with {usual}. \
                     If the model was trained with {usual}, correct this file"
                );
                return Err(Error::unsupported(path, reason));
            }
        }
    }
    Ok(())
}
