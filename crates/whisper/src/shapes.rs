//! Which tensors a Whisper model has, and what their shapes say about it.

use std::collections::BTreeMap;

use wgc_ir::Constant;

use crate::Error;

/// The width of an attention head in every official model.
const HEAD_WIDTH: usize = 64;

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
    /// How many samples, at 16 kHz, the model hears at once.
    pub fn window_samples(&self) -> usize {
        self.encoder.positions * crate::mel::FRAMES_PER_POSITION * crate::mel::HOP
    }

    /// Reads the sizes off a few tensors. The others are yet to be checked against them.
    pub(crate) fn of(weights: &BTreeMap<String, Constant>, heads: HeadCounts) -> Result<Self, Error> {
        let [width, mels, _] = shape(weights, "encoder.conv1.weight")?;
        let stack = |half: &str, heads: Option<usize>| {
            let [positions, _] = shape(weights, &format!("{half}.embed_positions.weight"))?;
            let [hidden, _] = shape(weights, &format!("{half}.layers.0.fc1.weight"))?;
            Ok(Stack { layers: layer_count(weights, half), heads: head_count(width, heads)?, hidden, positions })
        };
        let encoder = stack("encoder", heads.encoder)?;
        if !weights.keys().any(|name| name.starts_with("decoder.")) {
            return Ok(Self { mels, width, vocabulary: 0, encoder, decoder: None });
        }
        let [vocabulary, _] = shape(weights, "decoder.embed_tokens.weight")?;
        Ok(Self { mels, width, vocabulary, encoder, decoder: Some(stack("decoder", heads.decoder)?) })
    }

    /// The name and shape of each tensor that such a model must have, in the order of use.
    pub fn tensors(&self) -> impl Iterator<Item = (String, Vec<usize>)> + use<> {
        let Self { mels, width, vocabulary, encoder, decoder } = *self;
        let stem =
            [layer("encoder.conv1".into(), &[width, mels, 3]), layer("encoder.conv2".into(), &[width, width, 3])];
        let decoder = decoder.into_iter().flat_map(move |decoder| {
            let embedding = ("decoder.embed_tokens.weight".into(), vec![vocabulary, width]);
            [embedding].into_iter().chain(stack_tensors("decoder", decoder, width, &["self_attn", "encoder_attn"]))
        });
        stem.into_iter().flatten().chain(stack_tensors("encoder", encoder, width, &["self_attn"])).chain(decoder)
    }
}

type Tensor = (String, Vec<usize>);

fn layer(name: String, shape: &[usize]) -> [Tensor; 2] {
    [(format!("{name}.weight"), shape.to_vec()), (format!("{name}.bias"), vec![shape[0]])]
}

fn stack_tensors(
    half: &'static str,
    stack: Stack,
    width: usize,
    attentions: &'static [&str],
) -> impl Iterator<Item = Tensor> {
    let block = move |index| {
        let (prefix, mut tensors) = (format!("{half}.layers.{index}"), Vec::new());
        for attention in attentions {
            tensors.extend(layer(format!("{prefix}.{attention}_layer_norm"), &[width]));
            for projection in ["q", "k", "v", "out"] {
                let both = layer(format!("{prefix}.{attention}.{projection}_proj"), &[width, width]);
                tensors.extend(both.into_iter().take(if projection == "k" { 1 } else { 2 }));
            }
        }
        tensors.extend(layer(format!("{prefix}.final_layer_norm"), &[width]));
        tensors.extend(layer(format!("{prefix}.fc1"), &[stack.hidden, width]));
        tensors.extend(layer(format!("{prefix}.fc2"), &[width, stack.hidden]));
        tensors
    };
    let positions = (format!("{half}.embed_positions.weight"), vec![stack.positions, width]);
    [positions]
        .into_iter()
        .chain((0..stack.layers).flat_map(block))
        .chain(layer(format!("{half}.layer_norm"), &[width]))
}

fn shape<const RANK: usize>(weights: &BTreeMap<String, Constant>, name: &str) -> Result<[usize; RANK], Error> {
    let found = weights.get(name).ok_or_else(|| Error::Missing(name.into()))?.shape();
    found.try_into().ok().filter(|_| !found.contains(&0)).ok_or_else(|| Error::Misshapen {
        tensor: name.into(),
        found: found.to_vec(),
        expected: format!("{RANK} axes, none of them empty"),
    })
}

/// One more than the highest layer named, so that a gap shows as a missing tensor.
fn layer_count(weights: &BTreeMap<String, Constant>, half: &str) -> usize {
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
