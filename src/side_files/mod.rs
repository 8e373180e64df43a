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

use wgc_whisper::vocabulary::{TokenKind, Vocabulary};
use wgc_whisper::{Checkpoint, Error};

use settings::Settings;

/// What transformers, optimum, OpenVINO GenAI and WhisperKit read besides the graphs.
pub(crate) struct SideFiles {
    files: Vec<(&'static str, Vec<u8>)>,
    alignment_heads: Vec<(usize, usize)>,
    warnings: Vec<String>,
}

/// The warning that a vocabulary is the standard one, if it was not the model's own.
pub(crate) fn assumption(vocabulary: &Vocabulary) -> Option<String> {
    let size = vocabulary.tokens().len();
    let warning =
        || format!("no tokenizer came with the model, so the standard vocabulary of {size} tokens is assumed");
    vocabulary.is_assumed().then(warning)
}

impl SideFiles {
    /// Completes the checkpoint's own side files, or builds them where it has none.
    pub(crate) fn new(checkpoint: &Checkpoint) -> Result<Self, Error> {
        let (vocabulary, provenance) = (checkpoint.vocabulary()?, checkpoint.provenance());
        let (dimensions, mut warnings) = (checkpoint.dimensions(), Vec::new());
        let decoder = dimensions.decoder.expect("a model with a vocabulary has a decoder");
        let size = dimensions.vocabulary;
        warnings.extend(assumption(vocabulary));
        if let Some(id) = vocabulary.tokens().iter().position(|token| token.kind == TokenKind::Unnamed) {
            warnings.push(format!(
                "the tokenizer does not name all {size} of the model's tokens ({id} is the first that it lacks). \
                 Check that it was saved with these weights"
            ));
        }

        let own_config = generation::read_checked(provenance, "config.json", vocabulary, &mut warnings)?;
        let own_generation = generation::read_checked(provenance, "generation_config.json", vocabulary, &mut warnings)?;
        let alignment_heads = generation::alignment_heads(&own_generation, &decoder, &mut warnings);
        let generation = generation::config(own_generation, &own_config, vocabulary, &decoder, &alignment_heads);
        let config = model::config(own_config, checkpoint, &decoder, vocabulary.special());
        let preprocessor = model::preprocessor_config(checkpoint)?;
        let tokenizer_config = tokenizer::config(Settings::read(provenance, "tokenizer_config.json")?, vocabulary);
        let files = vec![
            ("config.json", config.to_json()),
            ("generation_config.json", generation.to_json()),
            ("preprocessor_config.json", preprocessor.to_json()),
            ("tokenizer.json", tokenizer::tables(provenance, vocabulary)?),
            ("tokenizer_config.json", tokenizer_config.to_json()),
        ];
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
