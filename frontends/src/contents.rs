//! What a reader found in its files, under the names that it found.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use serde::de::IgnoredAny;
use wgc_codecs::huggingface::{Tokenizer, read_json};
use wgc_ir::Constant;
use wgc_whisper::{HeadCounts, Provenance, mel};

use crate::error::{Error, Result};
use crate::model::UncheckedModel;
use crate::names::{self, Root};
use crate::stored::{Entry, Integers, Stored};
use crate::{factored, limits, wrappers};

/// More than this many models in one file are not told apart.
const MAX_ROOTS: usize = 16;
/// The official files' mel filters differ from computed ones by rounding only.
const FILTER_TOLERANCE: f32 = 1e-5;

/// The tokens that a container holds itself.
pub(crate) enum OwnTokens {
    /// Those of text. The special ones follow in OpenAI's order.
    Ordinary(Vec<Vec<u8>>),
    Listed(Tokenizer),
}

pub(crate) struct Contents {
    /// The file that errors about the model as a whole name.
    pub(crate) path: PathBuf,
    pub(crate) tensors: BTreeMap<String, Entry>,
    /// Those of the tensors that are integers.
    pub(crate) integers: BTreeMap<String, Integers>,
    pub(crate) heads: HeadCounts,
    pub(crate) tokens: Option<OwnTokens>,
    /// The mel filters, if the container has other ones than Whisper's.
    pub(crate) mel_filters: Option<Constant>,
    pub(crate) provenance: Provenance,
}

impl Contents {
    pub(crate) fn new(container: &str, path: &Path) -> Self {
        let mut provenance = Provenance::default();
        provenance.container = container.into();
        provenance.weight_files.push(path.into());
        let (tensors, integers, heads) = Default::default();
        Self { path: path.into(), tensors, integers, heads, tokens: None, mel_filters: None, provenance }
    }

    pub(crate) fn insert(&mut self, name: &str, entry: Entry) -> Result<()> {
        limits::NAME_BYTES.check(&self.path, name.len() as u64)?;
        if self.tensors.insert(names::unwrapped(name), entry).is_some() {
            return Err(Error::damaged(&self.path, format!("holds tensor {name} twice")));
        }
        limits::TENSORS.check(&self.path, self.tensors.len() as u64).map(drop)
    }

    /// Adds another part of the same model.
    pub(crate) fn absorb(&mut self, part: Self) -> Result<()> {
        self.heads.encoder = self.heads.encoder.or(part.heads.encoder);
        self.heads.decoder = self.heads.decoder.or(part.heads.decoder);
        for file in part.provenance.weight_files {
            if !self.provenance.weight_files.contains(&file) {
                self.provenance.weight_files.push(file);
            }
        }
        self.integers.extend(part.integers);
        part.tensors.into_iter().try_for_each(|(name, entry)| self.insert(&name, entry))
    }

    pub(crate) fn warn(&mut self, warning: impl std::fmt::Display) {
        self.provenance.warnings.push(format!("{}: {warning}", self.path.display()));
    }

    /// Takes the file's mel filters, unless they are Whisper's.
    pub(crate) fn keep_unusual_filters(&mut self, stored: Constant) {
        let is_near = |(usual, stored): (&f32, f32)| (usual - stored).abs() < FILTER_TOLERANCE;
        let is_usual = stored.row_len() == mel::FREQUENCIES && {
            let usual = mel::filters(stored.row_count()).to_vec().unwrap_or_default();
            stored.to_vec().is_ok_and(|stored| usual.iter().zip(stored).all(is_near))
        };
        if !is_usual {
            self.warn("has mel filters of its own, which only whisper.cpp, transcribe.cpp and WhisperKit will use");
            self.mel_filters = Some(stored);
        }
    }

    /// The `config.json` among the side files, unless it is transformers'. It then counts with the weights.
    pub(crate) fn take_own_config(&mut self) -> Result<Option<PathBuf>> {
        let Some(path) = self.provenance.side_file("config.json").map(Path::to_owned) else { return Ok(None) };
        if read_json::<BTreeMap<String, IgnoredAny>>(&path).map_err(Error::side_file)?.contains_key("d_model") {
            return Ok(None);
        }
        self.provenance.side_files.retain(|file| *file != path);
        self.provenance.weight_files.push(path.clone());
        Ok(Some(path))
    }

    pub(crate) fn has_model(&self) -> bool {
        !Root::find(&self.tensors).is_empty()
    }

