//! Which model, clips, window and prompt a set of compiles is measured with.

use wgc_driver::{Compiled, Error, Padding, Result, alignment_heads};
use wgc_speech::{Clip, SAMPLE_RATE, Speech};
use wgc_whisper::vocabulary::Vocabulary;
use wgc_whisper::{Checkpoint, Prompt};

use crate::runner::greedy::End;
use crate::{VerifyOptions, speech_error, workers};

/// Timestamps take a second text for each window, so they are checked on about this many, evenly spread.
const TIMED_WINDOWS: usize = 16;

pub(crate) struct EvalConfig {
    /// The model that is taken for right, with its whole window and the prompt that all models get.
    pub model: Checkpoint,
    pub options: VerifyOptions,
    pub clips: Vec<Clip>,
    /// How many of the given clips calibration ran on. They are left out, unless that leaves none.
    pub calibration_clips: usize,
    pub has_only_calibration_clips: bool,
    /// The heads that word times come from, if any consumer gives those.
    pub alignment_heads: Vec<(usize, usize)>,
    /// How the consumers fill a window. The reference does the same, since that is not the compile's doing.
    pub padding: Padding,
    /// About how many windows are also decoded with timestamps.
    pub timed_windows: usize,
    /// How many samples go in at once: the shortest window of any model.
    window: usize,
    /// A window's text is cut at this many tokens: half of the decoder's positions, as Whisper does.
    max_tokens: usize,
}

impl EvalConfig {
    /// For transcripts alone.
    pub(crate) fn plain(model: Checkpoint, clips: Vec<Clip>) -> Self {
        let sizes = model.dimensions();
        let (window, max_tokens) = (sizes.window_samples(), sizes.decoder.map_or(0, |decoder| decoder.positions / 2));
        let (options, calibration_clips, has_only_calibration_clips, alignment_heads, timed_windows) =
            Default::default();
        Self {
            model,
            options,
            clips,
            calibration_clips,
            has_only_calibration_clips,
            alignment_heads,
            padding: Padding::Silence,
            timed_windows,
            window,
            max_tokens,
        }
    }

    /// The compiles are of one model, with one prompt.
    pub(crate) fn new(compiled: &[Compiled], speech: &Speech, options: &VerifyOptions) -> Result<Self> {
        let first = &compiled.first().ok_or_else(|| Error::Settings("there is nothing to verify".into()))?.request;
        let plain = options.against.as_ref().unwrap_or(&first.source);
        // A format that cannot hold a prompt has lost that of its original.
        let inherits = [&first.model, &first.source].iter().all(|model| *model.prompt() == Prompt::default());
        let model = plain.with_prompt(if inherits { plain } else { &first.model }.prompt().clone());
        let model = model.map_err(|error| Error::Refused(format!("--against: {error}")))?;
        compiled.iter().try_for_each(|each| check_same_tokens(&each.request.model, &model))?;

        let held_out = held_out(compiled, speech.clips())?;
        let mut config =
            Self::plain(model, if held_out.is_empty() { speech.clips().to_vec() } else { held_out.clone() });
        (config.options, config.timed_windows) = (options.clone(), TIMED_WINDOWS);
        config.calibration_clips = speech.clips().len() - held_out.len();
        config.padding = compiled[0].plan.recipe.contract.padding;
        config.has_only_calibration_clips = held_out.is_empty();
        for model in compiled.iter().map(|each| &each.request.model) {
            let sizes = model.dimensions();
            config.window = config.window.min(model.speech_samples());
            config.max_tokens =
                config.max_tokens.min(sizes.decoder.map_or(usize::MAX, |decoder| decoder.positions / 2));
        }
        let has_same_heads = first.model.dimensions().decoder == config.model.dimensions().decoder;
        if has_same_heads && compiled.iter().any(|each| each.plan.recipe.contract.word_times) {
            config.alignment_heads = alignment_heads(&first.model)?;
        }
        Ok(config)
    }

    /// About how many windows the speech has. It reads each clip's header, so a bad one is found before any work.
    pub(crate) fn windows(&self) -> Result<usize> {
        let windows = |seconds: f64| (seconds * SAMPLE_RATE as f64 / self.window as f64).ceil().max(1.0) as usize;
        self.clips.iter().map(|clip| Ok(clip.check().map_err(speech_error)?.map_or(1, windows))).sum()
    }

    pub(crate) fn read_windows(&self, clip: usize) -> Result<impl Iterator<Item = Result<Vec<f32>>> + use<>> {
        Ok(self.clips[clip].windows(self.window).map_err(speech_error)?.map(|window| window.map_err(speech_error)))
    }

    /// The tokens, if there is a decoder and they are known.
    pub(crate) fn vocabulary(&self) -> Option<&Vocabulary> {
        self.model.dimensions().decoder.and_then(|_| self.model.vocabulary().ok())
    }

    pub(crate) fn end(&self, prompt: &[usize]) -> End {
        let positions = self.model.dimensions().decoder.map_or(0, |decoder| decoder.positions);
        let token = self.vocabulary().map_or(0, |vocabulary| vocabulary.special().end_of_text);
        End { token, max_choices: self.max_tokens.min((positions + 1).saturating_sub(prompt.len())) }
    }
}

/// Choices compare only among the same tokens.
fn check_same_tokens(ours: &Checkpoint, theirs: &Checkpoint) -> Result<()> {
    let [one, other] = [ours, theirs].map(|model| model.dimensions().vocabulary);
    let specials = [ours, theirs].map(|model| model.vocabulary().ok().map(Vocabulary::special));
    if one.min(other) > 0 && (one != other || matches!(specials, [Some(one), Some(other)] if one != other)) {
        return Err(Error::Refused(format!(
            "the two models have different vocabularies, of {one} and {other} tokens, so their choices cannot be compared"
        )));
    }
    Ok(())
}

/// The clips that no calibration ran on, under any name.
fn held_out(compiled: &[Compiled], clips: &[Clip]) -> Result<Vec<Clip>> {
    let calibrations: Vec<_> = compiled.iter().filter_map(|each| each.request.settings.calibration.as_ref()).collect();
    if calibrations.is_empty() {
        return Ok(clips.to_vec());
    }
    let digests = workers::map(clips.len(), |index| clips[index].digest().map_err(speech_error))?;
    let is_new = |digest| calibrations.iter().all(|calibration| !calibration.clip_digests.contains(digest));
    Ok(clips.iter().zip(&digests).filter(|(_, digest)| is_new(*digest)).map(|(clip, _)| clip.clone()).collect())
}
