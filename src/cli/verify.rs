//! `wgc verify`

use std::path::Path;

use wgc_driver::Build;
use wgc_driver::output::{self, Comparison};

use super::arguments::VerifyArguments;
use super::console::Console;
use super::failure::{Failure, Outcome};
use super::jobs::{self, Job};
use super::listening::Inputs;
use super::model::{self, OpenedModel};
use super::plugins::Plugins;
use super::verdict::{Checked, Report};
use super::{calibration, page};

pub(super) fn run(arguments: &VerifyArguments, plugins: &Plugins) -> Outcome {
    let console = &mut Console::new(arguments.output.quiet);
    let mut jobs = jobs::select(&arguments.targets, plugins, console)?;
    let model = model::open(&arguments.model, plugins, console)?;
    let inputs = Inputs::open(&arguments.speech, plugins, console)?;
    arguments.report.iter().try_for_each(|path| page::check_path(path, inputs.holds(&model, path)))?;
    calibration::run(&arguments.targets, &mut jobs, &model, console)?;
    inputs.warn_of_overlap(&jobs, console)?;
    let builds = jobs::build(&mut jobs, &model, arguments.output.dump_ir.as_deref(), console, |_, _| {})?;

    let (audio, verifications) = inputs.verify(&model, &builds, &arguments.speech.limits(), console)?;
    let mut checked = Vec::new();
    for ((job, build), verification) in jobs.iter().zip(&builds).zip(verifications) {
        let files = arguments.out_dir.as_ref().map(|folder| compare_files(job, build, &model, folder)).transpose()?;
        checked.push(Checked::new(job.summary(build), verification, files));
    }
    let report = Report::new(&model.identity, audio, checked, &console.warnings);
    console.report(arguments.output.json, &report)?;
    arguments.report.iter().try_for_each(|path| page::save(&page::of_verification(&report), path))?;
    match (report.passed, console.quiet) {
        (true, _) => Ok(()),
        (_, true) => Err(Failure::Input(report.verdict)),
        _ => Err(Failure::Reported),
    }
}

/// `--language` may describe only the speech, so files that were compiled without it are as good.
fn compare_files(job: &Job, build: &Build, model: &OpenedModel, folder: &Path) -> Outcome<Comparison> {
    let (comparison, mut unforced) = (output::compare(&build.files, folder)?, job.settings.clone());
    if comparison.differing.is_empty() || unforced.language.take().is_none() {
        return Ok(comparison);
    }
    let second = output::compare(crate::compile(&model.checkpoint, job.target, &unforced)?.files(), folder)?;
    Ok(if second.differing.is_empty() { second } else { comparison })
}
