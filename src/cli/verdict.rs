//! The result of verifying, as JSON and as text.

use std::fmt::{self, Write as _};

use serde::Serialize;

use super::console::{self, Console};
use super::meter::Meter;
use super::model::Identity;
use super::speech::{Audio, SpeechInputs};
use super::summary::Summary;
use super::{figures, interrupt};
use crate::evaluate::{self, Accuracy, GraphReport, LayerReport, Question, Transcripts, Verification};
use crate::{Compiled, Result};

/// With fewer words than this, a verdict gives counts: one word would move a rate by a point or more.
const FEW_WORDS: usize = 100;

/// What a verdict does not say, with and without the real runtime.
pub(super) fn caveat(has_run: bool) -> &'static str {
    match has_run {
        true => "The runtime ran on this computer. Another device may round otherwise, and has its own speed.",
        false => {
            "This checks arithmetic on this computer's CPU, not the device: it says nothing of speed, \
             or of how a runtime rounds inside an op. --run checks the real runtime."
        }
    }
}

#[derive(Serialize)]
pub(super) struct Report<'a> {
    #[serde(flatten)]
    pub identity: &'a Identity,
    pub passed: bool,
    pub verdict: String,
    pub caveat: &'static str,
    pub audio: Audio,
    pub targets: Vec<Checked>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct Checked {
    #[serde(flatten)]
    pub summary: Summary,
    #[serde(flatten)]
    pub verification: Verification,
}

impl<'a> Report<'a> {
    pub fn measure(
        identity: &'a Identity,
        compiled: &[Compiled],
        inputs: &SpeechInputs,
        console: &mut Console,
    ) -> Result<Self> {
        interrupt::defer()?;
        let verdict = evaluate::verify(compiled, &inputs.speech, &inputs.options, &Meter::new(console.quiet))?;
        verdict.warnings.iter().for_each(|warning| console.warn(warning));
        let (passed, audio) = (verdict.passed(), inputs.describe(verdict.speech.clips, verdict.speech.seconds));
        let checked = |(compiled, verification)| Checked { summary: Summary::of(compiled), verification };
        let targets: Vec<_> = compiled.iter().zip(verdict.targets).map(checked).collect();
        let warnings = console.warnings.clone();
        Ok(Self {
            identity,
            passed,
            verdict: sentence(&targets),
            caveat: caveat(inputs.options.run),
            audio,
            targets,
            warnings,
        })
    }
}

fn sentence(checked: &[Checked]) -> String {
    if let Some((target, fault)) = checked.iter().find_map(|target| Some((target, target.verification.faults.first()?)))
    {
        return format!("FAIL: {} for {}: {fault}.", target.summary.format, target.summary.consumer);
    }
    let accuracies = checked.iter().filter_map(|target| target.verification.accuracy.as_ref());
    let Some(worst) = accuracies.max_by(|a, b| a.wer_increase().total_cmp(&b.wer_increase())) else {
        return "PASS: it is compiled faithfully, but no words were checked.".into();
    };
    let Accuracy { words, changed_words, derailed, windows, .. } = *worst;
    let count = |rate: f64| (rate * words as f64 / 100.0).round();
    let change = match (worst.wer.zip(worst.reference_wer), words < FEW_WORDS) {
        _ if changed_words == 0.0 => "no word changes".into(),
        (Some((wer, reference)), false) => format!("word errors go from {reference:.1}% to {wer:.1}%"),
        (Some((wer, reference)), true) => {
            format!("word errors go from {} to {} in {words} words", count(reference), count(wer))
        }
        (None, false) => format!("{changed_words:.1}% of the words change"),
        (None, true) => format!("{} of {words} words change", count(changed_words)),
    };
    let derails = if derailed > 0 {
        format!(" {derailed} of {windows} windows derail, which chance allows.")
    } else {
        String::new()
    };
    let doubt = if words < FEW_WORDS { " So few words show only a gross fault: give --audio more speech." } else { "" };
    let runs = checked.iter().filter_map(|target| target.verification.run.as_ref());
    let runs =
        String::from_iter(runs.filter_map(|run| Some(format!(" In {}: {}.", run.consumer, figures::run_words(run)?))));
    format!("PASS: it is compiled faithfully, its KL is {}, and {change}.{derails}{runs}{doubt}", figures::kl(worst.kl))
}

