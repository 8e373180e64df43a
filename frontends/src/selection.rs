//! Picks by name the files of a repository that the readers want, so that no others need be downloaded.
//!
//! Paths have `/` between their parts, and start at the repository's top.

use std::path::Path;

use crate::error::Error;
use crate::layout::{
    self, ADAPTER_CONFIG, ADAPTER_FOLDER, CONFIGS, ONNX_FOLDER, TOKENIZER, TOKENIZER_TABLES, VOCABULARIES,
};
use crate::{container, side_files};

const WEIGHT_EXTENSIONS: [&str; 5] = [".safetensors", ".pt", ".pth", ".ckpt", ".bin"];
const QUANTIZED_MARKS: [&str; 5] = ["quantized", "int8", "int4", "q4", "bnb4"];

/// Why no files are picked.
#[derive(Debug, thiserror::Error)]
pub enum SelectionError {
    /// No file is named like weights.
    #[error("{place} has no weights that wgc reads. {advice}")]
    NoWeights {
        /// Where they were sought.
        place: String,
        /// What to try instead.
        advice: String,
    },
    /// Each of these files may be the model.
    #[error("it holds several models ({}). Download the one that you want, and give wgc that file", .0.join(", "))]
    SeveralModels(Vec<String>),
}

/// The files directly inside one folder of a repository.
struct Folder<'a> {
    prefix: String,
    names: Vec<&'a str>,
}

/// The weights for the model in `subfolder`, then its side files. An index brings its [`shards`].
pub fn files(listing: &[String], subfolder: &str) -> Result<Vec<String>, SelectionError> {
    let folder = Folder::new(listing, subfolder);
    let nested = Folder::new(listing, &format!("{}{ONNX_FOLDER}", folder.prefix));
    let mut files = match folder.usual_weights().or_else(|| folder.onnx()).or_else(|| nested.onnx()) {
        Some(weights) => weights,
        None => folder.other_weights(listing)?,
    };
    files.extend(inherited_side_files(listing, subfolder));
    let places = [ADAPTER_CONFIG.into(), format!("{ADAPTER_FOLDER}/{ADAPTER_CONFIG}")];
    files.extend(places.iter().map(|place| folder.prefix.clone() + place).find(|path| listing.contains(path)));
    Ok(files)
}

/// The files that `file` spreads the weights over, if it is an index. Its content is at `saved`.
pub fn shards(file: &str, saved: &Path) -> Result<Vec<String>, Error> {
    let names = if is_index(file) { container::indexed_shards(saved)? } else { Default::default() };
    let folder = file.trim_end_matches(|letter| letter != '/');
    Ok(names.into_iter().filter(|name| !is_index(name)).map(|name| format!("{folder}{name}")).collect())
}

/// Whether `name` ends as a path to weights or a config does, and a repository's name does not.
pub fn is_file_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    WEIGHT_EXTENSIONS.iter().chain(&[".onnx", ".npz", ".gguf", ".json", ".zip"]).any(|end| name.ends_with(end))
}

fn inherited_side_files(listing: &[String], mut path: &str) -> Vec<String> {
    let split = |path| str::rsplit_once(path, '/').unwrap_or(("", path));
    let mut found = Folder::new(listing, path).side_files();
    while let (above, name) = split(path)
        && layout::is_nested(name, split(above).1)
    {
        (found, path) = (side_files::overlay(found, Folder::new(listing, above).side_files()), above);
    }
    found
}

fn is_index(file: &str) -> bool {
    file.ends_with(".index.json")
}

fn may_hold_weights(name: &str) -> bool {
    WEIGHT_EXTENSIONS.iter().any(|extension| name.ends_with(extension))
        && !layout::is_training_state(name)
        && !name.starts_with("openvino_")
}

