//! `wgc verify`

use super::arguments::VerifyArguments;
use super::console::Console;
use super::failure::{Failure, Outcome};
use super::plugins::Plugins;
use super::speech::SpeechInputs;
use super::verdict::Report;
use super::{build, jobs, model, page};

pub(super) fn run(arguments: &VerifyArguments, plugins: &Plugins) -> Outcome {
    let console = &mut Console::new(arguments.output.quiet);
    jobs::require_target(&arguments.targets, plugins)?;
    let mut jobs = jobs::select(&arguments.targets, plugins)?;
    if let Some(folder) = arguments.out_dir.as_ref().filter(|folder| !folder.is_dir()) {
        return Err(Failure::Input(format!(
            "{}: no such folder. Give --out-dir the one that compile wrote",
            folder.display()
        )));
    }
    let model = model::open(&arguments.model, plugins, console)?;
    model.name_outputs(&mut jobs);
    if model.checkpoint.provenance().is_quantized && arguments.speech.against.is_none() {
        console.warn(
            "this quantized model is also the reference, so the verdict says nothing of what quantizing lost. \
             To measure that, add --against with the original",
        );
    }
    let mut inputs = SpeechInputs::open(&arguments.speech, plugins, console)?;
    inputs.options.folder.clone_from(&arguments.out_dir);
    arguments.report.iter().try_for_each(|path| page::check_path(path, inputs.holds(&model, path)))?;
    inputs.check_before_calibrating(&arguments.targets, &model, &jobs)?;
    build::fit(&arguments.targets, &model.checkpoint, &mut jobs, console)?;
    build::calibrate(&arguments.targets, &model.checkpoint, &mut jobs, console)?;
    let compiled = build::compile(&model.checkpoint, &jobs, arguments.output.dump_ir.as_deref(), console, |_, _| {})?;

    let report = Report::measure(&model.identity, &compiled, &inputs, console)?;
    console.report(arguments.output.json, &report)?;
    arguments.report.iter().try_for_each(|path| page::save(&page::of_verification(&report), path))?;
    match (report.passed, console.quiet) {
        (true, _) => Ok(()),
        (_, true) => Err(Failure::Input(report.verdict)),
        _ => Err(Failure::Reported),
    }
}
