//! The names that training and exporting give to a model's files and folders.

use std::path::{Path, PathBuf};

pub(crate) const ADAPTER_CONFIG: &str = "adapter_config.json";
/// Where callbacks for older Trainers put an adapter's files, beside the whole model.
pub(crate) const ADAPTER_FOLDER: &str = "adapter_model";
/// Where the Hub's ONNX repositories keep their graphs, below the configs.
pub(crate) const ONNX_FOLDER: &str = "onnx";
pub(crate) const CONFIGS: [&str; 4] =
    ["config.json", "generation_config.json", "preprocessor_config.json", "processor_config.json"];
/// The first two each make a tokenizer. The others mean nothing without the one that they were saved with.
pub(crate) const TOKENIZER: [&str; 7] = [
    "tokenizer.json",
    "vocab.json",
    "added_tokens.json",
    "merges.txt",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "normalizer.json",
];

/// Those of them that `tokenizer.json` repeats.
pub(crate) const TOKENIZER_TABLES: [&str; 3] = [TOKENIZER[1], TOKENIZER[2], TOKENIZER[3]];

/// The tokens of a CTranslate2 model, in order of id. The first is the newer.
pub(crate) const VOCABULARIES: [&str; 2] = ["vocabulary.json", "vocabulary.txt"];

/// How the name of sherpa-onnx's tokens ends.
pub(crate) const TOKEN_LIST: &str = "-tokens.txt";

/// sherpa-onnx's `NAME-tokens.txt`, for its `NAME-encoder.onnx`.
pub(crate) fn token_list(encoder: &str) -> Option<String> {
    Some(format!("{}{TOKEN_LIST}", encoder.rsplit_once("-encoder")?.0))
}

/// What PEFT and transformers themselves look for, in their order.
pub(crate) fn usual_weights(has_adapter_config: bool) -> impl Iterator<Item = &'static str> {
    let adapters = ["adapter_model.safetensors", "adapter_model.bin"].into_iter().filter(move |_| has_adapter_config);
    let models =
        ["model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json"];
    adapters.chain(models)
}

/// Trainer's state is large, and may name the weights that it belongs to.
pub(crate) fn is_training_state(name: &str) -> bool {
    ["optimizer", "scheduler", "scaler", "rng_state", "training_args"].iter().any(|state| name.starts_with(state))
}

/// Whether a folder takes the side files that it lacks from the one above. PEFT saves an adapter under any name.
pub(crate) fn is_nested(name: &str, name_above: &str) -> bool {
    let is_of_a_run = |name: &str| {
        name == ADAPTER_FOLDER || name.strip_prefix("checkpoint-").is_some_and(|step| step.parse::<u64>().is_ok())
    };
    name == ONNX_FOLDER || is_of_a_run(name) || is_of_a_run(name_above)
}

/// All the shards, if `path` is named like `model-00002-of-00004.safetensors`. The index is not needed then.
pub(crate) fn numbered_shards(path: &Path) -> Option<impl Iterator<Item = PathBuf>> {
    let (before, after) = path.file_name()?.to_str()?.rsplit_once("-of-")?;
    let (stem, number) = before.rsplit_once('-')?;
    let count = after.split('.').next().filter(|count| count.len() == number.len())?.parse::<usize>().ok()?;
    // transformers pads both numbers to five digits, which `fold-1-of-5.pt` does not.
    let is_shard = number.len() == 5 && (1..=count).contains(&number.parse().ok()?);
    is_shard.then(|| (1..=count).map(move |number| path.with_file_name(format!("{stem}-{number:05}-of-{after}"))))
}
