//! From jobs to compiles: `--max-size`, `--calibrate`, the passes, and `--dump-ir`.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use super::arguments::TargetArguments;
use super::console::Console;
use super::meter::Meter;
use crate::evaluate::{self, Speech};
use crate::{Checkpoint, Compiled, Error, Job, PassStep, Planned, Result};

/// Past this estimated KL divergence, a model makes clearly more word errors than its original.
const HIGH_KL: f64 = 0.1;

fn calibration_speech(arguments: &TargetArguments, console: &mut Console) -> Result<Option<Speech>> {
    let Some(audio) = &arguments.calibrate else { return Ok(None) };
    let speech = Speech::find_sound(audio).map_err(|error| Error::Speech(error.into()))?;
    speech.notes().iter().for_each(|note| console.note(note));
    speech.warnings().iter().for_each(|warning| console.warn(warning));
    Ok(Some(speech))
}

/// Chooses each job's mode and schemes, if there is a size to fit.
pub(super) fn fit(
    arguments: &TargetArguments,
    model: &Checkpoint,
    jobs: &mut [Job],
    console: &mut Console,
) -> Result<()> {
    let Some(max_size) = arguments.max_size else { return Ok(()) };
    let speech = calibration_speech(arguments, console)?;
    for job in jobs {
        evaluate::fit(model, job, max_size, speech.as_ref(), &Meter::new(console.quiet))?;
        if job.settings.size_fit.as_ref().and_then(|fit| fit.estimated_kl()).is_some_and(|kl| kl > HIGH_KL) {
            let (name, calibrate) = (&job.settings.name, if speech.is_some() { "" } else { "Add --calibrate. " });
            console.warn(&format!(
                "{name} loses much accuracy at {max_size}. {calibrate}`wgc compare` tells whether a smaller model does better"
            ));
        }
    }
    Ok(())
}

/// Calibrates each job that quantizes, if there is audio for that.
pub(super) fn calibrate(
    arguments: &TargetArguments,
    model: &Checkpoint,
    jobs: &mut [Job],
    console: &mut Console,
) -> Result<()> {
    let Some(speech) = calibration_speech(arguments, console)? else { return Ok(()) };
    evaluate::calibrate(model, jobs, &speech, &Meter::new(console.quiet))?;
    let found = jobs.iter().filter_map(|job| job.settings.calibration.as_ref());
    found.flat_map(|calibration| &calibration.warnings).for_each(|warning| console.warn(warning));
    Ok(())
}

/// Compiles jobs whose files are to lie together. Each step is shown to `observe`, with the job's index.
pub(super) fn compile(
    model: &Checkpoint,
    jobs: &[Job],
    dump: Option<&Path>,
    console: &mut Console,
    mut observe: impl FnMut(usize, &PassStep),
) -> Result<Vec<Compiled>> {
    let build = |(index, planned): (usize, Planned)| {
        planned.plan.warnings.iter().for_each(|warning| console.warn(warning));
        let (target, mut counts) = (format!("{}.{}", planned.request.format, planned.request.consumer), HashMap::new());
        planned.build(&mut |step| {
            observe(index, step);
            let Some(folder) = dump else { return Ok(()) };
            let count = counts.entry(step.module.name().to_owned()).and_modify(|count| *count += 1).or_insert(0);
            let path = folder.join(format!("{target}.{}.{count:02}-{}.ir", step.module.name(), step.pass));
            fs::create_dir_all(folder)
                .and_then(|()| fs::write(&path, step.module.to_string()))
                .map_err(Error::write(&path))
        })
    };
    crate::plan_all(model, jobs)?.into_iter().enumerate().map(build).collect()
}
