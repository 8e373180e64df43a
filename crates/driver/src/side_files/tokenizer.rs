//! `tokenizer.json` and `tokenizer_config.json`, with every token of the vocabulary.

use std::collections::BTreeMap;

use serde_json::json;
use wgc_codecs::huggingface::{AddedToken, Pipeline, Tokenizer};
use wgc_whisper::vocabulary::Vocabulary;
use wgc_whisper::{Error, Provenance};

use super::settings::{Settings, read_json};

pub(super) fn tables(provenance: &Provenance, vocabulary: &Vocabulary) -> Result<Vec<u8>, Error> {
    let special = vocabulary.special();
    let pipeline = match provenance.side_file("tokenizer.json") {
        Some(path) => read_json(path)?,
        None => {
            let prefix = [Some(special.start_of_transcript), special.no_timestamps].into_iter().flatten();
            let prefix: Vec<_> = prefix.map(|id| added_token(vocabulary, id)).collect();
            Pipeline::byte_level(&prefix, &added_token(vocabulary, special.end_of_text))
        }
    };
    let tokenizer = Tokenizer {
        vocabulary: vocabulary.table().iter().map(|token| token.bytes.clone()).enumerate().collect(),
        added: added_tokens(vocabulary).collect(),
        merges: vocabulary.merges().to_vec(),
    };
    Ok(tokenizer.to_json(&pipeline))
}

pub(super) fn config(own: Settings, vocabulary: &Vocabulary) -> Settings {
    let special = vocabulary.special();
    let end = added_token(vocabulary, special.end_of_text).content;
    let described: BTreeMap<_, _> = added_tokens(vocabulary).map(|token| (token.id, token.description())).collect();
    // transformers takes the id after the last of these for the first timestamp.
    let controls = added_tokens(vocabulary)
        .filter(|token| token.special == Some(true) && special.no_timestamps.is_none_or(|last| token.id <= last));
    let defaults = Settings::of(json!({
        "add_bos_token": false,
        "add_prefix_space": false,
        "clean_up_tokenization_spaces": true,
        "errors": "replace",
        "model_max_length": 1024,
        "return_attention_mask": false,
    }));
    let facts = Settings::of(json!({
        "tokenizer_class": "WhisperTokenizer",
        "processor_class": "WhisperProcessor",
        "bos_token": end, "eos_token": end, "pad_token": end, "unk_token": end,
        "added_tokens_decoder": described,
        "additional_special_tokens": controls.map(|token| token.content).collect::<Vec<_>>(),
    }));
    // transformers 5 keeps the list above under this key, in a form that transformers 4 fails on.
    defaults.under(own.filter(|key| key != "extra_special_tokens")).under(facts)
}

fn added_tokens(vocabulary: &Vocabulary) -> impl Iterator<Item = AddedToken> {
    let added = vocabulary.tokens().iter().enumerate().filter(|(_, token)| token.is_added());
    added.map(|(id, _)| added_token(vocabulary, id))
}

fn added_token(vocabulary: &Vocabulary, id: usize) -> AddedToken {
    let token = &vocabulary.tokens()[id];
    AddedToken { id, content: String::from_utf8_lossy(&token.bytes).into(), special: Some(token.is_special()) }
}
