//! `--model-card`: a `README.md` that makes the output folder a model for the Hugging Face Hub.

use std::fmt::Write;
use std::path::Path;

use gray_matter::Matter;
use gray_matter::engine::YAML;
use serde_json::{Value, json};
use wgc_codecs::huggingface::{read_json, read_text};
use wgc_driver::output;

use super::arguments::ModelArguments;
use super::model::{CARD, OpenedModel};
use super::plugins::distinct;
use super::summary::Summary;
use super::usage::{Place, Usage};
use super::{figures, verdict};
use crate::evaluate::{Accuracy, Run};
use crate::{Compiled, Error, Job, Result};

/// Refuses to replace a card that somebody else wrote, or has edited.
pub(super) fn check_replaceable(folder: &Path) -> Result<()> {
    let path = folder.join(CARD);
    if path.symlink_metadata().is_err() || output::is_unchanged(folder, CARD) {
        return Ok(());
    }
    Err(Error::Refused(format!(
        "{}: wgc did not write this, or it has been edited, so wgc will not replace it. Move it, or leave --model-card out",
        path.display()
    )))
}

pub(super) fn write(
    model: &OpenedModel,
    jobs: &[Job],
    compiled: &[Compiled],
    verified: Option<&verdict::Report>,
) -> String {
    let (origin, targets) = (Origin::of(model), || jobs.iter().map(|job| job.target));
    let tags = ["whisper", "audio", "automatic-speech-recognition"]
        .into_iter()
        .chain(targets().flat_map(|target| [target.format(), target.consumer()]));
    let is_quantized = compiled.iter().any(|each| each.plan.recipe.mode.is_some());
    // JSON is YAML too, and keeps any text a string.
    let front = [
        ("pipeline_tag", json!("automatic-speech-recognition")),
        ("library_name", json!(targets().find_map(|target| target.hub_library()))),
        ("tags", json!(distinct(tags))),
        ("language", json!(compiled[0].request.model.prompt().language)),
        ("base_model", json!(origin.base)),
        ("base_model_relation", json!((is_quantized && model.identity.repository.is_some()).then_some("quantized"))),
        ("license", json!(origin.licence)),
    ];
    let mut text = String::from("---\n");
    text.extend(front.iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| format!("{key}: {value}\n")));
    _ = write!(
        text,
        "---\n\n# {}\n\nA Whisper model, compiled by wgc {}",
        plain(&model.identity.name),
        wgc_driver::VERSION
    );
    if let Some(base) = &origin.base {
        let relation = if model.identity.repository.is_some() { " from" } else { ", and based on" };
        _ = write!(text, "{relation} [{}](https://huggingface.co/{base})", plain(base));
    }
    text.extend(origin.licence.map(|licence| format!(". Its licence is {}", plain(&licence))));
    text += ".\n";

    // The reader's folder is not this one, and they have the model only if it is on the Hub.
    let mut source = ModelArguments::of(model.identity.repository.as_deref().unwrap_or("MODEL").into());
    source.name = Some(model.identity.name.clone());
    let place = Place { folder: Path::new("path/to/this/folder"), model: &source, all: compiled };
    for (index, compiled) in compiled.iter().enumerate() {
        _ = write!(text, "\n## {}\n\n", plain(&Summary::of(compiled).to_string()));
        text.extend(
            Usage::of(compiled, &place)
                .text
                .split(['\n', '\r'])
                .map(|line| format!("    {line}").trim_end().to_owned() + "\n"),
        );
        let Some(report) = verified else { continue };
        let verification = &report.targets[index].verification;
        text += &match verification.accuracy.as_ref().filter(|_| report.audio.path.is_some()) {
            Some(accuracy) => measured(accuracy, verification.run.as_ref(), report.audio.against.is_some()),
            None => "\nIt passed `wgc verify`, but its accuracy on real speech was not measured.\n".into(),
        };
    }
    text
}

fn measured(accuracy: &Accuracy, run: Option<&Run>, is_against_another: bool) -> String {
    let Accuracy { clips, seconds, words, .. } = accuracy;
    let reference = if is_against_another { "another checkpoint" } else { "the f32 model" };
    let figures: String =
        figures::lines(accuracy).iter().map(|(label, line)| format!("| {label} | {line} |\n")).collect();
    let real = run.and_then(|run| {
        Some(format!("\nIn {} itself: {}.\n", plain(&figures::runtime(run)), figures::run_words(run)?))
    });
    format!(
        "\nMeasured by `wgc verify` against {reference}, in wgc's interpreter and on no device. The speech has {clips} clips, \
         {seconds:.0} s and {words} words, and wgc did not calibrate on it. Any brackets hold a 95% interval.\n\n\
         | Figure | Value |\n|---|---|\n{figures}{}",
        real.unwrap_or_default()
    )
}

/// Text that Markdown shows as it is.
fn plain(text: &str) -> String {
    let escaped = |letter: char| ["\\`*_[]<>&|#~$!".contains(letter).then_some('\\'), Some(letter)];
    text.chars().filter(|letter| !letter.is_control()).flat_map(escaped).flatten().collect()
}

/// Where a model comes from, as far as its files say.
struct Origin {
    /// An id on the Hub.
    base: Option<String>,
    licence: Option<String>,
}

impl Origin {
    fn of(model: &OpenedModel) -> Self {
        let card = read_text(&model.card).unwrap_or_default();
        let front = Matter::<YAML>::new().parse::<Value>(&card).ok().and_then(|parsed| parsed.data).unwrap_or_default();
        // Of a list, the first.
        let stated = |key: &str| front[key].as_str().or(front[key][0].as_str()).map(String::from);
        // Training records the model that it started from, by its id or by a path, which may look like one.
        let config =
            model.checkpoint.provenance().side_file("config.json").and_then(|path| read_json::<Value>(path).ok());
        let started_from = config.and_then(|config| Some(config["_name_or_path"].as_str()?.to_owned()));
        let started_from =
            started_from.filter(|name| name.starts_with("openai/") || name.starts_with("distil-whisper/"));
        let under_adapter = model.identity.adapter.as_ref().and_then(|adapter| adapter.base.clone());
        let named =
            [stated("base_model"), under_adapter, started_from].into_iter().flatten().find(|name| is_on_the_hub(name));
        Self { base: model.identity.repository.clone().or(named), licence: stated("license") }
    }
}

fn is_on_the_hub(name: &str) -> bool {
    let is_part = |part: &str| {
        part.starts_with(char::is_alphanumeric) && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    name.split_once('/').is_some_and(|(owner, model)| is_part(owner) && is_part(model)) && !Path::new(name).exists()
}
