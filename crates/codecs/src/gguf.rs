//! GGUF: typed settings, an index of tensors, and their data at aligned offsets. The names are transcribe.cpp's.

use std::collections::BTreeMap;
use std::io::{self, Read};

use serde_json::Value;

use crate::ggml::{Error, bytes};

/// The first bytes of a file.
pub const MAGIC: [u8; 4] = *b"GGUF";
/// The data and each tensor in it start at a multiple of this, unless `general.alignment` says otherwise.
pub const ALIGNMENT: u64 = 32;
/// The number of the one element type that only GGUF has here.
pub const BF16: u32 = 30;
/// The tensor of mel filters.
pub const MEL_FILTERS: &str = "frontend.mel_filterbank";
/// The tensor of the Hann window.
pub const WINDOW: &str = "frontend.window";
/// The setting that holds `generation_config.json`. transcribe.cpp ignores it, and wgc reads it back.
pub const GENERATION_CONFIG: &str = "wgc.generation_config";

const VERSION: u32 = 3;
const MAX_TENSORS: u64 = 100_000;
/// large-v3 has 156,000.
const MAX_VALUES: u64 = 1_000_000;
const MAX_RANK: u32 = 4;

/// The numbers in `tokenizer.ggml.token_type`.
#[allow(missing_docs)]
pub mod token_type {
    pub const NORMAL: u64 = 1;
    pub const CONTROL: u64 = 3;
    pub const USER_DEFINED: u64 = 4;
    pub const UNUSED: u64 = 5;
}

/// The numbers of the types of settings.
mod value_type {
    pub const U32: u32 = 4;
    pub const I32: u32 = 5;
    pub const F32: u32 = 6;
    pub const BOOL: u32 = 7;
    pub const STRING: u32 = 8;
    pub const ARRAY: u32 = 9;
}

/// The parts of a name that transcribe.cpp spells differently: Hugging Face's, then its own. Dots mark the boundaries.
const SPELLINGS: [(&str, &str); 18] = [
    (".encoder.", ".enc."),
    (".decoder.", ".dec."),
    (".layers.", ".blocks."),
    (".conv1.", ".conv.0."),
    (".conv2.", ".conv.1."),
    (".embed_positions.", ".pos_emb."),
    (".embed_tokens.", ".token_embd."),
    (".layer_norm.", ".final_norm."),
    (".self_attn_layer_norm.", ".norm_self."),
    (".encoder_attn_layer_norm.", ".norm_cross."),
    (".final_layer_norm.", ".norm_ffn."),
    (".encoder_attn.", ".cross_attn."),
    (".q_proj.", ".q."),
    (".k_proj.", ".k."),
    (".v_proj.", ".v."),
    (".out_proj.", ".out."),
    (".fc1.", ".ffn.fc1."),
    (".fc2.", ".ffn.fc2."),
];
const ENCODER_SPELLINGS: [(&str, &str); 2] = [(".self_attn_layer_norm.", ".norm_attn."), (".self_attn.", ".attn.")];

/// transcribe.cpp's name for a weight, given Hugging Face's.
pub fn name(name: &str) -> String {
    let spellings = ENCODER_SPELLINGS.iter().filter(|_| name.starts_with("encoder.")).chain(&SPELLINGS);
    spellings.fold(format!(".{name}"), |name, (ours, theirs)| name.replace(ours, theirs)).split_off(1)
}

/// Hugging Face's name for a weight, given transcribe.cpp's.
pub fn huggingface_name(name: &str) -> String {
    let spellings = ENCODER_SPELLINGS.iter().chain(&SPELLINGS);
    spellings.fold(format!(".{name}"), |name, (ours, theirs)| name.replace(theirs, ours)).split_off(1)
}

/// Everything before the data.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Header {
    /// Whole numbers are written as `u32`, or as `i32` in a list, and others as `f32`. Nulls are left out.
    pub settings: BTreeMap<String, Value>,
    /// In the order of their data.
    pub tensors: Vec<TensorInfo>,
}

/// One entry of the index.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorInfo {
    /// Its name in the file.
    pub name: String,
    /// Its axes, outermost first. The file lists them the other way round.
    pub shape: Vec<usize>,
    /// The [id](crate::ggml::TensorType::id) of its type, or [`BF16`].
    pub type_id: u32,
    /// From the start of the data.
    pub offset: u64,
}

impl Header {
    /// Reads from the start of a file. It allocates in proportion to the bytes that it really finds.
    pub fn read(input: &mut impl Read) -> Result<Self, Error> {
        let (magic, version) = (array(input)?, u32::from_le_bytes(array(input)?));
        if magic != MAGIC || !(2..=VERSION).contains(&version) {
            return Err(Error::Unsupported(format!("is GGUF of version {version}, and wgc reads 2 and {VERSION}")));
        }
        let (tensors, settings, mut values_left) = (length(input)?, length(input)?, MAX_VALUES);
        if tensors > MAX_TENSORS {
            return Err(Error::Unsupported(format!("lists {tensors} tensors, past wgc's limit of {MAX_TENSORS}")));
        }
        let mut header = Self::default();
        for _ in 0..count_values(settings, &mut values_left)? {
            let (key, kind) = (string(input)?, u32::from_le_bytes(array(input)?));
            let value = if kind == value_type::ARRAY { list(input, &mut values_left) } else { scalar(input, kind) };
            if header.settings.insert(key, value?).is_some() {
                return Err(Error::Malformed("has a setting twice".into()));
            }
        }
        header.tensors = (0..tensors).map(|_| TensorInfo::read(input)).collect::<Result<_, _>>()?;
        Ok(header)
    }

