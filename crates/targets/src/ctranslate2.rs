//! CTranslate2's folder, as faster-whisper loads it.

use std::collections::HashMap;

use serde_json::{Value, json};
use wgc_api::emit::Contents;
use wgc_api::ir::{Compressed, Constant, DType, Scheme};
use wgc_api::whisper::{Part, Stack, Token, Vocabulary};
use wgc_api::{Arithmetic, Checkpoint, Contract, Mode, Plan, Recipe, Result, Settings, SideFiles, Target, Window};
use wgc_codecs::ctranslate2::{self as codec, Config, Header, Record, element};

use crate::quoted_folder;
use crate::weights_only::{self, cannot_express};

const FORMAT: &str = "CTranslate2";

/// `-o ctranslate2`
pub struct CTranslate2FasterWhisper;

impl Target for CTranslate2FasterWhisper {
    fn format(&self) -> &str {
        "ctranslate2"
    }

    fn consumer(&self) -> &str {
        "faster-whisper"
    }

    fn contract(&self) -> Contract {
        let mut contract = weights_only::contract("faster-whisper", true);
        (contract.window, contract.arithmetic, contract.word_times) = (Window::ThirtySeconds, Arithmetic::F32, true);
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
        let (decoder, recipe) =
            (weights_only::decoder(FORMAT, checkpoint)?, weights_only::recipe(self, checkpoint, settings));
        let usage = format!(
            "In Python:\n  faster_whisper.WhisperModel({}{}).transcribe(audio{})",
            quoted_folder(settings),
            if recipe.mode.is_some() { ", compute_type=\"int8\"" } else { "" },
            weights_only::keyword_arguments(checkpoint.prompt())
        );
        let mut plan = Plan::new(recipe, &usage);
        let vocabulary = checkpoint.vocabulary()?;
        plan.warnings.extend(check_vocabulary(vocabulary)?);
        plan.files.add("model.bin", model_file(checkpoint, &decoder, &plan.recipe)?);

        let side_files = SideFiles::new(checkpoint)?;
        // CTranslate2 reads no generation config, but it keeps the prompt for a later compile.
        plan.add_some_side_files(
            &side_files,
            &["generation_config.json", "preprocessor_config.json", "tokenizer.json"],
        );
        plan.files
            .add("vocabulary.json", Value::from_iter(vocabulary.tokens().iter().map(Token::spelling)).to_string());
        let generation = side_files.json("generation_config.json");
        let ids = |key: &str| Some(serde_json::from_value(generation[key].clone()).unwrap_or_default());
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

/// Refuses tokens that CTranslate2 would misread, and gives the warning about those that it reads only at times.
fn check_vocabulary(vocabulary: &Vocabulary) -> Result<Option<String>> {
    let (special, remedy) = (vocabulary.special(), "Compile it with -o onnx, or -o openvino --for genai");
    let Some(no_timestamps) = special.no_timestamps else {
        return Err(cannot_express(FORMAT, "it has no token <|notimestamps|>", remedy));
    };
    if special.multilingual != vocabulary.id("").is_some() {
        let why =
            "a model is taken for multilingual if and only if it has the empty token, which does not hold for this one";
        return Err(cannot_express(FORMAT, why, remedy));
    }
    let added = vocabulary.tokens()[no_timestamps + 1..].iter().find(|token| !token.is_timestamp());
    Ok(added.map(|token| {
        format!(
            "faster-whisper takes each token after <|notimestamps|> for a timestamp, and so loses {}",
            token.spelling()
        )
    }))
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
