//! `--run`: writes a compile to a temporary folder, and transcribes the speech with the program that its usage prints.

mod invocation;
mod process;
mod score;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use wgc_driver::output::write_scratch;
use wgc_driver::{Compiled, Error, Plan, Progress, Result, Settings, compile};
use wgc_emitters::Files;

use crate::checks::runtime::{self as checks, RuntimeFault};
use crate::{Check, Reference, temp_file_error};
use invocation::Timing;
use process::TimeLimits;
pub(crate) use score::RunScore;

/// This many recordings are on the disk at a time, and their names fit any system's command line.
const BATCH: usize = 200;
/// A runtime hangs if it prints nothing for this long, and a second more for each million weights and each window.
const START_SECONDS: f64 = 90.0;

/// What the real runtime made of the speech. If it failed, only `consumer` and `version` are known.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Run {
    /// The target's consumer.
    pub consumer: String,
    /// Its version, if it tells one.
    pub version: Option<String>,
    /// How long it took to load the model.
    pub load_seconds: Option<f64>,
    /// How long it then took to transcribe all the speech.
    pub seconds: Option<f64>,
    /// Its word error rate against the given texts, if there are any.
    pub wer: Option<f64>,
    /// Its word errors against the reference's transcripts, in percent.
    pub changed_words: Option<f64>,
    /// In how many windows it loops, stops early or writes nothing, where the reference does not.
    pub derailed: Option<usize>,
    /// What it wrote for the first clip.
    pub transcript: Option<String>,
}

/// Fails, and says how to install it, unless the runtime of this plan starts. Gives its version, if it tells one.
pub fn check_runtime(plan: &Plan, progress: &dyn Progress) -> Result<Option<String>> {
    let name = &plan.recipe.contract.name;
    let program = plan.program.as_ref().ok_or_else(|| {
        Error::Refused(format!("--run has no program that transcribes with these files for {name}. Leave it out"))
    })?;
    invocation::version(program, name, progress)
}

/// A runtime that is known to start, and the compile that it is to run.
pub(crate) struct Runtime<'c> {
    compiled: &'c Compiled,
    version: Option<String>,
    /// The file that the program needs from another target.
    companion: Files,
}

impl<'c> Runtime<'c> {
    /// One for each compile. They may supply each other's companions.
    pub(crate) fn find_all(all: &'c [Compiled], progress: &dyn Progress) -> Result<Vec<Self>> {
        let mut found: Vec<Self> = Vec::new();
        for compiled in all {
            let is_same = |earlier: &&Self| earlier.compiled.request.label() == compiled.request.label();
            let version = match found.iter().find(is_same) {
                Some(earlier) => earlier.version.clone(),
                None => check_runtime(&compiled.plan, progress)?,
            };
            found.push(Self { compiled, version, companion: companion(compiled, all)? });
        }
        Ok(found)
    }

    /// Transcribes the reference's clips, and holds the result to the reference's own transcripts.
    pub(crate) fn check(&self, reference: &Reference, progress: &dyn Progress) -> Result<(Run, Vec<Check>)> {
        let name = &self.compiled.plan.recipe.contract.name;
        progress.describe(&format!("running {name}"));
        let mut run =
            Run { consumer: self.compiled.request.consumer.clone(), version: self.version.clone(), ..Run::default() };
        let (texts, timing) = match self.transcribe(reference, progress)? {
            Ok(transcribed) => transcribed,
            Err(fault) => return Ok((run, vec![checks::ran(name, Some(fault))])),
        };
        (run.load_seconds, run.seconds, run.transcript) = (timing.load, Some(timing.seconds), texts.first().cloned());
        let mut all = vec![checks::ran(name, None)];
        if let Some(score) = RunScore::new(reference, &texts) {
            (run.wer, run.changed_words) = (score.rates.map(|(_, own)| own), Some(score.changed_words));
            run.derailed = Some(score.derailments.len());
            all.extend(checks::transcripts(name, &score, reference.config.options.max_wer_increase));
        }
        Ok((run, all))
    }

