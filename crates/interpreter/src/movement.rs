//! Ops that move numbers without changing them.

use wgc_ir::{Error, Result};

use crate::Tensor;

pub(crate) fn strides(shape: &[usize]) -> Vec<usize> {
    (0..shape.len()).map(|axis| shape[axis + 1..].iter().product()).collect()
}

/// Reads a tensor of `shape` out of `source`, moving by `steps[axis]` along each axis.
pub(crate) fn strided_copy(source: &[f32], shape: &[usize], steps: &[usize]) -> Tensor {
    fn copy(source: &[f32], axes: &[(usize, usize)], out: &mut Vec<f32>) {
        match *axes {
            [] => out.push(source[0]),
            [(length, 1)] => out.extend_from_slice(&source[..length]),
            [(length, step)] => out.extend((0..length).map(|index| source[index * step])),
            [(length, step), ref inner @ ..] => (0..length).for_each(|index| copy(&source[index * step..], inner, out)),
        }
    }
    let axes: Vec<_> = shape.iter().copied().zip(steps.iter().copied()).filter(|&(length, _)| length != 1).collect();
    let mut values = Vec::with_capacity(shape.iter().product());
    if !shape.contains(&0) {
        copy(source, &axes, &mut values);
    }
    Tensor::from_parts(shape.to_vec(), values)
}

pub(crate) fn transpose(x: &Tensor, order: &[usize]) -> Tensor {
    let reordered = |list: &[usize]| order.iter().map(|&axis| list[axis]).collect::<Vec<_>>();
    strided_copy(x.values(), &reordered(x.shape()), &reordered(&strides(x.shape())))
}

pub(crate) fn split(x: &Tensor, axis: usize, sizes: &[usize]) -> Vec<Tensor> {
    let (steps, mut start) = (strides(x.shape()), 0);
    let piece = |&size: &usize| {
        let mut shape = x.shape().to_vec();
        shape[axis] = size;
        let source = x.values().get(start * steps[axis]..).unwrap_or_default();
        start += size;
        strided_copy(source, &shape, &steps)
    };
    sizes.iter().map(piece).collect()
}

pub(crate) fn concat(pieces: &[Tensor], axis: usize, shape: Vec<usize>) -> Tensor {
    let mut values = Vec::with_capacity(shape.iter().product());
    for outer in 0..shape[..axis].iter().product() {
        for piece in pieces {
            let (_, length, inner) = piece.around(axis);
            values.extend_from_slice(&piece.values()[outer * length * inner..][..length * inner]);
        }
    }
    Tensor::from_parts(shape, values)
}

pub(crate) fn reflect_pad(x: &Tensor, before: usize, shape: Vec<usize>) -> Tensor {
    let (length, padded) = (x.shape()[shape.len() - 1], shape[shape.len() - 1]);
    Tensor::from_fn(&shape, |index| {
        let from_start = (index % padded).abs_diff(before);
        x.values()[index / padded * length + length - 1 - from_start.abs_diff(length - 1)]
    })
}

pub(crate) fn checked_index(index: f32, length: usize) -> Result<usize> {
    let inside = index >= 0.0 && (index as usize) < length;
    if inside { Ok(index as usize) } else { Err(Error::Malformed(format!("index {index} is outside 0..{length}"))) }
}

pub(crate) fn gather(table: &Tensor, indices: &Tensor, axis: usize, shape: Vec<usize>) -> Result<Tensor> {
    let (outer, rows, width) = table.around(axis);
    let mut values = Vec::with_capacity(shape.iter().product());
    for first in (0..outer).map(|outer| outer * rows) {
        for &index in indices.values() {
            values.extend(&table.values()[(first + checked_index(index, rows)?) * width..][..width]);
        }
    }
    Ok(Tensor::from_parts(shape, values))
}

pub(crate) fn scatter(mut table: Tensor, slice: &Tensor, position: &Tensor, axis: usize) -> Result<Tensor> {
    let (outer, length, inner) = table.around(axis);
    let position = checked_index(position.values()[0], length)?;
    let values = table.values_mut();
    for index in 0..outer {
        values[(index * length + position) * inner..][..inner]
            .copy_from_slice(&slice.values()[index * inner..][..inner]);
    }
    Ok(table)
}

/// A cache's `[B, T, D]` table: the earlier one, lengthened with zeros, with `rows` written at `positions`.
pub(crate) fn write_rows(
    earlier: Option<&Tensor>,
    rows: &Tensor,
    positions: &Tensor,
    shape: Vec<usize>,
) -> Result<Tensor> {
    let (length, width) = (shape[1], shape[2]);
    let mut values = vec![0.0; shape.iter().product()];
    for (batch, table) in values.chunks_mut((length * width).max(1)).enumerate() {
        let kept = earlier.and_then(|old| old.values().chunks((old.shape()[1] * width).max(1)).nth(batch));
        table.iter_mut().zip(kept.unwrap_or_default()).for_each(|(value, kept)| *value = *kept);
        let fresh = rows.values().chunks(width).skip(batch * positions.values().len());
        for (&position, row) in positions.values().iter().zip(fresh) {
            table[checked_index(position, length)? * width..][..width].copy_from_slice(row);
        }
    }
    Ok(Tensor::from_parts(shape, values))
}

pub(crate) fn nonzero(condition: &Tensor) -> Tensor {
    let holds = condition.values().iter().enumerate().filter(|(_, value)| **value != 0.0);
    let indices: Vec<f32> = holds.map(|(index, _)| index as f32).collect();
    Tensor::from_parts(vec![indices.len()], indices)
}
