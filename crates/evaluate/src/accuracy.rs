//! From each clip's score to the figures that users decide by.

use std::cmp::Reverse;

use serde::Serialize;
use wgc_speech::{Errors, SAMPLE_RATE, interval};
use wgc_whisper::vocabulary::Vocabulary;

use crate::checks::accuracy::WordErrors;
use crate::derailment::is_derailed;
use crate::score::ClipScore;
use crate::{Derailment, Reference, Timestamps, WordTimes};

const WORST_CLIPS: usize = 5;

/// How far a compiled model is from the reference over all the speech. Rates are in percent, and intervals hold 95%.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Accuracy {
    /// How many clips were transcribed.
    pub clips: usize,
    /// Their length.
    pub seconds: f64,
    /// How many windows they were cut into.
    pub windows: usize,
    /// How many tokens the reference chose.
    pub steps: usize,
    /// How many words the given texts have or, with none, the reference's transcripts.
    pub words: usize,
    /// The mean KL divergence from the reference's next-token distribution, in nats, over the reference's own text.
    pub kl: f64,
    /// The standard error of that mean.
    pub kl_error: f64,
    /// The share of those steps at which the top token differs.
    pub flips: f64,
    /// Word errors of the model's own transcripts against the reference's.
    pub changed_words: f64,
    /// Where that would lie for other clips like these.
    pub changed_words_interval: Option<[f64; 2]>,
    /// The reference's word error rate against the given texts, if there are any.
    pub reference_wer: Option<f64>,
    /// The model's.
    pub wer: Option<f64>,
    /// Where `wer` less `reference_wer` would lie for other clips like these.
    pub wer_change_interval: Option<[f64; 2]>,
    /// The reference's character error rate.
    pub reference_cer: Option<f64>,
    /// The model's.
    pub cer: Option<f64>,
    /// How many windows loop, never end, stop early or are empty, where the reference's do not.
    pub derailed: usize,
    /// In how many clips characters are counted as words, since their script has no spaces.
    pub character_clips: usize,
    /// In how many the model detects another language than the reference.
    pub changed_languages: usize,
    /// `None` if the reference ends no segment.
    pub timestamps: Option<Timestamps>,
    /// `None` unless the consumer gives word times.
    pub word_times: Option<WordTimes>,
    /// Of the clips whose words changed, those that changed most.
    pub worst_clips: Vec<ClipAccuracy>,
}

/// One clip whose words changed.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ClipAccuracy {
    /// Its path in the folder.
    pub name: String,
    /// As in [`Accuracy`].
    pub kl: f64,
    /// As in [`Accuracy`].
    pub changed_words: f64,
    /// What was written for it.
    #[serde(flatten)]
    pub transcripts: Transcripts,
}

/// What both models wrote for one clip.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Transcripts {
    /// The reference's language.
    pub language: Option<String>,
    /// What is said in it, if that was given.
    pub text: Option<String>,
    /// The reference's transcript.
    pub reference: String,
    /// The compiled model's.
    pub compiled: String,
    /// How many tokens the reference chose.
    pub steps: usize,
    /// The same, window by window.
    pub windows: Vec<WindowTranscripts>,
}

/// What both models wrote for one window.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct WindowTranscripts {
    /// Where it starts in the clip, in seconds.
    pub start: f64,
    /// Where it ends.
    pub end: f64,
    /// The reference's transcript.
    pub reference: String,
    /// The compiled model's.
    pub compiled: String,
    /// How that has failed, if it has.
    pub derailed: Option<Derailment>,
}

/// One clip's errors. Each array has the reference's and the model's.
pub(crate) struct ClipErrors {
    pub transcripts: Transcripts,
    changed: [Errors; 2],
    words: Option<[Errors; 2]>,
    pub characters: Option<[Errors; 2]>,
    /// How many words the reference wrote in each window, unless that has no speech. A derailed one counts none.
    pub reference_words: Vec<usize>,
    counts_characters: bool,
}

impl ClipErrors {
    /// `own` is the vocabulary that the consumer will spell the model's choices with.
    pub(crate) fn count(
        reference: &Reference,
        clip: usize,
        score: &ClipScore,
        own: Option<&Vocabulary>,
    ) -> Option<Self> {
        let (config, expected) = (&reference.config, &reference.clips[clip]);
        let vocabulary = config.vocabulary()?;
        let (special, own) = (vocabulary.special(), own.unwrap_or(vocabulary));
        let (units, text) = (|text: &str| reference.units(clip, text), reference.given_text(clip));

        let (mut windows, mut whole, mut reference_words, mut end) =
            (Vec::new(), <[String; 2]>::default(), Vec::new(), 0.0);
        for (window, choices) in expected.windows.iter().zip(&score.choices) {
            let wanted = &window.text.as_ref()?.choices;
            let (theirs, ours) = (vocabulary.decode(wanted), own.decode(choices));
            // Where nobody speaks, writing less is no fault.
            let derailed = Derailment::of(choices, wanted, special.end_of_text)
                .filter(|kind| window.has_speech || matches!(kind, Derailment::Loops | Derailment::NeverEnds));
            let is_unusable = is_derailed(wanted, special.end_of_text);
            whole.iter_mut().zip([&theirs, &ours]).for_each(|(whole, part)| *whole += part);
            if window.has_speech && text.is_none_or(|text| !text.trim().is_empty()) {
                reference_words.push(if is_unusable { 0 } else { units(&theirs).count() });
            }
            let start = end;
            end += window.samples as f64 / SAMPLE_RATE as f64;
            windows.push(WindowTranscripts {
                start,
                end,
                reference: theirs.trim().into(),
                compiled: ours.trim().into(),
                derailed,
            });
        }
        let (written, spoken) = (whole.each_ref().map(|text| units(text)), text.map(units));
        let against = |wanted, count: fn(&_, &_) -> Errors| written.each_ref().map(|got| count(wanted, got));
        let language = reference.language(clip).map(String::from);
        let [reference, compiled] = whole.map(|text| text.trim().into());
        Some(Self {
            changed: against(&written[0], Errors::between),
            words: spoken.as_ref().map(|spoken| against(spoken, Errors::between)),
            characters: spoken.as_ref().map(|spoken| against(spoken, Errors::in_characters)),
            reference_words,
            counts_characters: spoken.as_ref().unwrap_or(&written[0]).are_characters(),
            transcripts: Transcripts {
                text: text.map(String::from),
                language,
                reference,
                compiled,
                steps: score.divergences.len(),
                windows,
            },
        })
    }

