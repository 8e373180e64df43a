//! Which weight of Whisper a tensor is.

use std::fmt;

/// The encoder or the decoder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs)]
pub enum Half {
    Encoder,
    Decoder,
}

/// Whether an attention reads its own sequence or the encoder's output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs)]
pub enum AttentionKind {
    SelfAttention,
    CrossAttention,
}

/// A part of a half, or of one of its layers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs)]
pub enum Part {
    Conv1,
    Conv2,
    TokenEmbedding,
    Positions,
    AttentionNorm(AttentionKind),
    Query(AttentionKind),
    Key(AttentionKind),
    Value(AttentionKind),
    AttentionOutput(AttentionKind),
    MlpNorm,
    MlpInput,
    MlpOutput,
    FinalNorm,
    /// The matrix that gives the logits, where that is not the token embedding.
    Logits,
}

/// One tensor of Whisper. It displays as transformers' name for it, such as `encoder.layers.0.fc1.weight`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs)]
pub struct WeightId {
    pub half: Half,
    pub layer: Option<usize>,
    pub part: Part,
    pub is_bias: bool,
}

impl Half {
    /// The weight of a part that lies outside the layers.
    pub const fn weight(self, part: Part) -> WeightId {
        WeightId { half: self, layer: None, part, is_bias: false }
    }

    /// The weight of a part of one layer.
    pub const fn layer_weight(self, layer: usize, part: Part) -> WeightId {
        WeightId { layer: Some(layer), ..self.weight(part) }
    }
}

impl WeightId {
    /// The bias that goes with this weight, if Whisper has one.
    pub fn bias(self) -> Option<Self> {
        let lacks_one = matches!(self.part, Part::TokenEmbedding | Part::Positions | Part::Key(_) | Part::Logits);
        (!lacks_one).then_some(Self { is_bias: true, ..self })
    }

    /// The scale of the layer norm whose result this matrix multiplies, if it multiplies one's.
    pub fn norm_before(self) -> Option<Self> {
        use AttentionKind::CrossAttention;
        Some(match self.part {
            Part::TokenEmbedding | Part::Logits => Half::Decoder.weight(Part::FinalNorm),
            Part::Key(CrossAttention) | Part::Value(CrossAttention) => Half::Encoder.weight(Part::FinalNorm),
            Part::Query(kind) | Part::Key(kind) | Part::Value(kind) => Self { part: Part::AttentionNorm(kind), ..self },
            Part::MlpInput => Self { part: Part::MlpNorm, ..self },
            _ => return None,
        })
    }

    /// The scope of the nodes that use it in a graph, such as `encoder.0.fc1`.
    pub fn scope(self) -> String {
        let place = match (self.layer, self.part, self.half) {
            (Some(layer), part, _) => format!("{layer}.{part}"),
            (_, Part::Positions, Half::Encoder) => "stem.positions".into(),
            (_, Part::Positions, Half::Decoder) => "embed.positions".into(),
            (_, Part::TokenEmbedding, _) => "embed.tokens".into(),
            (_, Part::FinalNorm, _) => "norm".into(),
            (_, Part::Logits, _) => "logits".into(),
            (_, convolution, _) => format!("stem.{convolution}"),
        };
        format!("{}.{place}", self.half)
    }
}

impl fmt::Display for Half {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Encoder { "encoder" } else { "decoder" })
    }
}

impl fmt::Display for AttentionKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::SelfAttention { "self_attn" } else { "encoder_attn" })
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Conv1 => write!(f, "conv1"),
            Self::Conv2 => write!(f, "conv2"),
            Self::TokenEmbedding => write!(f, "embed_tokens"),
            Self::Positions => write!(f, "embed_positions"),
            Self::AttentionNorm(kind) => write!(f, "{kind}_layer_norm"),
            Self::Query(kind) => write!(f, "{kind}.q_proj"),
            Self::Key(kind) => write!(f, "{kind}.k_proj"),
            Self::Value(kind) => write!(f, "{kind}.v_proj"),
            Self::AttentionOutput(kind) => write!(f, "{kind}.out_proj"),
            Self::MlpNorm => write!(f, "final_layer_norm"),
            Self::MlpInput => write!(f, "fc1"),
            Self::MlpOutput => write!(f, "fc2"),
            Self::FinalNorm => write!(f, "layer_norm"),
            Self::Logits => write!(f, "proj_out"),
        }
    }
}

impl fmt::Display for WeightId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.part != Part::Logits {
            write!(f, "{}.", self.half)?;
        }
        self.layer.iter().try_for_each(|layer| write!(f, "layers.{layer}."))?;
        write!(f, "{}.{}", self.part, if self.is_bias { "bias" } else { "weight" })
    }
}
