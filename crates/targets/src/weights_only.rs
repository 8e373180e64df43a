//! What the formats share that hold weights and no graph. Their runtimes have Whisper built in.

use wgc_api::emit::Contents;
use wgc_api::ir::{self, Constant, DType};
use wgc_api::whisper::Stack;
use wgc_api::{Checkpoint, Contract, Error, Form, Precision, Recipe, Result, Settings, Target};
use wgc_codecs::safetensors::{self, Dtype};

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
    untied_output(checkpoint).or_else(|| {
        let odd = [sizes.encoder].into_iter().chain(sizes.decoder).find(|stack| stack.hidden != 4 * sizes.width)?;
        Some(format!("its MLPs are {} wide, and the runtime assumes 4 times {}", odd.hidden, sizes.width))
    })
}

/// Says so if a model has an output matrix of its own.
pub(crate) fn untied_output(checkpoint: &Checkpoint) -> Option<String> {
    checkpoint.untied_output().map(|_| "its output matrix (proj_out.weight) is not tied to its token embedding".into())
}

/// A safetensors file. In a recipe for bf16 the tensors are f32, and are rounded here. `format` names the framework.
pub(crate) fn safetensors(tensors: &[(String, Constant)], recipe: &Recipe, format: Option<&str>) -> Result<Contents> {
    let is_bf16 = recipe.precision == Precision::Bf16;
    let describe = |(name, tensor): &(String, Constant)| match tensor.dtype() {
        DType::U4 | DType::U8 => {
            (name.clone(), Dtype::U32, vec![tensor.row_count(), tensor.row_len() * tensor.dtype().bits() / 32])
        }
        DType::I32 => (name.clone(), Dtype::I32, tensor.shape().into()),
        DType::F16 => (name.clone(), Dtype::F16, tensor.shape().into()),
        _ => (name.clone(), if is_bf16 { Dtype::BF16 } else { Dtype::F32 }, tensor.shape().into()),
    };
    let mut metadata = recipe.metadata();
    metadata.extend(format.map(|format| ("format".into(), format.into())));
    let header = safetensors::header(tensors.iter().map(describe), &metadata);
    let mut file = Contents::from(header.map_err(|error| ir::Error::Malformed(error.to_string()))?);
    for (_, tensor) in tensors {
        match is_bf16 {
            true => file.push_encoded(tensor, tensor.row_len() * size_of::<u16>(), safetensors::encode_bf16),
            false => file.push_constant(tensor),
        };
    }
    Ok(file)
}
