//! What the formats share that hold weights and no graph. Their runtimes have Whisper built in.

use serde_json::Value;
use wgc_api::whisper::{Prompt, Stack, Task};
use wgc_api::{Checkpoint, Contract, Error, Form, Precision, Recipe, Result, Settings, Target};

/// What holds for each of these runtimes.
pub(crate) fn contract(name: &str, quantizes_convolutions: bool) -> Contract {
    let mut contract = Contract::new(name);
    (contract.form, contract.needs_decoder) = (Form::Weights { quantizes_convolutions }, true);
    contract
}

/// f16 by default.
pub(crate) fn recipe(target: &dyn Target, checkpoint: &Checkpoint, settings: &Settings) -> Recipe {
    Recipe::for_target(target, checkpoint, settings, Precision::F16, false)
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

/// The prompt as Python's keyword arguments, each after a comma. Neither runtime reads one from a file.
pub(crate) fn keyword_arguments(prompt: &Prompt) -> String {
    let language = prompt.language.as_ref().map(|code| format!(", language={}", Value::from(code.as_str())));
    language.into_iter().chain((prompt.task == Task::Translate).then(|| ", task=\"translate\"".into())).collect()
}
