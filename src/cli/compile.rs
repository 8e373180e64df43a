//! `wgc compile`

use std::fmt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use wgc_driver::output;

use super::arguments::CompileArguments;
use super::console::{self, Console};
use super::failure::{Failure, Outcome};
use super::meter::Meter;
use super::model::{self, CARD, Identity};
use super::plugins::Plugins;
use super::speech::SpeechInputs;
use super::summary::Summary;
use super::usage::{Place, Usage};
use super::{build, card, interrupt, jobs, page, verdict};
use crate::Delivery;
use crate::evaluate::{Accuracy, Check, Run};

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    identity: &'a Identity,
    out_dir: String,
    /// With `--verify`.
    verdict: Option<&'a str>,
    /// With `--model-card`, its path.
    model_card: Option<String>,
    targets: Vec<Written<'a>>,
    warnings: &'a [String],
}

#[derive(Serialize)]
struct Written<'a> {
    #[serde(flatten)]
    summary: Summary,
    files: Vec<WrittenFile>,
    #[serde(flatten)]
    usage: Usage,
    accuracy: Option<&'a Accuracy>,
    checks: Option<&'a [Check]>,
    run: Option<&'a Run>,
}

#[derive(Serialize)]
struct WrittenFile {
    path: String,
    bytes: u64,
}

pub(super) fn run(arguments: &CompileArguments, plugins: &Plugins) -> Outcome {
    let console = &mut Console::new(arguments.output.quiet);
    jobs::require_target(&arguments.targets, plugins)?;
    let mut jobs = jobs::select(&arguments.targets, plugins)?;
    let model = model::open(&arguments.model, plugins, console)?;
    let folder = arguments.out_dir.clone().unwrap_or_else(|| PathBuf::from(jobs[0].target.format()));
    model.name_outputs(&mut jobs);
    jobs.iter_mut().for_each(|job| (job.settings.folder, job.settings.force) = (folder.clone(), arguments.force));
    let inputs = arguments.verify.then(|| SpeechInputs::open(&arguments.speech, plugins, console)).transpose()?;
    if arguments.model_card && !arguments.force {
        card::check_replaceable(&folder)?;
    }
    if let Some((path, inputs)) = arguments.report.as_ref().zip(inputs.as_ref()) {
        page::check_path(path, inputs.holds(&model, path))?;
    }
    inputs.iter().try_for_each(|inputs| inputs.check_before_calibrating(&arguments.targets, &model, &jobs))?;
    build::fit(&arguments.targets, &model.checkpoint, &mut jobs, console)?;
    if arguments.targets.calibrate.is_some() {
        // The files' names do not depend on calibration, so the folder can be refused before it.
        let rounded = build::compile(&model.checkpoint, &jobs, None, console, |_, _| {})?;
        Delivery::new(&rounded)?.check(&folder)?;
    }
    build::calibrate(&arguments.targets, &model.checkpoint, &mut jobs, console)?;
    let compiled = build::compile(&model.checkpoint, &jobs, arguments.output.dump_ir.as_deref(), console, |_, _| {})?;
    let (mut delivery, mut verified) = (Delivery::new(&compiled)?, None);
    if let Some(inputs) = inputs {
        delivery.check(&folder)?;
        let report = verified.insert(verdict::Report::measure(&model.identity, &compiled, &inputs, console)?);
        arguments.report.iter().try_for_each(|path| page::save(&page::of_verification(report), path))?;
        if !report.passed {
            console.report(arguments.output.json, report)?;
            return Err(Failure::Input(format!("{} Nothing was written", report.verdict)));
        }
    }
    if arguments.model_card {
        delivery.add_document(CARD, card::write(&model, &jobs, &compiled, verified.as_ref()))?;
    }
    write(&delivery, &folder, console)?;
    if !arguments.model_card && output::is_unchanged(&folder, CARD) {
        console.warn(&format!(
            "{} describes earlier files. Add --model-card to write it again",
            folder.join(CARD).display()
        ));
    }

    let path = |name: &str| folder.join(name).to_string_lossy().into();
    let place = Place { folder: &folder, model: &arguments.model, all: &compiled };
    let written = compiled.iter().enumerate().map(|(index, compiled)| {
        let files = output::entries(compiled.files())
            .into_iter()
            .map(|entry| WrittenFile { path: path(entry.name), bytes: entry.bytes });
        let verification = verified.as_ref().map(|report| &report.targets[index].verification);
        let (accuracy, checks) = verification.map(|each| (each.accuracy.as_ref(), &each.checks[..])).unzip();
        Written {
            summary: Summary::of(compiled),
            files: files.collect(),
            usage: Usage::of(compiled, &place),
            accuracy: accuracy.flatten(),
            checks,
            run: verification.and_then(|each| each.run.as_ref()),
        }
    });
    let report = Report {
        identity: &model.identity,
        out_dir: folder.to_string_lossy().into(),
        verdict: verified.as_ref().map(|report| &*report.verdict),
        model_card: arguments.model_card.then(|| path(CARD)),
        targets: written.collect(),
        warnings: &console.warnings,
    };
    console.report(arguments.output.json, &report)
}

fn write(delivery: &Delivery, folder: &Path, console: &mut Console) -> Outcome {
    interrupt::defer()?;
    let stale = delivery.write(folder, &Meter::new(console.quiet))?;
    for path in stale {
        console.warn(&format!(
            "{} is from earlier and may not match the new files, yet the runtime would use it. Delete it, or compile it again",
            path.display()
        ));
    }
    Ok(())
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.identity.adapter.iter().try_for_each(|adapter| writeln!(f, "Merged {adapter}."))?;
        self.verdict.iter().try_for_each(|verdict| writeln!(f, "{verdict}"))?;
        for (index, written) in self.targets.iter().enumerate() {
            writeln!(f, "{}Wrote {}:", if index == 0 { "" } else { "\n\n" }, written.summary)?;
            written
                .files
                .iter()
                .try_for_each(|file| writeln!(f, "  {:>9}  {}", console::size(file.bytes), file.path))?;
            f.write_str(&written.usage.text)?;
        }
        self.model_card.iter().try_for_each(|path| write!(f, "\n\nWrote the model card {path}."))
    }
}
