//! A model as its consumer runs it: graphs that run once for each window, and then a decoder.

use wgc_driver::{Emitted, Graph, Padding, Result, Signal};
use wgc_interpreter::Tensor;
use wgc_ir::{Dim, Module, Node, Op, Port, Rewriter, Role};
use wgc_passes::{HalfPrecision, Pass};
use wgc_whisper::Checkpoint;
use wgc_whisper::mel::HOP;

use crate::plain;
use crate::runner::feed::{StepInputs, WindowState};
use crate::runner::stage::{Purpose, Stage};
use crate::runner::trace::Trace;

pub(crate) struct Pipeline {
    /// Those before `front` run once for each window. The others give logits.
    pub stages: Vec<Stage>,
    front: usize,
    /// Each way to decode.
    pub paths: Vec<DecoderPath>,
    /// The one that transcribes.
    pub main: Option<DecoderPath>,
    pub warnings: Vec<String>,
    padding: Padding,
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
struct GraphToRun {
    graph: Graph,
    module: Module,
    purpose: Purpose,
    is_emitted: bool,
}

impl GraphToRun {
    /// A graph that the consumer has built in.
    fn built_in(graph: Graph, purpose: Purpose) -> Result<Self> {
        let module = match purpose {
            Purpose::ShippedInF16 => HalfPrecision.run(&graph.module, &mut Vec::new())?,
            _ => graph.module.clone(),
        };
        Ok(Self { module, graph, purpose, is_emitted: false })
    }

    /// Gives out the probabilities of some cross-attention heads, as a runtime does that has the graph in hand.
    fn expose_alignment(&mut self, heads: &[(usize, usize)]) -> Result<()> {
        let mut rewriter = Rewriter::new(&self.module);
        for node in self.module.nodes() {
            let (operands, mut op) = (rewriter.enter(node)?, node.op.clone());
            if let Op::Attention(how) = &mut op {
                let own = heads.iter().filter(|(layer, _)| *node.scope == format!("decoder.{layer}.encoder_attn"));
                how.probabilities.extend(own.map(|(_, head)| head));
            }
            let results = rewriter.apply_all(op, &operands)?;
            rewriter.set_results(node, &results);
            for (index, &probabilities) in results.iter().enumerate().skip(node.results.len()) {
                let name = format!("{}.probabilities.{index}", node.scope);
                rewriter.output(&name, probabilities);
                self.graph.signals.insert(name, Signal::Alignment(vec![0]));
            }
        }
        self.module = rewriter.finish()?;
        Ok(())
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

    fn has_all_signals(&self) -> bool {
        self.signals(self.module.inputs()).all(|signal| signal.is_some())
    }

    fn feed_mode(&self) -> FeedMode {
        let inputs = || self.module.inputs().iter().zip(self.signals(self.module.inputs()));
        let tokens = inputs().find(|(_, signal)| *signal == Some(&Signal::Tokens));
        let length = tokens.and_then(|(port, _)| self.module.type_of(port.value).shape.last()).map(Dim::fixed);
        let remembers = inputs().any(|(_, signal)| matches!(signal, Some(Signal::Past(_) | Signal::PastRows(_))))
            || self.module.nodes().iter().any(|node| matches!(&node.op, Op::Cache(cache) if cache.length.is_some()));
        match (length.filter(|_| self.has_all_signals()), remembers) {
            _ if !self.is_emitted => FeedMode::Freely,
            (Some(Some(1)), true) => FeedMode::OneByOne,
            (Some(None), true) => FeedMode::PromptThenOne,
            (Some(None | Some(2..)), false) => FeedMode::Whole,
            _ => FeedMode::FirstOnly,
        }
    }
}

/// What a [`Pipeline`] is made of.
#[derive(Clone, Copy)]
pub(crate) struct PipelineConfig<'a> {
    pub emitted: &'a [Emitted],
    /// Its plain graphs do whatever the consumer does itself.
    pub model: &'a Checkpoint,
    /// How those run.
    pub purpose: Purpose,
    /// Whether the emitted graphs are held to that device's limits.
    pub is_on_neural_engine: bool,
    /// An encoder alone borrows this model's decoder.
    pub spare: Option<&'a Checkpoint>,
    /// The heads that word times come from, unless a graph gives its own. With none, there are no times.
    pub alignment_heads: &'a [(usize, usize)],
    /// What follows the speech in a window.
    pub padding: Padding,
    /// How many windows it will run on.
    pub windows: usize,
}

impl<'a> PipelineConfig<'a> {
    /// The model in f32, before any pass.
    pub(crate) fn plain(model: &'a Checkpoint, windows: usize) -> Self {
        Self {
            emitted: &[],
            model,
            purpose: Purpose::Plain,
            is_on_neural_engine: false,
            spare: None,
            alignment_heads: &[],
            padding: Padding::Silence,
            windows,
        }
    }
}

impl Pipeline {
    pub(crate) fn new(
        PipelineConfig { emitted, model, purpose, is_on_neural_engine, spare, alignment_heads, padding, windows }: PipelineConfig,
    ) -> Result<Self> {
        let each = |Emitted { graph, module }: &Emitted| {
            Ok(GraphToRun {
                graph: graph.clone(),
                module: without_nodes(module, suppresses_tokens)?,
                purpose: if is_on_neural_engine { Purpose::ShippedToNeuralEngine } else { Purpose::Shipped },
                is_emitted: true,
            })
        };
        let (mut decoders, mut front): (Vec<_>, Vec<_>) = emitted
            .iter()
            .map(each)
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .partition(|each| each.gives(|signal| *signal == Signal::Logits));
        let mel = front.iter().position(|each| each.gives(|signal| *signal == Signal::Mel));
        if mel.is_none() {
            front.insert(0, GraphToRun::built_in(plain::spectrogram(model)?, Purpose::Plain)?);
        }

        let unsignalled = decoders.iter().filter(|each| !each.has_all_signals());
        let warn = |each: &GraphToRun| {
            format!("the signals of {} do not say how to go on, so it runs for one step only", each.graph.stem)
        };
        let warnings = unsignalled.map(warn).collect();
        if decoders.iter().all(|each| each.feed_mode() == FeedMode::FirstOnly) {
            let fits = |spare: &&Checkpoint| {
                let (theirs, ours) = (spare.dimensions(), model.dimensions());
                theirs.decoder.is_some() && theirs.width == ours.width
            };
            let own = model.dimensions().decoder.map(|_| (model.clone(), purpose));
            let borrowed = || Some((spare.filter(fits)?.with_window_of(model)?, Purpose::Plain));
            if let Some((model, purpose)) = own.or_else(borrowed) {
                decoders.push(GraphToRun::built_in(plain::cached_decoder(&model)?, purpose)?);
            }
        }
        if !alignment_heads.is_empty()
            && !decoders.iter().any(|each| each.gives(|signal| matches!(signal, Signal::Alignment(_))))
        {
            decoders.iter_mut().try_for_each(|each| each.expose_alignment(alignment_heads))?;
        }
        let is_audio = |signal: &Signal| matches!(signal, Signal::Audio(_));
        let takes_audio = |each: &GraphToRun| each.signals(each.module.inputs()).flatten().any(is_audio);
        let needs_audio = decoders.is_empty() || front.iter().chain(&decoders).any(takes_audio);
        if needs_audio && !front.iter().any(|each| each.gives(is_audio)) {
            front.insert(mel.unwrap_or(0) + 1, GraphToRun::built_in(plain::encoder(model)?, purpose)?);
        }

        let paths = paths(&decoders, front.len());
        let transcribing = paths.iter().copied().filter(|path| path.feed_mode != FeedMode::FirstOnly);
        let main = transcribing.min_by_key(|path| path.feed_mode == FeedMode::Whole);

        let stage = |(index, each): (usize, &GraphToRun)| {
            let is_main = main.is_some_and(|main| main.stage == index || main.prefill == Some(index));
            Stage::new(&each.graph, &each.module, each.purpose, is_main || index < front.len() && windows > 1)
        };
        let stages = front.iter().chain(&decoders).enumerate().map(stage).collect::<Result<_>>()?;
        Ok(Self { stages, front: front.len(), paths, main, warnings, padding })
    }

