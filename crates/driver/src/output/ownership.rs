//! Tells what wgc wrote earlier, and may replace, from what is the user's.

use std::fs;
use std::io::Read;
use std::path::Path;

use wgc_emitters::Files;
use wgc_whisper::Provenance;

use super::Entry;
use crate::{Error, Result, side_files};

const VERSION_KEY: &[u8] = b"wgc.version";
const MLX_KEY: &str = "n_audio_state";
const CTRANSLATE2_KEY: &str = "lang_ids";
/// What those two runtimes call their files, whichever model they hold.
const FIXED_NAMES: [&str; 3] = ["weights.safetensors", "model.bin", "vocabulary.json"];
/// Graphs and side files are smaller than this.
const MAX_TEXT_BYTES: u64 = 16 << 20;

pub(super) fn check_replaceable(files: &Files, entries: &[Entry], folder: &Path, input: &Provenance) -> Result<()> {
    let old = |name: &str| read_small(&folder.join(name));
    let new = |name: &str| files.get(name).filter(|file| file.len() < MAX_TEXT_BYTES)?.to_vec().ok();
    let [old_runtime, new_runtime] = [old("config.json"), new("config.json")].map(|config| runtime_of(&config?));
    // MLX's folder has no tokenizer to tell by.
    let has_own_side_files = side_files::are_wgcs(old)
        || old_runtime == Some(MLX_KEY) && recorded_version(&folder.join("weights.safetensors")).is_some();
    // sherpa-onnx's has no config.
    let has_token_list = entries.iter().any(|entry| entry.name.ends_with("-tokens.txt") && old(entry.name).is_some());
    let holds_other_model = !has_own_side_files && (has_token_list || folder.join("config.json").exists());

    for Entry { name, is_folder, .. } in entries {
        let path = folder.join(name);
        if !path.exists() {
            continue;
        }
        let is_side_file =
            side_files::NAMES.contains(name) && (side_files::are_wgcs(new) || new_runtime == Some(MLX_KEY));
        let is_foreign_graph = || {
            let is_graph = || name.ends_with(".onnx") || new(name).is_some_and(|bytes| version_in(&bytes).is_some());
            holds_other_model && recorded_version(&path).is_none() && is_graph()
        };
        let is_foreign_weights = || {
            FIXED_NAMES.contains(name)
                && matches!(new_runtime, Some(MLX_KEY | CTRANSLATE2_KEY))
                && !has_own_side_files
                && recorded_version(&path).is_none()
        };
        let is_for_another_runtime = *name == "config.json" && old_runtime.is_some() && old_runtime != new_runtime;
        let what = match (path.is_dir(), is_folder) {
            (false, _) if is_side_file && has_own_side_files && is_for_another_runtime => {
                "this was written for another runtime"
            }
            (false, _) if is_side_file && has_own_side_files => continue,
            _ if holds_input(&path, input) => "this is the model being compiled, or a part of it",
            (true, false) => "this is a folder",
            (false, true) => "this is a file",
            _ if is_side_file && old(name) != new(name) || is_foreign_graph() || is_foreign_weights() => {
                "this belongs to another model"
            }
            _ => continue,
        };
        let path = path.display();
        return Err(Error::Refused(format!("{path}: {what}, which wgc will not replace. Choose another --out-dir")));
    }
    Ok(())
}

/// transformers, MLX and CTranslate2 each read a `config.json` of their own. This is the key that tells them apart.
fn runtime_of(config: &[u8]) -> Option<&'static str> {
    ["d_model", MLX_KEY, CTRANSLATE2_KEY].into_iter().find(|key| String::from_utf8_lossy(config).contains(key))
}

/// Whether `path` is one of the model's files, or a folder above one.
pub fn holds_input(path: &Path, input: &Provenance) -> bool {
    // A file lies both where it was named and where its links lead.
    let files = input.weight_files.iter().chain(&input.side_files);
    let mut places = files.flat_map(|file| [std::path::absolute(file), file.canonicalize()]).flatten();
    places.any(|place| place.ancestors().any(|above| same_file::is_same_file(above, path).unwrap_or(false)))
}

/// The version of wgc that wrote a graph, or weights that have it in their header.
pub(super) fn recorded_version(path: &Path) -> Option<String> {
    version_in(&start_of(path)?)
}

/// The part of a file that holds any metadata.
pub(super) fn start_of(path: &Path) -> Option<Vec<u8>> {
    let mut start = Vec::new();
    fs::File::open(path.is_file().then_some(path)?).ok()?.take(MAX_TEXT_BYTES).read_to_end(&mut start).ok()?;
    Some(start)
}

fn read_small(path: &Path) -> Option<Vec<u8>> {
    path.metadata().ok().filter(|about| about.is_file() && about.len() < MAX_TEXT_BYTES)?;
    fs::read(path).ok()
}

/// Protobuf, XML and JSON all hold the version as plain text soon after its key.
pub(super) fn version_in(bytes: &[u8]) -> Option<String> {
    let key = bytes.windows(VERSION_KEY.len()).position(|window| window == VERSION_KEY)?;
    let from_digit = bytes[key..].iter().take(64).skip_while(|byte| !byte.is_ascii_digit());
    Some(from_digit.take_while(|byte| byte.is_ascii_digit() || **byte == b'.').map(|&byte| char::from(byte)).collect())
}
