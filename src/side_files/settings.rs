//! One config file, as a JSON object that layers are laid over.

use std::collections::BTreeMap;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::Value;
use wgc_codecs::huggingface;
use wgc_whisper::{Error, Provenance};

/// The keys of a config, in order of name.
#[derive(Clone, Default)]
pub(super) struct Settings(BTreeMap<String, Value>);

pub(super) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T, Error> {
    huggingface::read_json(path).map_err(|error| Error::SideFile(error.to_string()))
}

impl Settings {
    /// The user's settings in the side file `name`, less any that tell where the model was kept.
    pub(super) fn read(provenance: &Provenance, name: &str) -> Result<Self, Error> {
        let stored = provenance.side_file(name).map(read_json).transpose()?;
        Ok(Self(stored.unwrap_or_default()).filter(|key| {
            let is_location = ["_or_path", "_file", "_dir"].iter().any(|suffix| key.ends_with(suffix));
            !(key.starts_with('_') || is_location || matches!(key, "is_local" | "local_files_only"))
        }))
    }

    /// The keys of a JSON object that are not null.
    pub(super) fn of(object: Value) -> Self {
        let entries = if let Value::Object(entries) = object { entries } else { Default::default() };
        Self(entries.into_iter().filter(|(_, value)| !value.is_null()).collect())
    }

    pub(super) fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        T::deserialize(self.0.get(key)?).ok()
    }

    pub(super) fn filter(mut self, keep: impl Fn(&str) -> bool) -> Self {
        self.0.retain(|key, _| keep(key));
        self
    }

    /// These settings, with those of `upper` in place of any that it shares.
    pub(super) fn under(mut self, upper: Self) -> Self {
        for (key, value) in upper.0 {
            // Null means "unset", but for the lists that fine-tuning guides switch off this way.
            let switches_off = key.ends_with("suppress_tokens") || key == "forced_decoder_ids";
            if !value.is_null() || switches_off || !self.0.contains_key(&key) {
                self.0.insert(key, value);
            }
        }
        self
    }

    pub(super) fn to_json(&self) -> Vec<u8> {
        let mut json = serde_json::to_vec_pretty(&self.0).expect("every key is a string");
        json.push(b'\n');
        json
    }
}
