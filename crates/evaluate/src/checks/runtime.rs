//! With `--run`: does the real runtime take the files, and write what the reference does?

use super::accuracy::{self, WordErrors};
use super::{Check, FaultKind, Question};
use crate::runtime::RunScore;

/// A message shows this many characters of a transcript.
const EXCERPT: usize = 160;

/// Why a runtime gave no transcripts. `log` is the end of what it printed.
pub(crate) enum RuntimeFault {
    Failed {
        how: String,
        log: String,
    },
    Hung {
        seconds: f64,
        log: String,
    },
    /// Its log lacks the line that shows that it used the files.
    Unused {
        line: &'static str,
        remedy: &'static str,
    },
}

pub(crate) fn ran(name: &str, fault: Option<RuntimeFault>) -> Check {
    let printed =
        |log: String| if log.is_empty() { ", and printed nothing".into() } else { format!(". It printed:\n{log}") };
    let fault = fault.map(|fault| match fault {
        RuntimeFault::Failed { how, log } => (FaultKind::RuntimeFailed, format!("{name} {how}{}", printed(log))),
        RuntimeFault::Hung { seconds, log } => (
            FaultKind::RuntimeHung,
            format!("{name} seems to hang. If it is only slow, give a longer --run-timeout. It was stopped after {seconds:.0} s{}", printed(log)),
        ),
        RuntimeFault::Unused { line, remedy } => (
            FaultKind::FilesNotUsed,
            format!("{name} did not use these files, since its log lacks \"{line}\". They are damaged, or it was built without them. {remedy}"),
        ),
    });
    let detail = format!(
        "{name} {} the speech with these files",
        if fault.is_some() { "did not transcribe" } else { "transcribed" }
    );
    Check::new("run", Question::Faithfulness, [u8::from(fault.is_some()).into(), 0.0], detail, fault)
}

/// The runtime searches in its own way, which changes words for the better as often as not. So the user's limit
/// applies only where texts tell the two apart.
pub(crate) fn transcripts(name: &str, score: &RunScore, own_limit: Option<f64>) -> [Check; 2] {
    let [clip, reference, own] = score.worst.each_ref().map(|text| String::from_iter(text.chars().take(EXCERPT)));
    let example = format!("For {clip}, {name} writes {own:?}, and the reference {reference:?}");
    let rise = score.rates.map_or(score.changed_words, |(before, after)| after - before);
    let errors = WordErrors { words: score.words, rates: score.rates, rise };
    let mut checks = [
        accuracy::derailed(&score.derailments, score.windows, &example),
        accuracy::word_errors(&errors, own_limit.filter(|_| score.rates.is_some()), &example),
    ];
    checks[0].name = "run_derailed";
    checks[1].name = if score.rates.is_some() { "run_word_errors" } else { "run_changed_words" };
    for fault in checks.iter_mut().filter_map(|check| check.fault.as_mut()) {
        fault.message.insert_str(0, &format!("in {name}, "));
    }
    checks
}
