//! The loops that every weight passes through. Each is compiled for several instruction sets, chosen at run time.
//! None reorders or fuses arithmetic, so all give the same bits.

use half::f16;
use half::slice::HalfFloatSliceExt;
use multiversion::multiversion;

/// Independent partial sums, enough to fill the widest vector unit.
pub const LANES: usize = 16;

/// Elements that fit the first-level cache several times over.
const PIECE: usize = 1024;

/// The largest magnitude; NaN if there is one. Magnitudes order as their bits do, and integers vectorize.
#[multiversion(targets("x86_64+avx2", "aarch64+neon"))]
pub fn peak(values: &[f32]) -> f32 {
    f32::from_bits(values.iter().map(|value| value.abs().to_bits()).fold(0, u32::max))
}

/// Multiplies each row by `factors`, and returns the largest magnitude of the result.
#[multiversion(targets("x86_64+avx2", "aarch64+neon"))]
pub(super) fn scale_rows(rows: &mut [f32], factors: &[f32]) -> f32 {
    let mut peak = 0;
    for row in rows.chunks_exact_mut(factors.len()) {
        for (value, factor) in row.iter_mut().zip(factors) {
            *value *= factor;
            peak = peak.max(value.abs().to_bits());
        }
    }
    f32::from_bits(peak)
}

/// Adds each row's product with `vector` to its element of `sums`.
#[multiversion(targets("x86_64+avx2", "aarch64+neon"))]
pub(super) fn add_products(rows: &[f32], vector: &[f32], sums: &mut [f32]) {
    let (vector_body, vector_tail) = vector.as_chunks::<LANES>();
    for (row, sum) in rows.chunks_exact(vector.len()).zip(sums) {
        let (body, tail) = row.as_chunks::<LANES>();
        let mut lanes = [0.0; LANES];
        for (a, b) in body.iter().zip(vector_body) {
            (0..LANES).for_each(|lane| lanes[lane] += a[lane] * b[lane]);
        }
        *sum += lanes.iter().sum::<f32>() + tail.iter().zip(vector_tail).map(|(a, b)| a * b).sum::<f32>();
    }
}

/// Converts to f16, and returns the largest magnitude. Both happen on one piece at a time, while it is in the nearest cache.
#[multiversion(targets("x86_64+avx2+f16c", "aarch64+neon+fp16"))]
pub(super) fn narrow(values: &[f32], halves: &mut [f16]) -> f32 {
    let mut peak = 0;
    for (values, halves) in values.chunks(PIECE).zip(halves.chunks_mut(PIECE)) {
        peak = values.iter().map(|value| value.abs().to_bits()).fold(peak, u32::max);
        halves.convert_from_f32_slice(values);
    }
    f32::from_bits(peak)
}

/// Rounds each value to the nearest f16. One that is too large becomes infinite.
#[multiversion(targets("x86_64+avx2+f16c", "aarch64+neon+fp16"))]
pub fn round_to_f16(values: &mut [f32]) {
    let mut halves = [f16::ZERO; PIECE];
    for piece in values.chunks_mut(PIECE) {
        let halves = &mut halves[..piece.len()];
        halves.convert_from_f32_slice(piece);
        halves.convert_to_f32_slice(piece);
    }
}

/// Stores whole numbers in fields of `bits` bits, from the low bit up.
#[multiversion(targets("x86_64+avx2", "aarch64+neon"))]
pub(super) fn pack_integers(values: &[f32], bits: usize, bytes: &mut [u8]) {
    match bits {
        8 => bytes.iter_mut().zip(values).for_each(|(byte, value)| *byte = small_integer(*value) as u8),
        // Eight fields fill `bits` whole bytes.
        ..8 => {
            for (bytes, fields) in bytes.chunks_mut(bits).zip(values.chunks(8)) {
                let field = |value: &f32| u64::from(small_integer(*value) & ((1 << bits) - 1));
                let word = fields.iter().rev().fold(0, |word, value| word << bits | field(value));
                bytes.iter_mut().zip(word.to_le_bytes()).for_each(|(byte, packed)| *byte = packed);
            }
        }
        _ => {
            for (bytes, value) in bytes.chunks_mut(bits / 8).zip(values) {
                bytes.copy_from_slice(&(*value as i64).to_le_bytes()[..bits / 8]);
            }
        }
    }
}

/// Adding this leaves the nearest integer in the low bits of an `f32`. Unlike a cast, the addition vectorizes.
const INTEGER_SHIFT: f32 = 12_582_912.0;

/// The low bits of a small number's nearest integer, in two's complement.
#[inline(always)]
pub fn small_integer(value: f32) -> u32 {
    (value + INTEGER_SHIFT).to_bits() & 0xffff
}

/// The nearest integer to a small number.
#[inline(always)]
pub fn nearest(value: f32) -> f32 {
    (value + INTEGER_SHIFT) - INTEGER_SHIFT
}
