//! Finds Whisper among a file's tensors, under any prefix and in either spelling.

use std::collections::BTreeMap;

pub(crate) use wgc_codecs::mlx::huggingface_name as canonical;

pub(crate) const EMBEDDING: &str = "decoder.embed_tokens.weight";
pub(crate) const OUTPUT: &str = "proj_out.weight";

/// A name without the levels that parallel, compiled and checkpointed training add, at any depth.
pub(crate) fn unwrapped(name: &str) -> String {
    const WRAPPERS: [&str; 4] = ["module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"];
    name.split('.').filter(|part| !WRAPPERS.contains(part)).collect::<Vec<_>>().join(".")
}

/// Where a model lies among other tensors.
pub(crate) struct Root {
    pub(crate) prefix: String,
    /// The file was saved from the encoder itself, so no name says `encoder.`.
    bare_encoder: bool,
}

impl Root {
    /// Every model among `tensors`.
    pub(crate) fn find<T>(tensors: &BTreeMap<String, T>) -> Vec<Self> {
        // The second of each kind lets a model that lacks the first be told so.
        let landmarks = [
            ("encoder.conv1.weight", false),
            ("encoder.conv2.weight", false),
            ("ln_post.weight", true),
            ("embed_positions.weight", true),
        ];
        let roots = |(landmark, bare_encoder): (&str, bool)| {
            let prefixes = tensors.keys().filter_map(|name| name.strip_suffix(landmark));
            prefixes
                .filter(|prefix| prefix.is_empty() || prefix.ends_with('.'))
                .filter(|prefix| !bare_encoder || tensors.contains_key(&format!("{prefix}conv1.weight")))
                .map(|prefix| Self { prefix: prefix.into(), bare_encoder })
                .collect::<Vec<_>>()
        };
        landmarks.into_iter().map(roots).find(|roots| !roots.is_empty()).unwrap_or_default()
    }

    /// The checkpoint's name for a stored tensor, unless that lies outside the model.
    pub(crate) fn weight_name(&self, stored: &str) -> Option<String> {
        // The output matrix belongs to a module around the model, however many wrappers lie between them.
        if stored.strip_suffix(OUTPUT).is_some_and(|outer| self.prefix.starts_with(outer)) {
            return Some(OUTPUT.into());
        }
        let name = stored.strip_prefix(&self.prefix)?;
        match name.split_once('.') {
            _ if self.bare_encoder => Some(canonical(&format!("encoder.{name}"))),
            Some(("encoder" | "decoder", rest)) if rest != "mask" => Some(canonical(name)),
            _ => None,
        }
    }
}
