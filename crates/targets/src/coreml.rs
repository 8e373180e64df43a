//! Core ML for whisper.cpp and for the original whisper.coreml script.

use wgc_api::emit::CoreMl;
use wgc_api::ir::{Constant, DType, Layout, Scheme, shape};
use wgc_api::whisper::Decoding;
use wgc_api::{
    Arithmetic, Checkpoint, Contract, Graph, Mixture, Plan, Precision, Recipe, Result, Settings, Signal, Signature,
    Target, TargetOption, Window,
};

use crate::whisper_cpp;

pub(crate) const QUANTIZATIONS: &[&str] = &["int8", "palette6", "palette4"];
/// Codes in groups would need iOS 18.
const SCHEMES: &[Scheme] = &[Scheme::Int8, Scheme::Palette(6), Scheme::Palette(4), Scheme::Palette(2)];

pub(crate) fn contract(name: &str) -> Contract {
    let mut contract = Contract::new(name);
    (contract.static_shapes, contract.arithmetic) = (true, Arithmetic::NeuralEngine);
    contract.mixture = Some(Mixture::new(SCHEMES, Some("iOS 16 or macOS 13")));
    contract
}

/// Core ML models default to f16, folded and laid out for the Neural Engine.
pub(crate) fn new_plan(target: &dyn Target, checkpoint: &Checkpoint, settings: &Settings, usage: &str) -> Plan {
    let mut recipe = Recipe::for_target(target, checkpoint, settings, Precision::F16, true);
    recipe.optimize_ane = settings.optimize_ane.unwrap_or(true);
    let mut plan = Plan::new(recipe, usage);
    if plan.recipe.precision == Precision::F32 {
        plan.warnings.push("the Neural Engine runs only f16, so this model will use the GPU or the CPU".into());
    }
    plan
}

pub(crate) fn emitter(settings: &Settings) -> CoreMl {
    CoreMl::default().compiled_only(settings.compiled_only)
}

pub(crate) fn options() -> Vec<TargetOption> {
    vec![TargetOption::built_in("optimize-ane"), TargetOption::built_in("compiled-only")]
}

/// The scripts' decoder. It has no cache and no position, so it scores only what follows the first token.
fn first_token_decoder(checkpoint: &Checkpoint, stem: &str, layout: Layout) -> Result<Graph> {
    let mut signature = Signature::new("decoder", checkpoint, 1);
    let tokens = signature.take("token_data", DType::I32, shape![1, 1], Signal::Tokens)?;
    let audio = signature.audio("audio_data", DType::F32, layout)?;
    let positions = signature.constant(Constant::literal(DType::I32, &[1], [0.0])?);
    let decoded = checkpoint.decode(&mut signature, &Decoding::new(tokens, positions, audio))?;
    signature.give("logits", decoded.logits, DType::F32, Signal::Logits)?;
    signature.finish(stem)
}

/// `-o coreml --for whisper.cpp`
pub struct CoreMlWhisperCpp;

impl Target for CoreMlWhisperCpp {
    fn format(&self) -> &str {
        "coreml"
    }

    fn consumer(&self) -> &str {
        "whisper.cpp"
    }

    fn contract(&self) -> Contract {
        whisper_cpp::contract(contract(whisper_cpp::NAME))
    }

    fn quantizations(&self) -> &[&str] {
        QUANTIZATIONS
    }

    fn options(&self) -> Vec<TargetOption> {
        options()
    }

    fn plan(&self, checkpoint: &Checkpoint, settings: &Settings) -> Result<Plan> {
        let (name, model) = (&settings.name, whisper_cpp::model_stem(settings));
        let bundle = |half| format!("{}-{half}", whisper_cpp::without_quantization(&model));
        let mut plan = new_plan(self, checkpoint, settings, "Build whisper.cpp with -DWHISPER_COREML=1.");
        whisper_cpp::add_usage(&mut plan, checkpoint, settings, |command| {
            command.proof_of_use =
                Some(("Core ML model loaded", "Build whisper.cpp with -DWHISPER_COREML=1, on a Mac"));
        });
        // whisper.cpp copies the output's bytes without looking at their type or layout.
        let encoder = Graph::encoder(checkpoint, &format!("coreml-encoder-{name}"), ["logmel_data", "output"], 1)?;
        plan.add(emitter(settings).bundle_stem(&bundle("encoder")), [encoder]);
        if !settings.encoder_only {
            let decoder = first_token_decoder(checkpoint, &format!("coreml-decoder-{name}"), Layout::Rows)?;
            plan.add(emitter(settings).bundle_stem(&bundle("decoder")), [decoder]);
        }
        Ok(plan)
    }
}

/// `-o coreml --for whisper.coreml`
pub struct CoreMlWhisperCoreMl;

impl Target for CoreMlWhisperCoreMl {
    fn format(&self) -> &str {
        "coreml"
    }

    fn consumer(&self) -> &str {
        "whisper.coreml"
    }

    fn contract(&self) -> Contract {
        let mut contract = contract("whisper.coreml");
        contract.window = Window::ModelsOwn;
        contract
    }

    fn quantizations(&self) -> &[&str] {
        QUANTIZATIONS
    }

    fn options(&self) -> Vec<TargetOption> {
        options()
    }

    fn plan(&self, checkpoint: &Checkpoint, settings: &Settings) -> Result<Plan> {
        let usage =
            "Add the .mlpackage files to an Xcode project, or open the .mlmodelc ones with MLModel(contentsOf:).";
        let mut plan = new_plan(self, checkpoint, settings, usage);
        let ports = [("logmel_data", Layout::Rows), ("output", Layout::ChannelsFirst)];
        plan.add(emitter(settings), [Graph::encoder_with(checkpoint, "encoderANE", ports, DType::F32, 1)?]);
        if !settings.encoder_only {
            plan.add(emitter(settings), [first_token_decoder(checkpoint, "decoderANE", Layout::ChannelsFirst)?]);
        }
        Ok(plan)
    }
}
