//! Picks the files of a repository that a compile needs: one set of weights, and the side files.

use super::error::Cause;

/// The reader's order of preference. An index brings its shards.
const USUAL_WEIGHTS: [&str; 6] = [
    "adapter_model.safetensors",
    "adapter_model.bin",
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
];
const SIDE_FILES: [&str; 7] = [
    "adapter_config.json",
    "config.json",
    "generation_config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
];
/// Needed only where there is no `tokenizer.json`.
const TOKENIZER_PARTS: [&str; 3] = ["vocab.json", "added_tokens.json", "merges.txt"];
const WEIGHT_EXTENSIONS: [&str; 5] = [".safetensors", ".pt", ".pth", ".ckpt", ".bin"];
/// How the names begin of files that end like weights but hold none that wgc reads.
const NOT_WEIGHTS: [&str; 6] = ["optimizer", "scheduler", "scaler", "rng_state", "training_args", "openvino_"];
const QUANTIZED_MARKS: [&str; 5] = ["quantized", "int8", "int4", "q4", "bnb4"];

/// The files directly inside one folder of a repository.
struct Folder<'a> {
    prefix: String,
    names: Vec<&'a str>,
}

/// The weights for the model in `subfolder`, then its side files.
pub(super) fn files(listing: &[String], subfolder: &str) -> Result<Vec<String>, Cause> {
    let folder = Folder::new(listing, subfolder);
    let nested = Folder::new(listing, &format!("{}onnx", folder.prefix));
    let mut files = match folder.usual_weights().or_else(|| folder.onnx()).or_else(|| nested.onnx()) {
        Some(weights) => weights,
        None => folder.other_weights(listing)?,
    };
    files.extend(folder.side_files());
    if let Some(parent) = subfolder.strip_suffix("onnx").filter(|parent| parent.is_empty() || parent.ends_with('/')) {
        files.extend(Folder::new(listing, parent.trim_end_matches('/')).side_files());
    }
    Ok(files)
}

pub(super) fn is_index(file: &str) -> bool {
    file.ends_with(".index.json")
}

fn may_hold_weights(name: &str) -> bool {
    WEIGHT_EXTENSIONS.iter().any(|extension| name.ends_with(extension))
        && !NOT_WEIGHTS.iter().any(|start| name.starts_with(start))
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
        self.paths(|name| SIDE_FILES.contains(&name) || TOKENIZER_PARTS.contains(&name) && !self.has("tokenizer.json"))
    }

    fn usual_weights(&self) -> Option<Vec<String>> {
        let best = USUAL_WEIGHTS.into_iter().find(|name| self.has(name))?;
        Some(self.paths(|name| name == best))
    }

    /// The best encoder and the best decoder, with their external data.
    fn onnx(&self) -> Option<Vec<String>> {
        let graphs = || self.names.iter().copied().filter(|name| name.ends_with(".onnx"));
        let best = |half: &str| {
            let is_quantized = |name: &str| QUANTIZED_MARKS.iter().any(|mark| name.contains(mark));
            // A decoder that only continues from a cache lacks the cross-attention's keys and values.
            let whole = graphs().filter(|name| name.contains(half) && !name.contains("with_past"));
            whole.min_by_key(|name| (is_quantized(name), name.contains("16"), !name.contains("_model"), name.len()))
        };
        let chosen = [Some(best("encoder")?), best("decoder")];
        let is_data = |name: &str| ["data", ".weights"].iter().any(|end| name.ends_with(end));
        // Data is named after its graph, unless several graphs share it.
        Some(self.paths(|name| match graphs().find(|graph| name.starts_with(graph)) {
            Some(graph) => chosen.contains(&Some(graph)),
            None => is_data(name),
        }))
    }

    /// Weights under a name of their own, if there is no doubt which are meant.
    fn other_weights(&self, listing: &[String]) -> Result<Vec<String>, Cause> {
        let place = if self.prefix.is_empty() { "it".into() } else { format!("its folder {}", self.prefix) };
        if self.has("model.bin") && (self.has("vocabulary.json") || self.has("vocabulary.txt")) {
            let advice = "It is a CTranslate2 (faster-whisper) model: use the one that it was converted from".into();
            return Err(Cause::NoWeights { place, advice });
        }
        let mut found = self.paths(is_index);
        if found.is_empty() {
            found = self.paths(may_hold_weights);
        }
        if let Some(full) = found.iter().find(|path| path.contains(".fp32.")) {
            return Ok(vec![full.clone()]);
        }
        match found.len() {
            0 => Err(Cause::NoWeights { place, advice: where_else(listing) }),
            1 => Ok(found),
            _ => Err(Cause::SeveralModels(found)),
        }
    }
}

fn where_else(listing: &[String]) -> String {
    let mut nested = listing.iter().filter_map(|path| path.rsplit_once('/'));
    match nested.find(|(folder, name)| may_hold_weights(name) && !folder.contains(".ml")) {
        Some((folder, _)) => format!("Try --subfolder {folder}"),
        None => "Name a model that has safetensors, PyTorch, ONNX or ggml weights".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pick(listing: &str, subfolder: &str) -> String {
        let listing: Vec<String> = listing.split_whitespace().map(Into::into).collect();
        files(&listing, subfolder).map_or_else(|cause| cause.to_string(), |files| files.join(" "))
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
    fn doubt_is_an_error_that_says_what_to_do() {
        for (listing, advice) in [
            ("ggml-base.bin ggml-tiny.bin", "(ggml-base.bin, ggml-tiny.bin)"),
            ("README.md final/model.safetensors", "--subfolder final"),
            ("model.bin vocabulary.txt", "CTranslate2"),
        ] {
            assert!(pick(listing, "").contains(advice), "{}", pick(listing, ""));
        }
    }
}
