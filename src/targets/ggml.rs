//! whisper.cpp's own model file. It holds weights and no graph, so it comes straight from the checkpoint.

use std::ops::Range;

use wgc_codecs::ggml::{Header, Record, Sizes, TensorType};
use wgc_emitters::Contents;
use wgc_ir::{Constant, DType, Leaf, LeafError};
use wgc_whisper::vocabulary::Vocabulary;
use wgc_whisper::{Checkpoint, Stack, mel};

use super::{whisper_cpp, whisperkit};
use crate::{Error, Plan, Precision, Recipe, Result, Settings, Target, side_files};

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
        &["q8_0", "q5_0", "q5_1", "q4_0", "q4_1"]
    }

    fn plan(&self, checkpoint: &Checkpoint, settings: &Settings) -> Result<Plan> {
        let mut recipe = Recipe::new(settings, Precision::F16, false);
        (recipe.computes_in_f32, recipe.fold_layer_norm) = (true, false);
        let quantized =
            TensorType::ENCODED.into_iter().find(|kind| Some(kind.name()) == recipe.quantization.as_deref());
        let floats = if recipe.precision == Precision::F32 { TensorType::F32 } else { TensorType::F16 };
        let header = header(checkpoint, quantized.unwrap_or(floats))?;

        let mut file = Contents::from(header.to_bytes());
        let stored = checkpoint.map_weights(|name, weight| append(&mut file, name, weight, header.matrices))?;

        let suffix = quantized.map_or(String::new(), |kind| format!("-{}", kind.name()));
        let stem = settings.ggml_stem.clone().unwrap_or_else(|| format!("ggml-{}{suffix}", settings.name));
        let command = whisper_cpp::command(checkpoint, &Settings { ggml_stem: Some(stem.clone()), ..settings.clone() });
        let mut plan = Plan::new(recipe, &format!("Run it with whisper.cpp:\n  {command}"));
        plan.files.add(&format!("{stem}.bin"), file);
        plan.stored_model = Some(stored);
        // whisper.cpp loads any encoder of the right name, whatever weights it came from.
        plan.rivals = vec![
            format!("{}-encoder.mlmodelc", whisper_cpp::without_quantization(&stem)),
            format!("{stem}-encoder-openvino.xml"),
        ];
        plan.warnings = warnings(checkpoint, &header)?;
        Ok(plan)
    }
}

/// The header, unless the model is one that whisper.cpp would fail to load or would misread.
fn header(checkpoint: &Checkpoint, matrices: TensorType) -> Result<Header> {
    let refuse =
        |why: &str, remedy: &str| Err(Error::Refused(format!("ggml cannot express this model: {why}. {remedy}")));
    let elsewhere = || match whisperkit::check(checkpoint) {
        Ok(()) => "Compile it with -o onnx, -o openvino --for genai or -o coreml --for whisperkit",
        Err(_) => "Compile it with -o onnx, or -o openvino --for genai",
    };
    let dimensions = checkpoint.dimensions();
    let (width, encoder) = (dimensions.width, dimensions.encoder);
    let Some(decoder) = dimensions.decoder else {
        return refuse("it is an encoder alone, and whisper.cpp needs the decoder too", "Give the whole model");
    };
    if checkpoint.untied_output().is_some() {
        return refuse("its output matrix (proj_out.weight) is not tied to its token embedding", elsewhere());
    }
    if let Some(odd) = [encoder, decoder].iter().find(|stack| stack.hidden != 4 * width) {
        return refuse(
            &format!("its MLPs are {} wide, and whisper.cpp assumes 4 times {width}", odd.hidden),
            elsewhere(),
        );
    }
    if !width.is_multiple_of(matrices.block_len()) {
        return refuse(&format!("rows of {width} are not whole {} blocks", matrices.name()), "Leave --quantize out");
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
    let sizes = |stack: Stack| Sizes {
        positions: stack.positions as u32,
        width: width as u32,
        heads: stack.heads as u32,
        layers: stack.layers as u32,
    };
    let text_tokens = &vocabulary.tokens()[..vocabulary.special().end_of_text];
    Ok(Header {
        vocabulary: dimensions.vocabulary as u32,
        encoder: sizes(encoder),
        decoder: sizes(decoder),
        mels: dimensions.mels as u32,
        matrices,
        filters: mel::filters(dimensions.mels).to_vec()?,
        tokens: text_tokens.iter().map(|token| token.bytes.clone()).collect(),
    })
}

/// Whether the special tokens are where whisper.cpp computes them to be. Those after the languages move with the size.
fn has_usual_ids(vocabulary: &Vocabulary) -> bool {
    let Some(extra) = vocabulary.tokens().len().checked_sub(ENGLISH_VOCABULARY) else { return false };
    let (special, end_of_text) = (vocabulary.special(), 50_256 + extra.min(1));
    (special.end_of_text, special.start_of_transcript) == (end_of_text, end_of_text + 1)
        && (special.transcribe, special.no_timestamps) == (Some(50_358 + extra), Some(50_362 + extra))
}

fn warnings(checkpoint: &Checkpoint, header: &Header) -> Result<Vec<String>> {
    let mut warnings = Vec::from_iter(side_files::assumption(checkpoint.vocabulary()?));
    warnings.extend(whisper_cpp::lost_speech(checkpoint));
    if header.matrices == TensorType::F32 {
        let remedy = "Use this file with a Core ML or OpenVINO encoder, or leave --precision out";
        warnings.push(format!("whisper.cpp's CPU back end aborts on the convolutions of an f32 file. {remedy}"));
    }
    if header.decoder.layers == 2 && header.vocabulary as usize != LARGE_V3_VOCABULARY {
        warnings.push(
            "whisper.cpp turns timestamps off for a model with two decoder layers, taking it for a distilled one"
                .into(),
        );
    }
    Ok(warnings)
}

/// Adds a weight in the type that whisper.cpp expects for it, and gives the values that it will read back.
fn append(file: &mut Contents, name: &str, weight: &Constant, matrices: TensorType) -> Constant {
    let (tensor_type, shape) = match *weight.shape() {
        [channels] if name.starts_with("encoder.conv") => (TensorType::F32, vec![channels, 1]),
        [_, _] if !name.contains("embed_positions") => (matrices, weight.shape().into()),
        [_, _, _] if matrices != TensorType::F32 => (TensorType::F16, weight.shape().into()),
        _ => (TensorType::F32, weight.shape().into()),
    };
    file.push_bytes(&Record { name: wgc_frontends::openai_name(name), shape, tensor_type }.to_bytes());
    // Quantizing starts from f16, as `whisper-quantize` does. That also keeps each block's scale within range.
    let floats = if tensor_type == TensorType::F32 { weight.clone() } else { weight.cast(DType::F16) };
    if !tensor_type.is_quantized() {
        file.push_constant(&floats);
        return floats.cast(DType::F32);
    }
    file.push_encoded(&floats, tensor_type.byte_len(weight.row_len()), move |values, out| {
        tensor_type.encode(values, out)
    });
    Constant::lazy("ggml", name, weight.shape(), Requantized { floats, tensor_type })
}

/// A weight after its way through a quantized type and back.
struct Requantized {
    floats: Constant,
    tensor_type: TensorType,
}

impl Leaf for Requantized {
    fn read_rows(&self, rows: Range<usize>, out: &mut [f32]) -> Result<(), LeafError> {
        let mut blocks = vec![0; self.tensor_type.byte_len(out.len())];
        self.floats.read_rows(rows, out)?;
        self.tensor_type.encode(out, &mut blocks);
        self.tensor_type.decode(&blocks, out);
        Ok(())
    }
}
