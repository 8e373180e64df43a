//! From jobs to compiles: `--calibrate`, the passes, and `--dump-ir`.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use super::console::Console;
use super::meter::Meter;
use crate::evaluate::{self, Speech};
use crate::{Checkpoint, Compiled, Error, Job, PassStep, Planned, Result};

/// Calibrates each job that quantizes, if there is audio for that.
pub(super) fn calibrate(
    audio: Option<&Path>,
    model: &Checkpoint,
    jobs: &mut [Job],
    console: &mut Console,
) -> Result<()> {
    let Some(audio) = audio else { return Ok(()) };
    let speech = Speech::find_sound(audio).map_err(|error| Error::Speech(error.into()))?;
    speech.notes().iter().for_each(|note| console.note(note));
    speech.warnings().iter().for_each(|warning| console.warn(warning));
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
