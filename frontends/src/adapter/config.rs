//! `adapter_config.json`.

use std::collections::BTreeMap;
use std::path::Path;

use regex_lite::{Regex, RegexBuilder};
use serde::Deserialize;
use serde_json::Value;
use wgc_codecs::huggingface::read_json;

use crate::error::{Error, Result};
use crate::limits;

/// Settings that change what the adapter computes, in ways that leave no trace in its tensors' names.
const UNREAD_SETTINGS: [&str; 5] =
    ["layer_replication", "use_qalora", "alora_invocation_tokens", "target_parameters", "arrow_config"];
/// Every other way to initialize an adapter also changes the base weights.
const PLAIN_STARTS: [&str; 3] = ["gaussian", "eva", "orthogonal"];
/// A short pattern with counted repeats can be compiled into a huge program.
const MAX_REGEX_BYTES: usize = 1 << 16;

/// A factor's default is PEFT's. It is for a key that is absent: null, which may have been `NaN`, is refused.
fn default<const VALUE: u8>() -> f64 {
    VALUE.into()
}

#[derive(Deserialize)]
pub(super) struct Config {
    peft_type: String,
    pub(super) base_model_name_or_path: Option<String>,
    pub(super) revision: Option<String>,
    #[serde(default = "default::<8>")]
    lora_alpha: f64,
    alpha_pattern: Option<BTreeMap<String, f64>>,
    use_rslora: Option<bool>,
    #[serde(default = "default::<12>")]
    init_r: f64,
    init_lora_weights: Option<Value>,
    modules_to_save: Option<Vec<String>>,
    #[serde(alias = "token_indices")]
    trainable_token_indices: Option<TrainedTokens>,
    pub(super) ensure_weight_tying: Option<bool>,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
    #[serde(skip)]
    alphas: Vec<(Regex, f64)>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "trainable_token_indices must list token ids")]
enum TrainedTokens {
    OfEmbedding(Vec<usize>),
    ByModule(BTreeMap<String, Vec<usize>>),
}

impl Config {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let mut config: Self = read_json(path).map_err(Error::side_file)?;
        if !["LORA", "TRAINABLE_TOKENS"].contains(&&*config.peft_type) && !config.is_adaptive() {
            return Err(unmergeable(path, format!("describes an adapter of type {}", config.peft_type)));
        }
        let is_set = |key: &&&str| config.others.get(**key).is_some_and(|value| !value.is_null() && *value != false);
        if let Some(key) = UNREAD_SETTINGS.iter().find(is_set) {
            return Err(unmergeable(path, format!("sets {key}")));
        }
        for (pattern, &alpha) in config.alpha_pattern.iter().flatten() {
            limits::PATTERNS.check(path, config.alphas.len() as u64 + 1)?;
            limits::PATTERN_BYTES.check(path, pattern.len() as u64)?;
            let regex = RegexBuilder::new(&format!(r"^(.*\.)?({pattern})$"))
                .size_limit(MAX_REGEX_BYTES)
                .build()
                .map_err(|_| unmergeable(path, format!("has the alpha_pattern {pattern}")))?;
            config.alphas.push((regex, alpha));
        }
        Ok(config)
    }

    /// Fails if the adapter belongs on other weights than those of the base that it names.
    pub(super) fn check_base_is_unchanged(&self, path: &Path) -> Result<()> {
        match self.init_lora_weights.as_ref().and_then(Value::as_str) {
            Some(start) if !PLAIN_STARTS.contains(&start.to_lowercase().as_str()) => {
                Err(unmergeable(path, format!("starts from base weights that {start} has altered")))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn is_adaptive(&self) -> bool {
        self.peft_type == "ADALORA"
    }

    /// The factor on a module's update. Its rank is that of its tensors, so `r` and `rank_pattern` add nothing.
    pub(super) fn scale(&self, module: &str, rank: usize) -> f32 {
        let alpha = self.lora_alpha;
        if self.is_adaptive() {
            return (alpha / (self.init_r + 1e-5)) as f32;
        }
        let alpha = self.alphas.iter().find(|(regex, _)| regex.is_match(module)).map_or(alpha, |&(_, alpha)| alpha);
        (alpha / if self.use_rslora == Some(true) { (rank as f64).sqrt() } else { rank as f64 }) as f32
    }

    /// The tokens whose rows of a module were trained.
    pub(super) fn trained_tokens(&self, module: &str) -> Option<&[usize]> {
        match self.trainable_token_indices.as_ref()? {
            TrainedTokens::OfEmbedding(tokens) => Some(tokens),
            TrainedTokens::ByModule(all) => all.iter().find(|(end, _)| module.ends_with(*end)).map(|(_, ids)| &ids[..]),
        }
    }

    /// Whether a copy of the module was trained, or of one around it. A copy shares its weights with nothing.
    pub(super) fn trains_copy_of(&self, module: &str) -> bool {
        self.modules_to_save.iter().flatten().any(|saved| format!("{module}.").contains(&format!("{saved}.")))
    }
}

/// The refusal of an adapter that only PEFT itself can apply.
pub(super) fn unmergeable(path: &Path, what: String) -> Error {
    let advice = "Merge it with PEFT's merge_and_unload(), and give the saved model";
    Error::unsupported(path, format!("{what}, which wgc cannot merge. {advice}"))
}
