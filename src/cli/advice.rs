//! What to type instead, when `-o`, `--for` or `--quantize` gets a word that it does not know.

use super::plugins::{Plugins, distinct};
use crate::{Form, Target};

/// Jaro's similarity above which a word is taken for a slip of another.
const SIMILAR: f64 = 0.8;

pub(super) fn no_target(plugins: &Plugins) -> String {
    let formats = plugins.formats_with(|_| true);
    let width = formats.iter().map(|format| format.len()).max().unwrap_or(0);
    let line = |format: &&str| {
        let consumers = plugins.targets().filter(|target| target.format() == *format).map(Target::consumer);
        format!("\n  -o {format:width$}  --for {}", Vec::from_iter(consumers).join(", "))
    };
    let lines = String::from_iter(formats.iter().map(line));
    format!("say what to write: name the program that will run the model with --for, or a format with -o{lines}")
}

pub(super) fn unknown_format(word: &str, plugins: &Plugins) -> String {
    let formats = plugins.formats_with(|_| true);
    let advice = match (named_consumer(word, plugins), closest(word, &formats)) {
        _ if word.contains(std::path::is_separator) || word.starts_with('.') => None,
        (Some(consumer), _) => Some(format!("It takes a format, and a program goes with --for. Give --for {consumer}")),
        (_, format) => format.map(|format| format!("Did you mean -o {format}?")),
    };
    let advice = advice.unwrap_or_else(|| "To name the folder to write to, use --out-dir".into());
    format!("-o knows no {word}. {advice}\nThe formats are: {}", formats.join(", "))
}

pub(super) fn unknown_consumer(word: &str, plugins: &Plugins) -> String {
    let consumers = distinct(plugins.targets().map(Target::consumer));
    let advice = match (named_consumer(word, plugins), closest(word, &consumers)) {
        (Some(consumer), _) => format!(" It loads the files for {consumer}, so give --for {consumer}"),
        _ if plugins.formats_with(|_| true).contains(&word) => format!(" That is a format, so give -o {word}"),
        (_, consumer) => consumer.map_or(String::new(), |consumer| format!(" Did you mean --for {consumer}?")),
    };
    format!("--for knows no {word}.{advice}\nThe consumers are: {}", consumers.join(", "))
}

/// For a mode that none of the `chosen` targets has.
pub(super) fn unknown_mode(mode: &str, chosen: &[&dyn Target], plugins: &Plugins) -> String {
    let precision = match &*mode.to_lowercase() {
        "f16" | "fp16" | "float16" | "half" => Some("f16"),
        "f32" | "fp32" | "float32" => Some("f32"),
        "bf16" | "bfloat16" => Some("bf16"),
        _ => None,
    };
    let has_it = |target: &&dyn Target| target.quantizations().iter().any(|known| known.eq_ignore_ascii_case(mode));
    // Where a format's consumers differ, its name alone would seem to contradict the refusal.
    let is_chosen = |format: &str| chosen.iter().any(|given| given.format() == format);
    let owners = plugins.targets().filter(has_it);
    let owners = distinct(owners.map(|each| if is_chosen(each.format()) { each.consumer() } else { each.format() }));
    let cause = match precision {
        Some(precision) => format!("is a precision, and no mode: give --precision {precision}"),
        None if owners.is_empty() => "is no mode".into(),
        None => format!("fits none of the formats given: it is for {}", owners.join(", ")),
    };
    let fitting = distinct(chosen.iter().flat_map(|target| target.quantizations()).copied()).join(", ");
    let fitting = if fitting.is_empty() { "none" } else { &fitting };
    format!("--quantize {mode} {cause}. The modes that fit {} are: {fitting}", labels(chosen))
}

/// For a consumer that loads several formats. One of them may hold the whole model, and the others only speed it up.
pub(super) fn ambiguous_consumer(consumer: &str, formats: &[&str], plugins: &Plugins) -> String {
    let whole = plugins
        .formats_with(|target| target.consumer() == consumer && matches!(target.contract().form, Form::Weights { .. }));
    let hint =
        whole.first().map_or(String::new(), |format| format!(". If in doubt, take -o {format}, the whole model"));
    format!("--for {consumer} goes with several formats. Add -o {}{hint}", formats.join(" or -o "))
}

/// What messages call some targets.
pub(super) fn labels(targets: &[&dyn Target]) -> String {
    Vec::from_iter(targets.iter().map(|target| format!("{} for {}", target.format(), target.consumer()))).join(" and ")
}

fn named_consumer<'p>(word: &str, plugins: &'p Plugins) -> Option<&'p str> {
    let letters = |name: &str| name.to_lowercase().replace(['-', '_', '.'], "");
    let is_named = |target: &&dyn Target| {
        target.other_names().iter().chain([&target.consumer()]).any(|name| letters(name) == letters(word))
    };
    plugins.targets().find(is_named).map(Target::consumer)
}

fn closest<'k>(word: &str, known: &[&'k str]) -> Option<&'k str> {
    let scored = known.iter().map(|&name| (strsim::jaro(&word.to_lowercase(), name), name));
    scored.filter(|(score, _)| *score > SIMILAR).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}
