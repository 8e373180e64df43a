//! `--calibrate`

use std::fmt;
use std::sync::Arc;

use serde::Serialize;
use wgc_evaluate::{Calibrator, Corpus};
use wgc_speech::Speech;

use super::arguments::TargetArguments;
use super::console::Console;
use super::interrupt;
use super::jobs::Job;
use super::meter::Meter;
use super::model::OpenedModel;
use crate::{Error, Result};

/// The speech that a job was calibrated on, as JSON reports it.
#[derive(Clone, Serialize)]
pub(super) struct Calibrated {
    clips: usize,
    seconds: f64,
    digest: String,
    #[serde(skip)]
    pub corpus: Arc<Corpus>,
}

impl fmt::Display for Calibrated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "calibrated on {:.0} s", self.seconds)
    }
}

/// Calibrates each job that quantizes, if that was asked for.
pub(super) fn run(
    arguments: &TargetArguments,
    jobs: &mut [Job],
    model: &OpenedModel,
    console: &mut Console,
) -> Result<()> {
    let Some(audio) = &arguments.calibrate else { return Ok(()) };
    let speech = Speech::find_sound(audio).map_err(|error| Error::Speech(error.into()))?;
    let mut jobs: Vec<_> = jobs.iter_mut().filter(|job| job.settings.quantization.is_some()).collect();
    if jobs.is_empty() {
        return Ok(());
    }
    jobs.iter_mut().for_each(|job| job.settings.name.clone_from(&model.identity.name));
    let calibrator = Calibrator::new(&model.checkpoint, jobs.iter().map(|job| (job.target, &job.settings)))?;
    interrupt::watch();
    let corpus = Corpus::new(&speech, calibrator.model())?;
    speech.warnings().iter().chain(&corpus.warnings).for_each(|warning| console.warn(warning));

    let meter = Meter::new(calibrator.steps(&corpus), console.quiet);
    meter.start("calibrating");
    let found = calibrator.run(&corpus, &|| meter.step())?;
    drop(meter);
    let heard = Calibrated {
        clips: corpus.clips(),
        seconds: corpus.seconds(),
        digest: corpus.digest().into(),
        corpus: Arc::new(corpus),
    };
    for (job, (calibration, warnings)) in jobs.iter_mut().zip(found) {
        warnings.iter().for_each(|warning| console.warn(warning));
        (job.settings.calibration, job.calibrated) = (Some(calibration), Some(heard.clone()));
    }
    Ok(())
}
