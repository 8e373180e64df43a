//! From each clip's score to the figures that users decide by.

use serde::Serialize;
use wgc_speech::{Errors, interval};
use wgc_whisper::Task;
use wgc_whisper::vocabulary::Vocabulary;

use crate::score::ClipScore;
use crate::{Reference, Timestamps};

const WORST_CLIPS: usize = 5;

/// How far a build is from the reference over all the speech. Rates are in percent, and intervals hold 95%.
#[derive(Clone, Debug, Serialize)]
pub struct Accuracy {
    /// How many clips were state.
    pub clips: usize,
    /// Their length.
    pub seconds: f64,
    /// How many tokens the reference chose.
    pub steps: usize,
    /// The mean KL divergence from the reference's next-token distribution, in nats, over the reference's own text.
    pub kl: f64,
    /// The share of those steps at which the top token differs.
    pub flips: f64,
    /// Word errors of the build's own transcripts against the reference's.
    pub changed_words: f64,
    /// Where that would lie for other clips like these.
    pub changed_words_interval: Option<[f64; 2]>,
    /// The reference's word error rate against the given texts, if there are any.
    pub reference_wer: Option<f64>,
    /// The build's.
    pub wer: Option<f64>,
    /// Where `wer` less `reference_wer` would lie for other clips like these.
    pub wer_change_interval: Option<[f64; 2]>,
    /// In how many clips characters are counted as words, since their script has no spaces.
    pub character_clips: usize,
    /// In how many the build detects another language than the reference.
    pub changed_languages: usize,
    /// `None` if the reference ends no segment.
    pub timestamps: Option<Timestamps>,
    /// Of the clips whose words changed, those that changed most.
    pub worst_clips: Vec<ClipAccuracy>,
}

/// One clip whose words changed.
#[derive(Clone, Debug, Serialize)]
pub struct ClipAccuracy {
    /// Its path in the folder.
    pub name: String,
    /// As in [`Accuracy`].
    pub kl: f64,
    /// As in [`Accuracy`].
    pub changed_words: f64,
    /// What is said in it, if that was given.
    pub text: Option<String>,
    /// What the reference wrote.
    pub reference: String,
    /// What the build wrote.
    pub compiled: String,
}

/// What both models wrote for the first clip.
#[derive(Clone, Debug, Serialize)]
pub struct Transcripts {
    /// The reference's language.
    pub language: Option<String>,
    /// The reference's transcript.
    pub reference: String,
    /// The build's.
    pub compiled: String,
    /// At how many steps the build, given the reference's text so far, makes the reference's choice.
    pub agreeing_steps: usize,
    /// How many steps there are.
    pub steps: usize,
}

/// One clip's word errors.
struct Counted {
    pair: Transcripts,
    changed: Errors,
    /// The reference's and the build's, against the given text.
    against_text: Option<[Errors; 2]>,
    are_characters: bool,
}

impl Accuracy {
    /// How many points of word error rate the build adds. With no texts, every changed word counts.
    pub fn wer_increase(&self) -> f64 {
        self.wer.zip(self.reference_wer).map_or(self.changed_words, |(wer, reference)| wer - reference)
    }

    /// `None` if no text was written.
    pub(crate) fn of(reference: &Reference, scores: &[ClipScore]) -> Option<(Self, Transcripts)> {
        let steps = Some(scores.iter().map(|score| score.steps).sum()).filter(|&steps: &usize| steps > 0)?;
        let vocabulary = reference.config.vocabulary()?;
        let counted: Vec<_> = reference
            .transcripts()
            .enumerate()
            .map(|(clip, said)| count(reference, vocabulary, clip, said, &scores[clip]))
            .collect();
        let with_text = || counted.iter().filter_map(|clip| clip.against_text);
        let changes = counted.iter().map(|clip| (clip.changed.errors as f64, clip.changed.total as f64));
        let gains =
            with_text().map(|[before, after]| (after.errors as f64 - before.errors as f64, before.total as f64));
        let [reference_wer, wer] = [0, 1].map(|side| with_text().map(|pair| pair[side]).sum::<Errors>().percent());

        let mut worst: Vec<usize> = (0..scores.len()).filter(|&clip| counted[clip].changed.errors > 0).collect();
        worst.sort_by_key(|&clip| std::cmp::Reverse(counted[clip].changed.errors));
        let describe = |&clip: &usize| ClipAccuracy {
            name: reference.config.clips[clip].name().into(),
            kl: scores[clip].divergence / scores[clip].steps as f64,
            changed_words: counted[clip].changed.percent().unwrap_or(0.0),
            text: reference.config.clips[clip].text().map(String::from),
            reference: counted[clip].pair.reference.clone(),
            compiled: counted[clip].pair.compiled.clone(),
        };
        let accuracy = Self {
            clips: scores.len(),
            seconds: reference.seconds(),
            steps,
            kl: scores.iter().map(|score| score.divergence).sum::<f64>() / steps as f64,
            flips: 100.0 * scores.iter().map(|score| score.flips).sum::<usize>() as f64 / steps as f64,
            changed_words: counted.iter().map(|clip| clip.changed).sum::<Errors>().percent().unwrap_or(0.0),
            changed_words_interval: interval(&changes.collect::<Vec<_>>()),
            reference_wer,
            wer,
            wer_change_interval: interval(&gains.collect::<Vec<_>>()),
            character_clips: counted.iter().filter(|clip| clip.are_characters).count(),
            changed_languages: scores
                .iter()
                .zip(&reference.clips)
                .filter(|(ours, theirs)| ours.language != theirs.language)
                .count(),
            timestamps: Timestamps::of(&scores.iter().flat_map(|score| &score.shifts).copied().collect::<Vec<_>>()),
            worst_clips: worst.iter().take(WORST_CLIPS).map(describe).collect(),
        };
        Some((accuracy, counted.into_iter().next()?.pair))
    }
}

fn count(reference: &Reference, vocabulary: &Vocabulary, clip: usize, said: String, score: &ClipScore) -> Counted {
    let (answer, special) = (&reference.clips[clip], vocabulary.special());
    let pair = Transcripts {
        language: special.languages.iter().find(|(_, id)| Some(*id) == answer.language).map(|(code, _)| code.clone()),
        reference: said,
        compiled: score.transcript.trim().into(),
        agreeing_steps: score.steps - score.flips,
        steps: score.steps,
    };
    let is_english = !special.multilingual || reference.config.model.prompt().task == Task::Translate;
    let units = |text| reference.normalizer.units(text, if is_english { Some("en") } else { pair.language.as_deref() });
    let (theirs, ours, given) =
        (units(&pair.reference), units(&pair.compiled), reference.config.clips[clip].text().map(units));
    Counted {
        changed: Errors::between(&theirs, &ours),
        are_characters: given.as_ref().unwrap_or(&theirs).are_characters(),
        against_text: given.map(|given| [&theirs, &ours].map(|said| Errors::between(&given, said))),
        pair,
    }
}
