//! `wgc compare`

use std::io::{self, Write};
use std::path::Path;

use super::arguments::{CompareArguments, ModelArguments};
use super::console::{self, Console, printable};
use super::failure::{Failure, Outcome};
use super::meter::Meter;
use super::model::OpenedModel;
use super::plugins::Plugins;
use super::ranking::{self, Ranking, Row};
use super::speech::SpeechInputs;
use super::{build, interrupt, jobs, model, page};
use crate::evaluate::{self, Comparison};
use crate::{Compiled, Error, Job, Result};

/// `program` is what the user calls wgc.
pub(super) fn run(arguments: &CompareArguments, program: &str, plugins: &Plugins) -> Outcome {
    let (console, targets) = (&mut Console::new(arguments.output.quiet), &arguments.targets);
    jobs::require_target(targets, plugins)?;
    let Ok([(plain, asked)]) = <[_; 1]>::try_from(jobs::select_with_modes(targets, plugins)?) else {
        return Err(Failure::Usage("compare takes one target. Give -o one format, and --for one consumer".into()));
    };
    let inputs = SpeechInputs::open(&arguments.speech, plugins, console)?;
    let has_texts = arguments.speech.audio.is_some() && inputs.speech.clips().iter().all(|clip| clip.text().is_some());
    if !arguments.other_models.is_empty() && !has_texts {
        let why = "only word errors can tell which model is better, so each clip needs its text";
        return Err(Failure::Usage(format!("{why}. Give --audio a folder or a data set with texts")));
    }
    let mut models = vec![model::open(&arguments.model, plugins, console)?];
    for typed in &arguments.other_models {
        models.push(model::open(&ModelArguments::of(typed.clone()), plugins, console)?);
    }
    let is_input = |path| models.iter().any(|model| inputs.holds(model, path));
    arguments.report.iter().try_for_each(|path| page::check_path(path, is_input(path)))?;
    inputs.check_before_calibrating(targets, &models[0], &named(&models[0], &plain))?;

    let mut compiled = Vec::new();
    for (index, model) in models.iter().enumerate() {
        match compile(arguments, model, &plain, &asked, console) {
            Err(error @ Error::Refused(_)) if !compiled.is_empty() || index + 1 < models.len() => {
                console.warn(&format!("{} is left out: {error}", model.identity.model));
            }
            each => compiled.push((model, each?)),
        }
    }

    interrupt::defer()?;
    let (comparisons, rows) = measure(arguments, &compiled, &inputs, console.quiet)?;
    comparisons.iter().flat_map(|each| &each.warnings).for_each(|warning| console.warn(warning));
    let (first, measured) = (&comparisons[0], Vec::from_iter(comparisons.iter().flat_map(|each| &each.rows)));
    let complete = rows.len() == compiled.iter().map(|(_, each)| each.len()).sum::<usize>();
    let recommended = match (targets.max_size, models.len()) {
        _ if !complete => Err("the run was interrupted".into()),
        (Some(_), _) => evaluate::best_model(&measured, 0.0),
        (None, 1) => first.recommended.clone(),
        (None, _) => evaluate::best_model(&measured, first.max_wer_increase),
    };
    let ranking = Ranking {
        identity: &models[0].identity,
        audio: inputs.describe(first.speech.clips, first.speech.seconds),
        max_wer_increase: first.max_wer_increase,
        complete,
        command: recommended.as_ref().ok().map(|&row| compile_command(program, arguments, &rows[row])),
        rows,
        recommended: recommended.clone().ok(),
        no_advice: recommended.err(),
        warnings: &console.warnings,
    };
    console.report(arguments.output.json, &ranking)?;
    arguments.report.iter().try_for_each(|path| page::save(&page::of_ranking(&ranking), path))?;
    if ranking.complete { Ok(()) } else { Err(Failure::Incomplete) }
}

fn named<'t>(model: &OpenedModel, job: &Job<'t>) -> Vec<Job<'t>> {
    let mut jobs = vec![job.clone()];
    model.name_outputs(&mut jobs);
    jobs
}

/// One model in each mode, or else the best of it that fits the size.
fn compile(
    arguments: &CompareArguments,
    model: &OpenedModel,
    plain: &Job,
    asked: &[&str],
    console: &mut Console,
) -> Result<Vec<Compiled>> {
    let (checkpoint, mut jobs, mut compiled) = (&model.checkpoint, named(model, plain), Vec::new());
    if arguments.targets.max_size.is_none() {
        jobs = evaluate::jobs_for_modes(checkpoint, &jobs[0], asked)?;
    }
    build::fit(&arguments.targets, checkpoint, &mut jobs, console)?;
    build::calibrate(&arguments.targets, checkpoint, &mut jobs, console)?;
    for job in jobs.chunks(1) {
        compiled.extend(build::compile(checkpoint, job, arguments.output.dump_ir.as_deref(), console, |_, _| {})?);
    }
    Ok(compiled)
}

/// Prints each row when it is done. After Ctrl-C, it returns those that were.
fn measure<'c>(
    arguments: &CompareArguments,
    models: &'c [(&OpenedModel, Vec<Compiled>)],
    inputs: &SpeechInputs,
    quiet: bool,
) -> Result<(Vec<Comparison<'c>>, Vec<Row>)> {
    let (meter, mut comparisons, mut rows) = (Meter::new(quiet), Vec::new(), Vec::new());
    let is_named = !arguments.other_models.is_empty();
    let indent = models.iter().filter(|_| is_named).map(|(model, _)| model.identity.name.chars().count() + 1).max();
    for (model, compiled) in models {
        let mut show = |row: &evaluate::Row| {
            let (is_first, row) = (rows.is_empty(), rows.push_mut(Row::of(row, &model.identity, is_named)));
            let (audio, indent) = (inputs.describe(row.accuracy.clips, row.accuracy.seconds), indent.unwrap_or(0));
            let heading =
                is_first.then(|| format!("{}\n{}\n", row.title(&audio), ranking::line(row.headings(), indent)));
            let lines = printable(&(heading.unwrap_or_default() + &ranking::line(&row.cells(), indent)));
            meter.suspend(|| match (quiet, arguments.output.json) {
                (true, _) => {}
                (_, true) => _ = writeln!(io::stderr(), "{lines}"),
                _ => _ = console::print(lines),
            });
        };
        match evaluate::compare(compiled, &inputs.speech, &inputs.options, &meter, &mut show) {
            Err(Error::Interrupted) if !comparisons.is_empty() => break,
            comparison => comparisons.push(comparison?),
        }
    }
    Ok((comparisons, rows))
}

fn compile_command(program: &str, arguments: &CompareArguments, row: &Row) -> String {
    // A leading `./` keeps a name from being taken for an option.
    let word =
        |path: &Path| format!("{}{}", if path.to_string_lossy().starts_with('-') { "./" } else { "" }, path.display());
    let model = word(Path::new(&row.model));
    let mut words = Vec::from_iter([program, "compile", &model]);
    words.extend(arguments.compile_options.iter().map(String::as_str));
    words.extend(row.asks_precision.then_some(["--precision", &row.summary.precision]).into_iter().flatten());
    let mode = row.summary.quantization.iter().filter(|_| row.summary.max_size.is_none());
    words.extend(mode.flat_map(|mode| ["--quantize", mode]));
    let audio = arguments.targets.calibrate.as_deref().filter(|_| row.summary.calibration.is_some()).map(word);
    words.extend(audio.iter().flat_map(|audio| ["--calibrate", audio]));
    shlex::try_join(words).unwrap_or_default()
}