impl<'a> Folder<'a> {
    fn new(listing: &'a [String], path: &str) -> Self {
        let prefix = if path.is_empty() { String::new() } else { format!("{path}/") };
        let inside = listing.iter().filter_map(|file| file.strip_prefix(&prefix));
        let mut names: Vec<_> = inside.filter(|name| !name.contains('/')).collect();
        names.sort_unstable();
        Self { prefix, names }
    }

    fn has(&self, name: &str) -> bool {
        self.names.contains(&name)
    }

    fn paths(&self, wanted: impl Fn(&str) -> bool) -> Vec<String> {
        self.names.iter().filter(|name| wanted(name)).map(|name| format!("{}{name}", self.prefix)).collect()
    }

    fn side_files(&self) -> Vec<String> {
        let is_repeated = |name: &str| TOKENIZER_TABLES.contains(&name) && self.has("tokenizer.json");
        self.paths(|name| CONFIGS.contains(&name) || TOKENIZER.contains(&name) && !is_repeated(name))
    }

    fn usual_weights(&self) -> Option<Vec<String>> {
        let best = layout::usual_weights(self.has(ADAPTER_CONFIG)).find(|name| self.has(name))?;
        Some(self.paths(|name| name == best))
    }

    /// The best encoder and the best decoder, with their external data and sherpa-onnx's tokens.
    fn onnx(&self) -> Option<Vec<String>> {
        let graphs = || self.names.iter().copied().filter(|name| name.ends_with(".onnx"));
        let best = |half: &str| {
            let is_quantized = |name: &str| QUANTIZED_MARKS.iter().any(|mark| name.contains(mark));
            // A decoder that only continues from a cache lacks the cross-attention's keys and values.
            let whole = graphs().filter(|name| name.contains(half) && !name.contains("with_past"));
            whole.min_by_key(|name| (is_quantized(name), name.contains("16"), !name.contains("_model"), name.len()))
        };
        let encoder = best("encoder")?;
        let (chosen, tokens) = ([Some(encoder), best("decoder")], layout::token_list(encoder));
        let is_data = |name: &str| ["data", ".weights"].iter().any(|end| name.ends_with(end));
        // Data is named after its graph, unless several graphs share it.
        Some(self.paths(|name| match graphs().find(|graph| name.starts_with(graph)) {
            Some(graph) => chosen.contains(&Some(graph)),
            None => is_data(name) || tokens.as_deref() == Some(name),
        }))
    }

    /// Weights under a name of their own, if there is no doubt which are meant.
    fn other_weights(&self, listing: &[String]) -> Result<Vec<String>, SelectionError> {
        let place = if self.prefix.is_empty() { "it".into() } else { format!("its folder {}", self.prefix) };
        let vocabulary = VOCABULARIES.into_iter().find(|name| self.has(name));
        if self.has("model.bin") && vocabulary.is_some() {
            return Ok(self.paths(|name| name == "model.bin" || Some(name) == vocabulary));
        }
        let mut found = self.paths(is_index);
        if found.is_empty() {
            found = self.paths(may_hold_weights);
        }
        if found.is_empty() {
            found = self.paths(|name| name.ends_with(".npz") && !name.contains("mel_filters"));
        }
        if found.is_empty() {
            found = self.paths(|name| name.ends_with(".gguf"));
            let in_floats = |end| found.iter().find(|path| path.to_ascii_lowercase().ends_with(end)).cloned();
            found = ["f32.gguf", "f16.gguf"].into_iter().find_map(in_floats).map_or(found, |best| vec![best]);
        }
        if let Some(full) = found.iter().find(|path| path.contains(".fp32.")) {
            return Ok(vec![full.clone()]);
        }
        let are_shards = |first: &String| {
            layout::numbered_shards(Path::new(first)).is_some_and(|all| all.eq(found.iter().map(Path::new)))
        };
        match found.len() {
            0 => Err(SelectionError::NoWeights { place, advice: where_else(listing) }),
            1 => Ok(found),
            _ if are_shards(&found[0]) => Ok(found),
            _ => Err(SelectionError::SeveralModels(found)),
        }
    }
}

