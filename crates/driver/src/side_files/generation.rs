//! `generation_config.json`: the prompt's ids, the tokens to suppress, and the alignment heads.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use wgc_whisper::vocabulary::{SpecialTokens, Vocabulary};
use wgc_whisper::{Dimensions, Error, Prompt, Provenance, Stack, Task};

use super::settings::Settings;

/// What OpenAI's decoder suppresses, because it begins a speaker tag or a note such as "(applause)".
const NON_SPEECH: &str = "\" # ( ) * + / : ; < = > @ [ \\ ] ^ _ ` { | } ~ 「 」 『 』 \
    << >> <<< >>> -- --- -( -[ (' (\" (( )) ((( ))) [[ ]] {{ }} ♪♪ ♪♪♪";
/// These take several tokens each, and suppressing the first is enough.
const MUSIC: &str = "♩ ♪ ♫ ♬ ♭ ♮ ♯";
/// The first timestamp may be one second in, at most.
const MAX_INITIAL_TIMESTAMP: usize = 50;

/// What `config.json` held before there was a generation config. optimum lets these override that one, and warns.
const GENERATION_KEYS: &str = "max_length min_length do_sample early_stopping num_beams num_beam_groups \
    diversity_penalty temperature top_k top_p typical_p repetition_penalty length_penalty no_repeat_ngram_size \
    encoder_no_repeat_ngram_size bad_words_ids num_return_sequences output_scores return_dict_in_generate \
    forced_bos_token_id forced_eos_token_id remove_invalid_values exponential_decay_length_penalty suppress_tokens \
    begin_suppress_tokens forced_decoder_ids";

pub(super) fn is_generation_key(key: &str) -> bool {
    GENERATION_KEYS.split(' ').any(|known| known == key)
}

/// Reads a config, and drops its token ids if they were numbered for another vocabulary.
pub(super) fn read_checked(
    provenance: &Provenance,
    name: &str,
    vocabulary: &Vocabulary,
    warnings: &mut Vec<String>,
) -> Result<Settings, Error> {
    let (own, special) = (Settings::read(provenance, name)?, vocabulary.special());
    let differs = |key, id| own.get::<usize>(key).is_some_and(|stated| Some(stated) != id);
    if !differs("no_timestamps_token_id", special.no_timestamps)
        && !differs("decoder_start_token_id", Some(special.start_of_transcript))
    {
        return Ok(own);
    }
    warnings.push(format!("the token ids in {name} do not match the vocabulary, so the vocabulary's are written"));
    Ok(own.filter(|key| !["_id", "_ids", "suppress_tokens"].iter().any(|suffix| key.ends_with(suffix))))
}

/// The heads that the config names, or else those of OpenAI's model of this shape, or else all in the later layers.
pub(super) fn alignment_heads(own: &Settings, sizes: &Dimensions, warnings: &mut Vec<String>) -> Vec<(usize, usize)> {
    let Some(decoder) = sizes.decoder else { return Vec::new() };
    let exists = |&(layer, head): &(usize, usize)| layer < decoder.layers && head < decoder.heads;
    let cause = match own.get::<Vec<(usize, usize)>>("alignment_heads") {
        Some(heads) if !heads.iter().all(exists) => "generation_config.json names alignment heads that the model lacks",
        Some(heads) if !heads.is_empty() => return heads,
        _ => "no generation_config.json names the model's alignment heads",
    };
    if let Some((name, heads)) = sizes.stock_alignment_heads() {
        warnings.push(format!("{cause}, so word times use those of OpenAI's {name}, which has the same shape"));
        return heads.into();
    }
    warnings.push(format!("{cause}, so word times use every head in the later half of the decoder and may be rougher"));
    (decoder.layers / 2..decoder.layers).flat_map(|layer| (0..decoder.heads).map(move |head| (layer, head))).collect()
}

/// The ids that both configs state.
pub(super) fn boundary_ids(special: &SpecialTokens) -> Settings {
    Settings::of(json!({
        "bos_token_id": special.end_of_text,
        "eos_token_id": special.end_of_text,
        "pad_token_id": special.end_of_text,
        "decoder_start_token_id": special.start_of_transcript,
    }))
}

