//! Takes a build through one clip, beside the reference's answer.

use wgc_driver::Result;
use wgc_whisper::vocabulary::Vocabulary;

use crate::decoder::Decoder;
use crate::feed::WindowState;
use crate::greedy::{self, End};
use crate::pipeline::Pipeline;
use crate::reference::Text;
use crate::timestamps::TimestampRules;
use crate::{Progress, Reference};

/// A transcript is scored on at most twice the wanted words, so one that loops is stopped this many tokens past that.
const SPARE_TOKENS: usize = 32;

#[derive(Default)]
pub(crate) struct ClipScore {
    pub steps: usize,
    /// The sum over the steps.
    pub divergence: f64,
    pub flips: usize,
    /// The id of the language that the build detects, or is given.
    pub language: Option<usize>,
    pub transcript: String,
    /// For each segment of the reference, how far its end moves, unless it is lost.
    pub shifts: Vec<Option<f64>>,
}

/// A window that has been through the encoder already.
pub(crate) struct Prepared {
    pub clip: usize,
    pub window: usize,
    pub state: WindowState,
}

pub(crate) fn clip(
    reference: &Reference,
    pipeline: &Pipeline,
    clip: usize,
    prepared: &Prepared,
    progress: &Progress,
) -> Result<ClipScore> {
    let (config, answer) = (&reference.config, &reference.clips[clip]);
    let mut score = ClipScore { language: answer.language, ..ClipScore::default() };
    for (index, (samples, window)) in config.read_windows(clip)?.zip(&answer.windows).enumerate() {
        let is_prepared = (clip, index) == (prepared.clip, prepared.window);
        let state = if is_prepared { prepared.state.clone() } else { pipeline.encode(&samples?, &mut [])? };
        if let (Some(path), Some(vocabulary), Some(text)) = (pipeline.main, config.vocabulary(), &window.text) {
            let mut decoder = Decoder::new(pipeline, path, state);
            score.add_text(reference, vocabulary, &mut decoder, text, index == 0)?;
            if let Some((timed, rules)) = window.timed.as_ref().zip(TimestampRules::new(vocabulary)) {
                decoder.rewind();
                let (wanted, got) =
                    (reference.logits(timed)?, greedy::follow(&mut decoder, &timed.prompt, &timed.choices)?.logits);
                score.shifts.extend(
                    rules.shifts(&timed.choices, |step| [wanted.row(step), got.row(timed.prompt.len() - 1 + step)]),
                );
            }
        }
        progress();
    }
    Ok(score)
}

impl ClipScore {
    fn add_text(
        &mut self,
        reference: &Reference,
        vocabulary: &Vocabulary,
        decoder: &mut Decoder,
        text: &Text,
        is_first: bool,
    ) -> Result<()> {
        let (config, special) = (&reference.config, vocabulary.special());
        let (wanted, followed) = (reference.logits(text)?, greedy::follow(decoder, &text.prompt, &text.choices)?);
        for (step, &choice) in text.choices.iter().enumerate() {
            let got = followed.logits.row(text.prompt.len() - 1 + step);
            self.divergence += greedy::divergence(wanted.row(step), got);
            self.flips += usize::from(greedy::top(got) != Some(choice));
        }
        self.steps += text.choices.len();

        if is_first && config.model.prompt().language.is_none() {
            self.language = greedy::top_language(special, followed.logits.row(0));
        }
        let (prompt, end) = (special.prompt(self.language, config.model.prompt().task), config.end(&text.prompt));
        let end = End { max_choices: end.max_choices.min(2 * text.choices.len() + SPARE_TOKENS), ..end };
        let own = if prompt == text.prompt {
            followed.own_choices(&text.choices, end)?
        } else {
            decoder.rewind();
            greedy::write(decoder, prompt, Vec::new(), end, |_, _, logits| greedy::top(logits))?
        };
        self.transcript += &vocabulary.decode(&own);
        Ok(())
    }
}
