//! `wgc verify`

use std::fmt::{self, Write as _};
use std::io::{Read as _, Write as _};
use std::path::Path;

use serde::Serialize;

use super::arguments::VerifyArguments;
use super::jobs::{self, Job, Summary};
use super::model::{self, Identity, Model};
use super::{Console, Failure, Outcome, console};
use crate::verify::{self, Layer, Reference, Verification, audio, files, report};
use crate::{Compiled, Error, Settings, Target, output};

const CAVEAT: &str = "This checks arithmetic on this computer's CPU, not the device: it says nothing of speed, \
                      or of how a runtime rounds inside an op.";
const PROGRESS_STEPS: f32 = 1000.0;

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    identity: &'a Identity,
    passed: bool,
    verdict: String,
    caveat: &'static str,
    audio: Audio,
    targets: Vec<Checked>,
    warnings: &'a [String],
}

#[derive(Serialize)]
struct Audio {
    /// `None` for the built-in clip.
    path: Option<String>,
    seconds: f64,
    cut: bool,
}

#[derive(Serialize)]
struct Checked {
    #[serde(flatten)]
    summary: Summary,
    passed: bool,
    #[serde(flatten)]
    verification: Verification,
}

pub(super) fn run(arguments: &VerifyArguments, targets: &[Box<dyn Target>]) -> Outcome {
    let console = &mut Console::new(arguments.output.quiet);
    let mut jobs = jobs::select(&arguments.targets, targets, console)?;
    let model = model::open(&arguments.model, console)?;
    jobs::name(&mut jobs, &model);
    if let Some(page) = &arguments.report {
        check_report_path(page, arguments.audio.as_deref(), &model)?;
    }
    let dump = arguments.output.dump_ir.as_deref();
    let compiled = jobs.iter().map(|job| job.compile(&model, dump, console, |_| {})).collect::<Result<Vec<_>, _>>()?;

    let checkpoint = &compiled[0].checkpoint;
    let clip = audio::read(arguments.audio.as_deref(), verify::window_samples(checkpoint)).map_err(Failure::Input)?;
    let path = arguments.audio.as_ref().map(|path| path.to_string_lossy().into());
    let audio = Audio { path, seconds: audio::seconds(clip.samples.len()), cut: clip.is_cut };
    if clip.is_cut {
        console.warn(&format!("the audio is longer than one window, so only its first {} s are used", audio.seconds));
    }

    let bar = console.progress(PROGRESS_STEPS as u64, "verifying");
    let progress = |activity: &str, done: f32| {
        if bar.message() != activity {
            bar.set_message(activity.to_owned());
        }
        bar.set_position((done * PROGRESS_STEPS) as u64);
    };
    let reference = Reference::new(checkpoint, &clip.samples, &progress)?;
    let mut checked = Vec::new();
    for (job, compiled) in jobs.iter().zip(&compiled) {
        let mut verification = reference.verify(compiled, &progress)?;
        verification.files =
            arguments.out_dir.as_ref().map(|folder| compare_files(job, compiled, &model, folder)).transpose()?;
        verification.faults.extend(verification.files.as_ref().and_then(files::Comparison::fault));
        checked.push(Checked { summary: job.summary(compiled), passed: verification.faults.is_empty(), verification });
    }
    drop(bar);
    let later_warnings = checked.iter().flat_map(|target| &target.verification.warnings);
    reference.warnings.iter().chain(later_warnings).for_each(|warning| console.warn(warning));

    let (passed, verdict) = (checked.iter().all(|target| target.passed), verdict(&checked));
    let report = Report {
        identity: &model.identity,
        passed,
        verdict,
        caveat: CAVEAT,
        audio,
        targets: checked,
        warnings: &console.warnings,
    };
    console.report(arguments.output.json, &report)?;
    arguments.report.iter().try_for_each(|path| write_page(&report, path))?;
    match (passed, console.quiet) {
        (true, _) => Ok(()),
        (_, true) => Err(Failure::Input(report.verdict)),
        _ => Err(Failure::Reported),
    }
}

/// `--language` may describe only the speech, so files that were compiled without it are as good.
fn compare_files(job: &Job, compiled: &Compiled, model: &Model, folder: &Path) -> Outcome<files::Comparison> {
    let comparison = files::compare(compiled.files(), folder)?;
    if comparison.differing.is_empty() || job.settings.language.is_none() {
        return Ok(comparison);
    }
    let unforced = crate::compile(&model.checkpoint, job.target, &Settings { language: None, ..job.settings.clone() })?;
    let second = files::compare(unforced.files(), folder)?;
    Ok(if second.differing.is_empty() { second } else { comparison })
}