fn layer_table(graphs: &[GraphReport]) -> String {
    let (mut rows, is_shown) = (Vec::new(), |layer: &&LayerReport| layer.error.is_some() || layer.headroom.is_some());
    for graph in
        graphs.iter().filter(|graph| !graph.outputs.is_empty() || graph.layers.iter().any(|layer| is_shown(&layer)))
    {
        rows.push([graph.name.clone(), "error".into(), "peak".into(), "f16 headroom".into()]);
        for layer in graph.layers.iter().filter(is_shown) {
            let mut headroom =
                layer.headroom.map_or(String::new(), |times| format!("{times:.*}x", if times < 10.0 { 2 } else { 0 }));
            layer.overflow.iter().for_each(|_| _ = write!(headroom, " OVERFLOW"));
            let error = layer.error.map_or(String::new(), |error| format!("{error:.1e}"));
            rows.push([format!("  {}", layer.name), error, format!("{:.1}", layer.peak), headroom]);
        }
        let output = |name, error| [format!("  -> {name}"), format!("{error:.1e}"), String::new(), String::new()];
        rows.extend(graph.outputs.iter().map(|each| output(&each.name, each.error)));
    }
    console::table(&rows)
}

/// A long clip is shown by its windows that differ.
fn write_transcripts(f: &mut fmt::Formatter<'_>, transcripts: &Transcripts) -> fmt::Result {
    let is_long = transcripts.windows.len() > 1;
    transcripts.text.iter().filter(|_| !is_long).try_for_each(|text| writeln!(f, "    text         {text}"))?;
    for window in transcripts.windows.iter().filter(|window| !is_long || window.reference != window.compiled) {
        if is_long || window.derailed.is_some() {
            writeln!(f, "    {}", figures::window(window))?;
        }
        writeln!(f, "    reference    {}\n    compiled     {}", window.reference, window.compiled)?;
    }
    Ok(())
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Checked { summary, verification } in &self.targets {
            write!(f, "{summary}, on {}\n{}", self.audio, layer_table(&verification.graphs))?;
            if let Some(only) = verification.transcripts.as_ref().filter(|_| self.audio.clips == 1) {
                writeln!(
                    f,
                    "  transcripts{}",
                    only.language.as_ref().map_or(String::new(), |code| format!(", in language {code}"))
                )?;
                write_transcripts(f, only)?;
            }
            if let Some(accuracy) = &verification.accuracy {
                for clip in accuracy.worst_clips.iter().filter(|_| self.audio.clips > 1) {
                    writeln!(f, "  {} changes {:.0}% of its words", clip.name, clip.changed_words)?;
                    write_transcripts(f, &clip.transcripts)?;
                }
                figures::lines(accuracy).iter().try_for_each(|(label, line)| writeln!(f, "  {label:<18}{line}"))?;
            }
            let run_lines = verification.run.iter().flat_map(|run| figures::run_lines(run, self.audio.seconds));
            run_lines.into_iter().try_for_each(|(label, line)| writeln!(f, "  {label:<18}{line}"))?;
            for question in Question::ALL {
                writeln!(f, "{question} {}", figures::answer(verification, question))?;
                for check in verification.checks.iter().filter(|check| check.question == question) {
                    writeln!(f, "  {:<6}{:<18}{}", if check.passed { "ok" } else { "FAIL" }, check.name, check.detail)?;
                    check.fault.iter().try_for_each(|fault| {
                        writeln!(f, "        fault: {}", fault.message.replace('\n', "\n          "))
                    })?;
                }
            }
            writeln!(f)?;
        }
        write!(f, "{}\n{}", self.caveat, self.verdict)
    }
}