    pub(crate) fn derailments(&self) -> impl Iterator<Item = Derailment> {
        self.transcripts.windows.iter().filter_map(|window| window.derailed)
    }
}

impl Accuracy {
    /// How many points of word error rate the model adds. With no texts, every changed word counts.
    pub fn wer_increase(&self) -> f64 {
        self.wer.zip(self.reference_wer).map_or(self.changed_words, |(wer, reference)| wer - reference)
    }

    /// The interval of [`wer_increase`](Self::wer_increase).
    pub fn wer_increase_interval(&self) -> Option<[f64; 2]> {
        if self.wer.is_some() { self.wer_change_interval } else { self.changed_words_interval }
    }

    pub(crate) fn word_errors(&self) -> WordErrors {
        WordErrors { words: self.words, rates: self.reference_wer.zip(self.wer), rise: self.wer_increase() }
    }

    /// `None` if no text was written.
    pub(crate) fn of(reference: &Reference, scores: &[ClipScore], counted: &[ClipErrors]) -> Option<Self> {
        let divergences: Vec<f64> = scores.iter().flat_map(|score| &score.divergences).copied().collect();
        let steps = Some(divergences.len()).filter(|&steps| steps > 0)?;
        let kl = mean(&divergences);
        let variance = mean(&Vec::from_iter(divergences.iter().map(|each| (each - kl).powi(2))));

        let rises = |of: fn(&ClipErrors) -> Option<[Errors; 2]>| {
            let rise = |[before, after]: [Errors; 2]| (after.errors as f64 - before.errors as f64, before.total as f64);
            interval(&Vec::from_iter(counted.iter().filter_map(of).map(rise)))
        };
        let (changed, words) = (totals(counted, |clip| Some(clip.changed)), totals(counted, |clip| clip.words));
        let [reference_cer, cer] = totals(counted, |clip| clip.characters).map(|errors| errors.percent());

        let mut worst: Vec<usize> = (0..counted.len()).filter(|&clip| counted[clip].changed[1].errors > 0).collect();
        worst.sort_by_key(|&clip| Reverse((counted[clip].derailments().count(), counted[clip].changed[1].errors)));
        let describe = |&clip: &usize| ClipAccuracy {
            name: reference.config.clips[clip].name().into(),
            kl: mean(&scores[clip].divergences),
            changed_words: percent(counted[clip].changed[1]),
            transcripts: counted[clip].transcripts.clone(),
        };
        let languages = scores.iter().zip(&reference.clips);
        Some(Self {
            clips: scores.len(),
            seconds: reference.speech_used().seconds,
            windows: reference.windows().count(),
            steps,
            words: if words[0].total > 0 { words[0].total } else { changed[0].total },
            kl,
            kl_error: (variance / steps as f64).sqrt(),
            flips: 100.0 * scores.iter().map(|score| score.flips).sum::<usize>() as f64 / steps as f64,
            changed_words: percent(changed[1]),
            changed_words_interval: rises(|clip| Some(clip.changed)),
            reference_wer: words[0].percent(),
            wer: words[1].percent(),
            wer_change_interval: rises(|clip| clip.words),
            reference_cer,
            cer,
            derailed: counted.iter().flat_map(ClipErrors::derailments).count(),
            character_clips: counted.iter().filter(|clip| clip.counts_characters).count(),
            changed_languages: languages.filter(|(ours, theirs)| ours.language != theirs.language).count(),
            timestamps: Timestamps::of(&Vec::from_iter(scores.iter().flat_map(|score| score.segment_shifts.clone()))),
            word_times: WordTimes::of(&Vec::from_iter(scores.iter().flat_map(|score| score.token_shifts.clone()))),
            worst_clips: worst.iter().take(WORST_CLIPS).map(describe).collect(),
        })
    }
}

/// The reference's errors and the model's, each summed over the clips that have them.
pub(crate) fn totals<Clip>(clips: &[Clip], of: fn(&Clip) -> Option<[Errors; 2]>) -> [Errors; 2] {
    [0, 1].map(|side| clips.iter().filter_map(of).map(|errors| errors[side]).sum())
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// Where nothing was wanted, each insertion counts as if one word had been.
pub(crate) fn percent(errors: Errors) -> f64 {
    100.0 * errors.errors as f64 / errors.total.max(1) as f64
}
