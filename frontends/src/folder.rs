//! Finds the model in a folder, among whatever else training and downloading have left there.

use std::path::{Path, PathBuf};

use crate::contents::Contents;
use crate::error::{Error, Result};
use crate::file::InputFile;
use crate::layout::{self, ADAPTER_CONFIG, ONNX_FOLDER};
use crate::paths::{file_name, file_names, list};
use crate::sniff::{self, Format};
use crate::{adapter, container, ctranslate2, gguf, mlx, onnx};

pub(crate) fn read(folder: &Path) -> Result<Contents> {
    let names = layout::usual_weights(folder.join(ADAPTER_CONFIG).exists());
    // A link to nothing counts: it is a download that failed, which should be reported as that.
    match names.map(|name| folder.join(name)).find(|path| path.symlink_metadata().is_ok()) {
        Some(path) => container::read(&path),
        None => search(folder),
    }
}

/// Goes by content, since no file has a usual name.
fn search(folder: &Path) -> Result<Contents> {
    let (files, folders): (Vec<_>, Vec<_>) = list(folder)?.into_iter().partition(|path| !path.is_dir());
    let (mut models, mut failures, mut has_onnx) = (Vec::<Contents>::new(), Vec::new(), false);
    for path in files.iter().filter(|path| !layout::is_training_state(&file_name(path))) {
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
    let nearest = models.iter().map(removes).min().filter(|&nearest| nearest < CONVERTED || !has_onnx);
    let passed_over = models.iter().find(|model| nearest == Some(GGML) && removes(model) > GGML).map(|model| {
        format!(
            "is read in place of {}, which keeps more of the model's settings. Give that file to read it",
            file_name(&model.path)
        )
    });
    models.retain(|model| Some(removes(model)) == nearest);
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
            passed_over.into_iter().for_each(|warning| model.warn(warning));
            Ok(model)
        }
        None if has_onnx => onnx::read_set(folder, None),
        None if below.is_dir() => onnx::read_set(&below, None),
        None => Err(failures.into_iter().next().unwrap_or_else(|| no_model(folder, &folders))),
    }
}

const GGML: u8 = 1;
const CONVERTED: u8 = 2;

/// How far a model is from the checkpoint. Of several in a folder, the further ones were made from the nearest.
fn removes(model: &Contents) -> u8 {
    match &*model.provenance.container {
        "ggml" => GGML,
        ctranslate2::CONTAINER => CONVERTED,
        // mlx-whisper prefers its safetensors too.
        "npz" => CONVERTED + 1,
        gguf::CONTAINER => CONVERTED + 2,
        _ if mlx::is_mlx(model) => CONVERTED,
        _ => 0,
    }
}

fn no_model(folder: &Path, folders: &[PathBuf]) -> Error {
    let is_core_ml = |path: &Path| path.extension().is_some_and(|end| end == "mlpackage" || end == "mlmodelc");
    let reason = if is_core_ml(folder) || folders.iter().any(|path| is_core_ml(path)) {
        sniff::other_runtime("a Core ML model")
    } else if folders.is_empty() {
        "holds no weights. Give a folder with model.safetensors, or with a PyTorch, ONNX, ggml, GGUF, CTranslate2 or MLX model".into()
    } else {
        format!("holds no weights itself. Give the folder that does, perhaps one of: {}", file_names(folders))
    };
    Error::unsupported(folder, reason)
}
