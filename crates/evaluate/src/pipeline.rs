//! A model as its consumer runs it: graphs that run once for each window, and then a decoder.

use wgc_driver::{Build, Emitted, Graph, Result, Signal};
use wgc_ir::{Dim, Module, Op, Port};
use wgc_whisper::Checkpoint;

use crate::feed::{StepInputs, WindowState};
use crate::plain;
use crate::stage::{Purpose, Stage};
use crate::trace::Trace;

pub(crate) struct Pipeline {
    /// Those before `front` run once for each window. The others give logits.
    pub stages: Vec<Stage>,
    front: usize,
    /// Each way to decode.
    pub paths: Vec<DecoderPath>,
    /// The one that transcribes.
    pub main: Option<DecoderPath>,
    pub warnings: Vec<String>,
}

/// A decoder: the stage for every step, or for every step but the first.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct DecoderPath {
    pub prefill: Option<usize>,
    pub stage: usize,
    pub feed_mode: FeedMode,
}

/// How a decoder takes a text.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum FeedMode {
    /// With a cache, a token at a time.
    OneByOne,
    /// With a cache, the prompt at once and then a token at a time.
    PromptThenOne,
    /// With a cache, in any pieces. No consumer runs this graph, so nothing is gained by small ones.
    Freely,
    /// All of it again at each step.
    Whole,
    /// It scores only what follows the first token, or does not say how to go on.
    FirstOnly,
}

/// A graph, and its module after any passes.
struct Part {
    graph: Graph,
    module: Module,
    purpose: Purpose,
    is_emitted: bool,
}

impl Part {
    fn unchanged(graph: Graph, purpose: Purpose) -> Self {
        Self { module: graph.module.clone(), graph, purpose, is_emitted: false }
    }

    fn signals<'a>(&'a self, ports: &'a [Port]) -> impl Iterator<Item = Option<&'a Signal>> {
        ports.iter().map(|port| self.graph.signals.get(&port.name))
    }

    fn gives(&self, is_it: impl Fn(&Signal) -> bool) -> bool {
        self.signals(self.module.outputs()).flatten().any(is_it)
    }

    fn reads_from(&self, earlier: &Self) -> bool {
        self.signals(self.module.inputs()).flatten().any(|signal| {
            matches!(signal, Signal::OutputOf(name) if earlier.module.outputs().iter().any(|port| port.name == *name))
        })
    }

    fn is_explained(&self) -> bool {
        self.signals(self.module.inputs()).all(|signal| !matches!(signal, None | Some(Signal::FirstThen(..))))
    }

    fn feed_mode(&self) -> FeedMode {
        let inputs = || self.module.inputs().iter().zip(self.signals(self.module.inputs()));
        let tokens = inputs().find(|(_, signal)| *signal == Some(&Signal::Tokens));
        let length = tokens.and_then(|(port, _)| self.module.type_of(port.value).shape.last()).map(Dim::fixed);
        let remembers = inputs().any(|(_, signal)| matches!(signal, Some(Signal::Past(_) | Signal::PastRows(_))))
            || self.module.nodes().iter().any(|node| matches!(&node.op, Op::Cache(cache) if cache.length.is_some()));
        match (length.filter(|_| self.is_explained()), remembers) {
            _ if !self.is_emitted => FeedMode::Freely,
            (Some(Some(1)), true) => FeedMode::OneByOne,
            (Some(None), true) => FeedMode::PromptThenOne,
            (Some(None | Some(2..)), false) => FeedMode::Whole,
            _ => FeedMode::FirstOnly,
        }
    }
}

impl Pipeline {
    pub(crate) fn plain(checkpoint: &Checkpoint, windows: usize) -> Result<Self> {
        Self::new(&[], checkpoint, Purpose::Plain, None, windows)
    }

    /// What a build ships. The plain model does whatever the consumer does itself, with the weights as they are stored.
    /// An encoder alone borrows the decoder of `spare`.
    pub(crate) fn shipped(build: &Build, spare: &Checkpoint, windows: usize) -> Result<Self> {
        match &build.plan.stored_model {
            Some(stored) => Self::new(&build.emitted, stored, Purpose::Shipped, Some(spare), windows),
            None => Self::new(&build.emitted, &build.checkpoint, Purpose::Plain, Some(spare), windows),
        }
    }

    /// What a build ships, with exact activations, for one window.
    pub(crate) fn unrounded(build: &Build, spare: &Checkpoint) -> Result<Self> {
        let exact =
            |Emitted { graph, module }: &Emitted| Ok(Emitted { graph: graph.clone(), module: unrounded(module)? });
        let emitted = build.emitted.iter().map(exact).collect::<Result<Vec<_>>>()?;
        Self::new(&emitted, &build.checkpoint, Purpose::Plain, Some(spare), 1)
    }

