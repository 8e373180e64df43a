//! Drives any decoder through a text, a step at a time.

use std::sync::Arc;

use wgc_driver::{Result, Signal};
use wgc_interpreter::{Session, Tensor};
use wgc_ir::Port;

use crate::runner::feed::{StepInputs, WindowState};
use crate::runner::pipeline::{DecoderPath, FeedMode, Pipeline};
use crate::runner::stage::Stage;
use crate::runner::trace::Trace;

/// A decoder, part of the way through a text. A clone goes on from the same point, and copies no tensor.
#[derive(Clone)]
pub(crate) struct Decoder<'p> {
    pipeline: &'p Pipeline,
    path: DecoderPath,
    session: Session,
    pub state: WindowState,
    text: Vec<usize>,
    /// For each token so far, the alignment heads' summed attention, if the decoder gives that.
    pub alignment: Vec<Arc<[f32]>>,
}

/// Rows of scores for the next token.
#[derive(Default)]
pub(crate) struct Logits {
    values: Vec<f32>,
    width: usize,
}

impl Logits {
    pub(crate) fn of(tensor: &Tensor) -> Self {
        Self { values: tensor.values().to_vec(), width: tensor.shape().last().copied().unwrap_or(1) }
    }

    pub(crate) fn row(&self, index: usize) -> &[f32] {
        &self.values[index * self.width..][..self.width]
    }

    pub(crate) fn last(&self) -> &[f32] {
        &self.values[self.values.len() - self.width..]
    }

    pub(crate) fn append(&mut self, mut later: Self) {
        self.values.append(&mut later.values);
        self.width = later.width;
    }
}

impl<'p> Decoder<'p> {
    pub(crate) fn new(pipeline: &'p Pipeline, path: DecoderPath, state: WindowState) -> Self {
        Self {
            pipeline,
            path,
            session: pipeline.stages[path.stage].session(),
            state,
            text: Vec::new(),
            alignment: Vec::new(),
        }
    }

    /// Goes back to the start of the text, and keeps what follows from the audio.
    pub(crate) fn rewind(&mut self) {
        self.session.rewind();
        self.text.clear();
        self.alignment.clear();
        self.state.held.clear();
    }

    /// A known text, in the pieces that the consumer would feed it in.
    pub(crate) fn pieces<'t>(&self, text: &'t [usize], prompt_len: usize) -> Vec<&'t [usize]> {
        match self.path.feed_mode {
            FeedMode::Freely | FeedMode::Whole => vec![text],
            FeedMode::FirstOnly => vec![&text[..1]],
            FeedMode::OneByOne => text.chunks(1).collect(),
            FeedMode::PromptThenOne => [&text[..prompt_len]].into_iter().chain(text[prompt_len..].chunks(1)).collect(),
        }
    }

    /// The logits after each of some more tokens. `traces` has one for each stage of the pipeline, or none.
    pub(crate) fn feed(&mut self, tokens: &[usize], traces: &mut [Trace]) -> Result<Logits> {
        let at_once = match self.path.feed_mode {
            FeedMode::OneByOne => 1,
            FeedMode::PromptThenOne if !self.text.is_empty() => 1,
            _ => tokens.len(),
        };
        let mut logits = Logits::default();
        for piece in tokens.chunks(at_once) {
            logits.append(self.step(piece, traces)?);
        }
        Ok(logits)
    }

    fn step(&mut self, fresh: &[usize], traces: &mut [Trace]) -> Result<Logits> {
        let known = self.text.len();
        self.text.extend(fresh);
        let prefill = self.path.prefill.filter(|_| known == 0);
        let index = prefill.unwrap_or(self.path.stage);
        let (stage, position) =
            (&self.pipeline.stages[index], if self.path.feed_mode == FeedMode::Whole { 0 } else { known });

        let inputs = self
            .state
            .inputs(stage, &StepInputs { tokens: &self.text[position..], position, ..StepInputs::default() })?;
        let trace = traces.get_mut(index).map(|trace| (trace, Some(position..self.text.len())));
        let outputs = match prefill {
            Some(_) => stage.run(&mut stage.session(), inputs, trace)?,
            None => stage.run(&mut self.session, inputs, trace)?,
        };
        self.alignment.truncate(position);
        self.alignment.extend(alignment_rows(stage, &outputs, self.text.len() - position));
        let all = self.state.absorb(stage, outputs).expect("a decoder is a graph that gives logits");
        let width = all.shape().last().copied().unwrap_or(1);
        match all.values().get((known - position) * width..(self.text.len() - position) * width) {
            Some(rows) => Ok(Logits { values: rows.to_vec(), width }),
            None => Err(wgc_driver::Error::Refused(format!("{} gives too few rows of logits", stage.module().name()))),
        }
    }
}

/// The sum over the alignment heads, as a row for each of the step's tokens.
fn alignment_rows(stage: &Stage, outputs: &[(&Port, Tensor)], tokens: usize) -> Vec<Arc<[f32]>> {
    let (mut sum, mut width) = (Vec::new(), 1);
    for (port, output) in outputs {
        let Some(Signal::Alignment(heads)) = stage.signal(port) else { continue };
        width = output.shape().last().copied().unwrap_or(1);
        for head in heads.iter().filter_map(|&head| output.values().chunks_exact(tokens * width).nth(head)) {
            sum.resize(head.len(), 0.0);
            sum.iter_mut().zip(head).for_each(|(sum, probability)| *sum += probability);
        }
    }
    sum.chunks(width).map(Arc::from).collect()
}
