//! whisper.cpp's own model file. It holds weights and no graph, so it comes straight from the checkpoint.

use wgc_api::emit::Contents;
use wgc_api::ir::{Constant, DType, Scheme};
use wgc_api::program::Program;
use wgc_api::whisper::{Part, Stack, Vocabulary, WeightId};
use wgc_api::{Arithmetic, Checkpoint, Contract, Error, Plan, Precision, Recipe, Result, Settings, Target};
use wgc_codecs::ggml::{Header, Record, Sizes, TensorType};
use wgc_codecs::openai;

use crate::weights_only;
use crate::whisper_cpp::{self, ENGLISH_VOCABULARY, LARGE_V3_VOCABULARY, NAME};

/// `-o ggml`
pub struct GgmlWhisperCpp;

impl Target for GgmlWhisperCpp {
    fn format(&self) -> &str {
        "ggml"
    }

    fn consumer(&self) -> &str {
        "whisper.cpp"
    }

    fn contract(&self) -> Contract {
        let mut contract = whisper_cpp::contract(weights_only::contract(NAME, false));
        (contract.arithmetic, contract.quantized_precision) = (Arithmetic::F16Operands, Some(Precision::F16));
        contract
    }

    fn quantizations(&self) -> &[&str] {
        &["q8_0", "q5_0", "q5_1", "q4_0", "q4_1", "q6_k", "q5_k", "q4_k", "q3_k", "q2_k"]
    }

    fn plan(&self, checkpoint: &Checkpoint, settings: &Settings) -> Result<Plan> {
        let recipe = weights_only::recipe(self, checkpoint, settings);
        check_model(checkpoint, &recipe)?;
        let mut file = Contents::from(header(checkpoint, &recipe)?.to_bytes());
        for (id, weight) in checkpoint.weights_by_id() {
            let (record, data) = tensor(id, weight, &recipe)?;
            file.push_bytes(&record.to_bytes());
            file.push_constant(&data);
        }
        let stem = match recipe.mode {
            // A name that came from a quantized file loses its old ending.
            Some(mode) => format!("ggml-{}-{}", whisper_cpp::without_quantization(&settings.name), mode.name),
            None => format!("ggml-{}", settings.name),
        };
        let version = (recipe.precision == Precision::F32)
            .then(|| "An f32 file needs whisper.cpp 1.9.2 or later. An older one aborts on a CPU.".into());
        let notes = Vec::from_iter(version.into_iter().chain(whisper_cpp::language_note(checkpoint)));
        let mut plan = Plan::new(recipe, &notes.join("\n"));
        plan.program = Some(Program::Command(whisper_cpp::command(checkpoint, settings, &stem)));
        plan.files.add(&format!("{stem}.bin"), file);
        // whisper.cpp loads any encoder of the right name, whatever weights it came from.
        let encoders = [
            format!("{}-encoder.mlmodelc", whisper_cpp::without_quantization(&stem)),
            format!("{stem}-encoder-openvino.xml"),
        ];
        plan.stale_files = encoders.iter().map(|name| globset::escape(name)).collect();
        plan.warnings = warnings(checkpoint, settings)?;
        plan.model_stem = Some(stem);
        Ok(plan)
    }
}

/// Refuses a model that whisper.cpp would fail to load or would misread.
fn check_model(checkpoint: &Checkpoint, recipe: &Recipe) -> Result<()> {
    weights_only::decoder(NAME, checkpoint)?;
    if let Some(why) = weights_only::unusual_layers(checkpoint) {
        return Err(Error::unsuited(NAME, checkpoint, why));
    }
    let vocabulary = checkpoint.vocabulary()?;
    let moved = "its special tokens have moved, and whisper.cpp goes by the vocabulary's size alone";
    let resized = whisper_cpp::unusual_vocabulary_size(vocabulary.tokens().len());
    if let Some(why) = resized.or_else(|| (!has_usual_ids(vocabulary)).then(|| moved.into())) {
        return Err(Error::unsuited(NAME, checkpoint, why));
    }
    let width = checkpoint.dimensions().width;
    if let Some(scheme) = recipe.mode.and_then(|mode| mode.scheme)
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
        let why = format!("rows of {width} are not whole {scheme} blocks of {}", scheme.block_len());
        return Err(Error::Refused(format!("ggml cannot express this model: {why}. {remedy}")));
    }
    Ok(())
}

