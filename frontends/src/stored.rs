//! Tensors as they lie in a file, and the leaf that reads them.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use positioned_io::ReadAt;
use wgc_ir::{Constant, Leaf, LeafError};

use crate::error::Result;
use crate::file::InputFile;
use crate::limits;

/// How many elements are fetched at once, when they have to be decoded.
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
    F32,
    F16,
    Bf16,
}

impl Encoding {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
        }
    }

    pub(crate) fn byte_len(self, elements: usize) -> u64 {
        elements as u64 * if self == Self::F32 { 4 } else { 2 }
    }
}

/// Why a tensor of another element type is no weight.
pub(crate) fn unread_type(name: impl std::fmt::Display) -> String {
    format!("its elements are {name}, and wgc reads f32, f16 and bf16")
}

/// Elements that follow one another in a file.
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
        let encoding = self.encoding;
        self.file.require(self.offset, encoding.byte_len(count), &format!("tensor {name}"))?;
        let values = Constant::lazy(&self.file.path.display().to_string(), name, shape, self);
        Ok(Ok(Stored { values, encoding }))
    }

    /// Fills `out` with the elements from `start` on.
    fn read(&self, start: usize, out: &mut [f32]) -> std::io::Result<()> {
        thread_local!(static ENCODED: RefCell<Vec<u16>> = RefCell::new(vec![0; PIECE]));
        let offset = |element| self.offset + self.encoding.byte_len(element);
        if self.encoding == Encoding::F32 {
            return self.file.read_exact_at(offset(start), bytemuck::cast_slice_mut(out));
        }
        ENCODED.with_borrow_mut(|encoded| {
            for (out, start) in out.chunks_mut(PIECE).zip((start..).step_by(PIECE)) {
                let encoded = &mut encoded[..out.len()];
                self.file.read_exact_at(offset(start), bytemuck::cast_slice_mut(encoded))?;
                match self.encoding {
                    Encoding::Bf16 => bytemuck::cast_slice::<_, bf16>(encoded).convert_to_f32_slice(out),
                    _ => bytemuck::cast_slice::<_, f16>(encoded).convert_to_f32_slice(out),
                }
            }
            Ok(())
        })
    }
}

impl Leaf for Run {
    fn read_rows(&self, rows: Range<usize>, out: &mut [f32]) -> Result<(), LeafError> {
        Ok(self.read(rows.start * (out.len() / rows.len()), out)?)
    }
}
