//! ONNX with dynamic shapes, as the folder that optimum's `ORTModelForSpeechSeq2Seq` loads.

use wgc_api::emit::Onnx;
use wgc_api::{Checkpoint, Contract, Plan, Result, Settings, Target, TargetOption, Window};

use crate::onnx::{self, SWITCH, decoder, encoder};
use crate::{POOL_SILENCE, quoted_folder};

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
        contract.window = Window::WholeSeconds;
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
        let folder = quoted_folder(settings);
        let usage = format!("In Python:\n  optimum.onnxruntime.ORTModelForSpeechSeq2Seq.from_pretrained({folder})");
        let mut plan = Plan::new(onnx::recipe(self, checkpoint, settings), &usage);
        plan.stale_files = ["decoder_model.onnx", "**/*decoder*merged*.onnx"].map(String::from).into();
        plan.add(Onnx::new("encoder_model.onnx_data"), [encoder(checkpoint, "encoder_model")?]);
        if !settings.encoder_only {
            let emitter = Onnx::new("decoder_model.onnx_data").merged("decoder_model_merged", SWITCH);
            plan.add(emitter, [decoder(checkpoint, false, None)?, decoder(checkpoint, true, None)?]);
            plan.add_side_files(checkpoint)?;
        }
        Ok(plan)
    }
}
