//! `wgc compile`

use std::fmt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use wgc_driver::{Build, output};
use wgc_evaluate::Accuracy;

use super::arguments::CompileArguments;
use super::console::{self, Console};
use super::failure::{Failure, Outcome};
use super::jobs::{self, Job, Summary};
use super::model::{self, Identity, OpenedModel};
use super::plugins::Plugins;
use super::{calibration, card, interrupt, listening, verdict};
use crate::emit::{File, Files};

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    identity: &'a Identity,
    out_dir: String,
    /// With `--verify`.
    verdict: Option<String>,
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
    usage: &'a str,
    accuracy: Option<Accuracy>,
}

#[derive(Serialize)]
struct WrittenFile {
    path: String,
    bytes: u64,
}

pub(super) fn run(arguments: &CompileArguments, plugins: &Plugins) -> Outcome {
    let console = &mut Console::new(arguments.output.quiet);
    let mut jobs = jobs::select(&arguments.targets, plugins, console)?;
    let model = model::open(&arguments.model, plugins, console)?;
    let folder = arguments.out_dir.clone().unwrap_or_else(|| PathBuf::from(&arguments.targets.formats[0]));
    jobs.iter_mut().for_each(|job| job.settings.folder.clone_from(&folder));
    if arguments.model_card {
        card::check_replaceable(&folder)?;
    }
    let inputs = arguments.verify.then(|| listening::Inputs::open(&arguments.speech, plugins, console)).transpose()?;
    calibration::run(&arguments.targets, &mut jobs, &model, console)?;
    let builds = jobs::build(&mut jobs, &model, arguments.output.dump_ir.as_deref(), console, |_, _| {})?;
    let mut files = merge(&jobs, &builds)?;

    let (mut verdict, mut accuracies) = (None, Vec::new());
    if let Some(inputs) = inputs {
        inputs.warn_of_overlap(&jobs, console)?;
        let (audio, verifications) = inputs.verify(&model, &builds, &arguments.speech.limits(), console)?;
        let checked = jobs.iter().zip(&builds).zip(verifications);
        let checked =
            checked.map(|((job, build), verification)| verdict::Checked::new(job.summary(build), verification, None));
        let report = verdict::Report::new(&model.identity, audio, checked.collect(), &console.warnings);
        if !report.passed {
            console.report(arguments.output.json, &report)?;
            return Err(Failure::Input(format!("{} Nothing was written", report.verdict)));
        }
        accuracies = report.targets.into_iter().map(|target| target.verification.accuracy).collect();
        verdict = Some(report.verdict);
    }
    if arguments.model_card {
        card::check_replaceable(&folder)?;
        files.add(card::NAME, card::write(&model, &jobs, &builds, &accuracies, arguments.speech.against.is_some())?);
    }
    write(&files, &folder, &model, console)?;
    warn_of_rivals(&files, &builds, &folder, console);
    if !arguments.model_card && card::is_unedited(&folder) {
        let path = folder.join(card::NAME);
        console.warn(&format!("{} describes earlier files. Add --model-card to write it again", path.display()));
    }

    let mut accuracies = accuracies.into_iter();
    let written = jobs.iter().zip(&builds).map(|(job, build)| {
        let file = |entry: output::Entry| WrittenFile {
            path: folder.join(entry.name).to_string_lossy().into(),
            bytes: entry.bytes,
        };
        let files = output::entries(&build.files).into_iter().map(file).collect();
        Written { summary: job.summary(build), files, usage: &build.plan.usage, accuracy: accuracies.next().flatten() }
    });
    let (identity, out_dir) = (&model.identity, folder.to_string_lossy().into());
    let model_card = arguments.model_card.then(|| folder.join(card::NAME).to_string_lossy().into());
    let report =
        Report { identity, out_dir, verdict, model_card, targets: written.collect(), warnings: &console.warnings };
    console.report(arguments.output.json, &report)
}

/// The files of all jobs, no two of which may write the same one.
fn merge(jobs: &[Job], compiled: &[Build]) -> Outcome<Files> {
    for (index, later) in compiled.iter().enumerate() {
        for (job, earlier) in jobs.iter().zip(&compiled[..index]) {
            if let Some((path, _)) = later.files.iter().find(|(path, _)| earlier.files.get(path).is_some()) {
                let (first, second) = (job.label(), jobs[index].label());
                return Err(Failure::Usage(format!(
                    "{first} and {second} would both write {path}. Compile them one at a time, each with its own --out-dir"
                )));
            }
        }
    }
    let mut files = Files::default();
    compiled.iter().for_each(|compiled| files.extend(compiled.files.clone()));
    Ok(files)
}

fn write(files: &Files, folder: &Path, model: &OpenedModel, console: &Console) -> Outcome {
    interrupt::defer()?;
    let own_size = |(_, file): (_, &File)| if let File::Own(contents) = file { contents.len() } else { 0 };
    let bar = console.progress(files.iter().map(own_size).sum(), "writing");
    let progress = |bytes| {
        bar.inc(bytes);
        interrupt::check()
    };
    output::write(files, folder, model.checkpoint.provenance(), &progress)?;
    Ok(())
}

fn warn_of_rivals(files: &Files, compiled: &[Build], folder: &Path, console: &mut Console) {
    let patterns: Vec<&str> = compiled.iter().flat_map(|compiled| &compiled.plan.rivals).map(String::as_str).collect();
    let written: Vec<_> = output::entries(files).iter().map(|entry| folder.join(entry.name)).collect();
    let outdated: Vec<_> = compiled.iter().flat_map(|compiled| output::outdated(compiled, folder)).collect();
    for path in output::find_rivals(folder, &patterns).iter().filter(|path| !written.contains(path)).chain(&outdated) {
        console.warn(&format!(
            "{} is from earlier and may not match the new files, yet the runtime would use it. Delete it, or compile it again",
            path.display()
        ));
    }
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
            f.write_str(written.usage)?;
        }
        self.model_card.iter().try_for_each(|path| write!(f, "\n\nWrote the model card {path}."))
    }
}
