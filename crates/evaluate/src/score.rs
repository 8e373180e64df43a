//! Takes a compiled model through one clip, beside the reference.

use wgc_driver::{Progress, Result};
use wgc_whisper::vocabulary::Vocabulary;

use crate::Reference;
use crate::reference::{ReferenceWindow, Text};
use crate::runner::decoder::Decoder;
use crate::runner::feed::WindowState;
use crate::runner::greedy;
use crate::runner::pipeline::Pipeline;
use crate::timestamps::TimestampRules;
use crate::word_times::token_times;

#[derive(Default)]
pub(crate) struct ClipScore {
    /// The KL divergence at each step of the reference's text.
    pub divergences: Vec<f64>,
    pub flips: usize,
    /// The id of the language that the model detects, or is given.
    pub language: Option<usize>,
    /// What it writes by itself for each window.
    pub choices: Vec<Vec<usize>>,
    /// For each segment of the reference, how far its end moves, unless it is lost.
    pub segment_shifts: Vec<Option<f64>>,
    /// How far each token's time moves.
    pub token_shifts: Vec<f64>,
}

/// A window that has been through the encoder already.
pub(crate) struct EncodedWindow {
    pub clip: usize,
    pub window: usize,
    pub state: WindowState,
}

impl ClipScore {
    pub(crate) fn measure(
        reference: &Reference,
        pipeline: &Pipeline,
        clip: usize,
        encoded: &EncodedWindow,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let (config, expected) = (&reference.config, &reference.clips[clip]);
        let mut score = Self { language: expected.language, ..Self::default() };
        for (index, (samples, window)) in config.read_windows(clip)?.zip(&expected.windows).enumerate() {
            let is_encoded = (clip, index) == (encoded.clip, encoded.window);
            let state = if is_encoded { encoded.state.clone() } else { pipeline.encode(&samples?, &mut [])? };
            if let (Some(path), Some(vocabulary), Some(text)) = (pipeline.main, config.vocabulary(), &window.text) {
                let mut decoder = Decoder::new(pipeline, path, state);
                score.add_text(reference, vocabulary, &mut decoder, window, text)?;
                if let Some((timed, rules)) = window.timed.as_ref().zip(TimestampRules::new(vocabulary)) {
                    decoder.rewind();
                    let wanted = reference.logits(timed)?;
                    let got = greedy::teacher_force(&mut decoder, &timed.prompt, &timed.choices)?.logits;
                    let logits = |step| [wanted.row(step), got.row(timed.prompt.len() - 1 + step)];
                    score.segment_shifts.extend(rules.shifts(&timed.choices, logits));
                }
            }
            progress.step(1)?;
        }
        Ok(score)
    }

    /// The score of a model that computes just what the reference does.
    pub(crate) fn of_reference(reference: &Reference, clip: usize) -> Self {
        let (expected, rules) = (&reference.clips[clip], reference.config.vocabulary().and_then(TimestampRules::new));
        let choices: Vec<_> =
            expected.windows.iter().filter_map(|window| Some(window.text.as_ref()?.choices.clone())).collect();
        let segments =
            |window: &ReferenceWindow| Some(rules.as_ref()?.segment_ends(&window.timed.as_ref()?.choices).count());
        Self {
            divergences: vec![0.0; choices.iter().map(Vec::len).sum()],
            flips: 0,
            language: expected.language,
            choices,
            segment_shifts: vec![Some(0.0); expected.windows.iter().filter_map(segments).sum()],
            token_shifts: vec![0.0; expected.windows.iter().map(|window| window.token_times.len()).sum()],
        }
    }

    fn add_text(
        &mut self,
        reference: &Reference,
        vocabulary: &Vocabulary,
        decoder: &mut Decoder,
        window: &ReferenceWindow,
        text: &Text,
    ) -> Result<()> {
        let (config, special) = (&reference.config, vocabulary.special());
        let (wanted, forced) = (reference.logits(text)?, greedy::teacher_force(decoder, &text.prompt, &text.choices)?);
        for (step, &choice) in text.choices.iter().enumerate() {
            let got = forced.logits.row(text.prompt.len() - 1 + step);
            self.divergences.push(greedy::divergence(wanted.row(step), got));
            self.flips += usize::from(greedy::top(got) != Some(choice));
        }
        let times = token_times(&decoder.alignment, text.prompt.len(), window.samples);
        self.token_shifts.extend(times.iter().zip(&window.token_times).map(|(ours, theirs)| (ours - theirs).abs()));

        if self.choices.is_empty() && config.model.prompt().language.is_none() {
            self.language = greedy::top_language(special, forced.logits.row(0));
        }
        let (prompt, end) = (special.prompt(self.language, config.model.prompt().task), config.end(&text.prompt));
        self.choices.push(if prompt == text.prompt {
            forced.own_choices(&text.choices, end)?
        } else {
            decoder.rewind();
            greedy::write(decoder, prompt, Vec::new(), end, |_, _, logits| greedy::top(logits))?
        });
        Ok(())
    }
}
