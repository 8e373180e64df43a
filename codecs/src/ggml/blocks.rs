//! Blocks of 32 numbers that share an f16 scale.
//!
//! A 4-bit or 5-bit block holds the scale; the minimum, if it is `AFFINE`; a word of fifth bits, if it has any; and
//! 16 bytes, with codes 0 to 15 in their low halves. Without a minimum, the middle code stands for zero.

use std::array::from_fn;

use half::f16;
use multiversion::multiversion;

pub(super) const LEN: usize = 32;
const HALF: usize = LEN / 2;
const Q8_BYTES: usize = 2 + LEN;

#[inline(always)]
pub(super) fn f16_at(block: &[u8], offset: usize) -> f32 {
    f16::from_le_bytes([block[offset], block[offset + 1]]).to_f32()
}

#[inline(always)]
fn put_f16(block: &mut [u8], offset: usize, value: f32) {
    block[offset..offset + 2].copy_from_slice(&f16::from_f32(value).to_le_bytes());
}

#[multiversion(targets("x86_64+avx2+f16c", "aarch64+neon"))]
pub(super) fn decode<const BITS: u32, const AFFINE: bool, const BYTES: usize>(bytes: &[u8], out: &mut [f32]) {
    for (block, out) in bytes.as_chunks::<BYTES>().0.iter().zip(out.as_chunks_mut::<LEN>().0) {
        let (head, nibbles) = block.split_at(BYTES - HALF);
        let fifth_bits = if BITS == 5 { u32::from_le_bytes(from_fn(|i| head[head.len() - 4 + i])) } else { 0 };
        let (scale, minimum, zero) =
            if AFFINE { (f16_at(head, 0), f16_at(head, 2), 0) } else { (f16_at(head, 0), 0.0, 1 << (BITS - 1)) };
        let value = |nibble: u8, i: usize| {
            let code = i32::from(nibble) | (fifth_bits >> i & 1).cast_signed() << 4;
            (code - zero) as f32 * scale + minimum
        };
        (0..HALF).for_each(|i| out[i] = value(nibbles[i] & 15, i));
        (0..HALF).for_each(|i| out[HALF + i] = value(nibbles[i] >> 4, HALF + i));
    }
}

#[multiversion(targets("x86_64+avx2+f16c", "aarch64+neon"))]
pub(super) fn decode_q8(bytes: &[u8], out: &mut [f32]) {
    for (block, out) in bytes.as_chunks::<Q8_BYTES>().0.iter().zip(out.as_chunks_mut::<LEN>().0) {
        let scale = f16_at(block, 0);
        (0..LEN).for_each(|i| out[i] = f32::from(block[2 + i].cast_signed()) * scale);
    }
}

#[multiversion(targets("x86_64+avx2+f16c", "aarch64+neon"))]
pub(super) fn encode<const BITS: u32, const AFFINE: bool, const BYTES: usize>(values: &[f32], out: &mut [u8]) {
    let (middle, top) = ((1 << (BITS - 1)) as f32, (1_u32 << BITS) - 1);
    for (values, block) in values.as_chunks::<LEN>().0.iter().zip(out.as_chunks_mut::<BYTES>().0) {
        let (lowest, highest) = bounds(values);
        let (scale, minimum, zero) = if AFFINE {
            ((highest - lowest) / top as f32, lowest, 0.0)
        } else {
            // There is one more code below zero than above it, so the extreme value takes code 0 whatever its sign.
            (extreme(values, lowest, highest) / -middle, 0.0, middle)
        };
        let inverse = reciprocal(scale);
        let mut codes = [0; LEN];
        for (code, value) in codes.iter_mut().zip(values) {
            *code = low_byte(((value - minimum) * inverse + (zero + 0.5)).floor()).min(top);
        }

        let (head, nibbles) = block.split_at_mut(BYTES - HALF);
        put_f16(head, 0, scale);
        if AFFINE {
            put_f16(head, 2, minimum);
        }
        if BITS == 5 {
            let fifth_bits = (0..LEN).fold(0, |word, i| word | (codes[i] >> 4) << i);
            head[BYTES - HALF - 4..].copy_from_slice(&fifth_bits.to_le_bytes());
        }
        (0..HALF).for_each(|i| nibbles[i] = (codes[i] & 15 | codes[HALF + i] << 4) as u8);
    }
}

#[multiversion(targets("x86_64+avx2+f16c", "aarch64+neon"))]
pub(super) fn encode_q8(values: &[f32], out: &mut [u8]) {
    for (values, block) in values.as_chunks::<LEN>().0.iter().zip(out.as_chunks_mut::<Q8_BYTES>().0) {
        let (lowest, highest) = bounds(values);
        let scale = highest.abs().max(lowest.abs()) / 127.0;
        let inverse = reciprocal(scale);
        put_f16(block, 0, scale);
        (0..LEN).for_each(|i| block[2 + i] = low_byte((values[i] * inverse).round()) as u8);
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

/// Zero for a scale too small to divide by, which f16 cannot hold anyway.
#[inline(always)]
fn reciprocal(scale: f32) -> f32 {
    if scale.abs() < f32::MIN_POSITIVE { 0.0 } else { scale.recip() }
}

/// A small whole number in two's complement. Adding 1.5 · 2²³ moves it to the low bits, and unlike a cast vectorizes.
#[inline(always)]
fn low_byte(whole: f32) -> u32 {
    (whole + (3 << 22) as f32).to_bits() & 0xff
}