pub(super) fn config(
    own: Settings,
    own_model_config: &Settings,
    vocabulary: &Vocabulary,
    decoder: &Stack,
    forced: &Prompt,
    alignment_heads: &[(usize, usize)],
) -> Settings {
    let special = vocabulary.special();
    let is_inherited = |key: &str| match key {
        "max_length" | "suppress_tokens" | "begin_suppress_tokens" => true,
        _ => own.is_empty() && is_generation_key(key),
    };
    let mut own = own_model_config.clone().filter(is_inherited).under(own);
    let mut forced = forced.clone();
    // The checkpoint's prompt has weighed these keys already, unless they force more than a language and a task.
    match own.get::<Vec<Value>>("forced_decoder_ids") {
        Some(ids) if ids.len() > 3 => forced = Prompt::default(),
        _ => own = own.filter(|key| !matches!(key, "forced_decoder_ids" | "language" | "task")),
    }
    let blank: Vec<usize> = vocabulary.id(" ").into_iter().chain([special.end_of_text]).collect();
    let defaults = Settings::of(json!({
        "no_timestamps_token_id": special.no_timestamps,
        "prev_sot_token_id": special.previous,
        "begin_suppress_tokens": blank,
        "suppress_tokens": suppressed(vocabulary),
        "max_initial_timestamp_index": MAX_INITIAL_TIMESTAMP,
        "return_timestamps": false,
    }));
    let prompt = prompt(special, own.get("is_multilingual").unwrap_or(special.multilingual), &forced);
    let max_length = own.get("max_length").unwrap_or(usize::MAX).min(decoder.positions);
    let facts = Settings::of(json!({"alignment_heads": alignment_heads, "max_length": max_length, "use_cache": true}));
    boundary_ids(special).under(defaults).under(Settings::of(prompt)).under(own).under(facts)
}

/// transformers detects the language of any model that has `lang_to_id`, so an English-only one must not.
fn prompt(special: &SpecialTokens, multilingual: bool, forced: &Prompt) -> Value {
    if !multilingual {
        return json!({"is_multilingual": false, "forced_decoder_ids": [[1, special.no_timestamps]]});
    }
    let languages: BTreeMap<_, _> = special.languages.iter().map(|(code, id)| (format!("<|{code}|>"), id)).collect();
    let tasks = [("transcribe", special.transcribe), ("translate", special.translate)];
    let tasks: BTreeMap<_, _> = tasks.into_iter().filter(|(_, id)| id.is_some()).collect();
    let language = forced.language.as_deref().and_then(|code| special.language(code));
    let task = if forced.task == Task::Translate { special.translate } else { special.transcribe };
    json!({
        "is_multilingual": true,
        "language": forced.language.as_ref().map(|code| format!("<|{code}|>")),
        "task": (*forced != Prompt::default()).then(|| forced.task.to_string()),
        "forced_decoder_ids": [[1, language], [2, task]],
        "lang_to_id": languages,
        "task_to_id": tasks,
    })
}

pub(super) fn suppressed(vocabulary: &Vocabulary) -> BTreeSet<usize> {
    let spellings = |symbol: &str| [symbol.to_owned(), format!(" {symbol}")];
    // A hyphen or an apostrophe may stand inside a word, but not begin one.
    let whole = NON_SPEECH.split(' ').flat_map(spellings).chain([" -".into(), " '".into()]);
    let music = MUSIC.split(' ').flat_map(spellings).filter_map(|word| vocabulary.encode_word(&word).first().copied());
    let SpecialTokens { start_of_transcript, translate, transcribe, previous, no_speech, .. } = *vocabulary.special();
    let controls = [Some(start_of_transcript), translate, transcribe, previous, no_speech];
    let controls = controls.into_iter().chain([vocabulary.id("<|startoflm|>")]).flatten();
    // In a pruned vocabulary a note's first token may be the bare space, which all text needs.
    let music = music.filter(|&id| Some(id) != vocabulary.id(" "));
    whole.filter_map(|word| vocabulary.id(word)).chain(music).chain(controls).collect()
}
