//! Compressed forms of a weight, as lazy constants.

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use half::f16;
use multiversion::multiversion;

use super::kernels::{LANES, nearest, peak, small_integer};
use super::{Constant, Expr};
use crate::error::ensure;
use crate::{DType, Encoding, Result};

/// A way to compress a weight. Every scale and palette entry is exact in f16.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Scheme {
    /// 8 bits, with a scale and a zero point for each row. The range is never clipped: large weights matter most.
    Int8,
    /// 4 bits, symmetric, with a searched scale for each group of this many neighbours: a multiple of 16.
    Int4(usize),
    /// Indices of this many bits (4 or 6) into one palette, after each row is divided by its largest weight.
    Palette(usize),
}

impl std::fmt::Display for Scheme {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Int8 => write!(f, "int8"),
            Self::Int4(group) => write!(f, "int4({group})"),
            Self::Palette(bits) => write!(f, "palette({bits})"),
        }
    }
}

/// A compressed weight, ready for [`Op::Dequantize`](crate::Op::Dequantize).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Quantized {
    /// The op's attribute.
    pub encoding: Encoding,
    /// The op's operands.
    pub operands: Vec<Constant>,
    /// What each row of the op's result must still be multiplied by, if anything.
    pub row_scales: Option<Constant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Part {
    Codes,
    Scales,
    ZeroPoints,
    Palette,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Quantizer {
    pub(crate) weight: Constant,
    pub(crate) scheme: Scheme,
    palette: PaletteMemo,
}

/// A palette takes a pass over the whole weight, so it is fitted once. It follows from the other fields.
#[derive(Clone, Default)]
struct PaletteMemo(Arc<Mutex<Option<Arc<Palette>>>>);

impl PartialEq for PaletteMemo {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for PaletteMemo {}

impl Hash for PaletteMemo {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl Constant {
    /// Compresses an `F32` weight of rank 2 or more. Nothing is read until the parts are.
    pub fn quantize(&self, scheme: Scheme) -> Result<Quantized> {
        let quantizer = Quantizer::new(self, scheme)?;
        let (encoding, operands, row_scales) = match scheme {
            Scheme::Int8 => (Encoding::Affine, &[Part::Codes, Part::Scales, Part::ZeroPoints][..], None),
            Scheme::Int4(_) => (Encoding::Grouped, &[Part::Codes, Part::Scales][..], None),
            Scheme::Palette(_) => (Encoding::Palette, &[Part::Codes, Part::Palette][..], Some(Part::Scales)),
        };
        Ok(Quantized {
            encoding,
            operands: operands.iter().map(|&part| quantizer.part(part)).collect::<Result<_>>()?,
            row_scales: row_scales.map(|part| quantizer.part(part)).transpose()?,
        })
    }
}

impl Quantizer {
    pub(crate) fn new(weight: &Constant, scheme: Scheme) -> Result<Self> {
        let fits = match scheme {
            Scheme::Int8 => true,
            Scheme::Int4(group) => group > 0 && group % LANES == 0 && weight.row_len().is_multiple_of(group),
            Scheme::Palette(bits) => matches!(bits, 4 | 6),
        };
        ensure!(fits && weight.dtype == DType::F32 && weight.shape.len() >= 2, "{weight} cannot be {scheme}");
        Ok(Self { weight: weight.clone(), scheme, palette: PaletteMemo::default() })
    }

    pub(crate) fn part(&self, part: Part) -> Result<Constant> {
        let (rows, whole) = (self.weight.row_count(), self.weight.shape.to_vec());
        let (dtype, shape) = match (part, self.scheme) {
            (Part::Codes, Scheme::Int8) => (DType::U8, whole),
            (Part::Codes, Scheme::Int4(_)) => (DType::I4, whole),
            (Part::Codes, Scheme::Palette(bits)) => (if bits == 4 { DType::U4 } else { DType::U6 }, whole),
            (Part::Scales, Scheme::Int4(group)) => (DType::F32, vec![rows, self.weight.row_len() / group]),
            (Part::Scales, _) => (DType::F32, vec![rows]),
            (Part::ZeroPoints, Scheme::Int8) => (DType::U8, vec![rows]),
            (Part::Palette, Scheme::Palette(bits)) => (DType::F32, vec![1 << bits]),
            _ => return Err(crate::Error::Malformed(format!("{} has no {part:?}", self.scheme))),
        };
        Ok(Constant::new(dtype, &shape, Expr::Quantize(self.clone(), part)))
    }

    pub(super) fn read_rows(&self, part: Part, rows: Range<usize>, out: &mut [f32]) -> Result<()> {
        let span = if let Scheme::Int4(group) = self.scheme { group } else { self.weight.row_len() };
        match (part, self.scheme) {
            (Part::Palette, _) => out.copy_from_slice(&self.palette()?.entries[rows]),
            (Part::Codes, scheme) => {
                self.weight.read_rows(rows, out)?;
                self.weight.check_fits_f16(out)?;
                match scheme {
                    Scheme::Int8 if self.weight.shape.len() > 2 => {
                        let taps = self.weight.shape[2..].iter().product();
                        out.chunks_mut(span).for_each(|row| encode_int8_kernels(row, taps));
                    }
                    Scheme::Int8 => out.chunks_mut(span).for_each(encode_int8),
                    Scheme::Int4(_) => encode_int4(out, span),
                    Scheme::Palette(_) => {
                        let palette = self.palette()?;
                        out.chunks_mut(span).for_each(|row| palette.encode(row));
                    }
                }
            }
            (_, scheme) => {
                let mut out = out.iter_mut();
                self.for_each_span(rows, span, |values| {
                    let parameter = match (part, scheme) {
                        (Part::ZeroPoints, _) => int8_grid(values).1,
                        (_, Scheme::Int8) => int8_grid(values).0,
                        (_, Scheme::Int4(_)) => int4_scale(values),
                        (_, Scheme::Palette(_)) => f16_at_least(peak(values)) / PALETTE_REACH,
                    };
                    out.next().into_iter().for_each(|out| *out = parameter);
                })?;
            }
        }
        Ok(())
    }

    /// Visits each run of `span` weights in these rows, holding one block at a time.
    fn for_each_span(&self, rows: Range<usize>, span: usize, mut visit: impl FnMut(&[f32])) -> Result<()> {
        let weight = self.weight.rows(rows)?;
        for block in weight.blocks() {
            let values = weight.rows_to_vec(block)?;
            weight.check_fits_f16(&values)?;
            values.chunks(span).for_each(&mut visit);
        }
        Ok(())
    }

    fn palette(&self) -> Result<Arc<Palette>> {
        let mut memo = self.palette.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(palette) = &*memo {
            return Ok(palette.clone());
        }
        let mut histogram = vec![0.0; BINS];
        self.for_each_span(0..self.weight.row_count(), self.weight.row_len(), |row| {
            // An error in a row grows by that row's scale on its way to the output.
            let scale = f16_at_least(peak(row));
            let (inverse, importance) = (scale.recip(), f64::from(scale).powi(2));
            row.iter().for_each(|weight| histogram[bin(weight * inverse)] += importance);
        })?;
        let entries = self.part(Part::Palette)?.row_count();
        Ok(memo.insert(Arc::new(Palette::fit(&histogram, entries))).clone())
    }
}

/// The smallest positive f16 that is at least `value`, so that a scale never clips.
fn f16_at_least(value: f32) -> f32 {
    let rounded = f16::from_f32(value).to_bits();
    let bits = rounded + u16::from(f16::from_bits(rounded).to_f32() < value);
    f16::from_bits(bits.clamp(1, f16::MAX.to_bits())).to_f32()
}

/// The scale and zero point whose 256 steps span a row and zero.
#[multiversion(targets("x86_64+avx2", "aarch64+neon"))]
fn int8_grid(row: &[f32]) -> (f32, f32) {
    // As signed integers, only positive floats are above zero, and they keep their order.
    let largest = |sign: f32| row.iter().map(|weight| (weight * sign).to_bits() as i32).fold(0, i32::max) as u32;
    let (below, above) = (f32::from_bits(largest(-1.0)), f32::from_bits(largest(1.0)));
    let scale = f16_at_least((below + above) / 255.0);
    (scale, nearest(below / scale))
}

#[multiversion(targets("x86_64+avx2", "aarch64+neon"))]
fn encode_int8(row: &mut [f32]) {
    let (scale, zero_point) = int8_grid(row);
    row.iter_mut().for_each(|weight| *weight = (nearest(*weight / scale) + zero_point).clamp(0.0, 255.0));
}

/// A convolution's taps see nearly the same input, so each kernel is rounded so that the sum of its taps is right.
fn encode_int8_kernels(row: &mut [f32], taps: usize) {
    let (scale, zero_point) = int8_grid(row);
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

/// The codes that a group's extreme weight is tried at. Past 8 it is clipped, which buys finer steps for the rest.
const INT4_REACHES: [f32; 6] = [7.0, 7.4, 7.8, 8.2, 8.6, 9.0];

/// The scale with the least squared error. Its sign puts the extreme weight on the side that has the extra code, -8.
#[multiversion(targets("x86_64+avx2", "aarch64+neon"))]
fn int4_scale(group: &[f32]) -> f32 {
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

#[multiversion(targets("x86_64+avx2", "aarch64+neon"))]
fn encode_int4(weights: &mut [f32], group: usize) {
    for group in weights.chunks_mut(group) {
        let scale = int4_scale(group);
        let inverse = if scale == 0.0 { 0.0 } else { scale.recip() };
        group.iter_mut().for_each(|weight| *weight = nearest((*weight * inverse).clamp(-8.0, 7.0)));
    }
}

/// Entries lie within this, which is about a row's largest weight. A product is then no nearer to overflow before its
/// row scale is applied than after.
const PALETTE_REACH: f32 = 1.0 / 16.0;

/// Palettes are fitted to a histogram of this many bins over [-1, 1], the middle one being zero.
const BINS: usize = 4097;
const HALF_RANGE: f32 = (BINS / 2) as f32;

fn bin(normalized: f32) -> usize {
    (small_integer((normalized + 1.0) * HALF_RANGE) as usize).min(BINS - 1)
}

fn bin_centre(bin: usize) -> f32 {
    bin as f32 / HALF_RANGE - 1.0
}

struct Palette {
    entries: Vec<f32>,
    /// For each bin, the index of the nearest entry.
    codes: Vec<u8>,
}

impl Palette {
    /// Lloyd's algorithm, started from the spacing that is best for many entries: the density's cube root.
    fn fit(histogram: &[f64], count: usize) -> Self {
        let spacing: Vec<f64> = running_sums(histogram.iter().map(|mass| cube_root(*mass)));
        let quantile = |entry: usize| spacing[BINS] * (entry as f64 + 0.5) / count as f64;
        let first_guess = |entry| bin_centre(spacing[1..].partition_point(|&sum| sum < quantile(entry)).min(BINS - 1));
        let mut entries: Vec<f32> = (0..count).map(first_guess).collect();

        let masses = running_sums(histogram.iter().copied());
        let moments = running_sums(histogram.iter().enumerate().map(|(i, mass)| mass * f64::from(bin_centre(i))));
        for _ in 0..50 {
            let inner = entries.windows(2).map(|pair| bin(pair[0].midpoint(pair[1])));
            let edges: Vec<usize> = [0].into_iter().chain(inner).chain([BINS]).collect();
            for (entry, cell) in entries.iter_mut().zip(edges.windows(2)) {
                let mass = masses[cell[1]] - masses[cell[0]];
                if mass > 0.0 {
                    *entry = ((moments[cell[1]] - moments[cell[0]]) / mass).clamp(-1.0, 1.0) as f32;
                }
            }
            entries.sort_by(f32::total_cmp);
        }
        entries.iter_mut().for_each(|entry| *entry *= PALETTE_REACH);
        super::round_to_f16(&mut entries);
        let borders: Vec<f32> = entries.windows(2).map(|pair| pair[0].midpoint(pair[1]) / PALETTE_REACH).collect();
        let codes = (0..BINS).map(|i| borders.partition_point(|&border| border < bin_centre(i)) as u8).collect();
        Self { entries, codes }
    }

    fn encode(&self, row: &mut [f32]) {
        let inverse = f16_at_least(peak(row)).recip();
        row.iter_mut().for_each(|weight| *weight = f32::from(self.codes[bin(*weight * inverse)]));
    }
}

/// `x^(21/64)`. Square roots, unlike `cbrt`, give the same bits on every system.
fn cube_root(x: f64) -> f64 {
    let fourth = x.sqrt().sqrt();
    let sixteenth = fourth.sqrt().sqrt();
    fourth * sixteenth * sixteenth.sqrt().sqrt()
}

/// The sum before each term, and then the total.
fn running_sums(terms: impl Iterator<Item = f64>) -> Vec<f64> {
    let sums = terms.scan(0.0, |sum, term| {
        *sum += term;
        Some(*sum)
    });
    [0.0].into_iter().chain(sums).collect()
}
