//! The K types: blocks of 256 numbers, in groups whose own scales are quantized.

use std::array::from_fn;

use super::TensorType;
use super::blocks::{f16_at, put_f16};

/// The numbers in a block.
pub const LEN: usize = 256;

type Values = [f32; LEN];

pub(super) fn decode<const BYTES: usize>(bytes: &[u8], out: &mut [f32], block: fn(&[u8; BYTES], &mut Values)) {
    bytes.as_chunks().0.iter().zip(out.as_chunks_mut().0).for_each(|(bytes, out)| block(bytes, out));
}

/// Unpacks fields of `BITS` bits. Each run of `SPAN` bytes gives its lowest fields first, then the next ones up.
fn fields<const BITS: usize, const SPAN: usize, const COUNT: usize>(bytes: &[u8]) -> [u8; COUNT] {
    let mut fields = [0; COUNT];
    for (plane, fields) in fields.as_chunks_mut::<SPAN>().0.iter_mut().enumerate() {
        let (run, shift) = (&bytes[plane * BITS / 8 * SPAN..][..SPAN], plane * BITS % 8);
        *fields = from_fn(|i| run[i] >> shift & ((1 << BITS) - 1));
    }
    fields
}

/// Codes whose bits from `shift` up are stored apart.
fn joined<const COUNT: usize>(low: [u8; COUNT], high: [u8; COUNT], shift: u32) -> [u8; COUNT] {
    from_fn(|i| low[i] | high[i] << shift)
}

/// Writes `scale · (code - zero) - offset`, with the scale and the offset that `group` gives for each of `GROUPS`.
fn expand<const GROUPS: usize>(codes: [u8; LEN], zero: f32, out: &mut Values, group: impl Fn(usize) -> (f32, f32)) {
    for (index, (codes, out)) in codes.chunks(LEN / GROUPS).zip(out.chunks_mut(LEN / GROUPS)).enumerate() {
        let (scale, offset) = group(index);
        out.iter_mut().zip(codes).for_each(|(out, &code)| *out = scale * (f32::from(code) - zero) - offset);
    }
}

/// 16 pairs of a 4-bit scale and offset; the codes; the units of the scales and of the offsets.
pub(super) fn q2(block: &[u8; 84], out: &mut Values) {
    let (scale, offset) = (f16_at(block, 80), f16_at(block, 82));
    expand::<16>(fields::<2, 32, _>(&block[16..]), 0.0, out, |group| {
        (scale * f32::from(block[group] & 15), offset * f32::from(block[group] >> 4))
    });
}

/// The codes' high bits; their low bits; 16 scales of 6 bits; the unit of the scales.
pub(super) fn q3(block: &[u8; 110], out: &mut Values) {
    let codes = joined(fields::<2, 32, _>(&block[32..]), fields::<1, 32, _>(block), 2);
    let scales: [u8; 16] = joined(fields::<4, 8, _>(&block[96..]), fields::<2, 4, _>(&block[104..]), 4);
    let unit = f16_at(block, 108);
    expand::<16>(codes, 4.0, out, |group| (unit * (f32::from(scales[group]) - 32.0), 0.0));
}

/// The scales and offsets; the codes.
pub(super) fn q4(block: &[u8; 144], out: &mut Values) {
    expand::<8>(fields::<4, 32, _>(&block[16..]), 0.0, out, |group| scale_and_offset(block, group));
}

/// The scales and offsets; the codes' high bits; their low bits.
pub(super) fn q5(block: &[u8; 176], out: &mut Values) {
    let codes = joined(fields::<4, 32, _>(&block[48..]), fields::<1, 32, _>(&block[16..]), 4);
    expand::<8>(codes, 0.0, out, |group| scale_and_offset(block, group));
}

/// The codes' low bits; their high bits; 16 signed scales; the unit of the scales.
pub(super) fn q6(block: &[u8; 210], out: &mut Values) {
    let codes = joined(fields::<4, 64, _>(block), fields::<2, 32, _>(&block[128..]), 4);
    let unit = f16_at(block, 208);
    expand::<16>(codes, 32.0, out, |group| (unit * f32::from(block[192 + group].cast_signed()), 0.0));
}

