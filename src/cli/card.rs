//! `--model-card`: a `README.md` that makes the output folder a model for the Hugging Face Hub.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use wgc_codecs::huggingface::{read_json, read_text};
use wgc_driver::{Build, Planned};
use wgc_evaluate::Accuracy;

use super::figures;
use super::jobs::Job;
use super::model::OpenedModel;
use super::plugins::distinct;
use crate::{Error, Result};

pub(super) const NAME: &str = "README.md";
/// Starts the last line, which has a digest of the others.
const SEAL: &str = "<!-- wgc replaces this file only while it is unedited: ";

fn sealed(text: &str) -> String {
    let digest = hex::encode(&Sha256::digest(text)[..8]);
    format!("{text}{SEAL}{digest} -->\n")
}

/// Whether the folder has a card as wgc wrote it. Git may have changed its line ends.
pub(super) fn is_unedited(folder: &Path) -> bool {
    let old = read_text(&folder.join(NAME)).unwrap_or_default().replace("\r\n", "\n");
    old.rsplit_once(SEAL).is_some_and(|(text, _)| sealed(text) == old)
}

/// Refuses to replace a card that somebody else wrote, or has edited.
pub(super) fn check_replaceable(folder: &Path) -> Result<()> {
    let path = folder.join(NAME);
    if fs::symlink_metadata(&path).is_err() || is_unedited(folder) {
        return Ok(());
    }
    Err(Error::Refused(format!(
        "{}: wgc did not write this, or it has been edited, so wgc will not replace it. Move it, or leave --model-card out",
        path.display()
    )))
}

/// `accuracies` has one for each job, or none.
pub(super) fn write(
    model: &OpenedModel,
    jobs: &[Job],
    builds: &[Build],
    accuracies: &[Option<Accuracy>],
    is_against_another: bool,
) -> Result<String> {
    let (origin, targets) = (Origin::of(model), || jobs.iter().map(|job| job.target));
    let tags = ["whisper", "audio", "automatic-speech-recognition"]
        .into_iter()
        .chain(targets().flat_map(|target| [target.format(), target.consumer()]));
    let is_quantized = builds.iter().any(|build| build.plan.recipe.quantization.is_some());
    // JSON is YAML too, and keeps any text a string.
    let front = [
        ("pipeline_tag", json!("automatic-speech-recognition")),
        ("library_name", json!(targets().find_map(|target| target.hub_library()))),
        ("tags", json!(distinct(tags))),
        ("language", json!(builds[0].checkpoint.prompt().language)),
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
    let reference = if is_against_another { "another checkpoint" } else { "the f32 model" };

    for (index, (job, build)) in jobs.iter().zip(builds).enumerate() {
        // The reader's folder is not this one.
        let mut settings = job.settings.clone();
        settings.folder = "path/to/this/folder".into();
        let usage = Planned::new(&model.checkpoint, job.target, &settings)?.plan.usage;
        _ = write!(text, "\n## {}\n\n", plain(&job.summary(build).to_string()));
        text.extend(usage.split(['\n', '\r']).map(|line| format!("    {line}\n")));
        text.extend(accuracies.get(index).and_then(Option::as_ref).map(|accuracy| measured(accuracy, reference)));
    }
    Ok(sealed(&(text + "\n")))
}

fn measured(accuracy: &Accuracy, reference: &str) -> String {
    let Accuracy { clips, seconds, changed_words, .. } = accuracy;
    let mut text = format!(
        "\nMeasured by `wgc verify` against {reference}, on {clips} clips ({seconds:.0} s), in wgc's interpreter and on no device:\n\n\
         - KL divergence of the next token: {}\n- Changed words: {changed_words:.1}%\n",
        figures::kl(accuracy.kl)
    );
    let errors = accuracy.wer.zip(accuracy.reference_wer);
    text.extend(errors.map(|(wer, reference)| format!("- Word error rate: {wer:.1}%, against {reference:.1}%\n")));
    text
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
        let front = || card.lines().skip(1).take_while(|line| card.starts_with("---") && *line != "---");
        let stated = |key: &str| {
            let mut rest = front().skip_while(|line| line.split_once(':').is_none_or(|(found, _)| found != key));
            let beside = rest.next()?.split_once(':')?.1.trim();
            // Of a list, the first.
            let value = if beside.is_empty() { rest.next()?.trim().strip_prefix("- ")? } else { beside };
            let value = value.split(',').next()?.trim_matches(['"', '\'', '[', ']', ' ']);
            (!value.is_empty()).then(|| value.to_owned())
        };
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
