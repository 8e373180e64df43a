//! safetensors: the length of a JSON index, the index, and the data.

use std::sync::Arc;

use safetensors::Dtype;
use safetensors::tensor::Metadata;
use wgc_codecs::json;

use crate::contents::Contents;
use crate::error::Result;
use crate::file::InputFile;
use crate::limits;
use crate::stored::{Encoding, Integers, Run, unread_type};

const LENGTH_BYTES: usize = size_of::<u64>();
/// Besides one for each tensor, the header and its metadata are objects.
const HEADER_LIMITS: json::Limits =
    json::Limits { values: limits::HEADER_ITEMS.most, objects: limits::TENSORS.most + 2 };

pub(crate) fn read(file: &Arc<InputFile>) -> Result<Contents> {
    let length = bytemuck::pod_read_unaligned(&file.bytes(0, LENGTH_BYTES, "its header")?);
    let length = limits::HEADER_BYTES.check(&file.path, length)?;
    let header = file.bytes(LENGTH_BYTES as u64, length, "its header")?;
    let index: Metadata = json::parse(&header, HEADER_LIMITS).map_err(|error| match error {
        json::Error::Malformed(_) => file.damaged(format!("its safetensors header is malformed: {error}")),
        json::Error::TooLarge(..) => file.unsupported(format!("its header is {error}. {}", limits::ADVICE)),
    })?;
    let data = (LENGTH_BYTES + length) as u64;
    file.require(data, index.data_len() as u64, "its last tensor")?;

    let mut contents = Contents::new("safetensors", &file.path);
    for (name, tensor) in index.tensors() {
        let offset = data + tensor.data_offsets.0 as u64;
        let run = |encoding| Run { file: file.clone(), offset, encoding };
        let entry = match tensor.dtype {
            Dtype::F32 => run(Encoding::F32).tensor(&name, &tensor.shape)?,
            Dtype::F16 => run(Encoding::F16).tensor(&name, &tensor.shape)?,
            Dtype::BF16 => run(Encoding::Bf16).tensor(&name, &tensor.shape)?,
            other => {
                if let Dtype::U32 | Dtype::I32 | Dtype::I64 = other {
                    let (file, bytes, shape) = (file.clone(), other.bitsize() / 8, tensor.shape.clone());
                    contents
                        .integers
                        .insert(name.clone(), Integers { file, offset, bytes, shape, is_transposed: false });
                }
                Err(unread_type(other))
            }
        };
        contents.insert(&name, entry)?;
    }
    Ok(contents)
}