    fn new(
        emitted: &[Emitted],
        model: &Checkpoint,
        purpose: Purpose,
        spare: Option<&Checkpoint>,
        windows: usize,
    ) -> Result<Self> {
        let part = |Emitted { graph, module }: &Emitted| Part {
            graph: graph.clone(),
            module: module.clone(),
            purpose: Purpose::Shipped,
            is_emitted: true,
        };
        let (mut decoders, mut front): (Vec<_>, Vec<_>) =
            emitted.iter().map(part).partition(|part| part.gives(|signal| *signal == Signal::Logits));
        let mel = front.iter().position(|part| part.gives(|signal| *signal == Signal::Mel));
        if mel.is_none() {
            front.insert(0, Part::unchanged(plain::spectrogram(model)?, Purpose::Plain));
        }

        let unexplained = decoders.iter().filter(|part| !part.is_explained());
        let warn = |part: &Part| {
            format!("the signals of {} do not say how to go on, so it runs for one step only", part.graph.stem)
        };
        let warnings = unexplained.map(warn).collect();
        if decoders.iter().all(|part| part.feed_mode() == FeedMode::FirstOnly) {
            let fits = |spare: &&Checkpoint| {
                let (theirs, ours) = (spare.dimensions(), model.dimensions());
                theirs.decoder.is_some() && theirs.width == ours.width
            };
            let own = model.dimensions().decoder.map(|_| (model.clone(), purpose));
            let borrowed = || Some((spare.filter(fits)?.with_window_of(model)?, Purpose::Plain));
            if let Some((model, purpose)) = own.or_else(borrowed) {
                decoders.push(Part::unchanged(plain::cached_decoder(&model)?, purpose));
            }
        }
        let is_audio = |signal: &Signal| matches!(signal, Signal::Audio(_));
        let takes_audio = |part: &Part| part.signals(part.module.inputs()).flatten().any(is_audio);
        let needs_audio = decoders.is_empty() || front.iter().chain(&decoders).any(takes_audio);
        if needs_audio && !front.iter().any(|part| part.gives(is_audio)) {
            front.insert(mel.unwrap_or(0) + 1, Part::unchanged(plain::encoder(model)?, purpose));
        }

        let paths = paths(&decoders, front.len());
        let transcribing = paths.iter().copied().filter(|path| path.feed_mode != FeedMode::FirstOnly);
        let main = transcribing.min_by_key(|path| path.feed_mode == FeedMode::Whole);

        let stage = |(index, part): (usize, &Part)| {
            let is_main = main.is_some_and(|main| main.stage == index || main.prefill == Some(index));
            Stage::new(&part.graph, &part.module, part.purpose, is_main || index < front.len() && windows > 1)
        };
        let stages = front.iter().chain(&decoders).enumerate().map(stage).collect::<Result<_>>()?;
        Ok(Self { stages, front: front.len(), paths, main, warnings })
    }

    /// Runs all that comes before the decoder. `traces` has one for each stage, or none.
    pub(crate) fn encode(&self, samples: &[f32], traces: &mut [Trace]) -> Result<WindowState> {
        let mut state = WindowState::default();
        for (index, stage) in self.stages[..self.front].iter().enumerate() {
            let inputs = state.inputs(stage, &StepInputs { samples, ..StepInputs::default() })?;
            let outputs = stage.run(&mut stage.session(), inputs, traces.get_mut(index).map(|trace| (trace, None)))?;
            state.absorb(stage, outputs);
        }
        Ok(state)
    }
}

pub(crate) fn unrounded(module: &Module) -> Result<Module> {
    Ok(module.rewrite(|_, node, operands| Ok(matches!(node.op, Op::Round { .. }).then(|| operands.to_vec())))?)
}

/// A decoder that fills the caches of a later one is that one's prefill.
fn paths(decoders: &[Part], first_stage: usize) -> Vec<DecoderPath> {
    let mut paths: Vec<DecoderPath> = Vec::new();
    for (index, part) in decoders.iter().enumerate() {
        let (feed_mode, stage) = (part.feed_mode(), first_stage + index);
        let opens = |path: &DecoderPath| {
            let steps = matches!(feed_mode, FeedMode::OneByOne | FeedMode::PromptThenOne);
            steps && path.feed_mode == FeedMode::Whole && part.reads_from(&decoders[path.stage - first_stage])
        };
        let prefill = paths.iter().position(opens).map(|earlier| paths.remove(earlier).stage);
        paths.push(DecoderPath {
            prefill,
            stage,
            feed_mode: if prefill.is_some() { FeedMode::PromptThenOne } else { feed_mode },
        });
    }
    paths
}
