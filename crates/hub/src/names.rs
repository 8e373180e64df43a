//! The names of models, and of things inside a repository.

use wgc_frontends::selection;

use crate::error::Cause;

/// Whether `model` is a stock name or could be a Hub id.
pub fn is_model_name(model: &str) -> bool {
    let is_part = |part: &str| {
        part.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
            && part.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
            && !part.contains("--")
            && !part.contains("..")
    };
    stock(model).is_some()
        || !selection::is_file_name(model)
            && model.split_once('/').is_some_and(|(owner, name)| is_part(owner) && is_part(name))
}

/// The Hub id that `model` stands for.
pub(crate) fn repository(model: &str) -> String {
    stock(model).map_or_else(|| model.into(), |size| format!("openai/whisper-{size}"))
}

fn stock(name: &str) -> Option<&str> {
    match name {
        "large" => Some("large-v3"),
        "large-v1" => Some("large"),
        "turbo" => Some("large-v3-turbo"),
        "large-v2" | "large-v3" | "large-v3-turbo" => Some(name),
        _ => matches!(name.strip_suffix(".en").unwrap_or(name), "tiny" | "base" | "small" | "medium").then_some(name),
    }
}

/// A subfolder as the Hub spells it, from the way that a shell completes it: `./a/` and `a\b` are `a` and `a/b`.
pub(crate) fn subfolder(typed: &str) -> String {
    typed.split(['/', '\\']).filter(|part| !matches!(*part, "" | ".")).collect::<Vec<_>>().join("/")
}

/// Refuses a name that could lead out of the cache folder that it is joined to.
pub(crate) fn check_relative(name: &str) -> Result<(), Cause> {
    let leads_out = name.contains(['\\', ':']) || name.split('/').any(|part| matches!(part, "" | "." | ".."));
    if leads_out { Err(Cause::BadName(name.into())) } else { Ok(()) }
}

/// Whether `name` is a hash of that many hexadecimal digits.
pub(crate) fn is_hash(name: &str, digits: usize) -> bool {
    name.len() == digits && name.bytes().all(|digit| digit.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_told_from_missing_paths() {
        for name in ["tiny", "base.en", "turbo", "openai/whisper-small.en", "distil-whisper/distil-large-v3.5"] {
            assert!(is_model_name(name), "{name}");
        }
        for path in
            ["x.safetensors", "dir/x.PT", "./tiny", "../a", "/a", "a/b/c", "a/", "a b/c", "large.en", "C:\\a", ""]
        {
            assert!(!is_model_name(path), "{path}");
        }
    }

    #[test]
    fn stock_names_are_openais() {
        let ids = ["base.en", "large", "large-v1", "me/mine"].map(repository);
        assert_eq!(ids, ["openai/whisper-base.en", "openai/whisper-large-v3", "openai/whisper-large", "me/mine"]);
    }
}
