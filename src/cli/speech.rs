//! The speech and the reference that `verify`, `compare` and `compile --verify` measure with.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use serde::Serialize;
use wgc_driver::output;

use super::arguments::{ModelArguments, SpeechArguments, TargetArguments};
use super::console::Console;
use super::failure::Outcome;
use super::model::{self, OpenedModel};
use super::plugins::Plugins;
use crate::evaluate::{self, Speech, VerifyOptions};
use crate::{Error, Job};

/// What was transcribed, and by which reference.
#[derive(Serialize)]
pub(super) struct Audio {
    /// `None` for the built-in clip.
    pub path: Option<String>,
    pub clips: usize,
    pub seconds: f64,
    pub against: Option<String>,
}

pub(super) struct SpeechInputs {
    pub speech: Speech,
    pub options: VerifyOptions,
    path: Option<String>,
    against: Option<String>,
}

impl SpeechInputs {
    pub fn open(arguments: &SpeechArguments, plugins: &Plugins, console: &mut Console) -> Outcome<Self> {
        let speech = arguments.audio.as_deref().map_or(Ok(Speech::built_in()), Speech::find);
        let speech = speech.map_err(|error| Error::Speech(error.into()))?;
        speech.notes().iter().for_each(|note| console.note(note));
        speech.warnings().iter().for_each(|warning| console.warn(warning));
        let speech = speech.sample(arguments.clips.map_or(usize::MAX, |count| count as usize));
        let path: Option<String> = arguments.audio.as_ref().map(|path| path.to_string_lossy().into());
        if let Some(path) = path.as_ref().filter(|_| speech.clips().iter().all(|clip| clip.text().is_none())) {
            console.note(&format!(
                "no texts were found for {path}, so there is no word error rate. \
                 The words that change from the plain model's transcripts count in its place"
            ));
        }
        let other = arguments.against.clone().map(|typed| model::open(&ModelArguments::of(typed), plugins, console));
        let (against, other) = other.transpose()?.map(|other| (other.identity.model, other.checkpoint)).unzip();
        let mut options = VerifyOptions::default();
        (options.against, options.max_kl, options.max_wer_increase) =
            (other, arguments.max_kl, arguments.max_wer_increase);
        (options.run, options.run_timeout) =
            (arguments.run, arguments.run_timeout.map(|seconds| Duration::from_secs(seconds.into())));
        Ok(Self { speech, options, path, against })
    }

    /// Verifying finds a missing runtime at once, but it comes after fitting and calibrating, which are long too.
    pub fn check_before_calibrating(&self, targets: &TargetArguments, model: &OpenedModel, jobs: &[Job]) -> Outcome {
        if self.options.run && (targets.calibrate.is_some() || targets.max_size.is_some()) {
            for planned in crate::plan_all(&model.checkpoint, jobs)? {
                evaluate::check_runtime(&planned.plan, &())?;
            }
        }
        Ok(())
    }

    /// Whether `path` is one of these inputs, or of the model's files.
    pub fn holds(&self, model: &OpenedModel, path: &Path) -> bool {
        let mut clips = self.speech.clips().iter().filter_map(|clip| clip.path());
        let mut models = [&model.checkpoint].into_iter().chain(&self.options.against);
        path.exists() && clips.any(|clip| same_file::is_same_file(clip, path).unwrap_or(false))
            || models.any(|model| output::holds_input(path, model.provenance()))
    }

    pub fn describe(&self, clips: usize, seconds: f64) -> Audio {
        Audio { path: self.path.clone(), clips, seconds, against: self.against.clone() }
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
