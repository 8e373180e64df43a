//! `wgc compare`

use std::io::{self, Write};
use std::path::Path;

use super::arguments::CompareArguments;
use super::console::{self, Console, printable};
use super::failure::{Failure, Outcome};
use super::meter::Meter;
use super::plugins::Plugins;
use super::ranking::{self, Ranking, Row};
use super::speech::SpeechInputs;
use super::{build, interrupt, jobs, model, page};
use crate::evaluate;

pub(super) fn run(arguments: &CompareArguments, plugins: &Plugins) -> Outcome {
    let (console, output) = (&mut Console::new(arguments.output.quiet), &arguments.output);
    let Ok([(mut plain, asked)]) = <[_; 1]>::try_from(jobs::select_with_modes(&arguments.targets, plugins)?) else {
        return Err(Failure::Usage("compare takes one target. Give -o one format, and --for one consumer".into()));
    };
    let model = model::open(&arguments.model, plugins, console)?;
    model.name_outputs(std::slice::from_mut(&mut plain));
    let inputs = SpeechInputs::open(&arguments.speech, plugins, console)?;
    arguments.report.iter().try_for_each(|path| page::check_path(path, inputs.holds(&model, path)))?;

    let (mut jobs, mut compiled) = (evaluate::jobs_for_modes(&model.checkpoint, &plain, &asked)?, Vec::new());
    inputs.check_before_calibrating(&arguments.targets, &model, &jobs[..1])?;
    build::calibrate(arguments.targets.calibrate.as_deref(), &model.checkpoint, &mut jobs, console)?;
    for job in jobs.chunks(1) {
        compiled.extend(build::compile(&model.checkpoint, job, output.dump_ir.as_deref(), console, |_, _| {})?);
    }

    interrupt::defer()?;
    let (meter, mut rows) = (Meter::new(console.quiet), Vec::new());
    let mut show = |row: &evaluate::Row| {
        let (is_first, row) = (rows.is_empty(), rows.push_mut(Row::of(row)));
        let audio = inputs.describe(row.accuracy.clips, row.accuracy.seconds);
        let heading = is_first.then(|| format!("{}\n{}\n", row.title(&audio), ranking::line(row.headings())));
        let lines = printable(&(heading.unwrap_or_default() + &ranking::line(&row.cells())));
        meter.suspend(|| match (output.quiet, output.json) {
            (true, _) => {}
            (_, true) => _ = writeln!(io::stderr(), "{lines}"),
            _ => _ = console::print(lines),
        });
    };
    let comparison = evaluate::compare(&compiled, &inputs.speech, &inputs.options, &meter, &mut show)?;
    drop(meter);
    comparison.warnings.iter().for_each(|warning| console.warn(warning));
    let recommended = comparison.recommended.clone().ok();
    let ranking = Ranking {
        identity: &model.identity,
        audio: inputs.describe(comparison.speech.clips, comparison.speech.seconds),
        max_wer_increase: comparison.max_wer_increase,
        complete: comparison.is_complete,
        command: recommended.map(|row| compile_command(arguments, &rows[row])),
        rows,
        recommended,
        no_advice: comparison.recommended.err(),
        warnings: &console.warnings,
    };
    console.report(output.json, &ranking)?;
    arguments.report.iter().try_for_each(|path| page::save(&page::of_ranking(&ranking), path))?;
    if ranking.complete { Ok(()) } else { Err(Failure::Incomplete) }
}

fn compile_command(arguments: &CompareArguments, row: &Row) -> String {
    let mut words: Vec<&str> = arguments.compile_command.iter().map(String::as_str).collect();
    words.extend(row.asks_precision.then_some(["--precision", &row.summary.precision]).into_iter().flatten());
    words.extend(row.summary.quantization.iter().flat_map(|mode| ["--quantize", mode]));
    let audio = arguments.targets.calibrate.as_ref().filter(|_| row.summary.calibration.is_some());
    // A leading `./` keeps a name from being taken for an option.
    let audio =
        audio.map(|audio| Path::new(if audio.to_string_lossy().starts_with('-') { "." } else { "" }).join(audio));
    let audio = audio.as_deref().map(Path::to_string_lossy);
    words.extend(audio.iter().flat_map(|audio| ["--calibrate", audio]));
    shlex::try_join(words).unwrap_or_default()
}
