//! CTranslate2's folder, as faster-whisper loads it.
//!
//! `model.bin` has a version, a name and a revision; the variables, each a name, a shape, a type, a size and the data;
//! and then the aliases. Each list starts with its length.

use std::collections::HashMap;

use serde_json::{Value, json};
use wgc_api::emit::Contents;
use wgc_api::ir::{Compressed, Constant, DType, Scheme};
use wgc_api::whisper::{Stack, Token, Vocabulary, ctranslate2_variables};
use wgc_api::{Checkpoint, Mode, Plan, Result, Settings, Target};

use crate::quoted_folder;
use crate::side_files::SideFiles;
use crate::weights_only::{self, cannot_express};

const FORMAT: &str = "CTranslate2";
const VERSION: u32 = 6;
const REVISION: u32 = 3;
/// The numbers of the element types.
const F32: u8 = 0;
const I8: u8 = 1;
const I16: u8 = 2;
const F16: u8 = 4;
/// The number of the activation.
const GELU: u8 = 3;

/// `-o ctranslate2`
pub struct CTranslate2FasterWhisper;

impl Target for CTranslate2FasterWhisper {
    fn format(&self) -> &str {
        "ctranslate2"
    }

    fn consumer(&self) -> &str {
        "faster-whisper"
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
        let (decoder, recipe) = (weights_only::decoder(FORMAT, checkpoint)?, weights_only::recipe(settings));
        let usage = format!(
            "In Python:\n  faster_whisper.WhisperModel({}{}).transcribe(audio{})",
            quoted_folder(settings),
            if recipe.quantization.is_some() { ", compute_type=\"int8\"" } else { "" },
            weights_only::keyword_arguments(checkpoint.prompt())
        );
        let mut plan = Plan::new(recipe, &usage);
        plan.warnings.extend(weights_only::check_window("faster-whisper", checkpoint, settings)?);
        let vocabulary = checkpoint.vocabulary()?;
        plan.warnings.extend(check_vocabulary(vocabulary)?);
        add_weights(checkpoint, &decoder, &mut plan)?;

        let side_files = SideFiles::new(checkpoint, &mut plan)?;
        // CTranslate2 reads no generation config, but it keeps the prompt for a later compile.
        side_files.copy(&["generation_config.json", "preprocessor_config.json", "tokenizer.json"], &mut plan);
        let generation = side_files.json("generation_config.json")?;
        plan.files
            .add("vocabulary.json", Value::from_iter(vocabulary.tokens().iter().map(Token::spelling)).to_string());
        let list = |key: &str| generation[key].as_array().cloned().unwrap_or_default();
        let config = [
            ("alignment_heads", list("alignment_heads")),
            ("lang_ids", vocabulary.special().languages.iter().map(|(_, id)| json!(id)).collect()),
            ("suppress_ids", list("suppress_tokens")),
            ("suppress_ids_begin", list("begin_suppress_tokens")),
        ];
        weights_only::add_recording(&mut plan, move |mut keys, files| {
            keys.extend(config.clone().map(|(key, list)| (key.into(), list.into())));
            files.add("config.json", format!("{:#}\n", Value::Object(keys)));
        });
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

fn add_weights(checkpoint: &Checkpoint, decoder: &Stack, plan: &mut Plan) -> Result<()> {
    let (sizes, floats) = (checkpoint.dimensions(), plan.recipe.precision.dtype());
    let scheme = plan.recipe.mode().and_then(|mode| mode.scheme);
    let mut variables = vec![
        Variable::scalar("encoder/num_heads", I16, &(sizes.encoder.heads as u16).to_le_bytes()),
        Variable::scalar("decoder/num_heads", I16, &(decoder.heads as u16).to_le_bytes()),
        Variable::scalar("decoder/activation", I8, &[GELU]),
        Variable::scalar("decoder/pre_norm", I8, &[1]),
        Variable::scalar("decoder/scale_embeddings", I8, &[0]),
    ];
    let (mut aliases, mut stored) = (Vec::new(), HashMap::new());
    let no_bias = Constant::literal(DType::F32, &[sizes.width], vec![0.0; sizes.width])?;
    for (name, parts) in ctranslate2_variables(sizes.encoder.layers, decoder.layers) {
        if parts == ["proj_out.weight"] && checkpoint.untied_output().is_none() {
            aliases.push([name, "decoder/embeddings/weight".into()]);
            continue;
        }
        let weights = parts.iter().map(|part| checkpoint.weight(part).unwrap_or(&no_bias));
        // The runtime computes in the type of whichever matrix it sees last, so all must have the same.
        let values: Vec<Constant> = match scheme.filter(|_| name.ends_with("weight")) {
            Some(scheme) => {
                let each = weights.map(|weight| Compressed::new(weight, scheme)).collect::<Result<Vec<_>, _>>()?;
                let divisors = each.iter().map(Compressed::scales).map(|column| column.reshape(&[column.row_count()]));
                variables.push(Variable::stacked(&name, each.iter().map(Compressed::codes).collect()));
                variables.push(Variable::stacked(&format!("{name}_scale"), divisors.collect::<Result<_, _>>()?));
                each.iter().map(Compressed::values).collect()
            }
            None => {
                let each: Vec<_> = weights.map(|weight| weight.cast(floats)).collect();
                variables.push(Variable::stacked(&name, each.clone()));
                each.iter().map(|weight| weight.cast(DType::F32)).collect()
            }
        };
        stored.extend(parts.into_iter().zip(values));
    }
    plan.files.add("model.bin", model_file(&variables, &aliases));
    plan.stored_model = Some(checkpoint.map_weights(|name, _| stored[name].clone())?);
    Ok(())
}

/// A record, which ends with its data if that is one number, and the constants whose rows follow it otherwise.
struct Variable(Vec<u8>, Vec<Constant>);

impl Variable {
    fn scalar(name: &str, element: u8, data: &[u8]) -> Self {
        Self([&record(name, &[], element, data.len()), data].concat(), Vec::new())
    }

    fn stacked(name: &str, parts: Vec<Constant>) -> Self {
        let shape = [&[parts.iter().map(Constant::row_count).sum()], &parts[0].shape()[1..]].concat();
        let element = match parts[0].dtype() {
            DType::I8 => I8,
            DType::F16 => F16,
            _ => F32,
        };
        Self(record(name, &shape, element, parts.iter().map(Constant::byte_len).sum()), parts)
    }
}

fn number(number: usize) -> Vec<u8> {
    (number as u32).to_le_bytes().into()
}

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u16 + 1).to_le_bytes(), text.as_bytes(), &[0]].concat()
}

fn record(name: &str, shape: &[usize], element: u8, size: usize) -> Vec<u8> {
    [
        string(name),
        vec![shape.len() as u8],
        shape.iter().copied().flat_map(number).collect(),
        vec![element],
        number(size),
    ]
    .concat()
}

fn model_file(variables: &[Variable], aliases: &[[String; 2]]) -> Contents {
    let header =
        [VERSION.to_le_bytes().into(), string("WhisperSpec"), REVISION.to_le_bytes().into(), number(variables.len())];
    let mut file = Contents::from(header.concat());
    for Variable(record, parts) in variables {
        file.push_bytes(record);
        parts.iter().for_each(|part| _ = file.push_constant(part));
    }
    file.push_bytes(&number(aliases.len()));
    aliases.as_flattened().iter().for_each(|name| file.push_bytes(&string(name)));
    file
}
