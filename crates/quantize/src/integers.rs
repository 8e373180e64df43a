//! Evenly spaced codes: 8 bits with a zero point or without, and 4 bits in groups.

use half::f16;
use multiversion::multiversion;
use wgc_ir::{LANES, nearest};

/// The smallest positive f16 that is at least `value`, so that a scale never clips.
pub(crate) fn f16_at_least(value: f32) -> f32 {
    let rounded = f16::from_f32(value).to_bits();
    let bits = rounded + u16::from(f16::from_bits(rounded).to_f32() < value);
    f16::from_bits(bits.clamp(1, f16::MAX.to_bits())).to_f32()
}

/// The scale and zero point whose 256 steps span a row and zero.
#[multiversion(targets("x86_64+avx2", "aarch64+neon"))]
pub(crate) fn int8_grid(row: &[f32]) -> (f32, f32) {
    // As signed integers, only positive floats are above zero, and they keep their order.
    let largest = |sign: f32| row.iter().map(|weight| (weight * sign).to_bits() as i32).fold(0, i32::max) as u32;
    let (below, above) = (f32::from_bits(largest(-1.0)), f32::from_bits(largest(1.0)));
    let scale = f16_at_least((below + above) / 255.0);
    (scale, nearest(below / scale))
}

#[multiversion(targets("x86_64+avx2", "aarch64+neon"))]
pub(crate) fn encode_int8(row: &mut [f32], scale: f32, zero_point: f32) {
    row.iter_mut().for_each(|weight| *weight = (nearest(*weight / scale) + zero_point).clamp(0.0, 255.0));
}

/// A convolution's taps see nearly the same input, so each kernel is rounded so that the sum of its taps is right.
pub(crate) fn encode_int8_kernels(row: &mut [f32], scale: f32, zero_point: f32, taps: usize) {
    for kernel in row.chunks_mut(taps) {
        let remainder = |weight: f32| weight / scale - nearest(weight / scale);
        let shortfall = nearest(kernel.iter().map(|&weight| remainder(weight)).sum()).clamp(-1.0, 1.0);
        let cheapest = (0..taps)
            .max_by(|&a, &b| (shortfall * remainder(kernel[a])).total_cmp(&(shortfall * remainder(kernel[b]))));
        for (tap, weight) in kernel.iter_mut().enumerate() {
            let correction = if Some(tap) == cheapest { shortfall } else { 0.0 };
            *weight = (nearest(*weight / scale) + correction + zero_point).clamp(0.0, 255.0);
        }
    }
}

pub(crate) fn signed_scale(row: &[f32], highest: f32) -> f32 {
    f16_at_least(wgc_ir::peak(row) / highest)
}

#[multiversion(targets("x86_64+avx2", "aarch64+neon"))]
pub(crate) fn encode_signed(row: &mut [f32], scale: f32) {
    row.iter_mut().for_each(|weight| *weight = nearest(*weight / scale));
}

/// As CTranslate2's converter computes it, so that the codes are the same.
pub(crate) fn divisor8(row: &[f32]) -> f32 {
    let peak = wgc_ir::peak(row);
    if peak < 1e-30 { 1.0 } else { 127.0 / peak }
}

#[multiversion(targets("x86_64+avx2", "aarch64+neon"))]
pub(crate) fn encode_divided8(row: &mut [f32], divisor: f32) {
    row.iter_mut().for_each(|weight| *weight = nearest(*weight * divisor));
}

/// The codes that a group's extreme weight is tried at. Past 8 it is clipped, which buys finer steps for the rest.
const INT4_REACHES: [f32; 6] = [7.0, 7.4, 7.8, 8.2, 8.6, 9.0];

/// The scale with the least squared error. Its sign puts the extreme weight on the side that has the extra code, -8.
#[multiversion(targets("x86_64+avx2", "aarch64+neon"))]
pub(crate) fn int4_scale(group: &[f32]) -> f32 {
    let magnitude = group.iter().map(|weight| weight.abs().to_bits()).fold(0, u32::max);
    let is_positive = group.iter().fold(false, |found, weight| found | (weight.to_bits() == magnitude));
    let extreme = f32::from_bits(magnitude).max(1e-12) * if is_positive { 1.0 } else { -1.0 };
    let (mut best_scale, mut best_gain) = (0.0, 0.0);
    for reach in INT4_REACHES {
        let (inverse, mut overlaps, mut energies) = (-reach / extreme, [0.0; LANES], [0.0; LANES]);
        for weights in group.as_chunks::<LANES>().0 {
            for lane in 0..LANES {
                let code = nearest(weights[lane] * inverse).clamp(-8.0, 7.0);
                overlaps[lane] += code * weights[lane];
                energies[lane] += code * code;
            }
        }
        // For fixed codes, least squares gives the scale and how much of the error it removes.
        let (overlap, energy) = (sum_lanes(overlaps), sum_lanes(energies).max(1.0));
        let scale = overlap / energy;
        if overlap * scale > best_gain {
            (best_scale, best_gain) = (scale, overlap * scale);
        }
    }
    f16::from_f32(best_scale).to_f32()
}

#[inline(always)]
fn sum_lanes(lanes: [f32; LANES]) -> f32 {
    let quarters: [f32; 4] = std::array::from_fn(|i| (lanes[i] + lanes[i + 8]) + (lanes[i + 4] + lanes[i + 12]));
    (quarters[0] + quarters[2]) + (quarters[1] + quarters[3])
}
