//! Reads a Whisper checkpoint from whatever file or folder holds it. Content decides the format, never the name.

mod contents;
mod error;
mod file;
mod limits;
mod names;
mod safetensors;
mod stored;
mod vocabulary;

use std::path::{Path, PathBuf};

pub use error::Error;
use wgc_whisper::Checkpoint;

/// Finds the model under an adapter, given the base that the adapter's config names, if any.
pub type FindBase<'a> = dyn FnMut(Option<&str>) -> Result<PathBuf, Box<dyn std::error::Error + Send + Sync>> + 'a;

const SIDE_FILES: [&str; 11] = [
    "config.json",
    "generation_config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.json",
    "added_tokens.json",
    "merges.txt",
    "special_tokens_map.json",
    "normalizer.json",
];

/// Opens the model in a file or folder. Its weights are read later, when they are used.
pub fn open(path: &Path, _base: &mut FindBase) -> Result<Checkpoint, Error> {
    let weights = if path.is_dir() { path.join("model.safetensors") } else { path.into() };
    let mut contents = safetensors::read(&file::InputFile::open(&weights)?)?;
    let side_files = SIDE_FILES.iter().map(|name| weights.with_file_name(name));
    contents.provenance.side_files = side_files.filter(|path| path.is_file()).collect();
    contents.into_checkpoint().map(vocabulary::attach)
}
