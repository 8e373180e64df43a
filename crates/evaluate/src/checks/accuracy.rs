//! Does it transcribe as well? `docs/verify.md` has the measurements behind these limits.

use wgc_driver::{Compiled, Contract, Program};
use wgc_speech::SAMPLE_RATE;
use wgc_whisper::mel::FULL_WINDOW;

use super::{Check, FaultKind, Question};
use crate::word_times::MOVED;
use crate::{Derailment, Reference, Timestamps, WordTimes};

/// One window in this many may derail by chance.
const WINDOWS_PER_DERAILMENT: usize = 50;
/// A rise in word errors is gross past this many points or, with no texts, this many percent of changed words.
const GROSS_RISE: f64 = 5.0;
const GROSS_CHANGE: f64 = 25.0;
/// Among N words, chance adds up to this many times √N errors or changed words, and one more.
const CHANCE_RISE: f64 = 1.5;
const CHANCE_CHANGE: f64 = 2.0;
/// The share of tokens whose time may move, in percent.
const MAX_MOVED_TOKENS: f64 = 20.0;

/// How a model's words differ from the reference's.
pub(crate) struct WordErrors {
    pub words: usize,
    /// The word error rates of the reference and of the model, if there are texts.
    pub rates: Option<(f64, f64)>,
    /// Their difference or, with no texts, the changed words.
    pub rise: f64,
}

pub(crate) fn derailed(kinds: &[Derailment], windows: usize, remedy: &str) -> Check {
    let (derailed, allowed) = (kinds.len(), (windows + WINDOWS_PER_DERAILMENT / 2) / WINDOWS_PER_DERAILMENT);
    let commonest = kinds.iter().max_by_key(|&kind| kinds.iter().filter(|&other| other == kind).count());
    let fault = commonest.filter(|_| derailed > allowed).map(|how| {
        let kind = match how {
            Derailment::Loops => FaultKind::Loops,
            Derailment::NeverEnds => FaultKind::NeverEnds,
            Derailment::StopsEarly => FaultKind::StopsEarly,
            Derailment::Empty => FaultKind::Empty,
        };
        (kind, format!("it derails in {derailed} of {windows} windows, where its transcript {how} and the reference's does not. {remedy}"))
    });
    let detail = format!("{derailed} of {windows} windows, of at most {allowed}");
    Check::new("derailed", Question::Accuracy, [derailed as f64, allowed as f64], detail, fault)
}

pub(crate) fn word_errors(errors: &WordErrors, own_limit: Option<f64>, remedy: &str) -> Check {
    let WordErrors { words, rates, rise } = *errors;
    let (gross, chance) = if rates.is_some() { (GROSS_RISE, CHANCE_RISE) } else { (GROSS_CHANGE, CHANCE_CHANGE) };
    let limit = own_limit.unwrap_or(gross.max(chance_percent(chance, words)));
    let (name, detail, what) = match rates {
        Some((before, after)) => (
            "word_errors",
            format!("{rise:+.1} points in {words} words, of at most {limit:+.1}"),
            format!("the word error rate rises by {rise:.2} points, from {before:.1}% to {after:.1}%"),
        ),
        None => (
            "changed_words",
            format!("{rise:.1}% of {words} words, of at most {limit:.1}%"),
            format!("the changed words come to {rise:.2} points"),
        ),
    };
    let fault = (FaultKind::MoreWordErrors, format!("{what}, past the limit of {limit:.2}. {remedy}"));
    Check::at_most(name, Question::Accuracy, [rise, limit], detail, fault)
}

pub(crate) fn kl(kl: f64, limit: f64, remedy: &str) -> Check {
    let message = format!(
        "its choices diverge from the reference's by a KL of {kl:.2e}, past the bound of {limit:.2e}. {remedy}"
    );
    let detail = format!("{kl:.1e}, of at most {limit:.1e}");
    Check::at_most("kl", Question::Accuracy, [kl, limit], detail, (FaultKind::Diverges, message))
}

pub(crate) fn timestamps(&Timestamps { segments, lost, shift }: &Timestamps, remedy: &str) -> Check {
    // One end alone may be chance.
    let allowed = (segments / 2).max(1);
    let detail =
        format!("{lost} of {segments} segment ends are missing, of at most {allowed}; the rest move by {shift:.2} s");
    let message =
        format!("it loses its timestamps: {lost} of {segments} segments do not end where they should. {remedy}");
    Check::at_most(
        "timestamps",
        Question::Accuracy,
        [lost as f64, allowed as f64],
        detail,
        (FaultKind::LostTimestamps, message),
    )
}

pub(crate) fn word_times(&WordTimes { tokens, moved, .. }: &WordTimes, remedy: &str) -> Check {
    let (share, limit) =
        (100.0 * moved as f64 / tokens as f64, MAX_MOVED_TOKENS.max(chance_percent(CHANCE_RISE, tokens)));
    let detail = format!("{share:.1}% of {tokens} tokens move by over {MOVED} s, of at most {limit:.1}%");
    let message = format!("its word times are off: {moved} of {tokens} tokens move by over {MOVED} s. {remedy}");
    Check::at_most("word_times", Question::Accuracy, [share, limit], detail, (FaultKind::MovedWordTimes, message))
}

/// For a consumer that would skip what does not fit a short window. The built-in clip is not the user's, so it may be longer.
pub(crate) fn window(reference: &Reference, Compiled { request, plan, .. }: &Compiled) -> Option<Check> {
    let (Contract { name, steps_thirty_seconds, .. }, model) = (&plan.recipe.contract, &request.model);
    let takes_whole =
        |program: &Program| !matches!(program, Program::Command(command) if command.max_seconds.is_some());
    let is_run = plan.program.as_ref().is_some_and(takes_whole) && reference.config.clips[0].path().is_some();
    if !(is_run && *steps_thirty_seconds && model.dimensions().encoder.positions < FULL_WINDOW) {
        return None;
    }
    let seconds = |samples: usize| samples as f64 / SAMPLE_RATE as f64;
    let lengths = reference.clips.iter().map(|clip| seconds(clip.windows.iter().map(|window| window.samples).sum()));
    let (fits, longest) = (seconds(model.speech_samples()), lengths.clone().fold(0.0, f64::max));
    let message = format!(
        "{name} would cut off {} of {} clips, since {fits} s of speech fit the window and the longest has {longest:.1} s. \
         Give a larger --audio-ctx, or --audio speech as short as the model will get",
        lengths.filter(|&length| length > fits).count(),
        reference.clips.len()
    );
    let detail = format!("the longest clip has {longest:.1} s, of at most {fits} s");
    Some(Check::at_most("window", Question::Accuracy, [longest, fits], detail, (FaultKind::SpeechCutOff, message)))
}

/// `times · √count + 1`, as a percentage of `count`.
fn chance_percent(times: f64, count: usize) -> f64 {
    let count = count.max(1) as f64;
    100.0 * (times * count.sqrt() + 1.0) / count
}
