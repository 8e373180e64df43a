//! CTranslate2's folder. `model.bin` has a [`Header`], a [`Record`] and the data of each variable, and then the aliases.
//! Each of those two lists starts with its length.

use std::io::{self, Read};

use serde::{Deserialize, Serialize};

/// The numbers of the element types.
#[allow(missing_docs)]
pub mod element {
    pub const F32: u8 = 0;
    pub const I8: u8 = 1;
    pub const I16: u8 = 2;
    pub const F16: u8 = 4;
    pub const BF16: u8 = 5;
}

/// The value of `decoder/activation` that means GELU.
pub const GELU: u8 = 3;
/// The variables that hold the number of attention heads in the encoder and in the decoder.
pub const HEAD_COUNTS: [&str; 2] = ["encoder/num_heads", "decoder/num_heads"];
/// Added to a quantized variable's name, this names the divisor of each row.
pub const SCALE_SUFFIX: &str = "_scale";
/// The token embedding.
pub const EMBEDDING: &str = "decoder/embeddings/weight";
/// The matrix that gives the logits, which is often an alias of the embedding.
pub const PROJECTION: &str = "decoder/projection/weight";

/// The start of `model.bin`.
#[allow(missing_docs)]
pub struct Header {
    pub version: u32,
    pub kind: String,
    pub revision: u32,
}

impl Header {
    /// The one that wgc writes, which is the newest that it reads.
    pub fn whisper() -> Self {
        Self { version: 6, kind: "WhisperSpec".into(), revision: 3 }
    }

    /// Reads from the start of a file.
    pub fn read(input: &mut impl Read) -> io::Result<Self> {
        Ok(Self { version: read_number(input)?, kind: read_string(input)?, revision: read_number(input)? })
    }

    /// The start of a file.
    pub fn to_bytes(&self) -> Vec<u8> {
        [number(self.version as usize), string(&self.kind), number(self.revision as usize)].concat()
    }
}

/// What comes before a variable's data.
#[allow(missing_docs)]
pub struct Record {
    pub name: String,
    pub shape: Vec<usize>,
    pub element: u8,
    pub byte_len: usize,
}

impl Record {
    /// Reads up to the data.
    pub fn read(input: &mut impl Read) -> io::Result<Self> {
        let (name, [rank]) = (read_string(input)?, read_array(input)?);
        let shape = (0..rank).map(|_| Ok(read_number(input)? as usize)).collect::<io::Result<_>>()?;
        let ([element], byte_len) = (read_array(input)?, read_number(input)? as usize);
        Ok(Self { name, shape, element, byte_len })
    }

    /// The bytes that go before the data.
    pub fn to_bytes(&self) -> Vec<u8> {
        let shape = self.shape.iter().copied().flat_map(number).collect();
        [string(&self.name), vec![self.shape.len() as u8], shape, vec![self.element], number(self.byte_len)].concat()
    }
}

/// The bytes of a length.
pub fn number(number: usize) -> Vec<u8> {
    (number as u32).to_le_bytes().into()
}

/// The bytes of a name.
pub fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u16 + 1).to_le_bytes(), text.as_bytes(), &[0]].concat()
}

/// Reads a length.
pub fn read_number(input: &mut impl Read) -> io::Result<u32> {
    read_array(input).map(u32::from_le_bytes)
}

/// Reads a name.
pub fn read_string(input: &mut impl Read) -> io::Result<String> {
    let mut bytes = vec![0; u16::from_le_bytes(read_array(input)?).into()];
    input.read_exact(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).trim_end_matches('\0').into())
}

fn read_array<const LEN: usize>(input: &mut impl Read) -> io::Result<[u8; LEN]> {
    let mut bytes = [0; LEN];
    input.read_exact(&mut bytes).map(|()| bytes)
}

/// `config.json`.
#[derive(Deserialize, Serialize)]
#[allow(missing_docs)]
pub struct Config {
    pub alignment_heads: Option<Vec<(usize, usize)>>,
    /// It is not read, since the vocabulary says the same.
    #[serde(skip_deserializing)]
    pub lang_ids: Vec<usize>,
    pub suppress_ids: Option<Vec<i64>>,
    pub suppress_ids_begin: Option<Vec<i64>>,
}

/// CTranslate2's layers within a block, and Hugging Face's that each stacks. The last four are only the decoder's.
const BLOCK: [(&str, &[&str]); 10] = [
    ("self_attention/layer_norm", &["self_attn_layer_norm"]),
    ("self_attention/linear_0", &["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"]),
    ("self_attention/linear_1", &["self_attn.out_proj"]),
    ("ffn/layer_norm", &["final_layer_norm"]),
    ("ffn/linear_0", &["fc1"]),
    ("ffn/linear_1", &["fc2"]),
    ("attention/layer_norm", &["encoder_attn_layer_norm"]),
    ("attention/linear_0", &["encoder_attn.q_proj"]),
    ("attention/linear_1", &["encoder_attn.k_proj", "encoder_attn.v_proj"]),
    ("attention/linear_2", &["encoder_attn.out_proj"]),
];

/// Each variable, with Hugging Face's names for the weights whose rows it stacks. Only here do keys have a bias.
pub fn variables(encoder_layers: usize, decoder_layers: usize) -> Vec<(String, Vec<String>)> {
    let tables = [
        ("encoder/position_encodings/encodings", "encoder.embed_positions.weight"),
        ("decoder/position_encodings/encodings", "decoder.embed_positions.weight"),
        (EMBEDDING, "decoder.embed_tokens.weight"),
        (PROJECTION, "proj_out.weight"),
    ];
    let outer = ["encoder/conv1", "encoder/conv2", "encoder/layer_norm", "decoder/layer_norm"];
    let mut layers: Vec<_> = outer.map(|layer| (layer.to_owned(), vec![layer.replace('/', ".")])).into();
    for (half, count, block) in [("encoder", encoder_layers, &BLOCK[..6]), ("decoder", decoder_layers, &BLOCK)] {
        for (index, (layer, parts)) in (0..count).flat_map(|index| block.iter().map(move |layer| (index, layer))) {
            let parts = parts.iter().map(|part| format!("{half}.layers.{index}.{part}"));
            layers.push((format!("{half}/layer_{index}/{layer}"), parts.collect()));
        }
    }
    let both = layers.iter().flat_map(|(layer, parts)| {
        let theirs = if layer.ends_with("norm") { ["gamma", "beta"] } else { ["weight", "bias"] };
        theirs.into_iter().zip(["weight", "bias"]).map(move |(theirs, ours)| {
            (format!("{layer}/{theirs}"), parts.iter().map(|part| format!("{part}.{ours}")).collect())
        })
    });
    tables.into_iter().map(|(theirs, ours)| (theirs.into(), vec![ours.into()])).chain(both).collect()
}
