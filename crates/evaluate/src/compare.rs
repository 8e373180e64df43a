//! Measures the modes of one target, and recommends one by the evidence.
//!
//! A few hundred words tell modes apart only by luck, and KL is far steadier. So each row's rise in word errors is
//! estimated from both, each weighed by how sure it is. `docs/verify.md` has the measurements behind the constants.

use std::cmp::Reverse;

use wgc_driver::{Compiled, Error, ErrorKind, Job, Planned, Progress, Result};
use wgc_speech::Speech;
use wgc_whisper::Checkpoint;

use crate::runtime::Runtime;
use crate::{Accuracy, Question, Reference, SpeechUsed, Verification, VerifyOptions};

/// Word errors rise by about this many points for each nat of KL.
const RISE_PER_NAT: f64 = 33.0;
/// About this percentage of the words changes, times the square root of the KL.
const CHANGE_PER_ROOT_NAT: f64 = 42.0;
/// Those rules are right to within this share, as one standard deviation.
const RULE_SPREAD: f64 = 0.5;
/// A mode's usual KL is this share of its bound, and counts for as much as this many tokens of speech.
const USUAL_KL_SHARE: f64 = 0.25;
const USUAL_KL_STEPS: f64 = 30.0;
/// The limit on the estimate, unless the user gives one, in points.
const DEFAULT_LIMIT: f64 = 0.5;

/// The result of [`compare`].
#[non_exhaustive]
pub struct Comparison<'c> {
    /// What it was measured on.
    pub speech: SpeechUsed,
    /// From the largest to the smallest.
    pub rows: Vec<Row<'c>>,
    /// False if it was cancelled. The rows are then those that were done.
    pub is_complete: bool,
    /// The limit on [`Row::estimated_rise`].
    pub max_wer_increase: f64,
    /// The index of the row to ship, or why none is advised.
    pub recommended: Result<usize, String>,
    /// What could not be checked, and what else the user should know.
    pub warnings: Vec<String>,
}

/// One compile, measured.
#[non_exhaustive]
pub struct Row<'c> {
    /// What was measured.
    pub compiled: &'c Compiled,
    /// Whether `verify` would pass it, and why not.
    pub verification: Verification,
    /// That verification's accuracy.
    pub accuracy: Accuracy,
    /// The likeliest [`Accuracy::wer_increase`] on much more speech like this.
    pub estimated_rise: f64,
}

/// `job` without a mode, and with each of `asked`. With none asked for, with each mode that the model can take.
pub fn jobs_for_modes<'t>(checkpoint: &Checkpoint, job: &Job<'t>, asked: &[&str]) -> Result<Vec<Job<'t>>> {
    let mut jobs = Vec::new();
    let modes = if asked.is_empty() { job.target.quantizations() } else { asked };
    for mode in [None].into_iter().chain(modes.iter().copied().map(Some)) {
        let mut settings = job.settings.clone();
        settings.quantization = mode.map(String::from);
        let settings = settings.usable_by(job.target);
        match Planned::new(checkpoint, job.target, &settings) {
            Err(error) if error.kind() == ErrorKind::Refusal && mode.is_some() && asked.is_empty() => {}
            Err(error) => return Err(error),
            Ok(_) => jobs.push(Job { target: job.target, settings }),
        }
    }
    Ok(jobs)
}

