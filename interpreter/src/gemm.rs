//! Matrix multiplication. This is the only module that knows which library does it.

use rten_gemm::{GemmExecutor, GemmInputA, GemmInputB, GemmOptions};
use rten_tensor::NdTensorView;

/// A matrix within a slice.
#[derive(Clone, Copy)]
pub(crate) struct Matrix<'a> {
    values: &'a [f32],
    shape: [usize; 2],
    strides: [usize; 2],
}

impl<'a> Matrix<'a> {
    /// A matrix whose rows start `row_stride` elements apart.
    pub(crate) fn strided(values: &'a [f32], rows: usize, columns: usize, row_stride: usize) -> Self {
        Self { values, shape: [rows, columns], strides: [row_stride, 1] }
    }

    pub(crate) fn dense(values: &'a [f32], rows: usize, columns: usize) -> Self {
        Self::strided(values, rows, columns, columns)
    }

    pub(crate) fn transposed(self) -> Self {
        Self { shape: [self.shape[1], self.shape[0]], strides: [self.strides[1], self.strides[0]], ..self }
    }

    fn view(self) -> NdTensorView<'a, f32, 2> {
        NdTensorView::from_slice_with_strides(self.shape, self.values, self.strides)
            .expect("the matrix lies in its slice")
    }
}

/// Overwrites `out` with `scale * a · b`, on all cores.
pub(crate) fn multiply(out: &mut [f32], a: Matrix, b: Matrix, scale: f32) {
    if out.is_empty() || a.shape[1] == 0 {
        return out.fill(0.0);
    }
    // A single column is the same memory as a single row, and the library has a fast path for rows.
    let (a, b) = if b.shape[1] == 1 { (b.transposed(), a.transposed()) } else { (a, b) };
    let options = GemmOptions { alpha: scale, ..GemmOptions::default() };
    GemmExecutor::<f32>::new()
        .gemm(out, GemmInputA::Unpacked(a.view()), GemmInputB::Unpacked(b.view()), options)
        .expect("the IR's type rules make the shapes agree");
}
