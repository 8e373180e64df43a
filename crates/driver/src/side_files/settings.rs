//! One config file, as a JSON object that layers are laid over.

use std::collections::BTreeMap;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::Value;
use wgc_codecs::huggingface;
use wgc_whisper::{Error, Provenance};

/// How the keys end whose values runtimes read as integers.
const WHOLE_NUMBER_KEYS: [&str; 7] =
    ["_token_id", "_to_id", "_decoder_ids", "suppress_tokens", "alignment_heads", "_timestamp_index", "max_length"];

/// The keys of a config, in order of name.
#[derive(Clone, Default)]
pub(super) struct Settings(BTreeMap<String, Value>);

pub(super) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T, Error> {
    huggingface::read_json(path).map_err(|error| Error::SideFile(error.to_string()))
}

/// Turns each `448.0` in `value` into `448`, or gives the first part that is no whole number.
fn make_whole(value: &mut Value) -> Result<(), Value> {
    match value {
        Value::Array(items) => items.iter_mut().try_for_each(make_whole),
        Value::Object(entries) => entries.values_mut().try_for_each(make_whole),
        Value::Null => Ok(()),
        _ => {
            let whole = value.as_f64().filter(|number| number.fract() == 0.0).ok_or_else(|| value.clone())?;
            *value = (whole as i64).into();
            Ok(())
        }
    }
}

impl Settings {
    /// The user's settings in the side file `name`, less any that tell where the model was kept.
    pub(super) fn read(provenance: &Provenance, name: &str) -> Result<Self, Error> {
        let carried =
            Self(if name == "generation_config.json" { provenance.generation.clone() } else { BTreeMap::new() });
        let Some(path) = provenance.side_file(name) else { return Ok(carried) };
        let mut stored: BTreeMap<String, Value> = read_json(path)?;
        for (key, value) in &mut stored {
            if WHOLE_NUMBER_KEYS.iter().any(|suffix| key.ends_with(suffix)) {
                make_whole(value).map_err(|found| {
                    Error::SideFile(format!("{}: {key} holds {found}. Write a whole number there", path.display()))
                })?;
            }
        }
        Ok(carried.under(Self(stored)).filter(|key| {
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

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn filter(mut self, keep: impl Fn(&str) -> bool) -> Self {
        self.0.retain(|key, _| keep(key));
        self
    }

    /// These settings, with those of `upper` in place of any that it shares.
    pub(super) fn under(mut self, upper: Self) -> Self {
        for (key, value) in upper.0 {
            // Null means "unset", but for the lists that fine-tuning guides switch off this way.
            let switches_off = key.ends_with("suppress_tokens");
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