/// Verifies compiles of one model from the largest to the smallest, and shows `on_row` each when it is done.
///
/// Here [`VerifyOptions::max_wer_increase`] limits what is recommended, and fails no row.
pub fn compare<'c>(
    compiled: &'c [Compiled],
    speech: &Speech,
    options: &VerifyOptions,
    progress: &dyn Progress,
    on_row: &mut dyn FnMut(&Row),
) -> Result<Comparison<'c>> {
    let no_words = || {
        Error::Refused(
            "there are no words to compare without a decoder and its tokens. Give the whole model, or --against".into(),
        )
    };
    let runtimes = if options.run { Runtime::find_all(compiled, progress)? } else { Vec::new() };
    let reference =
        Reference::new(compiled, speech, &VerifyOptions { max_wer_increase: None, ..options.clone() }, progress)?;
    let mut by_size: Vec<_> = compiled.iter().enumerate().collect();
    by_size.sort_by_key(|(_, each)| Reverse(each.shipped_bytes()));
    let (mut rows, mut warnings) = (Vec::new(), reference.warnings.clone());
    for (index, compiled) in by_size {
        let simulated = reference.measure(compiled, true, progress);
        let verification = match simulated.and_then(|each| each.with_run(runtimes.get(index), &reference, progress)) {
            Err(Error::Interrupted) if !rows.is_empty() => break,
            measured => measured?,
        };
        warnings.extend_from_slice(&verification.warnings);
        let accuracy = verification.accuracy.clone().ok_or_else(no_words)?;
        let of_mode = compiled.plan.recipe.mode.map(|mode| USUAL_KL_SHARE * mode.tolerance.kl);
        let estimated = compiled.request.settings.size_fit.as_ref().and_then(|fit| fit.estimated_kl());
        let usual_kl = estimated.or(of_mode).unwrap_or(accuracy.kl);
        let estimated_rise = estimate_rise(&accuracy, usual_kl);
        on_row(rows.push_mut(Row { compiled, verification, accuracy, estimated_rise }));
    }
    let (is_complete, max_wer_increase) =
        (rows.len() == compiled.len(), options.max_wer_increase.unwrap_or(DEFAULT_LIMIT));
    let recommended =
        if is_complete { recommend(&rows, max_wer_increase) } else { Err("the run was interrupted".into()) };
    Ok(Comparison { speech: reference.speech_used(), rows, is_complete, max_wer_increase, recommended, warnings })
}

/// Of rows from several models, the index of the one to ship, or why none is advised. The speech must have had texts.
///
/// It is the smallest whose estimated word errors are within `limit` points of the fewest.
pub fn best_model(rows: &[&Row], limit: f64) -> Result<usize, String> {
    check_evidence(rows.iter().copied())?;
    let errors = |row: &Row| row.accuracy.reference_wer.unwrap_or(0.0) + row.estimated_rise;
    let passing = || rows.iter().enumerate().filter(|(_, row)| row.verification.passed);
    let fewest = passing().map(|(_, row)| errors(row)).fold(f64::INFINITY, f64::min);
    let smallest =
        passing().filter(|(_, row)| errors(row) <= fewest + limit).min_by_key(|(_, row)| row.compiled.shipped_bytes());
    smallest.map(|(index, _)| index).ok_or_else(|| "every row fails".into())
}

fn check_evidence<'r>(rows: impl Iterator<Item = &'r Row<'r>>) -> Result<(), String> {
    let checks = rows.flat_map(|row| &row.verification.checks).filter(|check| check.question == Question::Evidence);
    checks.filter_map(|check| check.fault.as_ref()).map(|fault| Err(fault.message.clone())).next().unwrap_or(Ok(()))
}

/// The inverse-variance mean of what the KL predicts and what was counted.
fn estimate_rise(accuracy: &Accuracy, usual_kl: f64) -> f64 {
    let (steps, words) = (accuracy.steps as f64, accuracy.words.max(1) as f64);
    let kl = (accuracy.kl * steps + usual_kl * USUAL_KL_STEPS) / (steps + USUAL_KL_STEPS);
    let predicted_change = CHANGE_PER_ROOT_NAT * kl.sqrt();
    let predicted = if accuracy.wer.is_some() { RISE_PER_NAT * kl } else { predicted_change };
    // Each changed word adds an error or removes one. They come in runs, which about doubles the variance of their sum.
    let counted_variance = 2.0 * 100.0 * predicted_change.max(accuracy.changed_words) / words;
    let interval_variance = accuracy.wer_increase_interval().map_or(0.0, |[low, high]| ((high - low) / 4.0).powi(2));
    let (predicted_variance, counted_variance) =
        ((RULE_SPREAD * predicted).powi(2), counted_variance.max(interval_variance));
    let trust = predicted_variance / (predicted_variance + counted_variance).max(f64::MIN_POSITIVE);
    if kl.is_finite() { predicted + trust * (accuracy.wer_increase() - predicted) } else { kl }
}

/// The smallest row that is within the limit, as is every row with a lower KL.
fn recommend(rows: &[Row], limit: f64) -> Result<usize, String> {
    check_evidence(rows.iter())?;
    let mut by_kl: Vec<usize> = (0..rows.len()).collect();
    by_kl.sort_by(|&a, &b| rows[a].accuracy.kl.total_cmp(&rows[b].accuracy.kl));
    let within =
        by_kl.into_iter().take_while(|&row| rows[row].verification.passed && rows[row].estimated_rise <= limit);
    within.max().ok_or_else(|| format!("even the most faithful mode fails, or is over the limit of {limit} points"))
}
