//! From one file to the contents of the model that it holds, lists or is a part of.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use wgc_codecs::huggingface::read_json;

use crate::contents::Contents;
use crate::error::{Error, Result};
use crate::file::InputFile;
use crate::sniff::{self, Format};
use crate::strided::Views;
use crate::{ctranslate2, ggml, gguf, layout, limits, numpy, onnx, pytorch, safetensors, zip};

#[derive(Deserialize)]
struct Index {
    weight_map: Option<BTreeMap<String, String>>,
}

pub(crate) fn read(path: &Path) -> Result<Contents> {
    let file = InputFile::open(path)?;
    match sniff::format(&file)? {
        Some(Format::Onnx) => onnx::read_set(path.parent().unwrap_or(path), Some(path)),
        Some(Format::Json) => read_indexed(path),
        Some(Format::Ggml) => ggml::read(&file),
        Some(Format::Gguf) => gguf::read(&file),
        Some(Format::CTranslate2) => ctranslate2::read(&file),
        _ => match layout::numbered_shards(path) {
            Some(shards) => read_shards(path, shards),
            None => read_part(path, &Arc::default()),
        },
    }
}

/// Reads a file that may be one shard of several.
fn read_part(path: &Path, views: &Arc<Views>) -> Result<Contents> {
    let file = InputFile::open(path)?;
    match sniff::format(&file)? {
        Some(Format::Safetensors) => safetensors::read(&file),
        Some(Format::Zip) => match zip::members(&file)? {
            members if numpy::is_archive(&members) => numpy::read(&file, &members, views),
            members => pytorch::read_zip(&file, &members, views),
        },
        Some(Format::PytorchLegacy) => pytorch::read_legacy(&file, views),
        _ => Err(file.unsupported(
            "is not a model that wgc reads. Give a safetensors, PyTorch, ONNX, ggml, GGUF, CTranslate2 or MLX file, or the folder of one",
        )),
    }
}

/// The names of the files that the index at `path` lists.
pub(crate) fn indexed_shards(path: &Path) -> Result<BTreeSet<String>> {
    let Some(weight_map) = read_json::<Index>(path).map_err(Error::side_file)?.weight_map else {
        return Err(Error::unsupported(path, "is JSON, not weights. Give the model's folder, or its weights file"));
    };
    let names: BTreeSet<String> = weight_map.into_values().collect();
    if let Some(name) = names.iter().find(|name| Path::new(name).file_name() != Some(name.as_ref())) {
        return Err(Error::damaged(path, format!("lists the shard {name}, which is outside its folder")));
    }
    Ok(names)
}

fn read_indexed(path: &Path) -> Result<Contents> {
    let mut contents = read_shards(path, indexed_shards(path)?.into_iter().map(|name| path.with_file_name(name)))?;
    contents.provenance.weight_files.push(path.into());
    Ok(contents)
}

fn read_shards(given: &Path, shards: impl Iterator<Item = PathBuf>) -> Result<Contents> {
    let (mut whole, views) = (Contents::new("", given), Arc::default());
    whole.provenance.weight_files.clear();
    for (index, shard) in shards.enumerate() {
        limits::SHARDS.check(given, index as u64 + 1)?;
        if !shard.exists() {
            return Err(Error::damaged(&shard, "this shard of the model is missing"));
        }
        let part = read_part(&shard, &views)?;
        whole.provenance.container.clone_from(&part.provenance.container);
        whole.absorb(part)?;
    }
    Ok(whole)
}
