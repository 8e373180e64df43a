//! MLX's folder, as mlx-whisper loads it: safetensors under OpenAI's names, nearly, and the model's sizes.

use serde_json::json;
use wgc_api::ir::{Constant, DType, Scheme};
use wgc_api::program::{Program, Script};
use wgc_api::whisper::{Half, Part, Stack, sinusoids};
use wgc_api::{
    Checkpoint, Contract, Error, Mode, Padding, Plan, Precision, Recipe, Result, Settings, SideFiles, Target, Window,
};
use wgc_codecs::mlx::{self as codec, Config, Quantization};

use crate::{openai_whisper, python, weights_only};

const NAME: &str = "mlx-whisper";
/// The weights that share a scale, as in MLX's own converter.
const GROUP: usize = 64;
/// OpenAI's table is the sinusoids to within f16's rounding, and a trained one is far further.
const SINUSOID_TOLERANCE: f32 = 1e-3;

/// `-o mlx`
pub struct MlxWhisper;

impl Target for MlxWhisper {
    fn format(&self) -> &str {
        "mlx"
    }

    fn consumer(&self) -> &str {
        "mlx-whisper"
    }

    fn other_names(&self) -> &[&str] {
        &["mlx-audio"]
    }

    fn contract(&self) -> Contract {
        let mut contract = weights_only::contract(NAME, false);
        (contract.window, contract.padding, contract.word_times) = (Window::ThirtySeconds, Padding::ZeroFrames, true);
        contract
    }

    fn quantizations(&self) -> &[&str] {
        &["int8", "int4"]
    }

    fn mode(&self, name: &str) -> Option<Mode> {
        Some(if name == "int4" {
            Mode::new("int4", Scheme::Offset(4, GROUP))
        } else {
            Mode::new("int8", Scheme::Offset(8, GROUP))
        })
    }

    fn hub_library(&self) -> Option<&str> {
        Some("mlx")
    }

    fn plan(&self, checkpoint: &Checkpoint, settings: &Settings) -> Result<Plan> {
        let decoder = openai_whisper::check_model(NAME, checkpoint)?;
        let mut plan = Plan::new(weights_only::recipe(self, checkpoint, settings), "");
        plan.files.add("config.json", format!("{:#}\n", json!(config(checkpoint, decoder, &plan.recipe)?)));

        let (mut tensors, side_files) = (tensors(checkpoint, &plan.recipe)?, SideFiles::new(checkpoint)?);
        // mlx-whisper reads none of these, but mlx-audio loads the same folder and needs them.
        plan.add_some_side_files(&side_files, &SideFiles::NAMES[1..]);
        let arguments = openai_whisper::arguments(checkpoint, &side_files)?;
        plan.program = Some(Program::Script(script(plan.recipe.precision, &arguments)));
        let heads = side_files.alignment_heads();
        let pairs = heads.iter().flat_map(|&(layer, head)| [layer as f32, head as f32]);
        tensors.push((codec::ALIGNMENT_HEADS.into(), Constant::literal(DType::I32, &[heads.len(), 2], pairs)?));
        plan.files.add("weights.safetensors", weights_only::safetensors(&tensors, &plan.recipe, None)?);
        Ok(plan)
    }
}

/// `transcribe` would load the model itself. Its holder keeps one that is loaded first.
fn script(precision: Precision, arguments: &str) -> Script {
    let (dtype, fp16) = if precision == Precision::F32 { ("float32", ", fp16=False") } else { ("float16", "") };
    let imports = "import mlx.core\nfrom mlx_whisper.transcribe import ModelHolder, transcribe";
    let load = format!("ModelHolder.get_model(folder, mlx.core.{dtype})");
    let transcribe = format!("text = transcribe(audio, path_or_hf_repo=folder{fp16}{arguments})[\"text\"]");
    python::script(NAME, [imports, &load, &transcribe])
}

fn config(checkpoint: &Checkpoint, decoder: Stack, recipe: &Recipe) -> Result<Config> {
    let sizes = checkpoint.dimensions();
    let scheme = recipe.mode.and_then(|mode| mode.scheme);
    if scheme.is_some() && !sizes.width.is_multiple_of(GROUP) {
        let why = format!("rows of {} are not whole groups of {GROUP}", sizes.width);
        return Err(Error::Refused(format!("MLX cannot express this model: {why}. Leave --quantize out")));
    }
    let quantization = scheme.map(|scheme| Quantization { bits: scheme.bits(), group_size: GROUP });
    Ok(Config { model_type: Some("whisper".into()), quantization, ..openai_whisper::dimensions(checkpoint, decoder) })
}

fn tensors(checkpoint: &Checkpoint, recipe: &Recipe) -> Result<Vec<(String, Constant)>> {
    let (floats, mut tensors) = (recipe.precision.dtype(), Vec::new());
    for (id, weight) in checkpoint.weights_by_id() {
        let name = codec::name(&id.to_string());
        match recipe.weights.compress(id, weight)? {
            Some(compressed) => {
                let parts = [compressed.codes(), compressed.scales().cast(floats), compressed.offsets().cast(floats)];
                tensors.extend(codec::QUANTIZED_PARTS.map(|part| name.replace("weight", part)).into_iter().zip(parts));
            }
            None if id == Half::Encoder.weight(Part::Positions) && floats == DType::F16 && is_sinusoids(weight)? => {}
            None if weight.shape().len() == 3 => tensors.push((name, weight.transpose_each()?.cast(floats))),
            None => tensors.push((name, weight.cast(floats))),
        }
    }
    Ok(tensors)
}

/// Whether the encoder's position table is the one that the runtime computes where the file has none.
fn is_sinusoids(table: &Constant) -> Result<bool> {
    let computed = sinusoids(table.row_count(), table.row_len()).cast(DType::F16);
    for rows in table.blocks() {
        let (ours, theirs) = (table.rows(rows.clone())?.to_vec()?, computed.rows(rows)?.to_vec()?);
        if ours.iter().zip(theirs).any(|(ours, theirs)| (ours - theirs).abs() > SINUSOID_TOLERANCE) {
            return Ok(false);
        }
    }
    Ok(true)
}
