//! How to use a compile's files, after the command for any file that they need and lack.

use std::path::Path;

use serde::Serialize;

use super::arguments::ModelArguments;
use crate::Compiled;
use crate::program::{Program, ScriptLanguage};

#[derive(Serialize)]
pub(super) struct Usage {
    #[serde(rename = "usage")]
    pub text: String,
    /// The part of that text which is code.
    program: Option<Source>,
}

#[derive(Serialize)]
struct Source {
    language: &'static str,
    source: String,
}

/// Where the files of one run lie, and how their reader can name the model.
pub(super) struct Place<'a> {
    pub folder: &'a Path,
    pub model: &'a ModelArguments,
    pub all: &'a [Compiled],
}

impl Usage {
    pub fn of(compiled: &Compiled, place: &Place) -> Self {
        let (text, first) = (compiled.usage(place.folder), companion_command(compiled, place));
        let program = compiled.plan.program.as_ref().map(|program| Source {
            language: match program {
                Program::Script(script) if script.language == ScriptLanguage::Python => "python",
                Program::Script(_) => "javascript",
                _ => "shell",
            },
            source: first
                .iter()
                .map(|(_, command)| format!("{command}\n"))
                .chain([program.source(place.folder)])
                .collect(),
        });
        let first = first.map(|(file, command)| format!("It needs {file} beside it, so first run:\n  {command}\n"));
        Self { text: first.unwrap_or_default() + &text, program }
    }
}

/// The file that is lacking, and the command that puts it in the folder.
fn companion_command<'c>(compiled: &'c Compiled, Place { folder, model, all }: &Place) -> Option<(&'c str, String)> {
    let (companion, request) = (compiled.plan.companion.as_ref()?, &compiled.request);
    if all.iter().any(|other| other.files().get(&companion.file).is_some()) || folder.join(&companion.file).is_file() {
        return None;
    }
    // A leading `./` keeps a name from being taken for an option.
    let word = |path: &Path| {
        let dot = if path.to_string_lossy().starts_with('-') { "./" } else { "" };
        format!("{dot}{}", path.display())
    };
    let is_input = model.typed().ends_with(&companion.file) && request.settings.audio_ctx.is_none();
    let mut words = vec![if is_input { "cp" } else { "wgc" }.to_owned()];
    if is_input {
        words.extend([word(&model.typed()), word(folder)]);
    } else {
        words.extend(["compile".into(), word(&model.typed()), "-o".into(), companion.target.format().into()]);
        let options = [
            ("name", model.name.clone()),
            ("revision", model.revision.clone()),
            ("subfolder", model.subfolder.clone()),
            ("base", model.base.as_deref().map(word)),
            ("audio-ctx", request.settings.audio_ctx.map(|positions| positions.to_string())),
            ("out-dir", Some(word(folder))),
        ];
        for (name, value) in options.into_iter().filter_map(|(name, value)| Some((name, value?))) {
            words.extend(if value.starts_with('-') {
                vec![format!("--{name}={value}")]
            } else {
                vec![format!("--{name}"), value]
            });
        }
    }
    Some((&companion.file, shlex::try_join(words.iter().map(String::as_str)).ok()?))
}