    /// Runs all that comes before the decoder. `traces` has one for each stage, or none.
    pub(crate) fn encode(&self, samples: &[f32], traces: &mut [Trace]) -> Result<WindowState> {
        let mut state = WindowState::default();
        for (index, stage) in self.stages[..self.front].iter().enumerate() {
            let inputs = state.inputs(stage, &StepInputs { samples, ..StepInputs::default() })?;
            let outputs = stage.run(&mut stage.session(), inputs, traces.get_mut(index).map(|trace| (trace, None)))?;
            let had_mel = state.mel.is_some();
            state.absorb(stage, outputs);
            state.mel = state.mel.map(|mel| if had_mel { mel } else { padded(mel, samples.len(), self.padding) });
        }
        Ok(state)
    }
}

/// The spectrogram of this many samples and then silence, as a consumer with that padding has it.
pub(crate) fn padded(mel: Tensor, samples: usize, padding: Padding) -> Tensor {
    let frames = mel.shape()[mel.shape().len() - 1];
    match padding {
        Padding::ZeroFrames => {
            Tensor::from_fn(mel.shape(), |index| if index % frames < samples / HOP { mel.values()[index] } else { 0.0 })
        }
        _ => mel,
    }
}

/// A module in which each picked node gives way to its first operand.
pub(crate) fn without_nodes(module: &Module, is_picked: impl Fn(&Node) -> bool) -> Result<Module> {
    Ok(module.rewrite(|_, node, operands| Ok(is_picked(node).then(|| vec![operands[0]])))?)
}

/// The reference rules no token out, so the model must not either.
fn suppresses_tokens(node: &Node) -> bool {
    node.role == Some(Role::Suppression) && matches!(node.op, Op::Binary(_))
}

/// A decoder that fills the caches of a later one is that one's prefill.
fn paths(decoders: &[GraphToRun], first_stage: usize) -> Vec<DecoderPath> {
    let mut paths: Vec<DecoderPath> = Vec::new();
    for (index, each) in decoders.iter().enumerate() {
        let (feed_mode, stage) = (each.feed_mode(), first_stage + index);
        let opens = |path: &DecoderPath| {
            let steps = matches!(feed_mode, FeedMode::OneByOne | FeedMode::PromptThenOne);
            steps && path.feed_mode == FeedMode::Whole && each.reads_from(&decoders[path.stage - first_stage])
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