    /// One of the tensors, now that it is known to be needed.
    pub(crate) fn needed<'a>(&self, name: &str, entry: &'a Entry) -> Result<&'a Stored> {
        entry.as_ref().map_err(|why| {
            let reason = format!("tensor {name} is no weight: {why}. Save the model's plain float weights");
            Error::unsupported(&self.path, reason)
        })
    }

    /// Picks out Whisper's weights, and gives them the checkpoint's names.
    pub(crate) fn into_model(mut self) -> Result<UncheckedModel> {
        let root = self.root()?;
        let (mut weights, mut dtypes, mut outside) = (BTreeMap::new(), BTreeSet::new(), Vec::new());
        let mut quantized = BTreeMap::<PathBuf, BTreeSet<String>>::new();
        for (stored_name, entry) in &self.tensors {
            let Some(name) = root.weight_name(stored_name) else {
                outside
                    .extend(entry.as_ref().ok().filter(|_| stored_name.ends_with(".weight")).map(|s| (stored_name, s)));
                continue;
            };
            let Stored { values, encoding } = self.needed(stored_name, entry)?;
            if values.element_count() == 0 {
                let reason = format!(
                    "tensor {stored_name} is empty, as when DeepSpeed or FSDP saves without gathering the weights. \
                     Gather them (zero_to_fp32.py, or a full state dict) and save again"
                );
                return Err(Error::unsupported(&self.path, reason));
            }
            dtypes.insert(encoding.name());
            if encoding.is_quantized() {
                let file = values.origin().map_or_else(|| self.path.clone(), |(file, _)| file.into());
                quantized.entry(file).or_default().insert(encoding.name());
            }
            if weights.insert(name, values.clone()).is_some_and(|earlier| earlier != *values) {
                return Err(Error::damaged(&self.path, format!("holds tensor {stored_name} under two names")));
            }
        }
        factored::multiply_out(&self.path, &mut weights)?;
        if let Some(reason) = wrappers::speechbrain(weights.keys()).or_else(|| wrappers::unknown(&weights)) {
            return Err(Error::unsupported(&self.path, reason));
        }
        #[allow(clippy::mutable_key_type, reason = "a leaf is hashed by its address")]
        let used: HashSet<&Constant> = weights.values().collect();
        if let Some((name, _)) = outside.into_iter().find(|(_, stored)| !used.contains(&stored.values)) {
            self.warn(format!("layers outside Whisper, such as {name}, are left out"));
        }
        self.provenance.is_quantized = !quantized.is_empty();
        self.provenance.warnings.extend(quantized.into_iter().map(|(file, types)| {
            let (file, types) = (file.display(), Vec::from_iter(types).join(" and "));
            format!("{file}: is quantized to {types}, and its errors carry over. The original checkpoint is better")
        }));
        self.provenance.dtypes = dtypes.into_iter().collect();
        let Self { path, heads, tokens, mel_filters, provenance, .. } = self;
        Ok(UncheckedModel { path, weights, heads, tokens, mel_filters, provenance })
    }

    fn root(&self) -> Result<Root> {
        let refuse = |reason: &str| Err(Error::unsupported(&self.path, reason));
        let mut roots = Root::find(&self.tensors);
        roots.truncate(MAX_ROOTS);
        let weights = |root: &Root| -> BTreeMap<String, Option<&Constant>> {
            let named = self.tensors.iter().filter_map(|(name, entry)| Some((root.weight_name(name)?, entry)));
            named.map(|(name, entry)| (name, entry.as_ref().ok().map(|stored| &stored.values))).collect()
        };
        if roots.len() > 1 {
            // DeepSpeed lists the weights' shapes under the weights' names.
            roots.retain(|root| weights(root).values().any(Option::is_some));
            roots.sort_by_cached_key(|root| weights(root).len());
        }
        let Some(largest) = roots.pop() else {
            let adapted = wrappers::speechbrain(self.tensors.keys());
            return refuse(adapted.as_deref().unwrap_or(
                "is not a Whisper model: no tensor is named encoder.conv1.weight. Give a Whisper checkpoint",
            ));
        };
        // A training module may hold the model, or its encoder, under a second name.
        let differs = |root: &&Root| {
            let all = weights(&largest);
            weights(root).iter().any(|(name, weight)| all.get(name) != Some(weight))
        };
        match roots.iter().find(differs) {
            Some(other) => refuse(&format!(
                "holds more than one model, under `{}` and `{}`. Save the one that you want by itself",
                other.prefix, largest.prefix
            )),
            None => Ok(largest),
        }
    }
}
