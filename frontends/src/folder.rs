//! Finds the model in a folder, among whatever else training and downloading have left there.

use std::path::{Path, PathBuf};

use crate::contents::Contents;
use crate::error::{Error, Result};
use crate::file::InputFile;
use crate::sniff::{self, Format};
use crate::{adapter, container, onnx};

/// What transformers itself looks for, in its order.
const USUAL_NAMES: [&str; 4] =
    ["model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json"];
const ADAPTER_NAMES: [&str; 2] = ["adapter_model.safetensors", "adapter_model.bin"];
/// Trainer's state, which is large, and may name the weights that it belongs to.
const TRAINING_STATE: [&str; 5] = ["optimizer", "scheduler", "scaler", "rng_state", "training_args"];
/// Where the Hub's ONNX repositories keep their graphs, below the configs.
pub(crate) const ONNX_FOLDER: &str = "onnx";

pub(crate) fn read(folder: &Path) -> Result<Contents> {
    let adapters = ADAPTER_NAMES.iter().filter(|_| folder.join(adapter::CONFIG).exists());
    // A link to nothing counts: it is a download that failed, which should be reported as that.
    match adapters.chain(&USUAL_NAMES).map(|name| folder.join(name)).find(|path| path.symlink_metadata().is_ok()) {
        Some(path) => container::read(&path),
        None => search(folder),
    }
}

/// What a folder holds, in order of name, less hidden files.
pub(crate) fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    // The parent of a bare file name is empty.
    let entries = Path::new(".").join(folder).read_dir().map_err(Error::io(folder))?;
    let names =
        entries.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>, _>>().map_err(Error::io(folder))?;
    let visible = names.into_iter().filter(|name| !name.as_encoded_bytes().starts_with(b"."));
    let mut paths: Vec<_> = visible.map(|name| folder.join(name)).collect();
    paths.sort();
    Ok(paths)
}

pub(crate) fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

pub(crate) fn file_names<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> String {
    paths.into_iter().take(8).map(|path| file_name(path)).collect::<Vec<_>>().join(", ")
}

/// Goes by content, since no file has a usual name.
fn search(folder: &Path) -> Result<Contents> {
    let (files, folders): (Vec<_>, Vec<_>) = list(folder)?.into_iter().partition(|path| !path.is_dir());
    let (mut models, mut failures, mut has_onnx) = (Vec::<Contents>::new(), Vec::new(), false);
    for path in files.iter().filter(|path| !TRAINING_STATE.iter().any(|state| file_name(path).starts_with(state))) {
        if models.iter().any(|model| model.provenance.weight_files.contains(path)) {
            continue;
        }
        let found = InputFile::open(path).and_then(|file| sniff::format(&file)).and_then(|format| match format {
            Some(Format::Onnx) => {
                has_onnx = true;
                Ok(None)
            }
            None | Some(Format::Json) => Ok(None),
            Some(_) => container::read(path).map(Some),
        });
        match found {
            Ok(Some(contents)) if contents.has_model() || adapter::is_adapter(&contents) => models.push(contents),
            Ok(Some(contents)) => failures.extend(contents.into_model().err()),
            Ok(None) => {}
            Err(error) => failures.push(error),
        }
    }
    // A ggml file beside a checkpoint was made from it.
    if models.iter().any(|model| model.tokens.is_none()) {
        models.retain(|model| model.tokens.is_none());
    }
    if models.len() > 1 {
        let names = file_names(models.iter().map(|model| &model.path));
        return Err(Error::unsupported(folder, format!("holds several models ({names}). Give the file that you want")));
    }
    let below = folder.join(ONNX_FOLDER);
    match models.pop() {
        Some(mut model) => {
            // It may be the very model that was meant.
            let damaged = failures.iter().filter(|failure| matches!(failure, Error::Damaged { .. }));
            model.provenance.warnings.extend(damaged.map(|failure| format!("passed over {failure}")));
            Ok(model)
        }
        None if has_onnx => onnx::read_set(folder, None),
        None if below.is_dir() => onnx::read_set(&below, None),
        None => Err(failures.into_iter().next().unwrap_or_else(|| no_model(folder, &folders))),
    }
}

fn no_model(folder: &Path, folders: &[PathBuf]) -> Error {
    let is_core_ml = |path: &Path| path.extension().is_some_and(|end| end == "mlpackage" || end == "mlmodelc");
    let reason = if is_core_ml(folder) || folders.iter().any(|path| is_core_ml(path)) {
        sniff::other_runtime("a Core ML model")
    } else if folders.is_empty() {
        "holds no weights. Give a folder with model.safetensors, or with a PyTorch, ONNX or ggml model".into()
    } else {
        format!("holds no weights itself. Give the folder that does, perhaps one of: {}", file_names(folders))
    };
    Error::unsupported(folder, reason)
}