    /// The start of a file, padded up to its data.
    pub fn to_bytes(&self) -> Vec<u8> {
        let settings = Vec::from_iter(self.settings.iter().filter(|(_, value)| !value.is_null()));
        let mut out = [MAGIC, VERSION.to_le_bytes()].concat();
        out.extend([self.tensors.len(), settings.len()].into_iter().flat_map(|count| (count as u64).to_le_bytes()));
        for (key, value) in settings {
            put_string(&mut out, key);
            out.extend(type_of(value, value_type::U32).to_le_bytes());
            put_value(&mut out, value);
        }
        for TensorInfo { name, shape, type_id, offset } in &self.tensors {
            put_string(&mut out, name);
            out.extend((shape.len() as u32).to_le_bytes());
            out.extend(shape.iter().rev().flat_map(|&length| (length as u64).to_le_bytes()));
            out.extend(type_id.to_le_bytes().into_iter().chain(offset.to_le_bytes()));
        }
        out.resize(out.len().next_multiple_of(ALIGNMENT as usize), 0);
        out
    }
}

impl TensorInfo {
    fn read(input: &mut impl Read) -> Result<Self, Error> {
        let (name, rank) = (string(input)?, u32::from_le_bytes(array(input)?));
        if !(1..=MAX_RANK).contains(&rank) {
            return Err(Error::Malformed(format!("has a tensor of {rank} axes")));
        }
        let axis = |_| length(input).map(|length| usize::try_from(length).unwrap_or(usize::MAX));
        let mut shape = (0..rank).map(axis).collect::<Result<Vec<_>, _>>()?;
        shape.reverse();
        Ok(Self { name, shape, type_id: u32::from_le_bytes(array(input)?), offset: length(input)? })
    }
}

fn count_values(count: u64, left: &mut u64) -> Result<u64, Error> {
    let excess = || Error::Unsupported(format!("has more values in its header than wgc's limit of {MAX_VALUES}"));
    *left = left.checked_sub(count).ok_or_else(excess)?;
    Ok(count)
}

fn list(input: &mut impl Read, values_left: &mut u64) -> Result<Value, Error> {
    let (kind, count) = (u32::from_le_bytes(array(input)?), length(input)?);
    (0..count_values(count, values_left)?).map(|_| scalar(input, kind)).collect()
}

fn scalar(input: &mut impl Read, kind: u32) -> Result<Value, Error> {
    Ok(match kind {
        0 => u8::from_le_bytes(array(input)?).into(),
        1 => i8::from_le_bytes(array(input)?).into(),
        2 => u16::from_le_bytes(array(input)?).into(),
        3 => i16::from_le_bytes(array(input)?).into(),
        value_type::U32 => u32::from_le_bytes(array(input)?).into(),
        value_type::I32 => i32::from_le_bytes(array(input)?).into(),
        value_type::F32 => f32::from_le_bytes(array(input)?).into(),
        value_type::BOOL => (array(input)? != [0]).into(),
        value_type::STRING => string(input)?.into(),
        10 => length(input)?.into(),
        11 => i64::from_le_bytes(array(input)?).into(),
        12 => f64::from_le_bytes(array(input)?).into(),
        _ => return Err(Error::Malformed(format!("has a setting of the unknown type {kind}"))),
    })
}

fn array<const LEN: usize>(input: &mut impl Read) -> io::Result<[u8; LEN]> {
    let mut bytes = [0; LEN];
    input.read_exact(&mut bytes).map(|()| bytes)
}

fn length(input: &mut impl Read) -> io::Result<u64> {
    array(input).map(u64::from_le_bytes)
}

fn string(input: &mut impl Read) -> Result<String, Error> {
    let count = length(input)?;
    String::from_utf8(bytes(input, count)?).map_err(|_| Error::Malformed("has a text that is not UTF-8".into()))
}

fn type_of(value: &Value, whole_number: u32) -> u32 {
    match value {
        Value::Bool(_) => value_type::BOOL,
        Value::String(_) => value_type::STRING,
        Value::Array(_) => value_type::ARRAY,
        _ if value.is_f64() => value_type::F32,
        _ => whole_number,
    }
}

fn put_value(out: &mut Vec<u8>, value: &Value) {
    match (value, value.as_i64()) {
        (&Value::Bool(flag), _) => out.push(flag.into()),
        (Value::String(text), _) => put_string(out, text),
        (Value::Array(items), _) => {
            out.extend(type_of(items.first().unwrap_or(&Value::Null), value_type::I32).to_le_bytes());
            out.extend((items.len() as u64).to_le_bytes());
            items.iter().for_each(|item| put_value(out, item));
        }
        (_, Some(whole)) => out.extend((whole as u32).to_le_bytes()),
        _ => out.extend((value.as_f64().unwrap_or_default() as f32).to_le_bytes()),
    }
}

fn put_string(out: &mut Vec<u8>, text: &str) {
    out.extend((text.len() as u64).to_le_bytes());
    out.extend(text.bytes());
}