fn verdict(checked: &[Checked]) -> String {
    if let Some((target, fault)) = checked.iter().find_map(|target| Some((target, target.verification.faults.first()?)))
    {
        return format!("FAIL: {} for {}: {fault}.", target.summary.format, target.summary.consumer);
    }
    let verifications = || checked.iter().map(|target| &target.verification);
    let outputs = verifications().flat_map(|each| &each.graphs).flat_map(|graph| &graph.outputs);
    let error = outputs.map(|output| output.error).fold(0.0, f64::max);
    let same = verifications().flat_map(|each| &each.transcripts).map(|pair| pair.reference == pair.compiled).min();
    let transcript =
        same.map_or("", |same| if same { ", and the same transcript" } else { ", though the transcript differs" });
    format!("PASS: every error within its bound (at most {error:.1e} at the outputs), no overflow{transcript}.")
}

/// Found before the work starts, so that a slip costs no wait and no input.
fn check_report_path(page: &Path, audio: Option<&Path>, model: &Model) -> Outcome {
    let is_audio = audio.is_some_and(|audio| same_file::is_same_file(audio, page).unwrap_or(false));
    if is_audio || page.is_dir() || output::holds_input(page, model.checkpoint.provenance()) {
        return Err(Failure::Input(format!(
            "{}: this is an input or a folder. Give --report another path",
            page.display()
        )));
    }
    let mut start = Vec::new();
    _ = std::fs::File::open(page).and_then(|file| file.take(512).read_to_end(&mut start));
    if !start.is_empty() && !String::from_utf8_lossy(&start).contains("<title>wgc ") {
        let page = page.display();
        return Err(Failure::Input(format!("{page}: this file is no report of wgc's. Give --report another path")));
    }
    Ok(())
}

fn write_page(report: &Report, path: &Path) -> Outcome {
    let mut notes = vec![format!("Heard on {}, by wgc {}.", report.audio, crate::VERSION), CAVEAT.into()];
    notes.extend(report.warnings.iter().map(|warning| format!("Warning: {warning}.")));
    let targets = report.targets.iter().map(|target| (target.summary.to_string(), &target.verification)).collect();
    let page =
        report::Page { model: &report.identity.name, passed: report.passed, verdict: &report.verdict, notes, targets };
    let folder = path.parent().unwrap_or(Path::new(""));
    let save = || {
        std::fs::create_dir_all(folder)?;
        // Made as any file is: the usual temporary file would be private to its owner.
        let mut aside =
            tempfile::Builder::new().prefix(".wgc-").make_in(folder, |path| std::fs::File::create_new(path))?;
        aside.write_all(page.to_string().as_bytes())?;
        aside.persist(path).map(drop).map_err(|failed| failed.error)
    };
    Ok(save().map_err(Error::write(path))?)
}

impl fmt::Display for Audio {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.1} s of {}", self.seconds, self.path.as_deref().unwrap_or("the built-in speech"))
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Checked { summary, verification, .. } in &self.targets {
            writeln!(f, "{summary}, on {}", self.audio)?;
            let mut rows = Vec::new();
            let is_shown = |layer: &&Layer| layer.error.is_some() || layer.headroom.is_some();
            for graph in verification
                .graphs
                .iter()
                .filter(|graph| !graph.outputs.is_empty() || graph.layers.iter().any(|layer| is_shown(&layer)))
            {
                rows.push([graph.name.clone(), "error".into(), "peak".into(), "f16 headroom".into()]);
                for layer in graph.layers.iter().filter(is_shown) {
                    let mut headroom = layer
                        .headroom
                        .map_or(String::new(), |times| format!("{times:.*}x", if times < 10.0 { 2 } else { 0 }));
                    layer.overflow.iter().try_for_each(|_| write!(headroom, " OVERFLOW"))?;
                    let error = layer.error.map_or(String::new(), |error| format!("{error:.1e}"));
                    rows.push([format!("  {}", layer.name), error, format!("{:.1}", layer.peak), headroom]);
                }
                let output =
                    |name, error| [format!("  -> {name}"), format!("{error:.1e}"), String::new(), String::new()];
                rows.extend(graph.outputs.iter().map(|each| output(&each.name, each.error)));
            }
            f.write_str(&console::table(&rows))?;
            if let Some(pair) = &verification.transcripts {
                writeln!(f, "  reference: {}\n  compiled:  {}", pair.reference, pair.compiled)?;
                let language = pair.language.as_ref().map_or(String::new(), |code| format!(", in language {code}"));
                writeln!(f, "  same top token at {} of {} steps{language}", pair.agreeing_steps, pair.steps)?;
            }
            if let Some(files) = verification.files.as_ref().filter(|files| files.fault().is_none()) {
                writeln!(f, "  all {} files in {} match, byte for byte", files.matching.len(), files.folder)?;
            }
            verification.faults.iter().try_for_each(|fault| writeln!(f, "  fault: {fault}"))?;
            writeln!(f)?;
        }
        write!(f, "{CAVEAT}\n{}", self.verdict)
    }
}
