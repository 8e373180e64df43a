//! CTranslate2's folder, as faster-whisper loads it.

use std::collections::HashMap;

use serde_json::{Value, json};
use wgc_api::emit::Contents;
use wgc_api::ir::{Compressed, Constant, DType, Scheme};
use wgc_api::program::{Program, Script};
use wgc_api::whisper::{Part, SpecialTokens, Stack, Token, Vocabulary, stock_languages};
use wgc_api::{
    Arithmetic, Checkpoint, Contract, Error, Mode, Padding, Plan, Recipe, Result, Settings, SideFiles, Target, Window,
};
use wgc_codecs::ctranslate2::{self as codec, Config, Header, Record, element};

use crate::{after_controls, python, weights_only};

const NAME: &str = "faster-whisper";
/// faster-whisper seeks these by name, and crashes without one.
const NAMED_TOKENS: [&str; 5] =
    ["<|transcribe|>", "<|translate|>", "<|startofprev|>", "<|startoflm|>", "<|notimestamps|>"];
/// Before 4.7, CTranslate2 takes a model for multilingual if it has at least this many tokens.
const MULTILINGUAL_VOCABULARY: usize = 51_865;

/// `-o ctranslate2`
pub struct CTranslate2FasterWhisper;

impl Target for CTranslate2FasterWhisper {
    fn format(&self) -> &str {
        "ctranslate2"
    }

    fn consumer(&self) -> &str {
        "faster-whisper"
    }

    fn other_names(&self) -> &[&str] {
        &["whisperx", "whisper-ctranslate2", "speaches"]
    }

    fn contract(&self) -> Contract {
        let mut contract = weights_only::contract(NAME, true);
        (contract.window, contract.arithmetic, contract.word_times) = (Window::ThirtySeconds, Arithmetic::F32, true);
        contract.padding = Padding::ZeroFrames;
        contract
    }

    fn quantizations(&self) -> &[&str] {
        &["int8"]
    }

    fn mode(&self, _: &str) -> Option<Mode> {
        let mut mode = Mode::new("int8", Scheme::Divided8);
        mode.rounds_activations = true;
        Some(mode)
    }

    fn hub_library(&self) -> Option<&str> {
        Some("ctranslate2")
    }

    fn plan(&self, checkpoint: &Checkpoint, settings: &Settings) -> Result<Plan> {
        let (decoder, vocabulary) = (weights_only::decoder(NAME, checkpoint)?, checkpoint.vocabulary()?);
        let unsuited = |why| Error::unsuited(NAME, checkpoint, why);
        check_vocabulary(vocabulary).map_err(unsuited)?;
        let aliases = language_aliases(vocabulary.special()).map_err(unsuited)?;
        let notes = aliases
            .iter()
            .map(|(own, alias)| format!("{NAME} has a fixed list of languages, so here {own} is called {alias}."));
        let mut plan = Plan::new(weights_only::recipe(self, checkpoint, settings), &Vec::from_iter(notes).join("\n"));
        plan.files.add("model.bin", model_file(checkpoint, &decoder, &plan.recipe)?);

        let side_files = SideFiles::new(checkpoint)?;
        plan.warnings.extend_from_slice(side_files.warnings());
        let with_aliases = |json: &str| {
            let rename = |json: String, (own, alias): &(&str, &str)| {
                json.replace(&format!("<|{own}|>"), &format!("<|{alias}|>"))
            };
            aliases.iter().fold(json.into(), rename)
        };
        // CTranslate2 reads no generation config, but it keeps the prompt for a later compile.
        let names = ["generation_config.json", "preprocessor_config.json", "tokenizer.json"];
        for (name, bytes) in side_files.files().filter(|(name, _)| names.contains(name)) {
            plan.files.add(name, with_aliases(&String::from_utf8_lossy(bytes)));
        }
        let spellings = Value::from_iter(vocabulary.tokens().iter().map(Token::spelling));
        plan.files.add("vocabulary.json", with_aliases(&spellings.to_string()));

        let language = checkpoint.prompt().language.as_deref();
        let alias = aliases.iter().find(|(own, _)| Some(*own) == language).map(|(_, alias)| *alias);
        let arguments = python::prompt_arguments(alias.or(language), checkpoint.prompt().task)
            + &python::suppression_arguments(&side_files, vocabulary);
        plan.program = Some(Program::Script(script(vocabulary, &plan.recipe, &arguments)));
        let ids = |key: &str| Some(side_files.token_list(key));
        let mut config = json!(Config {
            alignment_heads: Some(side_files.alignment_heads().into()),
            lang_ids: vocabulary.special().languages.iter().map(|&(_, id)| id).collect(),
            suppress_ids: ids("suppress_tokens"),
            suppress_ids_begin: ids("begin_suppress_tokens"),
        });
        plan.recipe.metadata().into_iter().for_each(|(key, value)| config[key] = value.into());
        plan.files.add("config.json", format!("{config:#}\n"));
        Ok(plan)
    }
}

fn script(vocabulary: &Vocabulary, recipe: &Recipe, arguments: &str) -> Script {
    let load =
        format!("model = WhisperModel(folder{})", if recipe.mode.is_some() { ", compute_type=\"int8\"" } else { "" });
    let transcribe =
        format!("segments, _ = model.transcribe(audio{arguments})\ntext = \"\".join(each.text for each in segments)");
    let mut script = python::script(NAME, ["from faster_whisper import WhisperModel", &load, &transcribe]);
    script.opens_files = true;
    let multilingual = vocabulary.special().multilingual;
    if multilingual != (vocabulary.tokens().len() >= MULTILINGUAL_VOCABULARY) {
        let not = if multilingual { "" } else { "not " };
        script.load +=
            &format!("\nassert {not}model.model.is_multilingual, \"This model needs CTranslate2 4.7 or later\"");
        script.install += " \"ctranslate2>=4.7\"";
    }
    script
}

