use std::io::{self, Read};

use super::{Error, TensorType};

/// The first bytes of a file.
pub const MAGIC: [u8; 4] = *b"lmgg";

/// The header states the type of the matrices plus a thousand times the version of the blocks' layout.
const VERSION_STEP: u32 = 1000;
const BLOCK_VERSION: u32 = 2;
/// Frequencies in each mel filter.
const FREQUENCIES: u32 = 201;
const MAX_TOKENS: u32 = 1 << 20;
const MAX_RANK: u32 = 4;
const MAX_NAME_BYTES: u32 = 255;

/// The sizes of the encoder or of the decoder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Sizes {
    pub positions: u32,
    pub width: u32,
    pub heads: u32,
    pub layers: u32,
}

/// Everything before the first tensor.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Header {
    /// Rows of the token embedding. whisper.cpp derives every special token from this number.
    pub vocabulary: u32,
    pub encoder: Sizes,
    pub decoder: Sizes,
    pub mels: u32,
    /// The type of the linear layers and of the token embedding.
    pub matrices: TensorType,
    /// One mel filter after another.
    pub filters: Vec<f32>,
    /// The bytes of each text token, in order of id.
    pub tokens: Vec<Vec<u8>>,
}

impl Header {
    /// Reads from the start of a file. It allocates in proportion to the bytes that it really finds.
    pub fn read(input: &mut impl Read) -> Result<Self, Error> {
        let [magic, vocabulary] = words(input)?;
        let mut sizes =
            || words(input).map(|[positions, width, heads, layers]| Sizes { positions, width, heads, layers });
        let (encoder, decoder) = (sizes()?, sizes()?);
        let [mels, file_type, filter_count, frequencies] = words(input)?;
        if magic.to_le_bytes() != MAGIC || filter_count != mels || frequencies != FREQUENCIES {
            return Err(Error::Unsupported("is a ggml file, but its header is not a Whisper model's".into()));
        }
        let (version, file_id) = (file_type / VERSION_STEP, file_type % VERSION_STEP);
        let matrices = known_type(file_id, TensorType::file_id)?;
        if matrices.is_quantized() && version != BLOCK_VERSION {
            return Err(Error::Unsupported(format!(
                "is quantized in version {version} of ggml's blocks, and only version {BLOCK_VERSION} is still read"
            )));
        }
        let filters = bytes(input, u64::from(mels) * u64::from(FREQUENCIES) * 4)?;
        let filters = filters.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
        let [count] = words(input)?;
        if count > MAX_TOKENS {
            return Err(Error::Malformed(format!("lists {count} tokens, past the limit of {MAX_TOKENS}")));
        }
        let token = |_| words(input).and_then(|[length]| bytes(input, length.into()));
        let tokens = (0..count).map(token).collect::<Result<_, _>>()?;
        Ok(Self { vocabulary, encoder, decoder, mels, matrices, filters, tokens })
    }

    /// The start of a file.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut out = MAGIC.to_vec();
        put(&mut out, [self.vocabulary]);
        for Sizes { positions, width, heads, layers } in [self.encoder, self.decoder] {
            put(&mut out, [positions, width, heads, layers]);
        }
        let version = if self.matrices.is_quantized() { BLOCK_VERSION } else { 0 };
        put(&mut out, [self.mels, version * VERSION_STEP + self.matrices.file_id(), self.mels, FREQUENCIES]);
        put(&mut out, self.filters.iter().map(|weight| weight.to_bits()));
        put(&mut out, [self.tokens.len() as u32]);
        for token in &self.tokens {
            put(&mut out, [token.len() as u32]);
            out.extend(token);
        }
        out
    }
}

/// What comes before a tensor's data.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// OpenAI's name for the tensor.
    pub name: String,
    /// Its axes, outermost first. The file lists them the other way round.
    pub shape: Vec<usize>,
    /// How its elements are stored.
    pub tensor_type: TensorType,
}

impl Record {
    /// Reads up to the tensor's data.
    pub fn read(input: &mut impl Read) -> Result<Self, Error> {
        let [rank, name_len, type_id] = words(input)?;
        if !(1..=MAX_RANK).contains(&rank) || name_len > MAX_NAME_BYTES {
            return Err(Error::Malformed(format!("has a tensor of {rank} axes whose name takes {name_len} bytes")));
        }
        let axis = |_| words(input).map(|[length]| length as usize);
        let mut shape = (0..rank).map(axis).collect::<Result<Vec<_>, _>>()?;
        let name = String::from_utf8_lossy(&bytes(input, name_len.into())?).into_owned();
        let tensor_type = known_type(type_id, TensorType::id)?;
        if !shape[0].is_multiple_of(tensor_type.block_len()) {
            let type_name = tensor_type.name();
            return Err(Error::Malformed(format!("the rows of tensor {name} are not whole {type_name} blocks")));
        }
        shape.reverse();
        Ok(Self { name, shape, tensor_type })
    }

    /// The bytes that go before the tensor's data.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut out = Vec::new();
        put(&mut out, [self.shape.len() as u32, self.name.len() as u32, self.tensor_type.id()]);
        put(&mut out, self.shape.iter().rev().map(|&length| length as u32));
        out.extend(self.name.bytes());
        out
    }
}

fn known_type(number: u32, number_of: fn(TensorType) -> u32) -> Result<TensorType, Error> {
    TensorType::all()
        .find(|&known| number_of(known) == number)
        .ok_or_else(|| Error::Unsupported(format!("uses ggml's type {number}, which wgc does not read")))
}

fn words<const COUNT: usize>(input: &mut impl Read) -> io::Result<[u32; COUNT]> {
    let mut words = [[0; 4]; COUNT];
    input.read_exact(words.as_flattened_mut())?;
    Ok(words.map(u32::from_le_bytes))
}

pub(crate) fn bytes(input: &mut impl Read, count: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(count.min(1 << 12) as usize);
    let found = input.take(count).read_to_end(&mut bytes)?;
    if found as u64 == count { Ok(bytes) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

fn put(out: &mut Vec<u8>, words: impl IntoIterator<Item = u32>) {
    out.extend(words.into_iter().flat_map(u32::to_le_bytes));
}
