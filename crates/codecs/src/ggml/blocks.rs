//! Blocks of 32 numbers that share an f16 scale.
//!
//! A 4-bit or 5-bit block holds the scale; the minimum, if it is `AFFINE`; a word of fifth bits, if it has any; and
//! 16 bytes, with codes 0 to 15 in their low halves. Without a minimum, the middle code stands for zero.

use std::array::from_fn;

use half::f16;
use multiversion::multiversion;

/// The numbers in a block.
pub const LEN: usize = 32;
const HALF: usize = LEN / 2;
const Q8_BYTES: usize = 2 + LEN;

#[inline(always)]
pub(super) fn f16_at(block: &[u8], offset: usize) -> f32 {
    f16::from_le_bytes([block[offset], block[offset + 1]]).to_f32()
}

#[inline(always)]
pub(super) fn put_f16(block: &mut [u8], offset: usize, value: f32) {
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

/// Stores one block of 4-bit or 5-bit codes.
#[inline(always)]
pub fn pack<const BITS: u32, const AFFINE: bool, const BYTES: usize>(
    scale: f32,
    minimum: f32,
    codes: &[u32; LEN],
    block: &mut [u8; BYTES],
) {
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

/// Stores one block of 8-bit codes, which are in two's complement.
#[inline(always)]
pub fn pack_q8(scale: f32, codes: &[u32; LEN], block: &mut [u8; Q8_BYTES]) {
    put_f16(block, 0, scale);
    (0..LEN).for_each(|i| block[2 + i] = codes[i] as u8);
}
