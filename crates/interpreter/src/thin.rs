//! Products of a matrix with a few rows, as in a step of decoding. Their time goes into reading the matrix.

use rayon::prelude::*;
use rten_simd::ops::{BitOps, Extend, NumOps};
use rten_simd::{Isa, SimdOp, f16};

use crate::Tensor;
use crate::movement::strided_copy;

/// With more rows than this, it pays to repack the matrix for a general product.
pub(crate) const MAX_ROWS: usize = 24;
/// How many of the matrix's rows are multiplied together, and how many make one thread's task.
const GROUP: usize = 4;
const TASK: usize = 512;

/// What a matrix can be made of.
pub(crate) trait Element: Copy + Into<f32> + Sync {
    /// Two vectors from the start of `elements`.
    fn load<I: Isa>(isa: I, elements: &[Self]) -> [I::F32; 2];
}

impl Element for f32 {
    #[inline(always)]
    fn load<I: Isa>(isa: I, elements: &[Self]) -> [I::F32; 2] {
        let ops = isa.f32();
        [ops.load(elements), ops.load(&elements[ops.len()..])]
    }
}

impl Element for f16 {
    #[inline(always)]
    fn load<I: Isa>(isa: I, elements: &[Self]) -> [I::F32; 2] {
        let halves = isa.f16().load(elements);
        [isa.f16().extend_low(halves), isa.f16().extend_high(halves)]
    }
}

/// `x · matrixᵀ + bias` in this shape, where both have rows of `width`.
pub(crate) fn product<E: Element>(
    x: &Tensor,
    matrix: &[E],
    width: usize,
    bias: Option<&Tensor>,
    shape: Vec<usize>,
) -> Tensor {
    let (x, outputs) = (x.values(), matrix.len() / width);
    let rows = x.len() / width;
    let mut by_output = vec![0.0; outputs * rows];
    let tasks = by_output.par_chunks_mut((TASK * rows).max(1)).zip(matrix.par_chunks(TASK * width));
    tasks.for_each(|(out, matrix)| Dots { matrix, x, width, out }.dispatch());
    let mut out = strided_copy(&by_output, &[rows, outputs], &[1, rows]).with_shape(shape);
    for row in out.values_mut().chunks_mut(outputs) {
        row.iter_mut().zip(bias.map_or(&[][..], Tensor::values)).for_each(|(sum, bias)| *sum += bias);
    }
    out
}

/// Each row of `matrix` with each row of `x`, in that order.
struct Dots<'a, E> {
    matrix: &'a [E],
    x: &'a [f32],
    width: usize,
    out: &'a mut [f32],
}

impl<E: Element> SimdOp for Dots<'_, E> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let Self { matrix, x, width, out } = self;
        let (ops, rows) = (isa.f32(), x.len() / width);
        let step = 2 * ops.len();
        let whole = width / step * step;
        for (group, out) in matrix.chunks(GROUP * width).zip(out.chunks_mut(GROUP * rows)) {
            // A short group repeats its last row.
            let weights: [&[E]; GROUP] =
                std::array::from_fn(|index| &group[(index * width).min(group.len() - width)..][..width]);
            for (row, x) in x.chunks_exact(width).enumerate() {
                let (mut sums, mut start) = ([[ops.zero(); 2]; GROUP], 0);
                while start + step <= width {
                    let [low, high] = f32::load(isa, &x[start..start + step]);
                    for index in 0..GROUP {
                        let [a, b] = E::load(isa, &weights[index][start..start + step]);
                        sums[index] = [ops.mul_add(a, low, sums[index][0]), ops.mul_add(b, high, sums[index][1])];
                    }
                    start += step;
                }
                for index in 0..out.len() / rows {
                    let rest = x[whole..].iter().zip(&weights[index][whole..]).map(|(x, &weight)| x * weight.into());
                    out[index * rows + row] = ops.sum(ops.add(sums[index][0], sums[index][1])) + rest.sum::<f32>();
                }
            }
        }
    }
}
