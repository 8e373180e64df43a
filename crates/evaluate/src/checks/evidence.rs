//! Was there enough speech to tell? Two models agree on noise, and on writing nothing.

use wgc_speech::Errors;

use super::Question::Evidence;
use super::{Check, FaultKind};
use crate::Reference;
use crate::accuracy::ClipErrors;

/// Texts of other speech, or in another language, have about 80% character errors. A poor transcript has far fewer.
const UNFIT_CER: f64 = 55.0;
/// Among N characters, chance adds this over √N.
const CHANCE_CER: f64 = 150.0;

/// `clips` is empty if there are no transcripts.
pub(crate) fn speech(reference: &Reference, clips: &[ClipErrors]) -> Check {
    let (options, spoken) = (&reference.config.options, reference.windows().filter(|window| window.has_speech).count());
    let counts: Vec<usize> = clips.iter().flat_map(|clip| clip.reference_words.clone()).collect();
    let (words, wordless) = (counts.iter().sum::<usize>(), counts.iter().filter(|&&count| count == 0).count());
    let fault = if spoken == 0 || !clips.is_empty() && counts.is_empty() {
        Some((
            FaultKind::NoSpeech,
            "the audio holds no speech, so nothing was checked. Give --audio recordings of speech".into(),
        ))
    } else if clips.is_empty() && (options.max_kl.is_some() || options.max_wer_increase.is_some()) {
        let why = "the limits that were given cannot be checked without a decoder and its tokens. Give the whole model, or --against";
        Some((FaultKind::NoTranscripts, why.into()))
    } else if 2 * wordless > counts.len() {
        let why = format!(
            "the plain model writes no words, or never ends, in {wordless} of {} windows of speech, so nothing was checked. \
             Check its tokenizer and --language, and that the audio is speech",
            counts.len()
        );
        Some((FaultKind::NoWords, why))
    } else {
        None
    };
    let (figure, detail) = match clips {
        [] => (spoken, format!("{spoken} windows have speech, and there are no transcripts")),
        _ => (
            words,
            format!(
                "the reference writes {words} words, in {} of {} windows with speech",
                counts.len() - wordless,
                counts.len()
            ),
        ),
    };
    Check::new("speech", Evidence, [figure as f64, 1.0], detail, fault)
}

/// `None` if there are no texts. A clip counts for no more errors than it has characters, so that one loop decides nothing.
pub(crate) fn texts(clips: &[ClipErrors]) -> Option<Check> {
    let capped = |[errors, ..]: [Errors; 2]| Errors { errors: errors.errors.min(errors.total), ..errors };
    let errors: Errors = clips.iter().filter_map(|clip| clip.characters).map(capped).sum();
    let (rate, limit) = (errors.percent()?, UNFIT_CER + CHANCE_CER / (errors.total as f64).sqrt());
    let message = format!(
        "the texts do not fit what the plain model writes: {rate:.0}% of their characters are wrong. \
         Check that they belong to this speech, and are in the language that --language and --task give"
    );
    let detail = format!("the reference gets {rate:.1}% of their characters wrong, of at most {limit:.1}%");
    Some(Check::at_most("texts", Evidence, [rate, limit], detail, (FaultKind::TextsDoNotFit, message)))
}

/// A model does better on the speech that chose its codes than on any other.
pub(crate) fn held_out(reference: &Reference) -> Check {
    let clips = if reference.config.has_only_calibration_clips { 0 } else { reference.clips.len() };
    let why = "it was calibrated on every clip that it is measured on, as it always is on the built-in one. \
               Give --audio other speech than --calibrate";
    let fault = (clips == 0).then(|| (FaultKind::CalibrationSpeech, why.into()));
    Check::new("held_out", Evidence, [clips as f64, 1.0], format!("{clips} clips are not from the calibration"), fault)
}
