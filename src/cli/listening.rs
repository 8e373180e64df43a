//! Holds builds against the reference on the user's speech, for `verify`, `compare` and `compile --verify`.

use std::fmt;
use std::path::Path;

use serde::Serialize;
use wgc_driver::{Build, output};
use wgc_evaluate::{EvalConfig, Limits, Reference, Verification};
use wgc_speech::Speech;

use super::arguments::{ModelArguments, SpeechArguments};
use super::console::Console;
use super::failure::{Failure, Outcome};
use super::interrupt;
use super::jobs::Job;
use super::meter::Meter;
use super::model::{self, OpenedModel};
use super::plugins::Plugins;
use crate::Error;
use crate::whisper::Prompt;

/// What was heard, and by which reference.
#[derive(Serialize)]
pub(super) struct Audio {
    /// `None` for the built-in clip.
    path: Option<String>,
    pub clips: usize,
    seconds: f64,
    /// Always false: all of each clip is heard.
    cut: bool,
    against: Option<String>,
}

/// The speech, and any model that `--against` names.
pub(super) struct Inputs {
    speech: Speech,
    path: Option<String>,
    other: Option<OpenedModel>,
}

impl Inputs {
    pub fn open(arguments: &SpeechArguments, plugins: &Plugins, console: &mut Console) -> Outcome<Self> {
        let speech = arguments.audio.as_deref().map_or(Ok(Speech::built_in()), Speech::find);
        let speech = speech.map_err(|error| Error::Speech(error.into()))?;
        speech.warnings().iter().for_each(|warning| console.warn(warning));
        let other = arguments.against.clone().map(|typed| model::open(&ModelArguments::of(typed), plugins, console));
        Ok(Self {
            speech: speech.sample(arguments.clips.map_or(usize::MAX, |count| count as usize)),
            path: arguments.audio.as_ref().map(|path| path.to_string_lossy().into()),
            other: other.transpose()?,
        })
    }

    /// Whether `path` is one of these inputs, or of the model's files.
    pub fn holds(&self, model: &OpenedModel, path: &Path) -> bool {
        let mut clips = self.speech.clips().iter().filter_map(|clip| clip.path());
        path.exists() && clips.any(|clip| same_file::is_same_file(clip, path).unwrap_or(false))
            || [model]
                .into_iter()
                .chain(&self.other)
                .any(|model| output::holds_input(path, model.checkpoint.provenance()))
    }

    /// Figures from the speech that chose the codes are better than any other speech would give.
    pub fn warn_of_overlap(&self, jobs: &[Job], console: &mut Console) -> Outcome {
        let Some(calibrated) = jobs.iter().find_map(|job| job.calibrated.as_ref()) else { return Ok(()) };
        let (shared, all) = (calibrated.corpus.overlap(self.speech.clips())?, self.speech.clips().len());
        if shared > 0 {
            console.warn(&format!(
                "the model was calibrated on {shared} of the {all} clips that it is measured on, so the figures flatter it. \
                 Give --audio other clips than --calibrate"
            ));
        }
        Ok(())
    }

    /// The builds are all of `model`, with one prompt and one window.
    pub fn verify(
        &self,
        model: &OpenedModel,
        builds: &[Build],
        limits: &Limits,
        console: &mut Console,
    ) -> Outcome<(Audio, Vec<Verification>)> {
        let plain = &self.other.as_ref().unwrap_or(model).checkpoint;
        let prompt = builds[0].checkpoint.prompt();
        // A format that cannot hold a prompt has lost that of its original.
        let inherits = *prompt == Prompt::default() && *model.checkpoint.prompt() == Prompt::default();
        let plain = plain.with_prompt(if inherits { plain.prompt() } else { prompt }.clone());
        let mut config =
            EvalConfig::new(plain.map_err(|error| Failure::Input(format!("--against: {error}")))?, self.speech.clips());
        config.is_other_model = self.other.is_some();
        for build in builds {
            config.admit(build)?;
        }

        interrupt::watch();
        let meter = Meter::new((config.windows()? + 1) * (builds.len() + 1) - 1, console.quiet);
        meter.start("reference");
        let reference = Reference::new(config, &|| meter.step())?;
        let verify = |build: &Build| {
            let recipe = &build.plan.recipe;
            meter.start(&recipe.quantization.clone().unwrap_or(recipe.precision.to_string()));
            reference.verify(build, limits, &|| meter.step())
        };
        let verifications = builds.iter().map(verify).collect::<Result<Vec<_>, _>>()?;
        drop(meter);
        let later = verifications.iter().flat_map(|verification| &verification.warnings);
        reference.warnings.iter().chain(later).for_each(|warning| console.warn(warning));

        let against = self.other.as_ref().map(|other| other.identity.model.clone());
        let (clips, seconds) = (self.speech.clips().len(), reference.seconds());
        Ok((Audio { path: self.path.clone(), clips, seconds, cut: false, against }, verifications))
    }
}

impl fmt::Display for Audio {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.1} s of {}", self.seconds, self.path.as_deref().unwrap_or("the built-in speech"))?;
        if self.clips > 1 {
            write!(f, " in {} clips", self.clips)?;
        }
        self.against.iter().try_for_each(|other| write!(f, ", against {other}"))
    }
}
