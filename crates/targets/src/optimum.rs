//! ONNX with dynamic shapes, as the folder that optimum's `ORTModelForSpeechSeq2Seq` loads.

use wgc_api::emit::Onnx;
use wgc_api::ir::{DType, Dim, Layout};
use wgc_api::program::{Program, Script};
use wgc_api::{Checkpoint, Contract, Graph, Plan, Recipe, Result, Settings, Signature, Target, TargetOption, Window};

use crate::onnx::{self, AudioRows, BATCH, ENCODER_PORTS, SWITCH};
use crate::{POOL_SILENCE, python};

/// `-o onnx --for optimum`
pub struct OnnxOptimum;

impl Target for OnnxOptimum {
    fn format(&self) -> &str {
        "onnx"
    }

    fn consumer(&self) -> &str {
        "optimum"
    }

    fn contract(&self) -> Contract {
        let mut contract = Contract::new("optimum");
        (contract.window, contract.pools_short_window, contract.needs_integer_products) =
            (Window::WholeSeconds, true, true);
        contract.mixture = Some(onnx::MIXTURE);
        contract
    }

    fn quantizations(&self) -> &[&str] {
        &["int8", "w8a8", "int4"]
    }

    fn options(&self) -> Vec<TargetOption> {
        vec![POOL_SILENCE]
    }

    fn hub_library(&self) -> Option<&str> {
        Some("transformers")
    }

    fn plan(&self, checkpoint: &Checkpoint, settings: &Settings) -> Result<Plan> {
        let mut plan = Plan::new(onnx::recipe(self, checkpoint, settings), "");
        plan.stale_files = ["decoder_model.onnx", "**/*decoder*merged*.onnx"].map(String::from).into();
        let rows = if settings.encoder_only { AudioRows::Short } else { audio_rows(&plan.recipe) };
        plan.add(Onnx::new("encoder_model.onnx_data"), [encoder(checkpoint, &plan.recipe, rows)?]);
        if !settings.encoder_only {
            let emitter = Onnx::new("decoder_model.onnx_data").merged("decoder_model_merged", SWITCH);
            plan.add(emitter, onnx::decoders(checkpoint, &plan.recipe, rows, None)?);
            plan.add_side_files(checkpoint)?;
            plan.program = Some(Program::Script(script(checkpoint)));
        }
        Ok(plan)
    }
}

/// On CUDA, optimum allocates each cache as long as the encoder's output. To cut a padded one at each step pays only if
/// little of it is left, so at half rate alone that output is shorter too.
fn audio_rows(recipe: &Recipe) -> AudioRows {
    match (recipe.repeated_rows().is_pooled(), recipe.half_rate) {
        (true, _) => AudioRows::Padded,
        (false, Some(_)) => AudioRows::Given,
        (false, None) => AudioRows::Short,
    }
}

fn encoder(checkpoint: &Checkpoint, recipe: &Recipe, rows: AudioRows) -> Result<Graph> {
    let (stem, batch) = ("encoder_model", Dim::symbol(BATCH));
    if rows != AudioRows::Given {
        return Graph::encoder(checkpoint, stem, ENCODER_PORTS, batch);
    }
    let mut signature = Signature::new("encoder", checkpoint, batch);
    let mel = signature.mel(ENCODER_PORTS[0], DType::F32, Layout::Rows)?;
    let whole = checkpoint.encode(&mut signature, mel)?;
    let distinct = recipe.repeated_rows().take(&mut signature, whole)?;
    signature.output(ENCODER_PORTS[1], distinct.rows);
    signature.finish(stem)
}

fn script(checkpoint: &Checkpoint) -> Script {
    let imports = "import torch\n\
                   from optimum.onnxruntime import ORTModelForSpeechSeq2Seq\n\
                   from transformers import WhisperProcessor";
    let load = "torch.set_num_threads(1)  # Its idle threads would spin on the cores that ONNX Runtime needs.\n\
                model = ORTModelForSpeechSeq2Seq.from_pretrained(folder)\n\
                processor = WhisperProcessor.from_pretrained(folder)";
    let mut script = python::script("optimum", [imports, load, &python::generate(checkpoint)]);
    script.install = "pip install optimum-onnx onnxruntime".into();
    script
}
