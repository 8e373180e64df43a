//! Matrix multiplication. This is the only module that knows which library does it.

use rten_gemm::{GemmExecutor, GemmInputA, GemmInputB, GemmOptions, PackedBMatrix};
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

/// The right side of many products.
pub(crate) enum Factor<'a> {
    Plain(Matrix<'a>),
    Packed(PackedBMatrix<f32>),
}

impl<'a> Factor<'a> {
    /// Packing it once pays if it is used more than once.
    pub(crate) fn new(matrix: Matrix<'a>, uses: usize) -> Self {
        if uses > 1 {
            Self::Packed(EXECUTOR.with(|executor| executor.prepack_b(matrix.view())))
        } else {
            Self::Plain(matrix)
        }
    }

    /// Overwrites `out` with `scale * a · self`.
    pub(crate) fn multiply(&self, out: &mut [f32], a: Matrix, scale: f32) {
        match self {
            Self::Plain(b) => multiply(out, a, *b, scale),
            Self::Packed(b) => run(out, a, GemmInputB::Packed(b), scale, 0.0),
        }
    }
}

thread_local!(static EXECUTOR: GemmExecutor = GemmExecutor::new());

/// Overwrites `out` with `scale * a · b`, on all cores.
pub(crate) fn multiply(out: &mut [f32], a: Matrix, b: Matrix, scale: f32) {
    multiply_add(out, a, b, scale, 0.0);
}

/// Sets `out` to `scale * a · b + keep * out`.
pub(crate) fn multiply_add(out: &mut [f32], a: Matrix, b: Matrix, scale: f32, keep: f32) {
    if out.is_empty() || a.shape[1] == 0 {
        return out.iter_mut().for_each(|value| *value *= keep);
    }
    // A single column is the same memory as a single row, and the library has a fast path for rows.
    let (a, b) = if b.shape[1] == 1 { (b.transposed(), a.transposed()) } else { (a, b) };
    run(out, a, GemmInputB::Unpacked(b.view()), scale, keep);
}

fn run(out: &mut [f32], a: Matrix, b: GemmInputB<f32>, alpha: f32, beta: f32) {
    let options = GemmOptions { alpha, beta, ..GemmOptions::default() };
    let product = EXECUTOR.with(|executor| executor.gemm(out, GemmInputA::Unpacked(a.view()), b, options));
    product.expect("the IR's type rules make the shapes agree");
}
