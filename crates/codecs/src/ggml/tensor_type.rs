use half::f16;
use half::slice::HalfFloatSliceExt;

use super::{blocks, super_blocks};

/// How the elements of a tensor are stored. A quantized type stores each row as whole blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum TensorType {
    F32,
    F16,
    Q4_0,
    Q4_1,
    Q5_0,
    Q5_1,
    Q8_0,
    Q2K,
    Q3K,
    Q4K,
    Q5K,
    Q6K,
}

struct TypeInfo {
    name: &'static str,
    /// The type's number in a record.
    id: u32,
    /// Its number in the header, where it stands for the type of the matrices.
    file_id: u32,
    block_len: usize,
    block_bytes: usize,
}

impl TensorType {
    fn info(self) -> TypeInfo {
        let (name, id, file_id, block_len, block_bytes) = match self {
            Self::F32 => ("f32", 0, 0, 1, 4),
            Self::F16 => ("f16", 1, 1, 1, 2),
            Self::Q4_0 => ("q4_0", 2, 2, blocks::LEN, 18),
            Self::Q4_1 => ("q4_1", 3, 3, blocks::LEN, 20),
            Self::Q5_0 => ("q5_0", 6, 8, blocks::LEN, 22),
            Self::Q5_1 => ("q5_1", 7, 9, blocks::LEN, 24),
            Self::Q8_0 => ("q8_0", 8, 7, blocks::LEN, 34),
            Self::Q2K => ("q2_k", 10, 10, super_blocks::LEN, 84),
            Self::Q3K => ("q3_k", 11, 11, super_blocks::LEN, 110),
            Self::Q4K => ("q4_k", 12, 12, super_blocks::LEN, 144),
            Self::Q5K => ("q5_k", 13, 13, super_blocks::LEN, 176),
            Self::Q6K => ("q6_k", 14, 14, super_blocks::LEN, 210),
        };
        TypeInfo { name, id, file_id, block_len, block_bytes }
    }

    /// Every type.
    pub fn all() -> impl Iterator<Item = Self> {
        use TensorType::*;
        [F32, F16, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2K, Q3K, Q4K, Q5K, Q6K].into_iter()
    }

    /// The name that whisper.cpp's tools use, such as `q5_1`.
    pub fn name(self) -> &'static str {
        self.info().name
    }

    /// Its number in ggml and GGUF files.
    pub fn id(self) -> u32 {
        self.info().id
    }

    pub(super) fn file_id(self) -> u32 {
        self.info().file_id
    }

    /// The number of elements in a block.
    pub fn block_len(self) -> usize {
        self.info().block_len
    }

    /// Whether elements share scales.
    pub fn is_quantized(self) -> bool {
        self.block_len() > 1
    }

    /// The stored size of a whole number of blocks.
    pub fn byte_len(self, elements: usize) -> usize {
        elements / self.block_len() * self.info().block_bytes
    }

    /// Turns whole blocks into numbers.
    ///
    /// # Panics
    /// If the lengths disagree, or `bytes` holds `F16` at an odd address.
    pub fn decode(self, bytes: &[u8], out: &mut [f32]) {
        assert!(out.len().is_multiple_of(self.block_len()) && bytes.len() == self.byte_len(out.len()));
        match self {
            Self::F32 => bytemuck::cast_slice_mut(out).copy_from_slice(bytes),
            Self::F16 => bytemuck::cast_slice::<_, f16>(bytes).convert_to_f32_slice(out),
            Self::Q4_0 => blocks::decode::<4, false, 18>(bytes, out),
            Self::Q4_1 => blocks::decode::<4, true, 20>(bytes, out),
            Self::Q5_0 => blocks::decode::<5, false, 22>(bytes, out),
            Self::Q5_1 => blocks::decode::<5, true, 24>(bytes, out),
            Self::Q8_0 => blocks::decode_q8(bytes, out),
            Self::Q2K => super_blocks::decode(bytes, out, super_blocks::q2),
            Self::Q3K => super_blocks::decode(bytes, out, super_blocks::q3),
            Self::Q4K => super_blocks::decode(bytes, out, super_blocks::q4),
            Self::Q5K => super_blocks::decode(bytes, out, super_blocks::q5),
            Self::Q6K => super_blocks::decode(bytes, out, super_blocks::q6),
        }
    }
}
