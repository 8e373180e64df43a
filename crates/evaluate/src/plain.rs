//! Whisper's functions in f32, before any pass.

use std::sync::Arc;

use wgc_driver::{Graph, Result, Signal, Signature};
use wgc_ir::{Constant, DType, Dim, Layout, Module, Op, Value, shape};
use wgc_passes::Pass;
use wgc_whisper::{Checkpoint, Decoding, Half, Part, mel};

/// The output of [`cached_decoder`] that holds what the logits are a linear function of.
pub(crate) const STATES: &str = "states";
/// The input of a decoder that takes the encoder's output.
pub(crate) const AUDIO: &str = "audio";

pub(crate) fn spectrogram(checkpoint: &Checkpoint) -> Result<Graph> {
    let (sizes, mut signature) = (checkpoint.dimensions(), Signature::new("spectrogram", checkpoint, 1));
    let samples = signature.take("samples", DType::F32, shape![sizes.window_samples()], Signal::Samples)?;
    let mel = mel::spectrogram(&mut signature, samples, checkpoint.mel_filters())?;
    signature.give("mel", mel, DType::F32, Signal::Mel)?;
    signature.finish("")
}

/// The encoder, on one window.
pub fn encoder(checkpoint: &Checkpoint) -> Result<Graph> {
    Graph::encoder(checkpoint, "", ["mel", "output"], 1)
}

/// The decoder that takes any number of tokens at a time, and keeps its own cache.
pub fn cached_decoder(checkpoint: &Checkpoint) -> Result<Graph> {
    let fresh = Dim::symbol("sequence");
    let mut signature = Signature::new("decoder", checkpoint, 1);
    let tokens = signature.take("tokens", DType::I32, shape![1, &fresh], Signal::Tokens)?;
    let positions = signature.take("positions", DType::I32, shape![&fresh], Signal::Positions)?;
    let mut run = Decoding::new(tokens, positions, signature.audio(AUDIO, DType::F32, Layout::Rows)?);
    run.cache_length = Some(Dim::symbol("past") + &fresh);
    let decoded = checkpoint.decode(&mut signature, &run)?;
    signature.give("logits", decoded.logits, DType::F32, Signal::Logits)?;
    let states = signature.taps().last().expect("the decoder's last tap is its norm").value;
    signature.output(STATES, states);
    signature.finish("")
}

/// The decoder on a whole text of any length.
pub(crate) fn whole_decoder(checkpoint: &Checkpoint) -> Result<Graph> {
    let (length, mut signature) = (Dim::symbol("sequence"), Signature::new("decoder", checkpoint, 1));
    let tokens = signature.take("tokens", DType::I32, shape![1, &length], Signal::Tokens)?;
    let positions = signature.apply(Op::Range { start: 0.into(), length, dtype: DType::I32 }, &[])?;
    decode(checkpoint, signature, tokens, positions)
}

/// The decoder on one text, with static shapes, so that every pass can take it.
pub(crate) fn decoder_on(checkpoint: &Checkpoint, text: &[usize]) -> Result<Graph> {
    let mut signature = Signature::new("decoder", checkpoint, 1);
    let tokens = Constant::literal(DType::I32, &[1, text.len()], text.iter().map(|&id| id as f32))?;
    let positions = Constant::literal(DType::I32, &[text.len()], (0..text.len()).map(|index| index as f32))?;
    let [tokens, positions] = [tokens, positions].map(|constant| signature.constant(constant));
    decode(checkpoint, signature, tokens, positions)
}

fn decode(checkpoint: &Checkpoint, mut signature: Signature, tokens: Value, positions: Value) -> Result<Graph> {
    let run = Decoding::new(tokens, positions, signature.audio(AUDIO, DType::F32, Layout::Rows)?);
    let decoded = checkpoint.decode(&mut signature, &run)?;
    signature.give("logits", decoded.logits, DType::F32, Signal::Logits)?;
    signature.finish("")
}

/// From any number of the decoder's last states to their logits.
pub(crate) fn head(checkpoint: &Checkpoint) -> Result<Option<Graph>> {
    let Some(matrix) = checkpoint.dimensions().decoder.map(|_| &checkpoint[checkpoint.output_id()]) else {
        return Ok(None);
    };
    let mut signature = Signature::new("head", checkpoint, 1);
    let states =
        signature.input(STATES, wgc_ir::TensorType::new(DType::F32, shape![Dim::symbol("steps"), matrix.row_len()]));
    signature.set_scope(&Half::Decoder.weight(Part::Logits).scope());
    let matrix = signature.constant(matrix.clone());
    let logits = signature.apply(Op::Linear, &[states, matrix])?;
    signature.output("logits", logits);
    signature.finish("").map(Some)
}

/// A module after some passes.
pub(crate) fn rewritten(module: &Module, passes: &[Arc<dyn Pass>]) -> Result<Module> {
    Ok(passes.iter().try_fold(module.clone(), |module, pass| pass.run(&module, &mut Vec::new()))?)
}
