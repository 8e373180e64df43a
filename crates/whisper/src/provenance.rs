use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// Where a checkpoint came from.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Provenance {
    /// The kind of file that holds the weights, such as `safetensors`.
    pub container: String,
    /// The element types that the weights are stored in, such as `f16` or `q5_1`.
    pub dtypes: Vec<String>,
    /// Whether any of those is a quantized type.
    pub is_quantized: bool,
    /// Every file that weights are read from.
    pub weight_files: Vec<PathBuf>,
    /// The configs and tokenizer files found with them.
    pub side_files: Vec<PathBuf>,
    /// What the user should know about this input.
    pub warnings: Vec<String>,
    /// What another runtime's format says of decoding, under the keys of `generation_config.json`.
    pub generation: BTreeMap<String, serde_json::Value>,
}

impl Provenance {
    /// The side file of this name, if it was found.
    pub fn side_file(&self, name: &str) -> Option<&Path> {
        self.side_files.iter().map(PathBuf::as_path).find(|path| path.ends_with(name))
    }
}
