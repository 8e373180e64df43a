//! Measures each matrix on speech: to choose its codes by what it multiplies, and to estimate what a scheme would cost.

mod corpus;
pub(crate) mod costs;
mod gradients;
mod layer;
mod outliers;
mod sweep;
mod texts;
mod tuning;

use std::sync::Arc;

use wgc_driver::{Calibration, Job, Planned, Progress, Result, Settings, fingerprint};
use wgc_speech::Speech;
use wgc_whisper::Checkpoint;

use corpus::Corpus;
use sweep::Sweep;
use tuning::Tunings;

/// Chooses the quantized weights of each job that has a mode, by running the model on some speech.
///
/// The result goes into that job's [`Settings::calibration`]. Jobs that can share one pass over the speech do.
pub fn calibrate(checkpoint: &Checkpoint, jobs: &mut [Job], speech: &Speech, progress: &dyn Progress) -> Result<()> {
    let mut pending = Vec::new();
    for job in jobs.iter_mut().filter(|job| job.settings.quantization.is_some()) {
        job.settings.calibration = None;
        pending.push((Planned::new(checkpoint, job.target, &job.settings)?, &mut job.settings));
    }
    let inputs_of = |Planned { request, plan, .. }: &Planned| {
        let model = &request.model;
        (
            plan.recipe.fold_layer_norm,
            plan.recipe.half_rate,
            plan.recipe.contract.padding,
            *model.dimensions(),
            model.encoded_positions(),
            model.prompt().clone(),
        )
    };
    while let Some(shared) = pending.first().map(|(planned, _)| inputs_of(planned)) {
        let (plans, settings): (Vec<Planned>, Vec<&mut Settings>) =
            pending.extract_if(.., |(planned, _)| inputs_of(planned) == shared).unzip();
        let corpus = Corpus::new(speech, &plans[0].request.model)?;
        let (sweep, mut tunings) = (Sweep::new(&plans[0]), Tunings::new(&plans, blank(checkpoint, &corpus)?)?);
        progress.start((corpus.windows() * sweep.steps_per_window(&tunings)) as u64);
        progress.describe("calibrating");
        sweep.run(sweep.spectrograms(&corpus, |_| true)?, &mut tunings, progress)?;
        settings
            .into_iter()
            .zip(tunings.finish())
            .for_each(|(settings, found)| settings.calibration = Some(Arc::new(found)));
    }
    Ok(())
}

/// A calibration on this speech that has chosen nothing yet. Files have the same sizes with it as with the finished one.
pub(crate) fn before_running(planned: &Planned, speech: &Speech) -> Result<Calibration> {
    blank(&planned.request.source, &Corpus::new(speech, &planned.request.model)?)
}

fn blank(checkpoint: &Checkpoint, corpus: &Corpus) -> Result<Calibration> {
    let mut blank = corpus.describe()?;
    blank.model = fingerprint(checkpoint)?;
    Ok(blank)
}
