//! `wgc compile`

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use serde::Serialize;
use wgc_emitters::{File, Files};

use super::arguments::CompileArguments;
use super::jobs::{self, Job, Summary};
use super::model::{self, Identity, Model};
use super::{Console, Failure, Outcome, console};
use crate::{Compiled, Error, Target, output};

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    identity: &'a Identity,
    out_dir: String,
    targets: Vec<Written<'a>>,
    warnings: &'a [String],
}

#[derive(Serialize)]
struct Written<'a> {
    #[serde(flatten)]
    summary: Summary,
    files: Vec<WrittenFile>,
    usage: &'a str,
}

#[derive(Serialize)]
struct WrittenFile {
    path: String,
    bytes: u64,
}

pub(super) fn run(arguments: &CompileArguments, targets: &[Box<dyn Target>]) -> Outcome {
    let console = &mut Console::new(arguments.output.quiet);
    let mut jobs = jobs::select(&arguments.targets, targets, console)?;
    let model = model::open(&arguments.model, console)?;
    jobs::name(&mut jobs, &model);
    let folder = arguments.out_dir.clone().unwrap_or_else(|| PathBuf::from(&arguments.targets.formats[0]));
    jobs.iter_mut().for_each(|job| job.settings.folder.clone_from(&folder));
    let dump = arguments.output.dump_ir.as_deref();
    let compiled = jobs.iter().map(|job| job.compile(&model, dump, console, |_| {})).collect::<Result<Vec<_>, _>>()?;

    let files = merge(&jobs, &compiled)?;
    write(&files, &folder, &model, console)?;
    warn_of_rivals(&files, &compiled, &folder, console);

    let written = jobs.iter().zip(&compiled).map(|(job, compiled)| {
        let file = |entry: output::Entry| WrittenFile {
            path: folder.join(entry.name).to_string_lossy().into(),
            bytes: entry.bytes,
        };
        let files = output::entries(compiled.files()).into_iter().map(file).collect();
        Written { summary: job.summary(compiled), files, usage: compiled.usage() }
    });
    let out_dir = folder.to_string_lossy().into();
    let report = Report { identity: &model.identity, out_dir, targets: written.collect(), warnings: &console.warnings };
    console.report(arguments.output.json, &report)
}

/// The files of all jobs, no two of which may write the same one.
fn merge(jobs: &[Job], compiled: &[Compiled]) -> Outcome<Files> {
    for (index, later) in compiled.iter().enumerate() {
        for (job, earlier) in jobs.iter().zip(&compiled[..index]) {
            if let Some((path, _)) = later.files().iter().find(|(path, _)| earlier.files().get(path).is_some()) {
                let (first, second) = (job.label(), jobs[index].label());
                return Err(Failure::Usage(format!(
                    "{first} and {second} would both write {path}. Compile them one at a time, each with its own --out-dir"
                )));
            }
        }
    }
    let mut files = Files::default();
    compiled.iter().for_each(|compiled| files.extend(compiled.files().clone()));
    Ok(files)
}

fn write(files: &Files, folder: &Path, model: &Model, console: &Console) -> Outcome {
    // Until now Ctrl-C could simply end the process. From here on the writer must remove what is partial first.
    static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);
    _ = ctrlc::set_handler(|| IS_INTERRUPTED.store(true, Ordering::Relaxed));

    let own_size = |(_, file): (_, &File)| if let File::Own(contents) = file { contents.len() } else { 0 };
    let bar = console.progress(files.iter().map(own_size).sum(), "writing");
    let progress = |bytes| {
        bar.inc(bytes);
        if IS_INTERRUPTED.load(Ordering::Relaxed) { Err(Error::Refused("interrupted".into())) } else { Ok(()) }
    };
    match output::write(files, folder, model.checkpoint.provenance(), &progress) {
        Err(_) if IS_INTERRUPTED.load(Ordering::Relaxed) => Err(Failure::Interrupted),
        written => Ok(written.map(drop)?),
    }
}

fn warn_of_rivals(files: &Files, compiled: &[Compiled], folder: &Path, console: &mut Console) {
    let patterns: Vec<&str> = compiled.iter().flat_map(|compiled| &compiled.plan.rivals).map(String::as_str).collect();
    let written: Vec<_> = output::entries(files).iter().map(|entry| folder.join(entry.name)).collect();
    for path in output::rivals::find(folder, &patterns).iter().filter(|path| !written.contains(path)) {
        console.warn(&format!(
            "{} is from earlier and may not match the new files, yet the runtime would use it. Delete it, or compile it again",
            path.display()
        ));
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.identity.adapter.iter().try_for_each(|adapter| writeln!(f, "Merged {adapter}."))?;
        for (index, written) in self.targets.iter().enumerate() {
            writeln!(f, "{}Wrote {}:", if index == 0 { "" } else { "\n\n" }, written.summary)?;
            written
                .files
                .iter()
                .try_for_each(|file| writeln!(f, "  {:>9}  {}", console::size(file.bytes), file.path))?;
            f.write_str(written.usage)?;
        }
        Ok(())
    }
}
