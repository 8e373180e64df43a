//! An accuracy in words, for the terminal and for the page.

use crate::evaluate::{Accuracy, Question, Run, Verification, WindowTranscripts};

pub(super) fn kl(value: f64) -> String {
    if value < 1e-3 { format!("{value:.1e}") } else { format!("{value:.3}") }
}

/// A window's times, and how it derails.
pub(super) fn window(window: &WindowTranscripts) -> String {
    let clock = |seconds: f64| format!("{}:{:02}", seconds as u64 / 60, seconds as u64 % 60);
    let derailed = window.derailed.map_or(String::new(), |how| format!(": it {how}"));
    format!("{} to {}{derailed}", clock(window.start), clock(window.end.ceil()))
}

pub(super) fn answer(verification: &Verification, question: Question) -> &'static str {
    let of = |question| verification.checks.iter().filter(move |check| check.question == question);
    let lacks_evidence = question == Question::Accuracy && of(Question::Evidence).any(|check| !check.passed);
    match of(question).map(|check| check.passed).min() {
        Some(false) => "No.",
        Some(true) if !lacks_evidence => "Yes.",
        _ => "Unknown.",
    }
}

pub(super) fn interval(bounds: Option<[f64; 2]>) -> String {
    bounds.map_or(String::new(), |[low, high]| format!(" ({low:.1} to {high:.1})"))
}

/// Says which clips count characters, if any do.
pub(super) fn unit_note(accuracy: &Accuracy) -> Option<String> {
    let Accuracy { character_clips, clips, .. } = *accuracy;
    let place =
        if character_clips == clips { String::new() } else { format!(" in {character_clips} of {clips} clips") };
    (character_clips > 0).then(|| format!("characters are counted as words{place}, since the script has no spaces"))
}

/// A runtime's name and version.
pub(super) fn runtime(run: &Run) -> String {
    run.version.iter().fold(run.consumer.clone(), |name, version| format!("{name} {version}"))
}

pub(super) fn run_words(run: &Run) -> Option<String> {
    let errors = run.wer.map_or(String::new(), |wer| format!("{wer:.1}% word errors, "));
    Some(format!("{errors}{:.1}% changed words, {} windows derailed", run.changed_words?, run.derailed?))
}

/// How many seconds of this much speech a runtime transcribes in one.
pub(super) fn speed(run: &Run, speech_seconds: f64) -> Option<String> {
    Some(format!("{:.1}x", speech_seconds / run.seconds?))
}

/// A label and a sentence for each figure of the real runtime.
pub(super) fn run_lines(run: &Run, speech_seconds: f64) -> Vec<(&'static str, String)> {
    let load = run.load_seconds.map_or(String::new(), |seconds| format!(", after {seconds:.1} s to load"));
    let time = run.seconds.zip(speed(run, speech_seconds));
    let lines = [
        ("runtime", Some(runtime(run))),
        ("its words", run_words(run)),
        ("its speed", time.map(|(seconds, speed)| format!("{seconds:.1} s, which is {speed} real time{load}"))),
    ];
    lines.into_iter().filter_map(|(label, line)| Some((label, line?))).collect()
}

/// A label and a sentence for each figure.
pub(super) fn lines(accuracy: &Accuracy) -> Vec<(&'static str, String)> {
    let Accuracy { flips, steps, changed_words, changed_languages, clips, .. } = *accuracy;
    let mut lines = vec![
        ("KL", format!("{}, give or take {}", kl(accuracy.kl), kl(2.0 * accuracy.kl_error))),
        ("top token", format!("differs at {flips:.1}% of {steps} steps")),
        ("changed words", format!("{changed_words:.1}%{}", interval(accuracy.changed_words_interval))),
    ];
    if let Some((wer, reference)) = accuracy.wer.zip(accuracy.reference_wer) {
        let change = format!("{:+.1} points{}", wer - reference, interval(accuracy.wer_change_interval));
        lines.push(("word errors", format!("{wer:.1}%, and the reference has {reference:.1}%: {change}")));
    }
    let characters = accuracy.cer.zip(accuracy.reference_cer);
    lines.extend(
        characters
            .map(|(cer, reference)| ("character errors", format!("{cer:.1}%, and the reference has {reference:.1}%"))),
    );
    lines.push(("derailed", format!("{} of {} windows", accuracy.derailed, accuracy.windows)));
    lines.extend(unit_note(accuracy).map(|note| ("counting", note)));
    if changed_languages > 0 {
        lines.push(("language", format!("another is detected in {changed_languages} of {clips} clips")));
    }
    lines
}