/// Says why faster-whisper would crash on these tokens, or lose some of them.
fn check_vocabulary(vocabulary: &Vocabulary) -> Result<(), String> {
    let special = vocabulary.special();
    let no_speech = special.no_speech.is_none().then_some("<|nospeech|>");
    if let Some(name) = NAMED_TOKENS.into_iter().find(|name| vocabulary.id(name).is_none()).or(no_speech) {
        return Err(format!("it has no token {name}, which {NAME} seeks by that name"));
    }
    if let Some(token) = vocabulary.tokens()[special.end_of_text..].iter().find(|token| token.is_text()) {
        return Err(format!(
            "its token {:?} comes after <|endoftext|>, and {NAME} drops all of those",
            token.spelling()
        ));
    }
    let first_timestamp = vocabulary.tokens().len() - after_controls(vocabulary).len();
    if let Some((code, _)) = special.languages.iter().find(|(_, id)| *id >= first_timestamp) {
        return Err(format!(
            "its token <|{code}|> comes after <|notimestamps|>, where CTranslate2 takes it for a timestamp"
        ));
    }
    if special.multilingual != vocabulary.id("").is_some() {
        return Err("CTranslate2 tells a multilingual model by its empty token, which would mislead it here".into());
    }
    Ok(())
}

/// For each language that a fine-tune added, a stock code that the model has no token for: if it can be, that of its place.
fn language_aliases(special: &SpecialTokens) -> Result<Vec<(&str, &'static str)>, String> {
    let mut aliases: Vec<(&str, &str)> = Vec::new();
    for (place, (code, _)) in special.languages.iter().enumerate() {
        if !stock_languages().any(|stock| stock == code) {
            let is_free =
                |stock: &&str| special.language(stock).is_none() && aliases.iter().all(|(_, taken)| taken != stock);
            let alias = stock_languages().nth(place).into_iter().chain(stock_languages()).find(is_free);
            aliases.push((code, alias.ok_or_else(|| format!("its language {code} is not in {NAME}'s fixed list"))?));
        }
    }
    Ok(aliases)
}

fn model_file(checkpoint: &Checkpoint, decoder: &Stack, recipe: &Recipe) -> Result<Contents> {
    let (sizes, [encoder_heads, decoder_heads]) = (checkpoint.dimensions(), codec::HEAD_COUNTS);
    let mut variables = vec![
        Variable::scalar(encoder_heads, element::I16, &(sizes.encoder.heads as u16).to_le_bytes()),
        Variable::scalar(decoder_heads, element::I16, &(decoder.heads as u16).to_le_bytes()),
        Variable::scalar("decoder/activation", element::I8, &[codec::GELU]),
        Variable::scalar("decoder/pre_norm", element::I8, &[1]),
        Variable::scalar("decoder/scale_embeddings", element::I8, &[0]),
    ];
    let ids: HashMap<_, _> = checkpoint.weights_by_id().map(|(id, _)| (id.to_string(), id)).collect();
    let (mut aliases, no_bias) = (Vec::new(), Constant::literal(DType::F32, &[sizes.width], vec![0.0; sizes.width])?);
    for (name, parts) in codec::variables(sizes.encoder.layers, decoder.layers) {
        if name == codec::PROJECTION && checkpoint.output_id().part == Part::TokenEmbedding {
            aliases.push([name, codec::EMBEDDING.into()]);
            continue;
        }
        let parts = parts.iter().map(|part| ids.get(part).copied());
        let compressed = parts.clone().flatten().map(|id| recipe.weights.compress(id, &checkpoint[id]));
        match compressed.collect::<Result<Option<Vec<_>>, _>>()? {
            Some(each) => {
                let divisors = each.iter().map(Compressed::scales).map(|column| column.reshape(&[column.row_count()]));
                variables.push(Variable::stacked(name.clone(), each.iter().map(Compressed::codes).collect()));
                variables.push(Variable::stacked(name + codec::SCALE_SUFFIX, divisors.collect::<Result<_, _>>()?));
            }
            None => {
                let weights = parts.map(|id| id.map_or(&no_bias, |id| &checkpoint[id]).cast(recipe.precision.dtype()));
                variables.push(Variable::stacked(name, weights.collect()));
            }
        }
    }

    let mut file = Contents::from([Header::whisper().to_bytes(), codec::number(variables.len())].concat());
    for Variable(record, parts) in &variables {
        file.push_bytes(record);
        parts.iter().for_each(|part| _ = file.push_constant(part));
    }
    file.push_bytes(&codec::number(aliases.len()));
    aliases.as_flattened().iter().for_each(|name| file.push_bytes(&codec::string(name)));
    Ok(file)
}

/// A record, which ends with its data if that is one number, and the constants whose rows follow it otherwise.
struct Variable(Vec<u8>, Vec<Constant>);

impl Variable {
    fn scalar(name: &str, element: u8, data: &[u8]) -> Self {
        let record = Record { name: name.into(), shape: Vec::new(), element, byte_len: data.len() };
        Self([&record.to_bytes(), data].concat(), Vec::new())
    }

    fn stacked(name: String, parts: Vec<Constant>) -> Self {
        let shape = [&[parts.iter().map(Constant::row_count).sum()], &parts[0].shape()[1..]].concat();
        let element = match parts[0].dtype() {
            DType::I8 => element::I8,
            DType::F16 => element::F16,
            _ => element::F32,
        };
        Self(Record { name, shape, element, byte_len: parts.iter().map(Constant::byte_len).sum() }.to_bytes(), parts)
    }
}
