//! Tensors as they lie in a file, and the leaf that reads them.

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use half::bf16;
use half::slice::HalfFloatSliceExt;
use positioned_io::ReadAt;
use wgc_codecs::ggml::TensorType;
use wgc_ir::{Constant, Leaf, LeafError};

use crate::error::Result;
use crate::file::InputFile;
use crate::limits;

/// How many elements are fetched at once, when they have to be decoded. It is a whole number of any type's blocks.
const PIECE: usize = 1 << 16;

/// A weight, or why it cannot be one. That is an error only if the model turns out to need it.
pub(crate) type Entry = Result<Stored, String>;

#[derive(Clone)]
pub(crate) struct Stored {
    pub(crate) values: Constant,
    pub(crate) encoding: Encoding,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Encoding {
    Bf16,
    /// f32 and f16 are among ggml's types too.
    Ggml(TensorType),
    /// Codes of this many bits, at most 16, packed from the low bit.
    Unsigned(usize),
    Signed(usize),
}

impl Encoding {
    pub(crate) const F32: Self = Self::Ggml(TensorType::F32);
    pub(crate) const F16: Self = Self::Ggml(TensorType::F16);

    pub(crate) fn is_quantized(self) -> bool {
        ![Self::F32, Self::F16, Self::Bf16].contains(&self)
    }

    pub(crate) fn name(self) -> String {
        match self {
            Self::Bf16 => "bf16".into(),
            Self::Ggml(tensor_type) => tensor_type.name().into(),
            Self::Unsigned(bits) | Self::Signed(bits) => format!("int{bits}"),
        }
    }

    pub(crate) fn byte_len(self, elements: usize) -> usize {
        match self {
            Self::Bf16 => elements * size_of::<bf16>(),
            Self::Ggml(tensor_type) => tensor_type.byte_len(elements),
            Self::Unsigned(bits) | Self::Signed(bits) => (elements * bits).div_ceil(8),
        }
    }
}

/// Why a tensor of another element type is no weight.
pub(crate) fn unread_type(name: impl std::fmt::Display) -> String {
    format!("its elements are {name}, and wgc reads f32, f16 and bf16")
}

/// Elements that follow one another in a file.
#[derive(Clone)]
pub(crate) struct Run {
    pub(crate) file: Arc<InputFile>,
    pub(crate) offset: u64,
    pub(crate) encoding: Encoding,
}

impl Run {
    /// The tensor that these elements make in row-major order.
    pub(crate) fn tensor(self, name: &str, shape: &[usize]) -> Result<Entry> {
        let count = match limits::element_count(shape) {
            Ok(count) => count,
            Err(excess) => return Ok(Err(excess)),
        };
        self.file.require(self.offset, self.encoding.byte_len(count) as u64, &format!("tensor {name}"))?;
        Ok(Ok(self.stored(name, shape, self.clone())))
    }

    /// A tensor that `leaf` makes of these elements.
    pub(crate) fn stored(&self, name: &str, shape: &[usize], leaf: impl Leaf + 'static) -> Stored {
        let values = Constant::lazy(&self.file.path.display().to_string(), name, shape, leaf);
        Stored { values, encoding: self.encoding }
    }

    /// Fills each slice with the elements from its start on. Starts and lengths are whole blocks.
    pub(crate) fn read<'a>(&self, parts: impl IntoIterator<Item = (usize, &'a mut [f32])>) -> io::Result<()> {
        self.file.read(|file| parts.into_iter().try_for_each(|(start, out)| self.read_part(file, start, out)))
    }

    fn read_part(&self, file: &File, start: usize, out: &mut [f32]) -> io::Result<()> {
        thread_local!(static ENCODED: RefCell<Vec<u16>> = RefCell::new(vec![0; PIECE]));
        let offset = |element| self.offset + self.encoding.byte_len(element) as u64;
        if self.encoding == Encoding::F32 {
            return file.read_exact_at(offset(start), bytemuck::cast_slice_mut(out));
        }
        ENCODED.with_borrow_mut(|encoded| {
            for (out, start) in out.chunks_mut(PIECE).zip((start..).step_by(PIECE)) {
                let bytes = &mut bytemuck::cast_slice_mut(encoded)[..self.encoding.byte_len(out.len())];
                file.read_exact_at(offset(start), bytes)?;
                match self.encoding {
                    Encoding::Bf16 => bytemuck::cast_slice::<_, bf16>(bytes).convert_to_f32_slice(out),
                    Encoding::Ggml(tensor_type) => tensor_type.decode(bytes, out),
                    Encoding::Unsigned(bits) => unpack(bytes, bits, 0, out),
                    Encoding::Signed(bits) => unpack(bytes, bits, 1 << (bits - 1), out),
                }
            }
            Ok(())
        })
    }
}

/// `sign` is the bit that counts negatively, if one does.
fn unpack(bytes: &[u8], bits: usize, sign: i32, out: &mut [f32]) {
    let number = |field: i32| ((field ^ sign) - sign) as f32;
    if bits == 8 {
        return out.iter_mut().zip(bytes).for_each(|(out, &byte)| *out = number(byte.into()));
    }
    // Eight fields fill `bits` whole bytes.
    for (bytes, out) in bytes.chunks(bits).zip(out.chunks_mut(8)) {
        let word = bytes.iter().rfold(0, |word, &byte| word << 8 | u128::from(byte));
        out.iter_mut()
            .enumerate()
            .for_each(|(index, out)| *out = number((word >> (index * bits)) as i32 & ((1 << bits) - 1)));
    }
}

/// A tensor of integers. It is no weight by itself, but its format may make one of it.
pub(crate) struct Integers {
    pub(crate) file: Arc<InputFile>,
    pub(crate) offset: u64,
    /// Of each element.
    pub(crate) bytes: usize,
    pub(crate) shape: Vec<usize>,
    /// Whether the first axis is the fastest.
    pub(crate) is_transposed: bool,
}

impl Leaf for Run {
    fn read_rows(&self, rows: Range<usize>, out: &mut [f32]) -> Result<(), LeafError> {
        Ok(self.read([(rows.start * (out.len() / rows.len()), out)])?)
    }
}
