//! The constants of a graph: weights, which stay in their files, and the small numbers that steer it.

use half::{bf16, f16};
use wgc_codecs::onnx::{Tensor, data_type};

use super::coding::Layout;
use super::graph::{Graph, MatchResult, NodeExt};
use super::store::{Weight, shape};
use crate::stored::{Encoding, Entry, Run, unread_type};
use crate::strided::{Axis, row_major};

impl<'a> Graph<'a> {
    /// The constant behind `value`, if it has `rank` axes that are longer than 1.
    pub(super) fn weight(&self, mut value: &'a str, rank: usize) -> Option<Weight<'a>> {
        let mut nodes = Vec::new();
        while let Some(node) = self.producer(value).filter(|node| node.is_layout()) {
            value = nodes.push_mut(node).operand(0);
        }
        let mut axes = match self.coding(value).map(|coding| coding.layout) {
            Some(Layout::Blocks { shape, .. }) if self.tensor(value)?.data_type == data_type::UINT8 => {
                row_major(&shape)
            }
            _ => row_major(&shape(self.tensor(value)?)?),
        };
        let long = |axes: &[Axis]| axes.iter().filter(|axis| axis.len != 1).copied().collect::<Vec<_>>();
        // However a vector is arranged, its numbers keep their order.
        if long(&axes).len() > 1 {
            for node in nodes.into_iter().rev().filter(|node| !node.is_copy()) {
                let mut sorted = node.integers("perm").get(..axes.len()).unwrap_or_default().to_vec();
                sorted.sort_unstable();
                match node.integers("perm") {
                    _ if !node.is("Transpose") => return None,
                    [] => axes.reverse(),
                    order if order.len() == axes.len() && sorted.into_iter().eq(0..axes.len() as i64) => {
                        axes = order.iter().map(|&axis| axes[axis as usize]).collect();
                    }
                    _ => return None,
                }
            }
        }
        Some(Weight { name: value, axes: long(&axes) }).filter(|weight| weight.axes.len() == rank)
    }

    pub(super) fn entry(&self, weight: &Weight<'a>) -> MatchResult<Entry> {
        if let Some(entry) = self.store.entries.borrow().get(weight) {
            return Ok(entry.clone());
        }
        let tensor = self.tensor(weight.name).ok_or_else(|| self.unexpected(weight.name, "a weight"))?;
        let entry = match tensor.data_type {
            data_type::FLOAT => self.view(tensor, weight, Encoding::F32)?,
            data_type::FLOAT16 => self.view(tensor, weight, Encoding::F16)?,
            data_type::BFLOAT16 => self.view(tensor, weight, Encoding::Bf16)?,
            data_type::UINT8 | data_type::INT8 if let Some(coding) = self.coding(weight.name) => {
                self.decoded(tensor, weight, coding)?
            }
            other => Err(unread_type(format_args!("of ONNX's type {other}"))),
        };
        self.store.entries.borrow_mut().insert(weight.clone(), entry.clone());
        Ok(entry)
    }

    /// A tensor's elements, which take whole bytes, as `weight` sees them.
    pub(super) fn view(&self, tensor: &'a Tensor, weight: &Weight<'a>, encoding: Encoding) -> MatchResult<Entry> {
        Ok(match self.store.locate(tensor, encoding.byte_len(1))? {
            Some((file, offset)) => {
                self.store.views.tensor(Run { file, offset, encoding }, weight.name, &weight.axes)?
            }
            None => Err("it is stored as a list of integers, not as raw data".into()),
        })
    }

    /// The values of a constant of at most `most` elements.
    pub(super) fn numbers(&self, value: &'a str, most: usize) -> Option<Vec<f64>> {
        let value = self.skip(value, |node| node.is_layout() && !node.is("Transpose") || node.is("Cast"));
        let Some(tensor) = self.tensor(value) else {
            // A `Constant` node may also spell its value as a plain attribute.
            let plain = self.producer(value).filter(|node| node.is("Constant"))?.attribute.first()?;
            let integers = plain.i.iter().chain(plain.ints.get(..plain.ints.len().min(most + 1))?);
            let numbers: Vec<f64> = plain.f.map(f64::from).into_iter().chain(integers.map(|&i| i as f64)).collect();
            return (numbers.len() <= most).then_some(numbers);
        };
        let count = shape(tensor)?.iter().product::<usize>();
        let (size, decode) = decoder(tensor.data_type).filter(|_| count <= most && self.spend(count / 64))?;
        let numbers: Vec<f64> = match self.store.locate(tensor, size).ok()? {
            Some((file, offset)) => {
                let widen = |bytes: &[u8]| bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
                file.bytes(offset, count * size, value).ok()?.chunks(size).map(widen).map(decode).collect()
            }
            None => {
                let listed = tensor.int32_data.iter().map(|&bits| bits as u64);
                listed.chain(tensor.int64_data.iter().map(|&bits| bits as u64)).take(count + 1).map(decode).collect()
            }
        };
        (numbers.len() == count).then_some(numbers)
    }

    pub(super) fn number(&self, value: &'a str) -> Option<f64> {
        self.numbers(value, 1)?.first().copied()
    }
}

pub(super) fn element_size(data_type: i32) -> Option<usize> {
    Some(decoder(data_type)?.0)
}

/// From an element's bits to its value.
type Decode = fn(u64) -> f64;

/// An element's size, and how to decode it.
fn decoder(data_type: i32) -> Option<(usize, Decode)> {
    Some(match data_type {
        data_type::FLOAT => (4, |bits| f32::from_bits(bits as u32).into()),
        data_type::DOUBLE => (8, f64::from_bits),
        data_type::FLOAT16 => (2, |bits| f16::from_bits(bits as u16).into()),
        data_type::BFLOAT16 => (2, |bits| bf16::from_bits(bits as u16).into()),
        data_type::INT64 => (8, |bits| bits as i64 as f64),
        data_type::INT32 => (4, |bits| (bits as i32).into()),
        data_type::UINT8 => (1, |bits| (bits as u8).into()),
        data_type::INT8 => (1, |bits| (bits as i8).into()),
        _ => return None,
    })
}
