//! The start of a safetensors file, whose data can then be streamed.

pub use ::safetensors::Dtype;
use ::safetensors::SafeTensorError;
use ::safetensors::tensor::{Metadata, TensorInfo};
use half::bf16;

/// The start of a safetensors file whose data is these tensors, in order.
pub fn header(
    tensors: impl IntoIterator<Item = (String, Dtype, Vec<usize>)>,
    metadata: &[(String, String)],
) -> Result<Vec<u8>, SafeTensorError> {
    let mut end = 0;
    let describe = |(name, dtype, shape): (String, Dtype, Vec<usize>)| {
        let start = end;
        end += shape.iter().product::<usize>() * dtype.bitsize() / 8;
        (name, TensorInfo { dtype, shape, data_offsets: (start, end) })
    };
    let index = Metadata::new(Some(metadata.iter().cloned().collect()), tensors.into_iter().map(describe).collect())?;
    // A `Value` sorts its keys, so the bytes do not depend on a hash map's order.
    let mut json = serde_json::to_value(index)?.to_string().into_bytes();
    json.resize(json.len().next_multiple_of(size_of::<u64>()), b' ');
    Ok([(json.len() as u64).to_le_bytes().into(), json].concat())
}

/// Fills `bytes` with the nearest bf16 to each number.
pub fn encode_bf16(numbers: &[f32], bytes: &mut [u8]) {
    let pairs = bytes.as_chunks_mut().0.iter_mut().zip(numbers);
    pairs.for_each(|(bytes, &number)| *bytes = bf16::from_f32(number).to_le_bytes());
}
