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

use std::collections::BTreeSet;

use wgc_whisper::vocabulary::{Token, TokenKind, Vocabulary};
use wgc_whisper::{Checkpoint, Error, language_code};

use settings::Settings;

/// The `(layer, head)` pairs that a model's word times come from.
pub fn alignment_heads(checkpoint: &Checkpoint) -> Result<Vec<(usize, usize)>, Error> {
    let own = Settings::read(checkpoint.provenance(), "generation_config.json")?;
    Ok(generation::alignment_heads(&own, checkpoint.dimensions(), &mut Vec::new()))
}

/// Training saves its language with the tokenizer, where transformers does not look for one to force.
pub(crate) fn language_hint(checkpoint: &Checkpoint) -> Option<String> {
    #[derive(serde::Deserialize)]
    struct TokenizerConfig {
        language: String,
    }
    let own: TokenizerConfig = settings::read_json(checkpoint.provenance().side_file("tokenizer_config.json")?).ok()?;
    let code = language_code(&own.language);
    checkpoint.vocabulary().ok().filter(|tokens| tokens.special().multilingual)?.special().language(&code)?;
    Some(format!(
        "tokenizer_config.json names the language {code}, but no config forces it. \
         If the model was trained for that one alone, add --language {code}"
    ))
}

/// What transformers, optimum, OpenVINO GenAI and WhisperKit read besides the graphs.
pub struct SideFiles {
    files: Vec<(&'static str, Vec<u8>)>,
    alignment_heads: Vec<(usize, usize)>,
    warnings: Vec<String>,
}

impl SideFiles {
    /// The names of the files.
    pub const NAMES: [&str; 5] = [
        "config.json",
        "generation_config.json",
        "preprocessor_config.json",
        "tokenizer.json",
        "tokenizer_config.json",
    ];

    /// Completes the checkpoint's own side files, or builds them where it has none.
    pub fn new(checkpoint: &Checkpoint) -> Result<Self, Error> {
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
        let alignment_heads = generation::alignment_heads(&own_generation, dimensions, &mut warnings);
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
        let files = Self::NAMES.into_iter().zip(contents).collect();
        Ok(Self { files, alignment_heads, warnings })
    }

    /// The cross-attention heads that follow the audio, as (layer, head). Word times come from them.
    pub fn alignment_heads(&self) -> &[(usize, usize)] {
        &self.alignment_heads
    }

    /// The ids that one of the generation config's lists names, such as `suppress_tokens`.
    pub fn token_list(&self, key: &str) -> Vec<i64> {
        serde_json::from_value(self.json("generation_config.json")[key].take()).unwrap_or_default()
    }

    /// The ids in `suppress_tokens` that stand for text.
    pub fn suppressed_text(&self, vocabulary: &Vocabulary) -> BTreeSet<usize> {
        text_among(self.token_list("suppress_tokens").into_iter().flat_map(usize::try_from), vocabulary)
    }

    /// Whether those are the ones that OpenAI's decoder suppresses, and so most runtimes.
    pub fn has_usual_suppression(&self, vocabulary: &Vocabulary) -> bool {
        self.suppressed_text(vocabulary) == text_among(generation::suppressed(vocabulary), vocabulary)
    }

    /// What had to be assumed or overruled.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Each file's name and content.
    pub fn files(&self) -> impl Iterator<Item = (&'static str, &[u8])> {
        self.files.iter().map(|(name, bytes)| (*name, &bytes[..]))
    }

    /// The file of this name, parsed. It is null for any other name than [`NAMES`](Self::NAMES).
    pub fn json(&self, name: &str) -> serde_json::Value {
        let found = self.files().find(|(known, _)| *known == name);
        found.map(|(_, bytes)| serde_json::from_slice(bytes).expect("wgc writes JSON")).unwrap_or_default()
    }
}

fn text_among(ids: impl IntoIterator<Item = usize>, vocabulary: &Vocabulary) -> BTreeSet<usize> {
    ids.into_iter().filter(|&id| vocabulary.tokens().get(id).is_some_and(Token::is_text)).collect()
}
