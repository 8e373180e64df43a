//! MLX's folder: a [`Config`], and safetensors under nearly OpenAI's names.
//!
//! Convolutions have their channels last. A quantized matrix is the three tensors of [`QUANTIZED_PARTS`], and its codes
//! are packed into 32-bit words from the low bit.

use serde::{Deserialize, Serialize};

use crate::openai;

/// How the names of a quantized matrix's codes, scales and offsets end.
pub const QUANTIZED_PARTS: [&str; 3] = ["weight", "scales", "biases"];
/// The tensor that lists the alignment heads, as rows of a layer and a head.
pub const ALIGNMENT_HEADS: &str = "alignment_heads";

/// Where MLX differs from OpenAI: OpenAI's spelling, then MLX's.
const SPELLINGS: [(&str, &str); 3] =
    [(".mlp.0.", ".mlp1."), (".mlp.2.", ".mlp2."), ("encoder.positional_embedding", "encoder._positional_embedding")];

/// MLX's name for a weight, given Hugging Face's.
pub fn name(name: &str) -> String {
    SPELLINGS.iter().fold(openai::name(name), |name, (openai, mlx)| name.replace(openai, mlx))
}

/// Hugging Face's name for a weight, given that, OpenAI's or MLX's.
pub fn huggingface_name(name: &str) -> String {
    openai::huggingface_name(
        &SPELLINGS.iter().fold(name.into(), |name: String, (openai, mlx)| name.replace(mlx, openai)),
    )
}

/// `config.json`. mlx-whisper fails on any other key.
#[derive(Default, Deserialize, Serialize)]
#[allow(missing_docs)]
pub struct Config {
    pub model_type: Option<String>,
    pub n_audio_ctx: Option<usize>,
    pub n_audio_head: Option<usize>,
    pub n_audio_layer: Option<usize>,
    pub n_audio_state: Option<usize>,
    pub n_mels: Option<usize>,
    pub n_text_ctx: Option<usize>,
    pub n_text_head: Option<usize>,
    pub n_text_layer: Option<usize>,
    pub n_text_state: Option<usize>,
    pub n_vocab: Option<usize>,
    /// It is not read, since the tensors' shapes say the same.
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub quantization: Option<Quantization>,
}

/// How every matrix is quantized.
#[derive(Serialize)]
#[allow(missing_docs)]
pub struct Quantization {
    pub bits: usize,
    pub group_size: usize,
}
