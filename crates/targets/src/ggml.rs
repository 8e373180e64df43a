//! whisper.cpp's own model file. It holds weights and no graph, so it comes straight from the checkpoint.

use std::collections::BTreeMap;

use wgc_api::emit::{Ggml, GgmlStorage};
use wgc_api::ir::{Constant, Scheme};
use wgc_api::whisper::{Vocabulary, mel_filters, openai_name};
use wgc_api::{Checkpoint, Plan, Precision, Result, Settings, Target};

use crate::{weights_only, whisper_cpp, whisperkit};

/// whisper.cpp takes a model with more tokens than this to be multilingual, with a language for each further one.
const ENGLISH_VOCABULARY: usize = 51_864;
const LARGE_V3_VOCABULARY: usize = 51_866;

/// `-o ggml`
pub struct GgmlWhisperCpp;

impl Target for GgmlWhisperCpp {
    fn format(&self) -> &str {
        "ggml"
    }

    fn consumer(&self) -> &str {
        "whisper.cpp"
    }

    fn quantizations(&self) -> &[&str] {
        &["q8_0", "q5_0", "q5_1", "q4_0", "q4_1", "q6_k", "q5_k", "q4_k", "q3_k", "q2_k"]
    }

    fn plan(&self, checkpoint: &Checkpoint, settings: &Settings) -> Result<Plan> {
        let recipe = weights_only::recipe(settings);
        let floats = if recipe.precision == Precision::F32 { GgmlStorage::F32 } else { GgmlStorage::F16 };
        let matrices = recipe.mode().and_then(|mode| mode.scheme).map_or(floats, GgmlStorage::Blocks);
        let mut file = start_file(checkpoint, matrices)?;
        let appended = checkpoint.weights().map(|(name, weight)| {
            let (storage, shape) = stored_form(name, weight, matrices);
            let norm = weights_only::norm_before(checkpoint, name);
            Ok((name, file.append_after_norm(&openai_name(name), &shape, weight, storage, norm)?))
        });
        let appended: BTreeMap<&str, Constant> = appended.collect::<Result<_>>()?;
        let stored = checkpoint.map_weights(|name, _| appended[name].clone())?;

        let suffix = recipe.quantization.as_ref().map_or(String::new(), |mode| format!("-{mode}"));
        let stem = settings.ggml_stem.clone().unwrap_or_else(|| format!("ggml-{}{suffix}", settings.name));
        let command = whisper_cpp::command(checkpoint, settings, &stem);
        let mut plan = Plan::new(recipe, &format!("Run it with whisper.cpp:\n  {command}"));
        plan.files.add(&format!("{stem}.bin"), file);
        plan.stored_model = Some(stored);
        // whisper.cpp loads any encoder of the right name, whatever weights it came from.
        plan.rivals = vec![
            format!("{}-encoder.mlmodelc", whisper_cpp::without_quantization(&stem)),
            format!("{stem}-encoder-openvino.xml"),
        ];
        plan.warnings = warnings(checkpoint, matrices)?;
        // A name that came from a quantized file loses its old ending.
        let name = if suffix.is_empty() { &settings.name } else { whisper_cpp::without_quantization(&settings.name) };
        plan.ggml_stem = Some(format!("ggml-{name}{suffix}"));
        Ok(plan)
    }
}

/// The header, unless the model is one that whisper.cpp would fail to load or would misread.
fn start_file(checkpoint: &Checkpoint, matrices: GgmlStorage) -> Result<Ggml> {
    let refuse = |why: &str, remedy: &str| Err(weights_only::cannot_express("ggml", why, remedy));
    let elsewhere = || match whisperkit::check(checkpoint) {
        Ok(()) => "Compile it with -o onnx, -o openvino --for genai or -o coreml --for whisperkit",
        Err(_) => "Compile it with -o onnx, or -o openvino --for genai",
    };
    let dimensions = checkpoint.dimensions();
    let (width, encoder) = (dimensions.width, dimensions.encoder);
    let decoder = weights_only::decoder("ggml", checkpoint)?;
    weights_only::require_usual_layers("ggml", checkpoint, elsewhere)?;
    if let GgmlStorage::Blocks(scheme) = matrices
        && !width.is_multiple_of(scheme.block_len())
    {
        let nearest = match scheme {
            Scheme::Q6K => Scheme::Q5_1,
            Scheme::Q5K => Scheme::Q5_0,
            _ => Scheme::Q4_0,
        };
        let remedy = match width.is_multiple_of(nearest.block_len()) {
            true => format!("The nearest mode that fits is {nearest}"),
            false => "Leave --quantize out".into(),
        };
        return refuse(&format!("rows of {width} are not whole {scheme} blocks of {}", scheme.block_len()), &remedy);
    }
    let vocabulary = checkpoint.vocabulary()?;
    if !has_usual_ids(vocabulary) {
        let why = format!(
            "tokens were added or pruned, and whisper.cpp would take the special ones for others, \
             since it goes by the vocabulary's size ({}) alone",
            dimensions.vocabulary
        );
        return refuse(&why, elsewhere());
    }
    let sizes = [
        dimensions.vocabulary,
        encoder.positions,
        width,
        encoder.heads,
        encoder.layers,
        decoder.positions,
        width,
        decoder.heads,
        decoder.layers,
        dimensions.mels,
    ];
    let text_tokens = vocabulary.tokens()[..vocabulary.special().end_of_text].iter().map(|token| token.bytes.clone());
    Ok(Ggml::new(sizes, matrices, &mel_filters(dimensions.mels), text_tokens.collect())?)
}

/// Whether the special tokens are where whisper.cpp computes them to be. Those after the languages move with the size.
fn has_usual_ids(vocabulary: &Vocabulary) -> bool {
    let Some(extra) = vocabulary.tokens().len().checked_sub(ENGLISH_VOCABULARY) else { return false };
    let (special, end_of_text) = (vocabulary.special(), 50_256 + extra.min(1));
    (special.end_of_text, special.start_of_transcript) == (end_of_text, end_of_text + 1)
        && (special.transcribe, special.no_timestamps) == (Some(50_358 + extra), Some(50_362 + extra))
}

fn warnings(checkpoint: &Checkpoint, matrices: GgmlStorage) -> Result<Vec<String>> {
    let dimensions = checkpoint.dimensions();
    let mut warnings = Vec::from_iter(checkpoint.vocabulary()?.warning());
    warnings.extend(whisper_cpp::lost_speech(checkpoint));
    if matrices == GgmlStorage::F32 {
        let remedy = "Use this file with a Core ML or OpenVINO encoder, or leave --precision out";
        warnings.push(format!("whisper.cpp's CPU back end aborts on the convolutions of an f32 file. {remedy}"));
    }
    if dimensions.decoder.is_some_and(|decoder| decoder.layers == 2) && dimensions.vocabulary != LARGE_V3_VOCABULARY {
        warnings.push(
            "whisper.cpp turns timestamps off for a model with two decoder layers, taking it for a distilled one"
                .into(),
        );
    }
    Ok(warnings)
}

/// The type and the shape that whisper.cpp expects for a weight.
fn stored_form(name: &str, weight: &Constant, matrices: GgmlStorage) -> (GgmlStorage, Vec<usize>) {
    match *weight.shape() {
        [channels] if name.starts_with("encoder.conv") => (GgmlStorage::F32, vec![channels, 1]),
        [_, _] if !name.contains("embed_positions") => (matrices, weight.shape().into()),
        [_, _, _] if matrices != GgmlStorage::F32 => (GgmlStorage::F16, weight.shape().into()),
        _ => (GgmlStorage::F32, weight.shape().into()),
    }
}
