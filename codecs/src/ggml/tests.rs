use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::TensorType::*;
use super::*;

const LEN: usize = 512;

fn noise(count: usize) -> impl Iterator<Item = u8> {
    (0..count).map(|i| ((i * i * 31 + i * 7 + 3) % 251) as u8)
}

fn encode(tensor_type: TensorType, values: &[f32]) -> Vec<u8> {
    let mut bytes = vec![0; tensor_type.byte_len(values.len())];
    tensor_type.encode(values, &mut bytes);
    bytes
}

fn decode(tensor_type: TensorType, bytes: &[u8]) -> [f32; LEN] {
    let mut values = [0.0; LEN];
    tensor_type.decode(bytes, &mut values);
    values
}

/// The sums are those of `dequantize_row_*` in ggml 0.9.5. `asinh` lets small blocks count beside large ones.
#[test]
fn decoders_agree_with_ggml() {
    let simple = [(Q8_0, 5045.05), (Q5_0, -1350.43), (Q5_1, -16974.44), (Q4_0, 1503.93), (Q4_1, -1850.18)];
    let grouped = [(Q2K, -607.93), (Q3K, -3287.24), (Q4K, 30652.03), (Q5K, 18864.35), (Q6K, 406.53)];
    for (tensor_type, expected) in simple.into_iter().chain(grouped) {
        let values = decode(tensor_type, &noise(tensor_type.byte_len(LEN)).collect::<Vec<_>>());
        let terms = values.iter().zip((1..=17).cycle()).map(|(&value, by)| f64::from(value).asinh() * f64::from(by));
        let sum: f64 = terms.filter(|term| term.is_finite()).sum();
        assert!((sum - expected).abs() < 0.01, "{tensor_type:?}: {sum}");
    }
}

/// The hashes are those of the output of `quantize_row_*_ref` in ggml 0.9.5.
#[test]
fn encoders_agree_with_ggml() {
    let mut values: Vec<f32> = noise(LEN).map(|byte| (f32::from(byte) - 125.0) / 97.0).collect();
    values[..32].fill(0.0);
    let hash =
        |kind| encode(kind, &values).iter().fold(0_u32, |hash, &byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
    assert_eq!(TensorType::ENCODED.map(hash), [1948452215, 1581799763, 4216285503, 2554560172, 1133772900]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_round_trip_is_within_one_step(units in prop::collection::vec(-1.0_f32..1.0, LEN), exponent in -140..16) {
        let peak = 2_f64.powi(exponent) as f32;
        let values: Vec<f32> = units.iter().map(|unit| unit * peak).collect();
        for (tensor_type, steps) in TensorType::ENCODED.into_iter().zip([127.0, 15.0, 15.0, 7.5, 7.5]) {
            let decoded = decode(tensor_type, &encode(tensor_type, &values));
            // Below f16's range the scale itself is lost.
            prop_assert!(values.iter().zip(decoded).all(|(value, back)| (value - back).abs() <= peak / steps + 4e-6));
        }
    }
}