    fn transcribe(
        &self,
        reference: &Reference,
        progress: &dyn Progress,
    ) -> Result<Result<(Vec<String>, Timing), RuntimeFault>> {
        let program = self.compiled.plan.program.as_ref().expect("its runtime was found");
        let scratch = tempfile::Builder::new().prefix("wgc-run-").tempdir().map_err(temp_file_error)?;
        let folder = &std::path::absolute(scratch.path()).map_err(temp_file_error)?;
        self.write_model(folder, reference.config.options.folder.as_deref())?;

        let (mut texts, mut total) = (Vec::new(), Timing::default());
        for batch in Vec::from_iter(0..reference.clips.len()).chunks(BATCH) {
            let save = |&clip: &usize| {
                let windows = reference.config.read_windows(clip)?;
                progress
                    .step(0)
                    .and_then(|()| invocation::save_parts(program, windows, &folder.join(format!("recording-{clip}"))))
            };
            let parts = batch.iter().map(save).collect::<Result<Vec<Vec<PathBuf>>>>()?;
            let recordings = parts.concat();
            let limits = self.time_limits(reference, batch);
            match invocation::transcribe(program, folder, &recordings, limits, progress)? {
                Ok((more, timing)) => {
                    let mut more = more.into_iter();
                    texts.extend(parts.iter().map(|own| Vec::from_iter(more.by_ref().take(own.len())).join(" ")));
                    total = Timing { load: total.load.or(timing.load), seconds: total.seconds + timing.seconds };
                }
                Err(fault) => return Ok(Err(fault)),
            }
            recordings.iter().try_for_each(fs::remove_file).map_err(temp_file_error)?;
        }
        Ok(Ok((texts, total)))
    }

    /// With `written`, the files come from there. They are copied, since a runtime may leave a cache beside them.
    fn write_model(&self, folder: &Path, written: Option<&Path>) -> Result<()> {
        let mut files = self.compiled.files().clone();
        files.extend(self.companion.clone());
        write_scratch(&files, folder)?;
        for (name, written) in files.iter().filter_map(|(name, _)| Some((name, written?.join(name)))) {
            let (copy, is_own) = (folder.join(name), self.compiled.files().get(name).is_some());
            if is_own || written.is_file() {
                fs::remove_file(&copy).map_err(Error::write(&copy))?;
            }
            if written.is_file() {
                fs::copy(&written, &copy).map_err(Error::write(&copy))?;
            }
        }
        Ok(())
    }

    fn time_limits(&self, reference: &Reference, clips: &[usize]) -> TimeLimits {
        let weights: usize = self.compiled.request.model.weights().map(|(_, weight)| weight.element_count()).sum();
        let allowance = |windows: usize| Duration::from_secs_f64(START_SECONDS + (weights * windows) as f64 / 1e6);
        let windows = || clips.iter().map(|&clip| reference.clips[clip].windows.len());
        let silence = reference.config.options.run_timeout.unwrap_or(allowance(windows().max().unwrap_or(1)));
        TimeLimits { silence, total: silence.saturating_mul(1 + clips.len() as u32) }
    }
}

/// Another compile's file, if one has that name, and otherwise that of the companion's target with its defaults.
fn companion(compiled: &Compiled, all: &[Compiled]) -> Result<Files> {
    let (mut files, request) = (Files::default(), &compiled.request);
    let Some(companion) = &compiled.plan.companion else { return Ok(files) };
    let contents = match all.iter().find_map(|other| other.files().get(&companion.file)) {
        Some(contents) => Some(contents.clone()),
        None => {
            let mut settings = Settings::new(&request.settings.name);
            settings.audio_ctx = request.settings.audio_ctx;
            let own = compile(&request.source, &*companion.target, &settings)?;
            own.files().iter().find_map(|(name, _)| own.files().get(name).cloned())
        }
    };
    files.add(&companion.file, contents.unwrap_or_default());
    Ok(files)
}
