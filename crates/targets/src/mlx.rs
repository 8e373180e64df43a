//! MLX's folder, as mlx-whisper loads it: safetensors under OpenAI's names, nearly, and the model's sizes.

use std::collections::HashMap;

use serde_json::{Map, Value, json};
use wgc_api::emit::Contents;
use wgc_api::ir::{Compressed, Constant, DType, Scheme};
use wgc_api::whisper::{SpecialTokens, Vocabulary, mlx_name, sinusoids};
use wgc_api::{Checkpoint, Mode, Plan, Precision, Result, Settings, Target};

use crate::quoted_folder;
use crate::side_files::SideFiles;
use crate::weights_only::{self, cannot_express};

const FORMAT: &str = "MLX";
const ELSEWHERE: &str = "Compile it with -o ctranslate2, -o onnx, or -o openvino --for genai";
/// The weights that share a scale, as in MLX's own converter.
const GROUP: usize = 64;
const POSITIONS: &str = "encoder.embed_positions.weight";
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
        weights_only::require_usual_layers(FORMAT, checkpoint, || ELSEWHERE)?;
        let recipe = weights_only::recipe(settings);
        let usage = format!(
            "In Python:\n  mlx_whisper.transcribe(audio, path_or_hf_repo={}{}{})",
            quoted_folder(settings),
            if recipe.precision == Precision::F32 { ", fp16=False" } else { "" },
            weights_only::keyword_arguments(checkpoint.prompt())
        );
        let mut plan = Plan::new(recipe, &usage);
        plan.warnings.extend(weights_only::check_window("mlx-whisper", checkpoint, settings)?);
        check_vocabulary(checkpoint.vocabulary()?)?;
        plan.files.add("config.json", format!("{:#}\n", config(checkpoint, &plan)?));

        let (mut tensors, stored) = weights(checkpoint, &plan)?;
        plan.stored_model = Some(stored);
        let heads = SideFiles::new(checkpoint, &mut plan)?.alignment_heads;
        let pairs = heads.iter().flat_map(|&(layer, head)| [layer as f32, head as f32]);
        tensors.push(("alignment_heads".into(), Constant::literal(DType::I32, &[heads.len(), 2], pairs)?));
        weights_only::add_recording(&mut plan, move |metadata, files| {
            files.add("weights.safetensors", safetensors(&tensors, metadata))
        });
        Ok(plan)
    }
}

/// mlx-whisper has OpenAI's tokenizers built in, and picks one by the vocabulary's size.
fn check_vocabulary(vocabulary: &Vocabulary) -> Result<()> {
    let size = vocabulary.tokens().len();
    let controls = |special: &SpecialTokens| {
        (special.end_of_text, special.transcribe, special.no_timestamps, special.multilingual)
    };
    let why = match Vocabulary::standard(size) {
        Err(_) => format!("it has {size} tokens"),
        Ok(standard) if controls(standard.special()) != controls(vocabulary.special()) => {
            "its special tokens have moved".into()
        }
        Ok(standard) => {
            let pairs = standard.tokens().iter().zip(vocabulary.tokens());
            match pairs.take(standard.special().end_of_text).position(|(theirs, ours)| theirs.bytes != ours.bytes) {
                Some(id) => format!("its token {id} is not OpenAI's"),
                None => return Ok(()),
            }
        }
    };
    Err(cannot_express(FORMAT, &format!("{why}, and mlx-whisper knows only OpenAI's own vocabularies"), ELSEWHERE))
}

