//! OpenVINO for whisper.cpp, which runs only the encoder there.

use wgc_api::emit::OpenVino;
use wgc_api::{
    Arithmetic, Checkpoint, Contract, Error, Graph, Mixture, Plan, Precision, Recipe, Result, Settings, Target,
    TargetOption,
};

use crate::{INTEGER_SCHEMES, POOL_SILENCE, whisper_cpp};

pub(crate) const QUANTIZATIONS: &[&str] = &["int8", "w8a8", "int4"];
pub(crate) const MIXTURE: Mixture = Mixture::new(INTEGER_SCHEMES, Some("OpenVINO 2024.2"));

/// OpenVINO stores f16 by default. Folding would lose exactness and gain no speed.
pub(crate) fn recipe(target: &dyn Target, checkpoint: &Checkpoint, settings: &Settings) -> Recipe {
    Recipe::for_target(target, checkpoint, settings, Precision::F16, false)
}

/// Whether no length depends on the audio. The NPU needs that.
pub(crate) fn has_static_lengths(recipe: &Recipe) -> bool {
    recipe.repeated_rows().length().fixed().is_some()
}

pub(crate) fn devices(suits_npu: bool) -> &'static str {
    if suits_npu { "CPU, GPU or NPU" } else { "CPU or GPU" }
}

/// `-o openvino --for whisper.cpp`
pub struct OpenVinoWhisperCpp;

impl Target for OpenVinoWhisperCpp {
    fn format(&self) -> &str {
        "openvino"
    }

    fn consumer(&self) -> &str {
        "whisper.cpp"
    }

    fn contract(&self) -> Contract {
        let mut contract = whisper_cpp::contract(Contract::new(whisper_cpp::NAME));
        (contract.arithmetic, contract.mixture) = (Arithmetic::F32, Some(MIXTURE));
        contract
    }

    fn quantizations(&self) -> &[&str] {
        QUANTIZATIONS
    }

    fn options(&self) -> Vec<TargetOption> {
        vec![POOL_SILENCE]
    }

    fn plan(&self, checkpoint: &Checkpoint, settings: &Settings) -> Result<Plan> {
        if settings.pool_silence && settings.audio_ctx.is_some() {
            return Err(Error::Refused(
                "whisper.cpp gives its encoder 30 seconds at a time, so one that pools all but a fixed part of them \
                 would lose speech silently. Leave --audio-ctx out, or use --for genai"
                    .into(),
            ));
        }
        let (model, recipe) = (whisper_cpp::model_stem(settings), recipe(self, checkpoint, settings));
        let devices = devices(has_static_lengths(&recipe));
        let mut plan =
            Plan::new(recipe, &format!("Build whisper.cpp with -DWHISPER_OPENVINO=1. The device can be {devices}."));
        if settings.quantization.as_deref() == Some("int4") {
            plan.usage += "\nFor int4, use OpenVINO 2024.2 or later. An older one can give nonsense and no error.";
        }
        whisper_cpp::add_usage(&mut plan, checkpoint, settings, |command| {
            command.arguments.extend(["-oved".into(), "CPU".into()]);
            command.proof_of_use = Some(("OpenVINO model loaded", "Build whisper.cpp with -DWHISPER_OPENVINO=1"));
        });
        let encoder = Graph::encoder(checkpoint, &format!("{model}-encoder-openvino"), ["mel", "output_features"], 1)?;
        plan.add(OpenVino::portable(), [encoder]);
        Ok(plan)
    }
}