fn where_else(listing: &[String]) -> String {
    let mut nested = listing.iter().filter_map(|path| path.rsplit_once('/'));
    match nested.find(|(folder, name)| may_hold_weights(name) && !folder.contains(".ml")) {
        Some((folder, _)) => format!("Try --subfolder {folder}"),
        None => "Name a model that has safetensors, PyTorch, ONNX, ggml, CTranslate2 or MLX weights".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pick(listing: &str, subfolder: &str) -> String {
        let listing: Vec<String> = listing.split_whitespace().map(Into::into).collect();
        files(&listing, subfolder).map_or_else(|error| error.to_string(), |files| files.join(" "))
    }

    #[test]
    fn one_set_of_weights_is_picked() {
        for (listing, picked) in [
            ("pytorch_model.bin tf_model.h5 model.fp32.safetensors model.safetensors", "model.safetensors"),
            ("training_args.bin pytorch_model.bin vocab.json README.md", "pytorch_model.bin vocab.json"),
            (
                "model.safetensors merges.txt tokenizer.json checkpoint-9/config.json",
                "model.safetensors tokenizer.json",
            ),
            ("adapter_config.json adapter_model.bin", "adapter_model.bin adapter_config.json"),
            (
                "adapter_model.bin model.safetensors normalizer.json vocab.json",
                "model.safetensors normalizer.json vocab.json",
            ),
            ("a-00001-of-00002.bin a-00002-of-00002.bin", "a-00001-of-00002.bin a-00002-of-00002.bin"),
            ("config.json model.bin vocabulary.txt", "model.bin vocabulary.txt config.json"),
            ("config.json weights.npz weights.safetensors", "weights.safetensors config.json"),
            (
                "a-decoder.int8.onnx a-decoder.onnx a-encoder.int8.onnx a-encoder.onnx a-tokens.txt b-tokens.txt",
                "a-decoder.onnx a-encoder.onnx a-tokens.txt",
            ),
            ("README.md weights.npz", "weights.npz"),
            ("optimizer.pt rng_state_0.pth best.pt", "best.pt"),
            ("model.fp16.safetensors model.fp32.safetensors", "model.fp32.safetensors"),
        ] {
            assert_eq!(pick(listing, ""), picked);
        }
    }

    #[test]
    fn float_onnx_graphs_come_with_their_data() {
        let listing = "config.json onnx/encoder_model.onnx onnx/encoder_model.onnx_data onnx/encoder_model_q4.onnx
            onnx/encoder_model_q4.onnx_data onnx/decoder_with_past_model.onnx onnx/decoder_model_fp16.onnx
            onnx/decoder_model_merged.onnx onnx/decoder_model_int8.onnx";
        let picked = "onnx/decoder_model_merged.onnx onnx/encoder_model.onnx onnx/encoder_model.onnx_data config.json";
        assert_eq!([pick(listing, ""), pick(listing, "onnx")], [picked; 2]);
    }

    #[test]
    fn a_checkpoint_comes_with_the_side_files_of_its_run() {
        let listing = "config.json run/tokenizer.json run/checkpoint-5/a/adapter_model.bin run/checkpoint-5/a/adapter_config.json";
        let picked = "run/checkpoint-5/a/adapter_model.bin run/tokenizer.json run/checkpoint-5/a/adapter_config.json";
        assert_eq!(pick(listing, "run/checkpoint-5/a"), picked);
    }

    #[test]
    fn an_unclear_repository_is_an_error_that_says_what_to_do() {
        for (listing, advice) in [
            ("ggml-base.bin ggml-tiny.bin", "(ggml-base.bin, ggml-tiny.bin)"),
            ("README.md final/model.safetensors", "--subfolder final"),
        ] {
            assert!(pick(listing, "").contains(advice), "{}", pick(listing, ""));
        }
    }
}
