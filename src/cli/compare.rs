//! `wgc compare`

use std::path::Path;

use wgc_driver::output;
use wgc_evaluate::Limits;

use super::arguments::CompareArguments;
use super::console::Console;
use super::failure::{Failure, Outcome};
use super::listening::Inputs;
use super::plugins::Plugins;
use super::ranking::{Ranking, Row};
use super::{calibration, jobs, model, page};
use crate::ErrorKind;

pub(super) fn run(arguments: &CompareArguments, plugins: &Plugins) -> Outcome {
    let console = &mut Console::new(arguments.output.quiet);
    let selected = jobs::select_with_modes(&arguments.targets, plugins, console)?;
    let [(plain, asked)] = &selected[..] else {
        return Err(Failure::Usage("compare takes one target. Give -o one format, and --for one consumer".into()));
    };
    let model = model::open(&arguments.model, plugins, console)?;
    let inputs = Inputs::open(&arguments.speech, plugins, console)?;
    arguments.report.iter().try_for_each(|path| page::check_path(path, inputs.holds(&model, path)))?;

    let (mut jobs, mut left_out) = (vec![plain.clone()], Vec::new());
    for &mode in if asked.is_empty() { plain.target.quantizations() } else { asked } {
        let mut job = plain.with_mode(Some(mode));
        job.settings.name.clone_from(&model.identity.name);
        match crate::compile(&model.checkpoint, job.target, &job.settings) {
            Err(error) if error.kind() == ErrorKind::Refusal => left_out.push(format!("{mode} is left out: {error}")),
            _ => jobs.push(job),
        }
    }
    let mut builds = Vec::new();
    calibration::run(&arguments.targets, &mut jobs, &model, console)?;
    inputs.warn_of_overlap(&jobs, console)?;
    for job in jobs.chunks_mut(1) {
        builds.extend(jobs::build(job, &model, arguments.output.dump_ir.as_deref(), console, |_, _| {})?);
    }
    left_out.iter().for_each(|warning| console.warn(warning));
    let limits = Limits { max_wer_increase: None, ..arguments.speech.limits() };
    let (audio, verifications) = inputs.verify(&model, &builds, &limits, console)?;

    let mut rows = Vec::new();
    for ((job, build), verification) in jobs.iter().zip(&builds).zip(verifications) {
        let no_words = || {
            Failure::Input(
                "there are no words to compare without a decoder and its tokens. Give the whole model, or --against"
                    .into(),
            )
        };
        let (accuracy, faults) = (verification.accuracy.ok_or_else(no_words)?, verification.faults);
        let bytes = output::entries(&build.files).iter().map(|entry| entry.bytes).sum();
        rows.push(Row { summary: job.summary(build), bytes, accuracy, passed: faults.is_empty(), faults });
    }
    let max_wer_increase = arguments.speech.max_wer_increase.unwrap_or_default();
    let fitting =
        (0..rows.len()).filter(|&row| rows[row].passed && rows[row].accuracy.wer_increase() <= max_wer_increase);
    let recommended = fitting.min_by_key(|&row| rows[row].bytes);
    let command = recommended.map(|row| compile_command(arguments, &rows[row]));
    let ranking = Ranking {
        identity: &model.identity,
        audio,
        max_wer_increase,
        rows,
        recommended,
        command,
        warnings: &console.warnings,
    };
    console.report(arguments.output.json, &ranking)?;
    arguments.report.iter().try_for_each(|path| page::save(&page::of_ranking(&ranking), path))
}

fn compile_command(arguments: &CompareArguments, row: &Row) -> String {
    let mut words: Vec<&str> = arguments.compile_command.iter().map(String::as_str).collect();
    // `--quantize True` is a precision too.
    let is_implied = arguments.targets.quantize.iter().any(|value| value.to_lowercase().parse::<bool>().is_ok());
    if is_implied && arguments.targets.precision.is_none() {
        words.extend(["--precision", &row.summary.precision]);
    }
    words.extend(row.summary.quantization.iter().flat_map(|mode| ["--quantize", mode]));
    let audio = arguments.targets.calibrate.as_ref().filter(|_| row.summary.calibration.is_some());
    // A leading `./` keeps a name from being taken for an option.
    let audio =
        audio.map(|audio| Path::new(if audio.to_string_lossy().starts_with('-') { "." } else { "" }).join(audio));
    let audio = audio.as_deref().map(Path::to_string_lossy);
    words.extend(audio.iter().flat_map(|audio| ["--calibrate", audio]));
    shlex::try_join(words).unwrap_or_default()
}
