use std::collections::HashMap;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use wgc_ir::{Builder, DType, Dim, Layout, Module, Op, TensorType, Value, shape};
use wgc_passes::{CachePolicy, CacheUpdate, Pass, expose_caches};
use wgc_whisper::Checkpoint;
use wgc_whisper::mel::FRAMES_PER_POSITION;

use crate::Result;

/// One function of the model as a consumer calls it, before any pass.
#[derive(Clone)]
#[non_exhaustive]
pub struct Graph {
    /// Its file's name without the extension.
    pub stem: String,
    /// The function.
    pub module: Module,
    /// What rewrites it, in order. Lowering and clean-up always follow.
    pub passes: Vec<Arc<dyn Pass>>,
    /// What the ports of these names carry. `wgc verify` runs a decoder with any other input for one step only.
    pub signals: HashMap<String, Signal>,
}

/// What a port carries, which tells `wgc verify` what to feed it or compare it with.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Signal {
    /// One window of audio at 16 kHz.
    Samples,
    /// The spectrogram `[B, M, 2S]`, perhaps with further axes of length 1.
    Mel,
    /// The encoder's output.
    Audio(Layout),
    /// Token ids.
    Tokens,
    /// The scores of the next token, one row for each of `Tokens`.
    Logits,
    /// The place in the text of each of `Tokens`, from 0.
    Positions,
    /// One number for each place in the text, by where it lies from the last of `Tokens`.
    Slots {
        /// For the earlier places.
        before: f32,
        /// For that token's.
        at: f32,
        /// For the later ones.
        after: f32,
    },
    /// A cache: the output of this name at the step before. It starts as zeros, or empty if it grows.
    Past(String),
    /// A cache that the consumer keeps: after each step, it stores the output of this name at the token's place.
    PastRows(String),
    /// Cross-attention's probabilities, as heads by tokens by positions. Word times come from the heads at these indices.
    Alignment(Vec<usize>),
    /// The output of this name from an earlier graph.
    OutputOf(String),
}

impl Graph {
    /// The encoder, from `f32` `[batch, M, 2S]` to `f32` `[batch, S, D]`. `ports` names the input and the output.
    pub fn encoder(checkpoint: &Checkpoint, stem: &str, ports: [&str; 2], batch: impl Into<Dim>) -> Result<Self> {
        Self::encoder_with(checkpoint, stem, ports.map(|name| (name, Layout::Rows)), DType::F32, batch)
    }

    /// The encoder, with a name and a layout for its input and for its output, and one element type for both.
    pub fn encoder_with(
        checkpoint: &Checkpoint,
        stem: &str,
        [(input, mel_layout), (output, audio_layout)]: [(&str, Layout); 2],
        dtype: DType,
        batch: impl Into<Dim>,
    ) -> Result<Self> {
        let mut signature = Signature::new("encoder", checkpoint, batch);
        let mel = signature.mel(input, dtype, mel_layout)?;
        let audio = checkpoint.encode(&mut signature, mel)?;
        signature.give(output, audio, dtype, Signal::Audio(audio_layout))?;
        signature.finish(stem)
    }

    /// Applies [`expose_caches`], and gives the new inputs their signals.
    ///
    /// A cache without a length is taken to come from an earlier graph's output of the same name.
    pub fn expose_caches(&mut self, policy: &CachePolicy) -> Result<()> {
        for node in self.module.nodes() {
            let Op::Cache(cache) = &node.op else { continue };
            let ports = (policy.ports)(cache);
            let signal = match (&cache.length, policy.update, ports.output) {
                (None, ..) => ports.input.clone().map(Signal::OutputOf),
                (_, CacheUpdate::Blend(mask), output) => {
                    self.signals.insert(mask.into(), Signal::Slots { before: 0.0, at: 1.0, after: 0.0 });
                    output.map(Signal::PastRows)
                }
                (.., output) => output.map(Signal::Past),
            };
            self.signals.extend(ports.input.zip(signal));
        }
        self.module = expose_caches(&self.module, policy)?;
        Ok(())
    }
}

/// Builds a [`Graph`], adapting the consumer's ports to the `f32` rows that Whisper's functions take and give.
///
/// It dereferences to the module's [`Builder`].
pub struct Signature<'c> {
    checkpoint: &'c Checkpoint,
    batch: Dim,
    builder: Builder,
    signals: HashMap<String, Signal>,
}

impl<'c> Signature<'c> {
    /// Starts a module of this name, whose ports have `batch` as their first axis.
    pub fn new(name: &str, checkpoint: &'c Checkpoint, batch: impl Into<Dim>) -> Self {
        Self { checkpoint, batch: batch.into(), builder: Builder::new(name), signals: HashMap::new() }
    }

    /// Declares an input, and returns it as `f32` if it is a float.
    pub fn take(&mut self, name: &str, dtype: DType, shape: Vec<Dim>, signal: Signal) -> Result<Value> {
        self.signals.insert(name.into(), signal);
        let input = self.builder.input(name, TensorType::new(dtype, shape));
        Ok(if dtype.is_float() { self.builder.cast(input, DType::F32)? } else { input })
    }

    /// Declares the spectrogram as an input: `[B, M, 1, 2S]` if channels-first, and otherwise `[B, M, 2S]`.
    pub fn mel(&mut self, name: &str, dtype: DType, layout: Layout) -> Result<Value> {
        let sizes = self.checkpoint.dimensions();
        let plain = shape![&self.batch, sizes.mels, FRAMES_PER_POSITION * sizes.encoder.positions];
        let mut declared = plain.clone();
        if layout == Layout::ChannelsFirst {
            declared.insert(2, 1.into());
        }
        let input = self.take(name, dtype, declared, Signal::Mel)?;
        Ok(self.builder.reshape(input, plain)?)
    }

    /// Declares the encoder's output as an input.
    pub fn audio(&mut self, name: &str, dtype: DType, layout: Layout) -> Result<Value> {
        let (positions, width) = (self.checkpoint.encoded_positions(), self.checkpoint.dimensions().width);
        if layout == Layout::Rows {
            return self.take(name, dtype, shape![&self.batch, positions, width], Signal::Audio(layout));
        }
        let input = self.take(name, dtype, shape![&self.batch, width, 1, positions], Signal::Audio(layout))?;
        Ok(self.builder.to_rows(input)?)
    }

    /// Declares an output of this type. Audio is given in rows, and turned if its signal says channels-first.
    pub fn give(&mut self, name: &str, mut value: Value, dtype: DType, signal: Signal) -> Result<()> {
        if signal == Signal::Audio(Layout::ChannelsFirst) {
            value = self.builder.to_channels_first(value)?;
        }
        let output = self.builder.cast(value, dtype)?;
        self.builder.output(name, output);
        self.signals.insert(name.into(), signal);
        Ok(())
    }

    /// The graph, with no passes yet, for a file of this name without its extension.
    pub fn finish(self, stem: &str) -> Result<Graph> {
        Ok(Graph { stem: stem.into(), module: self.builder.finish()?, passes: Vec::new(), signals: self.signals })
    }
}

impl Deref for Signature<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        &self.builder
    }
}

impl DerefMut for Signature<'_> {
    fn deref_mut(&mut self) -> &mut Builder {
        &mut self.builder
    }
}
