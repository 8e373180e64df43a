//! ggml's blocks. Those of 32 weights are rounded exactly as `whisper-quantize` rounds them.

use std::array::from_fn;

use multiversion::multiversion;
use wgc_codecs::ggml::TensorType;
use wgc_codecs::ggml::blocks::{LEN, pack, pack_q8};
use wgc_codecs::ggml::super_blocks::{self, Unpacked};
use wgc_ir::small_integer;

use crate::lattice::Lattice;
use crate::levels::{Affine, reciprocal};

/// Fills `out` with the blocks of 32 of some finite numbers within the range of f16.
pub(crate) fn round(stored: TensorType, values: &[f32], out: &mut [u8]) {
    match stored {
        TensorType::Q4_0 => encode::<4, false, 18>(values, out),
        TensorType::Q4_1 => encode::<4, true, 20>(values, out),
        TensorType::Q5_0 => encode::<5, false, 22>(values, out),
        TensorType::Q5_1 => encode::<5, true, 24>(values, out),
        _ => encode_q8(values, out),
    }
}

/// Fills `out`, which holds zeros, with the blocks of a row whose codes are chosen.
pub(crate) fn pack_row(stored: TensorType, lattice: &Lattice, codes: &[f32], grid: &[Affine], out: &mut [u8]) {
    let ((steps, units), lowest) = (grid.split_at(lattice.groups()), lattice.levels.lowest);
    let blocks = codes.chunks(stored.block_len()).zip(steps.chunks(stored.block_len() / lattice.group));
    for (index, ((codes, steps), out)) in blocks.zip(out.chunks_mut(stored.byte_len(stored.block_len()))).enumerate() {
        let ([scale, minimum], from) = (steps[0], |zero: f32| from_fn(|i| small_integer(codes[i] - zero)));
        match stored {
            TensorType::Q4_0 => pack::<4, false, 18>(scale, minimum, &from(lowest), whole(out)),
            TensorType::Q4_1 => pack::<4, true, 20>(scale, minimum, &from(lowest), whole(out)),
            TensorType::Q5_0 => pack::<5, false, 22>(scale, minimum, &from(lowest), whole(out)),
            TensorType::Q5_1 => pack::<5, true, 24>(scale, minimum, &from(lowest), whole(out)),
            TensorType::Q8_0 => pack_q8(scale, &from(0.0), whole(out)),
            _ => {
                let units = units[index];
                let multiple = |part: usize, group: usize| {
                    steps.get(group).map_or(0, |step| small_integer(step[part] * reciprocal(units[part])) as u8)
                };
                let block = Unpacked {
                    units: [units[0], -units[1]],
                    scales: from_fn(|group| multiple(0, group).cast_signed()),
                    offsets: from_fn(|group| multiple(1, group)),
                    codes: from_fn::<_, { super_blocks::LEN }, _>(|i| small_integer(codes[i] - lowest) as u8),
                };
                block.pack(stored, out);
            }
        }
    }
}

fn whole<const BYTES: usize>(block: &mut [u8]) -> &mut [u8; BYTES] {
    block.try_into().expect("a row is whole blocks")
}

#[multiversion(targets("x86_64+avx2+f16c", "aarch64+neon"))]
fn encode<const BITS: u32, const AFFINE: bool, const BYTES: usize>(values: &[f32], out: &mut [u8]) {
    let (middle, top) = ((1 << (BITS - 1)) as f32, (1_u32 << BITS) - 1);
    for (values, block) in values.as_chunks::<LEN>().0.iter().zip(out.as_chunks_mut::<BYTES>().0) {
        let (lowest, highest) = bounds(values);
        let (scale, minimum, zero) = if AFFINE {
            ((highest - lowest) / top as f32, lowest, 0.0)
        } else {
            // There is one more code below zero than above it, so the extreme value takes code 0 whatever its sign.
            (extreme(values, lowest, highest) / -middle, 0.0, middle)
        };
        let (inverse, mut codes) = (reciprocal(scale), [0; LEN]);
        for (code, value) in codes.iter_mut().zip(values) {
            *code = small_integer(((value - minimum) * inverse + (zero + 0.5)).floor()).min(top);
        }
        pack::<BITS, AFFINE, BYTES>(scale, minimum, &codes, block);
    }
}

#[multiversion(targets("x86_64+avx2+f16c", "aarch64+neon"))]
fn encode_q8(values: &[f32], out: &mut [u8]) {
    for (values, block) in values.as_chunks::<LEN>().0.iter().zip(out.as_chunks_mut().0) {
        let (lowest, highest) = bounds(values);
        let scale = highest.abs().max(lowest.abs()) / 127.0;
        let inverse = reciprocal(scale);
        pack_q8(scale, &from_fn(|i| small_integer((values[i] * inverse).round())), block);
    }
}

/// The lowest and the highest value. They are compared as integers, which vectorizes.
#[inline(always)]
fn bounds(values: &[f32; LEN]) -> (f32, f32) {
    // Its own inverse: it reverses the order of the negative numbers.
    let ordered = |bits: i32| bits ^ (bits >> 31 & i32::MAX);
    let keys = values.iter().map(|value| ordered(value.to_bits().cast_signed()));
    let number = |key| f32::from_bits(ordered(key).cast_unsigned());
    (number(keys.clone().fold(i32::MAX, i32::min)), number(keys.fold(i32::MIN, i32::max)))
}

/// The first value of the largest magnitude.
#[inline(always)]
fn extreme(values: &[f32; LEN], lowest: f32, highest: f32) -> f32 {
    if highest == -lowest {
        return values.iter().copied().find(|value| value.abs() == highest).unwrap_or(highest);
    }
    std::hint::select_unpredictable(highest > -lowest, highest, lowest)
}

#[cfg(test)]
mod tests {
    use super::TensorType::*;

    /// The hashes are those of the output of `quantize_row_*_ref` in ggml 0.9.5.
    #[test]
    fn rounding_agrees_with_ggml() {
        let mut values: Vec<f32> = (0..512).map(|i| (((i * i * 31 + i * 7 + 3) % 251) as f32 - 125.0) / 97.0).collect();
        values[..32].fill(0.0);
        let hashes = [Q8_0, Q5_0, Q5_1, Q4_0, Q4_1].map(|stored| {
            let mut bytes = vec![0; stored.byte_len(values.len())];
            super::round(stored, &values, &mut bytes);
            bytes.iter().fold(0_u32, |hash, &byte| hash.wrapping_mul(31).wrapping_add(byte.into()))
        });
        assert_eq!(hashes, [1948452215, 1581799763, 4216285503, 2554560172, 1133772900]);
    }
}
