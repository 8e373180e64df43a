//! The one greedy loop, which transcribes with the plain cached decoder.

use serde::Serialize;
use wgc_interpreter::{Interpreter, Tensor};
use wgc_ir::{DType, Dim, Layout, Module, Node, shape};
use wgc_whisper::vocabulary::Vocabulary;
use wgc_whisper::{Checkpoint, Decoding, Task};

use super::measure::{Layer, record_peak};
use crate::{Graph, Result, Signal, Signature};

pub(super) struct Transcript {
    language: Option<usize>,
    /// Each choice after the prompt, the end of the text included.
    choices: Vec<usize>,
    text: String,
}

#[derive(Serialize)]
pub(crate) struct Transcripts {
    pub language: Option<String>,
    pub reference: String,
    pub compiled: String,
    /// At how many steps the compiled model, given the reference's text so far, makes the reference's choice.
    pub agreeing_steps: usize,
    pub steps: usize,
}

/// Takes any number of tokens at a time, and keeps its own cache.
pub(crate) fn cached_decoder(checkpoint: &Checkpoint) -> Result<Graph> {
    let fresh = Dim::symbol("sequence");
    let mut signature = Signature::new("decoder", checkpoint, 1);
    let tokens = signature.take("tokens", DType::I32, shape![1, &fresh], Signal::Tokens)?;
    let positions = signature.take("positions", DType::I32, shape![&fresh], Signal::FirstThen(0.0, 0.0))?;
    let mut run = Decoding::new(tokens, positions, signature.audio("audio", DType::F32, Layout::Rows)?);
    run.cache_length = Some(Dim::symbol("past") + &fresh);
    let decoded = checkpoint.decode(&mut signature, &run)?;
    signature.give("logits", decoded.logits, DType::F32, Signal::Logits)?;
    signature.finish("")
}

/// `logits` are those that follow the start of the transcript.
pub(super) fn likeliest_language(vocabulary: &Vocabulary, logits: &Tensor) -> Option<usize> {
    let special = vocabulary.special();
    let scored = special.languages.iter().filter_map(|&(_, id)| Some((id, logits.values().get(id)?)));
    scored.max_by(|a, b| a.1.total_cmp(b.1)).map(|(id, _)| id).filter(|_| special.multilingual)
}

pub(super) struct Decoder<'a> {
    module: &'a Module,
    interpreter: Interpreter<'a>,
    /// The largest values of all steps so far.
    pub layers: Vec<Layer>,
    audio: &'a Tensor,
    position: usize,
    max_positions: usize,
    task: Task,
}

impl<'a> Decoder<'a> {
    /// `module` is [`cached_decoder`], after any passes.
    pub(super) fn new(checkpoint: &Checkpoint, module: &'a Module, audio: &'a Tensor) -> Self {
        let max_positions = checkpoint.dimensions().decoder.map_or(0, |decoder| decoder.positions);
        let interpreter = Interpreter::new(module).rounding().keeping_weights();
        Self {
            module,
            interpreter,
            layers: Vec::new(),
            audio,
            position: 0,
            max_positions,
            task: checkpoint.prompt().task,
        }
    }

    /// The logits after each of some more tokens.
    pub(super) fn step(&mut self, tokens: &[usize], observe: impl FnMut(&Node, &[Tensor])) -> Result<Tensor> {
        let ids = Tensor::from_fn(&[1, tokens.len()], |index| tokens[index] as f32);
        let positions = Tensor::from_fn(&[tokens.len()], |index| (self.position + index) as f32);
        self.position += tokens.len();
        Ok(self.interpreter.run_observed(&[ids, positions, self.audio.clone()], observe)?.remove(0))
    }

    /// The likeliest token after each of some more, or `None` where the logits are not numbers.
    fn choose(&mut self, tokens: &[usize]) -> Result<Vec<Option<usize>>> {
        let (module, mut layers) = (self.module, std::mem::take(&mut self.layers));
        let logits = self.step(tokens, |node, results| record_peak(module, node, results, &mut layers))?;
        self.layers = layers;
        let best = |row: &[f32]| {
            (0..row.len()).rev().max_by(|&a, &b| row[a].total_cmp(&row[b])).filter(|&id| row[id].is_finite())
        };
        Ok(logits.values().chunks(logits.shape()[2]).map(best).collect())
    }

    fn rewind(&mut self) {
        self.interpreter.rewind();
        self.position = 0;
    }

    pub(super) fn transcribe(
        &mut self,
        vocabulary: &Vocabulary,
        language: Option<usize>,
        progress: &dyn Fn(f32),
    ) -> Result<Transcript> {
        self.rewind();
        let (mut fresh, end) = (vocabulary.special().prompt_for(language, self.task), vocabulary.special().end_of_text);
        // Whisper leaves half of its positions for a prompt.
        let limit = (self.max_positions / 2).min((self.max_positions + 1).saturating_sub(fresh.len()));
        let mut choices = Vec::new();
        while choices.len() < limit && choices.last() != Some(&end) {
            progress(choices.len() as f32 / limit as f32);
            let Some(&Some(choice)) = self.choose(&fresh)?.last() else { break };
            choices.push(choice);
            fresh = vec![choice];
        }
        Ok(Transcript { language, text: vocabulary.decode(&choices).trim().into(), choices })
    }

    pub(super) fn compare(
        &mut self,
        vocabulary: &Vocabulary,
        reference: &Transcript,
        progress: &dyn Fn(f32),
    ) -> Result<Transcripts> {
        let ours = self.transcribe(vocabulary, reference.language, progress)?;
        let mut choices: Vec<_> = ours.choices.iter().copied().map(Some).collect();
        if let Some((_, earlier)) = reference.choices.split_last().filter(|_| ours.choices != reference.choices) {
            self.rewind();
            let prompt = vocabulary.special().prompt_for(reference.language, self.task);
            choices = self.choose(&[&prompt, earlier].concat())?.split_off(prompt.len() - 1);
        }
        let language = vocabulary.special().languages.iter().find(|(_, id)| Some(*id) == reference.language);
        Ok(Transcripts {
            language: language.map(|(code, _)| code.clone()),
            reference: reference.text.clone(),
            compiled: ours.text,
            agreeing_steps: choices
                .iter()
                .zip(&reference.choices)
                .filter(|(ours, theirs)| **ours == Some(**theirs))
                .count(),
            steps: reference.choices.len(),
        })
    }
}
