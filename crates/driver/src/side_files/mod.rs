//! The configs and tokenizer files that runtimes expect beside a model.
//!
//! Each config has three layers: defaults, the user's own settings over those, and over both the facts that the
//! weights and the vocabulary settle.

mod generation;
mod model;
mod settings;
#[cfg(test)]
mod tests;
mod tokenizer;

use wgc_whisper::vocabulary::TokenKind;
use wgc_whisper::{Checkpoint, Error};

use settings::Settings;

/// The files, which are always written together.
pub(crate) const NAMES: [&str; 5] =
    ["config.json", "generation_config.json", "preprocessor_config.json", "tokenizer.json", "tokenizer_config.json"];

/// Whether the side files that `read` gives by name were written by any version of wgc.
///
/// No other tool starts an added token with its content on the file's only line, and none leaves the type out.
pub(crate) fn are_wgcs(read: impl Fn(&str) -> Option<Vec<u8>>) -> bool {
    const OPENING: &[u8] = br#"{"version":"1.0","truncation":null,"padding":null,"added_tokens":[{"content":"#;
    read("tokenizer.json").is_some_and(|tokenizer| tokenizer.starts_with(OPENING))
        && read("config.json").is_none_or(|config| !String::from_utf8_lossy(&config).contains("dtype\""))
}

/// What transformers, optimum, OpenVINO GenAI and WhisperKit read besides the graphs.
pub(crate) struct SideFiles {
    files: Vec<(&'static str, Vec<u8>)>,
    alignment_heads: Vec<(usize, usize)>,
    warnings: Vec<String>,
}

impl SideFiles {
    /// Completes the checkpoint's own side files, or builds them where it has none.
    pub(crate) fn new(checkpoint: &Checkpoint) -> Result<Self, Error> {
        let (vocabulary, provenance) = (checkpoint.vocabulary()?, checkpoint.provenance());
        let (dimensions, mut warnings) = (checkpoint.dimensions(), Vec::new());
        let decoder = dimensions.decoder.expect("a model with a vocabulary has a decoder");
        let size = dimensions.vocabulary;
        warnings.extend(vocabulary.warning());
        if let Some(id) = vocabulary.tokens().iter().position(|token| token.kind == TokenKind::Unnamed) {
            warnings.push(format!(
                "the tokenizer does not name all {size} of the model's tokens ({id} is the first that it lacks). \
                 Check that it was saved with these weights"
            ));
        }

        let own_config = generation::read_checked(provenance, "config.json", vocabulary, &mut warnings)?;
        let own_generation = generation::read_checked(provenance, "generation_config.json", vocabulary, &mut warnings)?;
        let alignment_heads = generation::alignment_heads(&own_generation, &decoder, &mut warnings);
        let generation = generation::config(
            own_generation,
            &own_config,
            vocabulary,
            &decoder,
            checkpoint.prompt(),
            &alignment_heads,
        );
        let config = model::config(own_config, checkpoint, &decoder, vocabulary.special());
        let preprocessor = model::preprocessor_config(checkpoint)?;
        let tokenizer_config = tokenizer::config(Settings::read(provenance, "tokenizer_config.json")?, vocabulary);
        let tables = tokenizer::tables(provenance, vocabulary)?;
        let contents =
            [config.to_json(), generation.to_json(), preprocessor.to_json(), tables, tokenizer_config.to_json()];
        let files = NAMES.into_iter().zip(contents).collect();
        Ok(Self { files, alignment_heads, warnings })
    }

    /// The cross-attention heads that follow the audio, as (layer, head). Word times come from them.
    pub(crate) fn alignment_heads(&self) -> &[(usize, usize)] {
        &self.alignment_heads
    }

    /// What had to be assumed or overruled.
    pub(crate) fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Each file's name and content.
    pub(crate) fn files(&self) -> Vec<(&'static str, Vec<u8>)> {
        self.files.clone()
    }
}
