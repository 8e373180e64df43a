//! The texts that the decoder is calibrated on, which the model writes itself.
//!
//! A few minutes of speech hold few tokens, all of one language. So for each window the model also writes as if it were in
//! another language, and never repeats itself there. That is nonsense, but it reaches what other speech would.

use wgc_driver::{Progress, Result};
use wgc_whisper::{Checkpoint, Task};

use super::{Text, Window};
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
        texts_of(model, &pipeline, &windows[index], index).and_then(|texts| progress.step(1).map(|()| texts))
    })?;
    windows.iter_mut().zip(texts).for_each(|(window, texts)| window.texts = texts);
    Ok(())
}

fn texts_of(model: &Checkpoint, pipeline: &Pipeline, window: &Window, turn: usize) -> Result<Vec<Text>> {
    let (vocabulary, forced) = (model.vocabulary()?, model.prompt());
    let (special, positions) =
        (vocabulary.special(), model.dimensions().decoder.map_or(0, |decoder| decoder.positions));
    let state = WindowState { audio: Some(window.audio.read()?), ..WindowState::default() };
    let mut decoder = Decoder::new(pipeline, pipeline.main.expect("a model with tokens has a decoder"), state);
    let detected = greedy::top_language(special, decoder.feed(&[special.start_of_transcript], &mut [])?.last());
    let language = forced.language.as_deref().and_then(|code| special.language(code)).or(detected);

    let mut texts = Vec::new();
    let mut write = |prompt: Vec<usize>, length: usize, weight: f32, choose: &Choose| -> Result<()> {
        decoder.rewind();
        let end = End { token: special.end_of_text, max_choices: length.min(positions.saturating_sub(prompt.len())) };
        let choices =
            greedy::write(&mut decoder, prompt.clone(), Vec::new(), end, |_, choices, logits| choose(choices, logits))?;
        let tokens = prompt.into_iter().chain(choices).filter(|&token| token != end.token).take(positions).collect();
        texts.push(Text { tokens, weight, state: None });
        Ok(())
    };

    let mut prompt = special.prompt(language, forced.task);
    write(prompt.clone(), positions / 2, 1.0, &|_, logits| greedy::top(logits))?;
    if let Some(rules) = TimestampRules::new(vocabulary) {
        prompt.pop();
        write(prompt, positions / 2, TIMED_WEIGHT, &|choices, logits| rules.choose(choices, logits))?;
    }
    let novel = |choices: &[usize], logits: &[f32]| {
        let mut words = logits[..special.end_of_text].to_vec();
        choices.iter().for_each(|&choice| words[choice] = f32::NEG_INFINITY);
        greedy::top(&words)
    };
    let other = special.languages.get(turn % special.languages.len().clamp(1, LANGUAGES)).map(|&(_, id)| id);
    write(special.prompt(other, Task::Transcribe), FOREIGN_TOKENS, FOREIGN_WEIGHT, &novel)?;
    Ok(texts)
}
