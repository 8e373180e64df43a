//! What each tensor of an adapter is for, going by its name.

use crate::names;

/// In the order in which replacements apply.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    /// The base's own weight or bias, from inside a wrapper.
    Wrapped(Parameter),
    /// A weight or bias under its ordinary name.
    Plain(Parameter),
    /// That of a trained copy of the module.
    Copy(Parameter),
    Down,
    Up,
    UpBias,
    EmbeddingDown,
    EmbeddingUp,
    Singular,
    Lengths,
    /// AdaLoRA's initial rank, which its config gives too.
    InitialRank,
    /// The trained rows of some tokens, which replace the table's.
    TokenRows,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Parameter {
    Weight,
    Bias,
}

impl Parameter {
    pub(super) fn of(self, module: &str) -> String {
        format!("{module}.{}", if self == Self::Weight { "weight" } else { "bias" })
    }
}

/// A tensor's module, as the file spells it, and its role there.
pub(super) fn parse(name: &str) -> Option<(String, Role)> {
    let mut parts: Vec<&str> = name.split('.').filter(|&part| part != "token_adapter").collect();
    let parameter = match *parts.last()? {
        "weight" => Some(Parameter::Weight),
        "bias" => Some(Parameter::Bias),
        _ => None,
    };
    parts.truncate(parts.len() - usize::from(parameter.is_some()));
    let is_marker = |part: &&str| part.starts_with("lora_") || MARKERS.contains(part);
    let Some(at) = parts.iter().position(is_marker) else { return Some((parts.join("."), Role::Plain(parameter?))) };
    // A whole saved model still has the adapter's name after the marker.
    let (role, unnamed) = match (parts[at], parameter) {
        ("base_layer" | "original_module", Some(parameter)) => (Role::Wrapped(parameter), at + 1),
        ("modules_to_save", Some(parameter)) => (Role::Copy(parameter), at + 2),
        _ if parts.len() > at + 2 => return None,
        ("lora_B", Some(Parameter::Bias)) => (Role::UpBias, at + 2),
        (_, Some(Parameter::Bias)) => return None,
        ("lora_A", _) => (Role::Down, at + 2),
        ("lora_B", _) => (Role::Up, at + 2),
        ("lora_embedding_A", _) => (Role::EmbeddingDown, at + 2),
        ("lora_embedding_B", _) => (Role::EmbeddingUp, at + 2),
        ("lora_E", _) => (Role::Singular, at + 2),
        ("lora_magnitude_vector", _) => (Role::Lengths, at + 2),
        ("ranknum", _) => (Role::InitialRank, at + 2),
        ("trainable_tokens_delta", _) => (Role::TokenRows, at + 2),
        _ => return None,
    };
    parts.drain(at..unnamed.min(parts.len()));
    Some((parts.join("."), role))
}

const MARKERS: [&str; 5] = ["base_layer", "original_module", "modules_to_save", "ranknum", "trainable_tokens_delta"];

/// The checkpoint's name for a module.
pub(super) fn canonical(module: &str) -> Option<String> {
    let parts: Vec<&str> = module.split('.').collect();
    let start = parts.iter().rposition(|part| ["encoder", "decoder", "proj_out"].contains(part))?;
    let mut name = names::canonical(&(parts[start..].join(".") + "."));
    name.pop();
    Some(name)
}
