//! What the builder, the verifier and constants refuse, and what constants store.

use std::ops::Range;

use wgc_ir::{Constant, DType, Error, Leaf, LeafError, WeightFault, parse};

fn refusal(text: &str) -> String {
    parse(text, |_, _| None).unwrap_err().to_string()
}

#[test]
fn operands_that_do_not_fit_are_refused() {
    let cases = [
        ("%y = add %x %h", "element types differ"),
        ("%y = reshape([7]) %x", "element count"),
        ("%y = transpose([0,0]) %x", "each axis once"),
        ("%y = matmul %x %x", "do not fit"),
        ("%y %z = split(axis=1, sizes=[1,1]) %x", "must sum"),
        ("%y = softmax(axis=2) %x", "do not fit"),
        ("%y = gelu %x : f32[3,2]", "declared as f32[3,2]"),
        ("%y = gelu %nothing", "a defined value"),
    ];
    for (line, reason) in cases {
        let message = refusal(&format!("input \"x\" %x : f32[2,3]\ninput \"h\" %h : f16[2,3]\n{line}"));
        assert!(message.starts_with("line 3") && message.contains(reason), "{message}");
    }
}

#[test]
fn the_verifier_gathers_every_fault() {
    let message = refusal("%r = range(i32, start=0, length=n)\ntap \"t\" %r rows\noutput \"r\" %r");
    assert!(message.contains("tap \"t\" is i32[n]") && message.contains("nothing defines the symbol n"), "{message}");
    assert!(refusal("input \"x\" %x : f32[1]\noutput \"x\" %x").contains("two ports"));
    assert!(refusal("").contains("no output"));
}

/// Holds each element's index, times a number.
struct Counting(f32);

impl Leaf for Counting {
    fn read_rows(&self, rows: Range<usize>, out: &mut [f32]) -> Result<(), LeafError> {
        let start = rows.start * out.len() / rows.len();
        out.iter_mut().zip(start..).for_each(|(value, index)| *value = index as f32 * self.0);
        Ok(())
    }
}

#[test]
fn expressions_compute_any_block_of_rows() -> wgc_ir::Result<()> {
    let matrix = Constant::lazy("file", "w", &[3, 2], Counting(1.0));
    let vector = Constant::literal(DType::F32, &[2], [10.0, 100.0])?;
    assert_eq!(matrix.transpose()?.rows(1..2)?.to_vec()?, [1.0, 3.0, 5.0]);
    assert_eq!(matrix.reshape(&[2, 3])?.rows(1..2)?.to_vec()?, [3.0, 4.0, 5.0]);
    assert_eq!(matrix.scale(&vector)?.rows(1..3)?.to_vec()?, [20.0, 300.0, 40.0, 500.0]);
    assert_eq!(matrix.matvec(&vector, None)?.rows(1..3)?.to_vec()?, [320.0, 540.0]);
    assert_eq!(matrix.reshape(&[6])?.cast(DType::F16).storage(), &matrix.cast(DType::F16));
    Ok(())
}

#[test]
fn codes_are_packed_from_the_low_bit() -> wgc_ir::Result<()> {
    let bytes = |dtype, values: &[f32]| Constant::literal(dtype, &[values.len()], values.to_vec())?.to_bytes();
    assert_eq!(bytes(DType::I4, &[-8.0, 7.0, -1.0])?, [0x78, 0x0f]);
    assert_eq!(bytes(DType::U6, &[1.0, 63.0, 0.0, 32.0])?, [0xc1, 0x0f, 0x80]);
    assert_eq!(bytes(DType::I32, &[-2.0])?, (-2_i32).to_le_bytes());
    assert_eq!(bytes(DType::F16, &[1.0])?, [0x00, 0x3c]);
    Ok(())
}

#[test]
fn an_unusable_weight_names_its_file_and_tensor() {
    let weight = |step| Constant::lazy("model.bin", "fc.weight", &[2, 2], Counting(step));
    let error = weight(f32::NAN).to_bytes().unwrap_err();
    assert!(error.to_string().starts_with("model.bin: tensor fc.weight is not finite"), "{error}");
    let error = weight(3e4).cast(DType::F16).to_bytes().unwrap_err();
    assert!(matches!(error, Error::Weight { fault: WeightFault::TooLargeForF16(9e4), .. }), "{error}");
}
