//! What each scheme stores, and how often it reads its weight to do so.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use wgc_ir::{Constant, DType, Leaf, LeafError};
use wgc_quantize::{Compressed, Scheme};

const LEN: usize = 512;
const BLOCKS: [Scheme; 5] = [Scheme::Q8_0, Scheme::Q5_0, Scheme::Q5_1, Scheme::Q4_0, Scheme::Q4_1];

fn noise(count: usize) -> impl Iterator<Item = u8> {
    (0..count).map(|i| ((i * i * 31 + i * 7 + 3) % 251) as u8)
}

fn round_trip(scheme: Scheme, values: &[f32]) -> Vec<f32> {
    let row = Constant::literal(DType::F32, &[1, values.len()], values.to_vec()).unwrap();
    Compressed::new(&row, scheme).unwrap().values().to_vec().unwrap()
}

/// Counts the rows that are read of it.
struct Counted(Arc<AtomicUsize>);

impl Leaf for Counted {
    fn read_rows(&self, rows: Range<usize>, out: &mut [f32]) -> Result<(), LeafError> {
        self.0.fetch_add(rows.len(), Ordering::Relaxed);
        out.iter_mut().zip(noise(rows.end * 64).skip(rows.start * 64)).for_each(|(out, byte)| *out = byte.into());
        Ok(())
    }
}

#[test]
fn all_parts_of_a_weight_share_one_search_in_any_order() {
    for (scheme, passes) in [(Scheme::Int8, 1), (Scheme::Int4(32), 1), (Scheme::Palette(4), 2)] {
        let reads = Arc::new(AtomicUsize::new(0));
        let quantized = Compressed::new(&Constant::lazy("file", "w", &[10, 64], Counted(reads.clone())), scheme)
            .unwrap()
            .for_graph()
            .unwrap();
        let parts: Vec<_> = quantized.operands.into_iter().chain(quantized.row_scales).collect();
        let forwards: Vec<_> = parts.iter().map(|part| part.to_vec().unwrap()).collect();
        assert_eq!(reads.load(Ordering::Relaxed), passes * 10, "{scheme}");
        assert!(parts.iter().rev().map(|part| part.to_vec().unwrap()).eq(forwards.into_iter().rev()), "{scheme}");
    }
}

#[test]
fn the_columns_that_a_norm_makes_large_are_spared() {
    let values: Vec<f32> = noise(8 * LEN).map(|byte| f32::from(byte) / 97.0 - 1.3).collect();
    let weight = Constant::literal(DType::F32, &[8, LEN], values.clone()).unwrap();
    let norm = |large, small| {
        let scales = (0..LEN).map(move |column| if column % 16 == 3 { large } else { small });
        Constant::literal(DType::F32, &[LEN], scales).unwrap()
    };
    for scheme in [Scheme::Q6K, Scheme::Q4K, Scheme::Q2K, Scheme::Offset(4, 64)] {
        let error = |norm: Option<&Constant>| -> f32 {
            let mut storage = wgc_quantize::Storage::new(Some(scheme), "");
            storage.norm = norm.cloned();
            let stored = storage.compress(&weight).unwrap().unwrap().values().to_vec().unwrap();
            values.iter().zip(stored).skip(3).step_by(16).map(|(value, back)| (value - back).powi(2)).sum()
        };
        assert!(error(Some(&norm(-10.0, 1.0))) < 0.6 * error(None), "{scheme}");
        assert_eq!([error(Some(&norm(0.0, 0.0))), error(Some(&norm(1e30, 1.0)))], [error(None); 2], "{scheme}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_round_trip_is_within_one_step(units in prop::collection::vec(-1.0_f32..1.0, LEN), exponent in -140..16) {
        let peak = 2_f64.powi(exponent) as f32;
        let values: Vec<f32> = units.iter().map(|unit| unit * peak).collect();
        for (scheme, steps) in BLOCKS.into_iter().zip([127.0, 15.0, 15.0, 7.5, 7.5]) {
            let decoded = round_trip(scheme, &values);
            // Below f16's range the scale itself is lost.
            prop_assert!(values.iter().zip(decoded).all(|(value, back)| (value - back).abs() <= peak / steps + 4e-6));
        }
    }

    #[test]
    fn searched_groups_are_as_close_as_their_bits_allow(units in prop::collection::vec(-1.0_f32..1.0, LEN), exponent in -140..16, shift in -1..=1_i8) {
        let peak = 2_f64.powi(exponent) as f32 / 2.0;
        let values: Vec<f32> = units.iter().map(|unit| (unit + f32::from(shift)) * peak).collect();
        let (offset, symmetric) = (1.0, 1.0 + f32::from(shift.abs()));
        let schemes = [
            (Scheme::Q6K, 6, symmetric), (Scheme::Q5K, 5, offset), (Scheme::Q4K, 4, offset), (Scheme::Q3K, 3, symmetric),
            (Scheme::Q2K, 2, offset), (Scheme::Offset(4, 64), 4, offset), (Scheme::Offset(8, 64), 8, offset),
        ];
        for (scheme, bits, range) in schemes {
            let squares: f32 = values.iter().zip(round_trip(scheme, &values)).map(|(value, back)| (value - back).powi(2)).sum();
            // Even steps over the range leave 1 / √12 of a step.
            let step = 2.0 * range * peak / (1 << bits) as f32;
            prop_assert!((squares / LEN as f32).sqrt() <= 0.33 * step + 2e-5, "{scheme}");
        }
    }
}
