//! What the formats share that hold weights and no graph. Their runtimes have Whisper built in.

use wgc_api::whisper::Stack;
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

/// The decoder's sizes, if the model has one.
pub(crate) fn decoder(consumer: &str, checkpoint: &Checkpoint) -> Result<Stack> {
    let refusal = || format!("{consumer} cannot run this model: it is an encoder alone. Give the whole model");
    checkpoint.dimensions().decoder.ok_or_else(|| Error::Refused(refusal()))
}

/// How a model's layers differ from the shape of OpenAI's, if they do.
pub(crate) fn unusual_layers(checkpoint: &Checkpoint) -> Option<String> {
    let sizes = checkpoint.dimensions();
    if checkpoint.untied_output().is_some() {
        return Some("its output matrix (proj_out.weight) is not tied to its token embedding".into());
    }
    let odd = [sizes.encoder].into_iter().chain(sizes.decoder).find(|stack| stack.hidden != 4 * sizes.width)?;
    Some(format!("its MLPs are {} wide, and the runtime assumes 4 times {}", odd.hidden, sizes.width))
}
