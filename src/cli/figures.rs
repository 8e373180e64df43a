//! An accuracy in words, for the terminal and for the page.

use wgc_evaluate::{Accuracy, Timestamps};

pub(super) fn kl(value: f64) -> String {
    if value < 1e-3 { format!("{value:.1e}") } else { format!("{value:.3}") }
}

/// The rise in word errors or, with no texts, the changed words, and its interval.
pub(super) fn change(accuracy: &Accuracy) -> (f64, Option<[f64; 2]>) {
    let interval = if accuracy.wer.is_some() { accuracy.wer_change_interval } else { accuracy.changed_words_interval };
    (accuracy.wer_increase(), interval)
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

/// A label and a sentence for each figure.
pub(super) fn lines(accuracy: &Accuracy, max_kl: f64) -> Vec<(&'static str, String)> {
    let Accuracy { flips, steps, changed_words, changed_languages, clips, .. } = *accuracy;
    let mut lines = vec![
        ("KL", format!("{}, of at most {}", kl(accuracy.kl), kl(max_kl))),
        ("top token", format!("differs at {flips:.1}% of {steps} steps")),
        ("changed words", format!("{changed_words:.1}%{}", interval(accuracy.changed_words_interval))),
    ];
    if let Some((wer, reference)) = accuracy.wer.zip(accuracy.reference_wer) {
        let change = format!("{:+.1} points{}", wer - reference, interval(accuracy.wer_change_interval));
        lines.push(("word errors", format!("{wer:.1}%, and the reference has {reference:.1}%: {change}")));
    }
    lines.extend(unit_note(accuracy).map(|note| ("counting", note)));
    if let Some(Timestamps { segments, lost, shift }) = accuracy.timestamps {
        lines.push((
            "timestamps",
            format!("{lost} of {segments} segment ends are lost, and the rest move by {shift:.2} s"),
        ));
    }
    if changed_languages > 0 {
        lines.push(("language", format!("another is detected in {changed_languages} of {clips} clips")));
    }
    lines
}
