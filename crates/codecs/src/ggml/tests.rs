use super::TensorType::*;
use super::*;

const LEN: usize = 512;

fn noise(count: usize) -> impl Iterator<Item = u8> {
    (0..count).map(|i| ((i * i * 31 + i * 7 + 3) % 251) as u8)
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
