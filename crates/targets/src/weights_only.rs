//! What the formats share that hold weights and no graph. Their runtimes have Whisper built in.

use serde_json::{Map, Value};
use wgc_api::emit::{Emitter, Files, Unit};
use wgc_api::ir::{self, Constant, Module, Node};
use wgc_api::whisper::{Prompt, Stack, Task};
use wgc_api::{Checkpoint, Error, Plan, Precision, Recipe, Result, Settings};

/// The window that these runtimes feed, whatever the model's is.
const WINDOW_POSITIONS: usize = 1500;

/// f16 by default, and never folded: the runtime applies each layer norm itself.
pub(crate) fn recipe(settings: &Settings) -> Recipe {
    let mut recipe = Recipe::new(settings, Precision::F16, false);
    (recipe.computes_in_f32, recipe.fold_layer_norm) = (true, false);
    recipe
}

/// The refusal of a model that a format cannot hold.
pub(crate) fn cannot_express(format: &str, why: &str, remedy: &str) -> Error {
    Error::Refused(format!("{format} cannot express this model: {why}. {remedy}"))
}

/// The decoder's sizes, if the model has one.
pub(crate) fn decoder(format: &str, checkpoint: &Checkpoint) -> Result<Stack> {
    let why = "it is an encoder alone, and the runtime needs the decoder too";
    checkpoint.dimensions().decoder.ok_or_else(|| cannot_express(format, why, "Give the whole model"))
}

/// Refuses a model that does not have the shape of OpenAI's.
pub(crate) fn require_usual_layers(
    format: &str,
    checkpoint: &Checkpoint,
    remedy: impl Fn() -> &'static str,
) -> Result<()> {
    let (sizes, decoder) = (checkpoint.dimensions(), decoder(format, checkpoint)?);
    let why = match [sizes.encoder, decoder].iter().find(|stack| stack.hidden != 4 * sizes.width) {
        _ if checkpoint.untied_output().is_some() => {
            "its output matrix (proj_out.weight) is not tied to its token embedding".into()
        }
        Some(odd) => format!("its MLPs are {} wide, and the runtime assumes 4 times {}", odd.hidden, sizes.width),
        None => return Ok(()),
    };
    Err(cannot_express(format, &why, remedy()))
}

/// The scale of the layer norm whose result the weight of this name multiplies, if it multiplies one's.
pub(crate) fn norm_before<'c>(checkpoint: &'c Checkpoint, name: &str) -> Option<&'c Constant> {
    let norm = match name.strip_suffix(".weight")?.rsplit_once('.')? {
        ("decoder", "embed_tokens") => "decoder.layer_norm".into(),
        (attention, "k_proj" | "v_proj") if attention.ends_with("encoder_attn") => "encoder.layer_norm".into(),
        (attention, "q_proj" | "k_proj" | "v_proj") => format!("{attention}_layer_norm"),
        (layer, "fc1") => format!("{layer}.final_layer_norm"),
        _ => return None,
    };
    checkpoint.weight(&format!("{norm}.weight"))
}

/// Refuses to shorten the window, and gives the warning about a model whose own is not the usual one.
pub(crate) fn check_window(consumer: &str, checkpoint: &Checkpoint, settings: &Settings) -> Result<Option<String>> {
    if settings.audio_ctx.is_some() {
        return Err(Error::Refused(format!(
            "{consumer} always feeds 30 seconds, so it cannot use --audio-ctx. Leave that out"
        )));
    }
    let positions = checkpoint.dimensions().encoder.positions;
    Ok((positions != WINDOW_POSITIONS).then(|| {
        format!("this model's window has {positions} positions, and {consumer} feeds up to {WINDOW_POSITIONS}. Longer speech fails or is lost")
    }))
}

/// The prompt as Python's keyword arguments, each after a comma. Neither runtime reads one from a file.
pub(crate) fn keyword_arguments(prompt: &Prompt) -> String {
    let language = prompt.language.as_ref().map(|code| format!(", language={}", Value::from(code.as_str())));
    language.into_iter().chain((prompt.task == Task::Translate).then(|| ", task=\"translate\"".into())).collect()
}

/// Has `write` add the files that record wgc's version and settings, which it gets as a JSON object.
pub(crate) fn add_recording(plan: &mut Plan, write: impl Fn(Map<String, Value>, &mut Files) + Send + Sync + 'static) {
    plan.add_exact(Recording(write), Vec::new());
}

struct Recording<F>(F);

impl<F: Fn(Map<String, Value>, &mut Files) + Send + Sync> Emitter for Recording<F> {
    fn takes(&self, _: &Module, _: &Node) -> bool {
        false
    }

    fn emit(&self, _: &[Unit], metadata: &[(String, String)], files: &mut Files) -> ir::Result<()> {
        self.0(metadata.iter().map(|(key, value)| (key.clone(), value.as_str().into())).collect(), files);
        Ok(())
    }
}