fn header(checkpoint: &Checkpoint, recipe: &Recipe) -> Result<Header> {
    let (dimensions, vocabulary) = (checkpoint.dimensions(), checkpoint.vocabulary()?);
    let sizes = |stack: Stack| {
        let [positions, width, heads, layers] =
            [stack.positions, dimensions.width, stack.heads, stack.layers].map(|size| size as u32);
        Sizes { positions, width, heads, layers }
    };
    let text_tokens = &vocabulary.tokens()[..vocabulary.special().end_of_text];
    Ok(Header {
        vocabulary: dimensions.vocabulary as u32,
        encoder: sizes(dimensions.encoder),
        decoder: sizes(weights_only::decoder(NAME, checkpoint)?),
        mels: dimensions.mels as u32,
        matrices: recipe.mode.and_then(|mode| mode.scheme?.ggml_type()).unwrap_or(float_type(recipe.precision.dtype())),
        filters: checkpoint.mel_filters().to_vec()?,
        tokens: text_tokens.iter().map(|token| token.bytes.clone()).collect(),
    })
}

/// A weight in the type that ggml's runtimes expect.
pub(crate) fn stored(id: WeightId, weight: &Constant, recipe: &Recipe) -> Result<(TensorType, Constant)> {
    let stays_f32 = weight.shape().len() == 1 || id.part == Part::Positions;
    let floats = weight.cast(if stays_f32 { DType::F32 } else { recipe.precision.dtype() });
    let blocks = recipe.weights.compress(id, weight)?.and_then(|compressed| compressed.blocks());
    let tensor_type = recipe.weights.scheme(id).and_then(Scheme::ggml_type).unwrap_or(float_type(floats.dtype()));
    Ok((tensor_type, blocks.unwrap_or(floats)))
}

fn tensor(id: WeightId, weight: &Constant, recipe: &Recipe) -> Result<(Record, Constant)> {
    let (tensor_type, data) = stored(id, weight, recipe)?;
    let is_column = id.is_bias && matches!(id.part, Part::Conv1 | Part::Conv2);
    let shape = weight.shape().iter().copied().chain(is_column.then_some(1)).collect();
    Ok((Record { name: openai::name(&id.to_string()), shape, tensor_type }, data))
}

fn float_type(dtype: DType) -> TensorType {
    if dtype == DType::F16 { TensorType::F16 } else { TensorType::F32 }
}

/// Whether the special tokens are where whisper.cpp computes them to be. Those after the languages move with the size.
fn has_usual_ids(vocabulary: &Vocabulary) -> bool {
    let Some(extra) = vocabulary.tokens().len().checked_sub(ENGLISH_VOCABULARY) else { return false };
    let (special, end_of_text) = (vocabulary.special(), 50_256 + extra.min(1));
    (special.end_of_text, special.start_of_transcript, special.multilingual)
        == (end_of_text, end_of_text + 1, extra > 0)
        && (special.transcribe, special.no_timestamps) == (Some(50_358 + extra), Some(50_362 + extra))
}

fn warnings(checkpoint: &Checkpoint, settings: &Settings) -> Result<Vec<String>> {
    let dimensions = checkpoint.dimensions();
    let mut warnings = Vec::from_iter(checkpoint.vocabulary()?.warning());
    warnings.extend(whisper_cpp::window_warnings(checkpoint, settings));
    if dimensions.decoder.is_some_and(|decoder| decoder.layers == 2) && dimensions.vocabulary != LARGE_V3_VOCABULARY {
        warnings.push(
            "whisper.cpp turns timestamps off for a model with two decoder layers, taking it for a distilled one"
                .into(),
        );
    }
    Ok(warnings)
}
