//! Which tensors a Whisper model has, and what their shapes say about it.

use std::collections::BTreeMap;

use wgc_ir::Constant;

use crate::AttentionKind::{CrossAttention, SelfAttention};
use crate::{AttentionKind, Error, Half, Part, WeightId};

/// The width of an attention head in every official model.
pub(crate) const HEAD_WIDTH: usize = 64;

/// The sizes of a Whisper model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Dimensions {
    /// Mel bins in a frame of audio.
    pub mels: usize,
    /// The width of the residual stream.
    pub width: usize,
    /// Rows of the token embedding; 0 without a decoder.
    pub vocabulary: usize,
    /// The encoder. It has a position for every two frames.
    pub encoder: Stack,
    /// The decoder, unless the checkpoint is an encoder alone.
    pub decoder: Option<Stack>,
}

/// The sizes of the encoder or of the decoder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stack {
    /// Transformer blocks.
    pub layers: usize,
    /// Attention heads in each block.
    pub heads: usize,
    /// The width inside each MLP.
    pub hidden: usize,
    /// The longest sequence.
    pub positions: usize,
}

/// What shapes cannot tell. A count that is not given is the width over 64.
#[derive(Clone, Copy, Debug, Default)]
pub struct HeadCounts {
    /// Heads in the encoder.
    pub encoder: Option<usize>,
    /// Heads in the decoder.
    pub decoder: Option<usize>,
}

impl Dimensions {
    /// How many samples, at 16 kHz, the model takes at once.
    pub fn window_samples(&self) -> usize {
        self.encoder.positions * crate::mel::SAMPLES_PER_POSITION
    }

    /// Reads the sizes off a few tensors. The others are yet to be checked against them.
    pub(crate) fn of(weights: &BTreeMap<String, Constant>, heads: HeadCounts) -> Result<Self, Error> {
        let [width, mels, _] = shape(weights, Half::Encoder.weight(Part::Conv1))?;
        let stack = |half: Half, heads: Option<usize>| {
            let [positions, _] = shape(weights, half.weight(Part::Positions))?;
            let [hidden, _] = shape(weights, half.layer_weight(0, Part::MlpInput))?;
            Ok(Stack { layers: layer_count(weights, half), heads: head_count(width, heads)?, hidden, positions })
        };
        let encoder = stack(Half::Encoder, heads.encoder)?;
        if !weights.keys().any(|name| name.starts_with("decoder.")) {
            return Ok(Self { mels, width, vocabulary: 0, encoder, decoder: None });
        }
        let [vocabulary, _] = shape(weights, Half::Decoder.weight(Part::TokenEmbedding))?;
        Ok(Self { mels, width, vocabulary, encoder, decoder: Some(stack(Half::Decoder, heads.decoder)?) })
    }

    /// Each tensor that such a model must have, with its shape, in the order of use.
    pub fn tensors(&self) -> impl Iterator<Item = (WeightId, Vec<usize>)> + use<> {
        let Self { mels, width, vocabulary, encoder, decoder } = *self;
        let stem = [(Part::Conv1, mels), (Part::Conv2, width)];
        let stem = stem.map(|(part, channels)| (Half::Encoder.weight(part), vec![width, channels, 3]));
        let decoder = decoder.into_iter().flat_map(move |decoder| {
            let embedding = (Half::Decoder.weight(Part::TokenEmbedding), vec![vocabulary, width]);
            [embedding].into_iter().chain(weights(Half::Decoder, decoder, width, &[SelfAttention, CrossAttention]))
        });
        let all = stem.into_iter().chain(weights(Half::Encoder, encoder, width, &[SelfAttention])).chain(decoder);
        all.flat_map(|(id, shape)| {
            let bias = id.bias().map(|bias| (bias, vec![shape[0]]));
            [(id, shape)].into_iter().chain(bias)
        })
    }
}

/// A half's weights from its position table on, without their biases.
fn weights(
    half: Half,
    stack: Stack,
    width: usize,
    attentions: &'static [AttentionKind],
) -> impl Iterator<Item = (WeightId, Vec<usize>)> {
    let attention = move |&kind| {
        let projections = [Part::Query(kind), Part::Key(kind), Part::Value(kind), Part::AttentionOutput(kind)];
        [(Part::AttentionNorm(kind), vec![width])].into_iter().chain(projections.map(|part| (part, vec![width, width])))
    };
    let layer = move |index| {
        let mlp = [
            (Part::MlpNorm, vec![width]),
            (Part::MlpInput, vec![stack.hidden, width]),
            (Part::MlpOutput, vec![width, stack.hidden]),
        ];
        let parts = attentions.iter().flat_map(attention).chain(mlp);
        parts.map(move |(part, shape)| (half.layer_weight(index, part), shape))
    };
    let (positions, norm) = (half.weight(Part::Positions), half.weight(Part::FinalNorm));
    let layers = (0..stack.layers).flat_map(layer);
    [(positions, vec![stack.positions, width])].into_iter().chain(layers).chain([(norm, vec![width])])
}

fn shape<const RANK: usize>(weights: &BTreeMap<String, Constant>, id: WeightId) -> Result<[usize; RANK], Error> {
    let name = &*id.to_string();
    let found = weights.get(name).ok_or_else(|| Error::Missing(name.into()))?.shape();
    found.try_into().ok().filter(|_| !found.contains(&0)).ok_or_else(|| Error::Misshapen {
        tensor: name.into(),
        found: found.to_vec(),
        expected: format!("{RANK} axes, none of them empty"),
    })
}

/// One more than the highest layer named, so that a gap shows as a missing tensor.
fn layer_count(weights: &BTreeMap<String, Constant>, half: Half) -> usize {
    let prefix = format!("{half}.layers.");
    let indices =
        weights.keys().filter_map(|name| name.strip_prefix(&prefix)?.split('.').next()?.parse::<usize>().ok());
    indices.max().map_or(0, |highest| highest.saturating_add(1))
}

fn head_count(width: usize, stated: Option<usize>) -> Result<usize, Error> {
    match stated {
        Some(heads) if heads > 0 && width.is_multiple_of(heads) => Ok(heads),
        Some(heads) => Err(Error::Unsupported(format!(
            "{heads} attention heads do not divide the width of {width}. Use the config that was saved with these weights"
        ))),
        None if width.is_multiple_of(HEAD_WIDTH) => Ok(width / HEAD_WIDTH),
        None => Err(Error::Unsupported(format!(
            "the width of {width} does not tell the number of attention heads. Put the model's config.json beside it"
        ))),
    }
}
