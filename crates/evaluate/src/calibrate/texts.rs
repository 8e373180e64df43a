//! The texts that the decoder is calibrated on, which the model writes itself.
//!
//! A few minutes of speech hold few tokens, all of one language. So for each window the model also writes as if it were in
//! another language, and never repeats itself there. That is nonsense, but it reaches what other speech would.

use wgc_driver::{Progress, Result};
use wgc_interpreter::Tensor;
use wgc_whisper::vocabulary::Vocabulary;
use wgc_whisper::{Checkpoint, Task};

use super::sweep::{Text, Window};
use crate::runner::decoder::Decoder;
use crate::runner::feed::WindowState;
use crate::runner::greedy::{self, End};
use crate::runner::pipeline::{Pipeline, PipelineConfig};
use crate::timestamps::TimestampRules;
use crate::workers;

/// The languages come in order of how much of each Whisper was trained on. These many take turns.
const LANGUAGES: usize = 32;
const FOREIGN_TOKENS: usize = 64;
/// What a token counts for beside one of the transcript. The text with timestamps mostly repeats that.
const FOREIGN_WEIGHT: f32 = 0.5;
const TIMED_WEIGHT: f32 = 0.25;

/// Picks a token, given those so far and the logits.
type Choose<'c> = dyn Fn(&[usize], &[f32]) -> Option<usize> + 'c;

pub(super) fn write(model: &Checkpoint, windows: &mut [Window], progress: &dyn Progress) -> Result<()> {
    let pipeline = Pipeline::new(PipelineConfig::plain(model, 1))?;
    let texts = workers::map(windows.len(), |index| {
        let mut writer = Writer::new(model, &pipeline, windows[index].audio.read()?)?;
        let texts = [
            (Some(writer.transcript()?), 1.0),
            (writer.timed()?, TIMED_WEIGHT),
            (Some(writer.foreign(index)?), FOREIGN_WEIGHT),
        ];
        progress.step(1)?;
        Ok(texts
            .into_iter()
            .filter_map(|(tokens, weight)| Some(Text { tokens: tokens?, weight, state: None }))
            .collect())
    })?;
    windows.iter_mut().zip(texts).for_each(|(window, texts)| window.texts = texts);
    Ok(())
}

/// Writes texts for one window. Each starts with its prompt, and lacks the token that ends it.
pub(super) struct Writer<'p> {
    /// That of the transcript.
    pub prompt: Vec<usize>,
    decoder: Decoder<'p>,
    vocabulary: &'p Vocabulary,
    positions: usize,
}

impl<'p> Writer<'p> {
    pub(super) fn new(model: &'p Checkpoint, pipeline: &'p Pipeline, audio: Tensor) -> Result<Self> {
        let (vocabulary, forced) = (model.vocabulary()?, model.prompt());
        let (special, positions) =
            (vocabulary.special(), model.dimensions().decoder.map_or(0, |decoder| decoder.positions));
        let state = WindowState { audio: Some(audio), ..WindowState::default() };
        let mut decoder = Decoder::new(pipeline, pipeline.main.expect("a model with tokens has a decoder"), state);
        let detected = greedy::top_language(special, decoder.feed(&[special.start_of_transcript], &mut [])?.last());
        let language = forced.language.as_deref().and_then(|code| special.language(code)).or(detected);
        Ok(Self { prompt: special.prompt(language, forced.task), decoder, vocabulary, positions })
    }

    pub(super) fn transcript(&mut self) -> Result<Vec<usize>> {
        self.write(self.prompt.clone(), self.positions / 2, &|_, logits| greedy::top(logits))
    }

    fn timed(&mut self) -> Result<Option<Vec<usize>>> {
        let Some(rules) = TimestampRules::new(self.vocabulary) else { return Ok(None) };
        let prompt = self.prompt[..self.prompt.len() - 1].to_vec();
        self.write(prompt, self.positions / 2, &|choices, logits| rules.choose(choices, logits)).map(Some)
    }

    fn foreign(&mut self, turn: usize) -> Result<Vec<usize>> {
        let special = self.vocabulary.special();
        let novel = |choices: &[usize], logits: &[f32]| {
            let mut words = logits[..special.end_of_text].to_vec();
            choices.iter().for_each(|&choice| words[choice] = f32::NEG_INFINITY);
            greedy::top(&words)
        };
        let other = special.languages.get(turn % special.languages.len().clamp(1, LANGUAGES)).map(|&(_, id)| id);
        self.write(special.prompt(other, Task::Transcribe), FOREIGN_TOKENS, &novel)
    }

    fn write(&mut self, prompt: Vec<usize>, length: usize, choose: &Choose) -> Result<Vec<usize>> {
        self.decoder.rewind();
        let max_choices = length.min(self.positions.saturating_sub(prompt.len()));
        let end = End { token: self.vocabulary.special().end_of_text, max_choices };
        let choices = greedy::write(&mut self.decoder, prompt.clone(), Vec::new(), end, |_, choices, logits| {
            choose(choices, logits)
        })?;
        Ok(prompt.into_iter().chain(choices).filter(|&token| token != end.token).take(self.positions).collect())
    }
}