/// Two units, then 8 scales and 8 offsets of 6 bits. The last four of each borrow the top bits of the first four.
fn scale_and_offset(block: &[u8], group: usize) -> (f32, f32) {
    let packed = &block[4..16];
    let [scale, offset] = [0, 4].map(|shift| match packed[shift + group % 4] {
        byte if group < 4 => byte & 63,
        byte => byte >> 6 << 4 | packed[4 + group] >> shift & 15,
    });
    (f16_at(block, 0) * f32::from(scale), f16_at(block, 2) * f32::from(offset))
}

/// One block, field by field. A type with groups of 32 uses the first eight scales and offsets.
pub struct Unpacked {
    /// What the scales count, and what the offsets do.
    pub units: [f32; 2],
    /// Each group's scale.
    pub scales: [i8; 16],
    /// What is taken off each group, in a type that has offsets.
    pub offsets: [u8; 16],
    /// The codes, from zero.
    pub codes: [u8; LEN],
}

impl Unpacked {
    /// Fills a block of zeros.
    ///
    /// # Panics
    /// If the type is not a K type, or the block has another size.
    pub fn pack(&self, tensor_type: TensorType, block: &mut [u8]) {
        let (Self { units: [unit, offset_unit], offsets, codes, .. }, scales) =
            (self, self.scales.map(i8::cast_unsigned));
        match tensor_type {
            TensorType::Q2K => {
                block[..16].copy_from_slice(&joined(scales, *offsets, 4));
                put_fields::<2, 32>(codes, 0, &mut block[16..]);
                put_f16(block, 80, *unit);
                put_f16(block, 82, *offset_unit);
            }
            TensorType::Q3K => {
                let scales = scales.map(|scale| scale.wrapping_add(32));
                put_fields::<1, 32>(codes, 2, block);
                put_fields::<2, 32>(codes, 0, &mut block[32..]);
                put_fields::<4, 8>(&scales, 0, &mut block[96..]);
                put_fields::<2, 4>(&scales, 4, &mut block[104..]);
                put_f16(block, 108, *unit);
            }
            TensorType::Q4K => {
                self.put_scales_and_offsets(block);
                put_fields::<4, 32>(codes, 0, &mut block[16..]);
            }
            TensorType::Q5K => {
                self.put_scales_and_offsets(block);
                put_fields::<1, 32>(codes, 4, &mut block[16..]);
                put_fields::<4, 32>(codes, 0, &mut block[48..]);
            }
            TensorType::Q6K => {
                put_fields::<4, 64>(codes, 0, block);
                put_fields::<2, 32>(codes, 4, &mut block[128..]);
                block[192..208].copy_from_slice(&scales);
                put_f16(block, 208, *unit);
            }
            other => panic!("{} is not a K type", other.name()),
        }
    }

    fn put_scales_and_offsets(&self, block: &mut [u8]) {
        put_f16(block, 0, self.units[0]);
        put_f16(block, 2, self.units[1]);
        for (shift, numbers) in [(0, self.scales.map(i8::cast_unsigned)), (4, self.offsets)] {
            for group in 0..4 {
                block[4 + shift + group] = numbers[group] | numbers[4 + group] >> 4 << 6;
                block[12 + group] |= (numbers[4 + group] & 15) << shift;
            }
        }
    }
}

/// The inverse of [`fields`], for the bits of each number from `lowest` up.
fn put_fields<const BITS: usize, const SPAN: usize>(numbers: &[u8], lowest: u32, bytes: &mut [u8]) {
    for (plane, numbers) in numbers.as_chunks::<SPAN>().0.iter().enumerate() {
        let (run, shift) = (&mut bytes[plane * BITS / 8 * SPAN..][..SPAN], plane * BITS % 8);
        run.iter_mut().zip(numbers).for_each(|(byte, number)| *byte |= (number >> lowest & ((1 << BITS) - 1)) << shift);
    }
}
