//! whisper.cpp's model file, which holds weights and no graph.

use wgc_codecs::ggml::{Header, Record, Sizes, TensorType};
use wgc_ir::{Constant, DType, Result};
use wgc_quantize::{Compressed, Scheme};

use crate::{Contents, cannot_express};

/// How a ggml file stores a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GgmlStorage {
    /// Single precision.
    F32,
    /// Half precision.
    F16,
    /// One of ggml's own schemes.
    Blocks(Scheme),
}

impl GgmlStorage {
    fn tensor_type(self) -> Result<TensorType> {
        match self {
            Self::F32 => Ok(TensorType::F32),
            Self::F16 => Ok(TensorType::F16),
            Self::Blocks(scheme) => scheme.ggml_type().ok_or_else(|| cannot_express("ggml", scheme)),
        }
    }
}

/// A ggml file, while its tensors are being added.
pub struct Ggml(Contents);

impl Ggml {
    /// Starts a file. `sizes` are in the header's order: the vocabulary; the positions, width, heads and layers of the
    /// encoder and then of the decoder; and the mel bins.
    pub fn new(sizes: [usize; 10], matrices: GgmlStorage, filters: &Constant, tokens: Vec<Vec<u8>>) -> Result<Self> {
        let [vocabulary, halves @ .., mels] = sizes.map(|size| size as u32);
        let half = |index: usize| {
            let [positions, width, heads, layers] = halves.as_chunks().0[index];
            Sizes { positions, width, heads, layers }
        };
        let (matrices, filters) = (matrices.tensor_type()?, filters.to_vec()?);
        let header = Header { vocabulary, encoder: half(0), decoder: half(1), mels, matrices, filters, tokens };
        Ok(Self(header.to_bytes().into()))
    }

    /// Adds an `f32` weight under a name and a shape, and gives the values that a reader will get back.
    pub fn append(&mut self, name: &str, shape: &[usize], weight: &Constant, storage: GgmlStorage) -> Result<Constant> {
        self.append_after_norm(name, shape, weight, storage, None)
    }

    /// The same, with the layer norm's scale that [`Compressed::after_norm`] takes.
    #[doc(hidden)]
    pub fn append_after_norm(
        &mut self,
        name: &str,
        shape: &[usize],
        weight: &Constant,
        storage: GgmlStorage,
        norm: Option<&Constant>,
    ) -> Result<Constant> {
        let tensor_type = storage.tensor_type()?;
        if !weight.row_len().is_multiple_of(tensor_type.block_len()) {
            return Err(cannot_express(tensor_type.name(), format_args!("rows of {}", weight.row_len())));
        }
        self.0.push_bytes(&Record { name: name.into(), shape: shape.into(), tensor_type }.to_bytes());
        if let GgmlStorage::Blocks(scheme) = storage {
            let compressed = Compressed::after_norm(weight, scheme, norm)?;
            self.0.push_constant(&compressed.blocks().expect("the scheme has a tensor type"));
            return Ok(compressed.values());
        }
        let floats = if storage == GgmlStorage::F32 { weight.clone() } else { weight.cast(DType::F16) };
        self.0.push_constant(&floats);
        Ok(floats.cast(DType::F32))
    }
}

impl From<Ggml> for Contents {
    fn from(file: Ggml) -> Self {
        file.0
    }
}
