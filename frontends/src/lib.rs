//! Reads a Whisper checkpoint from whatever file or folder holds it. Content decides the format, never the name.
//!
//! A reader lists a container's tensors as lazy constants (`Contents`). Whisper's are picked out and renamed
//! (`UncheckedModel`), the configs and any adapter are applied, and the result is checked and becomes a `Checkpoint`.

mod adapter;
mod coded;
mod container;
mod contents;
mod ctranslate2;
mod error;
mod factored;
mod file;
mod folder;
mod ggml;
mod gguf;
mod layout;
mod limits;
mod low_rank;
mod mlx;
mod model;
mod names;
mod numpy;
mod onnx;
mod paths;
mod prompt;
mod pytorch;
mod safetensors;
pub mod selection;
mod side_files;
mod sniff;
mod stored;
mod strided;
mod vocabulary;
mod wrappers;
mod zip;

use std::path::{Path, PathBuf};

pub use error::Error;
use wgc_ir::{Constant, DType};
use wgc_whisper::Checkpoint;

use crate::adapter::Adapter;
use crate::contents::Contents;
use crate::model::UncheckedModel;
use crate::stored::{Encoding, Stored};

/// Finds the model under an adapter, given the base that the adapter's config names, if any.
pub type FindBase<'a> = dyn FnMut(Option<&str>) -> Result<PathBuf, Box<dyn std::error::Error + Send + Sync>> + 'a;

/// Opens the model in a file or folder. Its weights are read later, when they are used.
pub fn open(path: &Path, base: &mut FindBase) -> Result<Checkpoint, Error> {
    load(path, Some(base))?.into_checkpoint()
}

/// Makes a checkpoint of tensors that somebody else has found in a file or folder.
pub fn assemble(
    container: &str,
    path: &Path,
    tensors: impl IntoIterator<Item = (String, Constant)>,
) -> Result<Checkpoint, Error> {
    let mut contents = Contents::new(container, path);
    for (name, values) in tensors {
        let encoding = if values.dtype() == DType::F16 { Encoding::F16 } else { Encoding::F32 };
        contents.insert(&name, Ok(Stored { values: values.cast(DType::F32), encoding }))?;
    }
    contents.provenance.side_files = side_files::find(&if path.is_dir() { path.join("weights") } else { path.into() });
    let mut model = contents.into_model()?;
    side_files::apply(&mut model)?;
    model.into_checkpoint()
}

/// Without `find_base`, the model is itself the base of an adapter.
fn load(path: &Path, find_base: Option<&mut FindBase>) -> Result<UncheckedModel, Error> {
    let mut contents = if path.is_dir() { folder::read(path) } else { container::read(path) }?;
    // A ggml or GGUF file is complete in itself, and often lies among the files of other models.
    if contents.tokens.is_none() {
        contents.provenance.side_files = side_files::find(&contents.path);
    }
    if contents.provenance.container == ctranslate2::CONTAINER {
        ctranslate2::add_side_files(&mut contents)?;
    } else if mlx::is_mlx(&contents) {
        mlx::convert(&mut contents)?;
    } else if contents.provenance.container == "onnx" {
        contents.provenance.side_files.extend(onnx::token_list(&contents.path));
    }
    let adapter = adapter::is_adapter(&contents).then(|| Adapter::split_off(&mut contents)).transpose()?;
    let mut model = match &adapter {
        Some(adapter) if contents.tensors.is_empty() => {
            let reason = "is an adapter, and cannot be the base of another. Give a whole model with --base";
            let find_base = find_base.ok_or_else(|| Error::unsupported(path, reason))?;
            let base = find_base(adapter.base_name()).map_err(|source| Error::Base { path: path.into(), source })?;
            let mut model = load(&base, None)?;
            adapter.adopt(&mut model, contents)?;
            model
        }
        _ => {
            if !contents.has_model()
                && let Some(error) = side_files::name_architecture(&contents.provenance)
            {
                return Err(error);
            }
            let mut model = contents.into_model()?;
            side_files::apply(&mut model)?;
            model
        }
    };
    if let Some(adapter) = adapter {
        adapter.merge_into(&mut model)?;
    }
    Ok(model)
}