/// The loader fails on any other key.
fn config(checkpoint: &Checkpoint, plan: &Plan) -> Result<Value> {
    let (sizes, decoder) = (checkpoint.dimensions(), weights_only::decoder(FORMAT, checkpoint)?);
    let mut config = json!({"model_type": "whisper", "n_mels": sizes.mels, "n_vocab": sizes.vocabulary});
    for (half, stack) in [("audio", sizes.encoder), ("text", decoder)] {
        for (key, size) in
            [("ctx", stack.positions), ("state", sizes.width), ("head", stack.heads), ("layer", stack.layers)]
        {
            config[format!("n_{half}_{key}")] = size.into();
        }
    }
    if let Some(Scheme::Offset(bits, group)) = plan.recipe.mode().and_then(|mode| mode.scheme) {
        if !sizes.width.is_multiple_of(group) {
            let why = format!("rows of {} are not whole groups of {group}", sizes.width);
            return Err(cannot_express(FORMAT, &why, "Leave --quantize out"));
        }
        config["quantization"] = json!({"bits": bits, "group_size": group});
    }
    Ok(config)
}

/// The tensors to write, and the model that the runtime makes of them.
fn weights(checkpoint: &Checkpoint, plan: &Plan) -> Result<(Vec<(String, Constant)>, Checkpoint)> {
    let (floats, scheme) = (plan.recipe.precision.dtype(), plan.recipe.mode().and_then(|mode| mode.scheme));
    let (mut tensors, mut stored) = (Vec::new(), HashMap::new());
    for (name, weight) in checkpoint.weights() {
        let (theirs, mut values) = (mlx_name(name), weight.cast(floats));
        match (weight.shape(), scheme.zip(theirs.strip_suffix(".weight"))) {
            _ if name == POSITIONS
                && floats == DType::F16
                && let Some(computed) = as_sinusoids(weight)? =>
            {
                values = computed
            }
            ([_, _], Some((scheme, layer))) => {
                let compressed = Compressed::after_norm(weight, scheme, weights_only::norm_before(checkpoint, name))?;
                let parts = [compressed.codes(), compressed.scales().cast(floats), compressed.offsets().cast(floats)];
                tensors.extend(
                    ["weight", "scales", "biases"].map(|part| format!("{layer}.{part}")).into_iter().zip(parts),
                );
                values = compressed.values();
            }
            ([_, _, _], _) => tensors.push((theirs, weight.transpose_each()?.cast(floats))),
            _ => tensors.push((theirs, values.clone())),
        }
        stored.insert(name, values.cast(DType::F32));
    }
    Ok((tensors, checkpoint.map_weights(|name, _| stored[name].clone())?))
}

/// What the runtime computes in place of the encoder's position table, unless training has changed that.
fn as_sinusoids(table: &Constant) -> Result<Option<Constant>> {
    let computed = sinusoids(table.row_count(), table.row_len()).cast(DType::F16);
    for rows in table.blocks() {
        let (ours, theirs) = (table.rows(rows.clone())?.to_vec()?, computed.rows(rows)?.to_vec()?);
        if ours.iter().zip(theirs).any(|(ours, theirs)| (ours - theirs).abs() > SINUSOID_TOLERANCE) {
            return Ok(None);
        }
    }
    Ok(Some(computed))
}

/// Codes are packed into words, from the low bit.
fn safetensors(tensors: &[(String, Constant)], metadata: Map<String, Value>) -> Contents {
    let (mut index, mut end) = (json!({"__metadata__": metadata}), 0);
    for (name, tensor) in tensors {
        let (dtype, shape) = match tensor.dtype() {
            DType::U4 | DType::U8 => {
                ("U32".into(), vec![tensor.row_count(), tensor.row_len() * tensor.dtype().bits() / 32])
            }
            other => (other.to_string().to_uppercase(), tensor.shape().into()),
        };
        index[name] = json!({"dtype": dtype, "shape": shape, "data_offsets": [end, end + tensor.byte_len()]});
        end += tensor.byte_len();
    }
    let index = index.to_string();
    let padded = index.len().next_multiple_of(size_of::<u64>());
    let mut file =
        Contents::from([&(padded as u64).to_le_bytes(), index.as_bytes(), &vec![b' '; padded - index.len()]].concat());
    tensors.iter().for_each(|(_, tensor)| _ = file.push_constant(tensor));
    file
}
