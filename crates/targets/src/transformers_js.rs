//! ONNX for transformers.js: optimum's encoder and merged decoder, under the names that its `dtype` selects.

use serde_json::{Map, json};
use wgc_api::ir::Dim;
use wgc_api::program::{Program, Script, ScriptLanguage};
use wgc_api::whisper::{Prompt, Task, stock_languages};
use wgc_api::{
    Checkpoint, Contract, Error, Graph, Mode, Plan, Precision, Result, Settings, SideFiles, Target, TargetOption,
    Window,
};

use crate::onnx::{AudioRows, BATCH, ENCODER_PORTS};
use crate::portable::{self, QUANTIZED_BYTES};
use crate::{POOL_SILENCE, after_controls, onnx, window_seconds};

const NAME: &str = "transformers.js";
/// It takes this many ids after `<|notimestamps|>` for timestamps.
const TIMESTAMPS: usize = 1501;
const FOLDER: &str = "onnx";
const ENCODER: &str = "encoder_model";
const DECODER: &str = "decoder_model_merged";

/// A value of the loader's `dtype`, how its files' names end, and the bytes that a weight takes.
struct Dtype(&'static str, &'static str, f64);

const FP32: Dtype = Dtype("fp32", "", 4.0);
const FP16: Dtype = Dtype("fp16", "_fp16", 2.0);
const Q8: Dtype = Dtype("q8", "_quantized", QUANTIZED_BYTES);
const INT8: Dtype = Dtype("int8", "_int8", QUANTIZED_BYTES);
const Q4: Dtype = Dtype("q4", "_q4", QUANTIZED_BYTES);
const Q4F16: Dtype = Dtype("q4f16", "_q4f16", QUANTIZED_BYTES);

/// `-o onnx --for transformers.js`
pub struct OnnxTransformersJs;

impl Target for OnnxTransformersJs {
    fn format(&self) -> &str {
        "onnx"
    }

    fn consumer(&self) -> &str {
        "transformers.js"
    }

    fn contract(&self) -> Contract {
        let mut contract = portable::contract(NAME);
        (contract.window, contract.pools_short_window) = (Window::WholeSeconds, true);
        contract
    }

    fn quantizations(&self) -> &[&str] {
        &["int8", "w8a8", "int4"]
    }

    fn mode(&self, name: &str) -> Option<Mode> {
        portable::mode(name)
    }

    fn options(&self) -> Vec<TargetOption> {
        vec![POOL_SILENCE]
    }

    fn hub_library(&self) -> Option<&str> {
        Some("transformers.js")
    }

    fn plan(&self, checkpoint: &Checkpoint, settings: &Settings) -> Result<Plan> {
        let mut recipe = portable::recipe(self, checkpoint, settings);
        let dtype = match (settings.quantization.as_deref(), settings.precision == Some(Precision::F16)) {
            (None, false) => FP32,
            (None, true) => FP16,
            (Some("int8"), _) => Q8,
            (Some("w8a8"), _) => INT8,
            (_, false) => Q4,
            (_, true) => Q4F16,
        };
        recipe.computes_in_f32 &= dtype.0 != Q4F16.0;
        let mut plan = Plan::new(recipe, "");
        plan.files.share_folder(FOLDER);

        let stem = |half: &str| format!("{FOLDER}/{half}{}", dtype.1);
        let emitter =
            |half: &str, graph: &Graph| portable::emitter(graph, dtype.2, &format!("{}.onnx_data", stem(half)));
        let encoder = Graph::encoder(checkpoint, &stem(ENCODER), ENCODER_PORTS, Dim::symbol(BATCH))?;
        plan.add(emitter(ENCODER, &encoder), [encoder.clone()]);
        if !settings.encoder_only {
            let side_files = SideFiles::new(checkpoint)?;
            add_usage(checkpoint, &dtype, &mut plan)?;
            let heads = Some(side_files.alignment_heads());
            let [first, later] = onnx::decoders(checkpoint, &plan.recipe, AudioRows::Short, heads)?;
            add_side_files(&side_files, [(ENCODER, &encoder), (DECODER, &first)], &mut plan);
            let merged = emitter(DECODER, &first).only_merged(&stem(DECODER), onnx::SWITCH);
            plan.add(merged, [first, later]);
        }
        Ok(plan)
    }
}

/// The config declares the external data of every `dtype`, so that it stays right as more are added to the folder.
fn add_side_files(side_files: &SideFiles, halves: [(&str, &Graph); 2], plan: &mut Plan) {
    plan.add_some_side_files(side_files, &SideFiles::NAMES[1..]);
    let mut external = Map::new();
    for Dtype(_, suffix, bytes) in [FP32, FP16, Q8, INT8, Q4, Q4F16] {
        let large = halves.iter().filter(|(_, graph)| portable::is_too_large(graph, bytes));
        external.extend(large.map(|(half, _)| (format!("{half}{suffix}.onnx"), 1.into())));
    }
    let mut config = side_files.json("config.json");
    config["transformers.js_config"] = json!({"use_external_data_format": external});
    // Word times warn without it.
    config["median_filter_width"] = config["median_filter_width"].as_u64().unwrap_or(7).into();
    plan.files.add("config.json", format!("{config:#}\n"));
}

fn add_usage(checkpoint: &Checkpoint, Dtype(dtype, ..): &Dtype, plan: &mut Plan) -> Result<()> {
    let (vocabulary, Prompt { language, task, .. }) = (checkpoint.vocabulary()?, checkpoint.prompt());
    if let Some(token) = after_controls(vocabulary).iter().take(TIMESTAMPS).find(|token| token.is_text()) {
        let why = format!("its token {:?} lies where {NAME} expects the timestamps", token.spelling());
        return Err(Error::unsuited(NAME, checkpoint, why));
    }
    let (special, mut options) = (vocabulary.special(), format!("chunk_length_s: {}", window_seconds(checkpoint)));
    let first = special.languages.first().filter(|_| special.multilingual).map(|(code, _)| code);
    if let Some(code) = language.as_ref().or(first) {
        // Its list of languages ends before large-v3's last. Any other is given by the ids of the whole prompt.
        options += &match stock_languages().any(|stock| stock == code && stock != "yue") {
            true if *task == Task::Translate => format!(", language: \"{code}\", task: \"translate\""),
            true => format!(", language: \"{code}\""),
            false => format!(", decoder_input_ids: {:?}", special.prompt(special.language(code), *task)),
        };
        if language.is_none() {
            plan.usage =
                format!("{NAME} detects no language. For speech that is not in {code}, compile with --language.");
        }
    }
    let load = format!(
        "const transcribe = await pipeline(\"automatic-speech-recognition\", folder, {{ dtype: \"{dtype}\" }});"
    );
    let transcribe = format!("const {{ text }} = await transcribe(audio, {{ {options} }});");
    let code = ["import { pipeline } from \"@huggingface/transformers\";", &load, &transcribe];
    plan.program = Some(Program::Script(Script::new(ScriptLanguage::JavaScript, "@huggingface/transformers", code)));
    Ok(())
}
