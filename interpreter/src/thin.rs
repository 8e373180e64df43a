//! Products of a matrix with a few rows, as in a step of decoding. Their time goes into reading the matrix.

use half::f16;
use half::slice::HalfFloatSliceExt;
use multiversion::multiversion;
use rayon::prelude::*;

/// With more rows than this, it pays to repack the matrix for a general product.
pub(crate) const MAX_ROWS: usize = 24;
/// How many of the matrix's rows are multiplied together, and how many make one thread's task.
const GROUP: usize = 4;
const TASK: usize = 512;
const LANES: usize = 16;

/// The elements of a matrix.
#[derive(Clone, Copy)]
pub(crate) enum Elements<'a> {
    Full(&'a [f32]),
    Half(&'a [f16]),
}

/// `x · matrixᵀ + bias`, where both have rows of `width` and the matrix has `outputs` of them.
pub(crate) fn product(x: &[f32], matrix: Elements, [outputs, width]: [usize; 2], bias: Option<&[f32]>) -> Vec<f32> {
    let rows = x.len() / width;
    let mut by_output = vec![0.0; outputs * rows];
    by_output.par_chunks_mut((TASK * rows).max(1)).enumerate().for_each(|(task, out)| {
        let mut widened = Vec::new();
        for (out, first) in out.chunks_mut(GROUP * rows).zip((task * TASK..).step_by(GROUP)) {
            let place = first * width..(first + out.len() / rows) * width;
            let group = match matrix {
                Elements::Full(all) => &all[place],
                Elements::Half(all) => {
                    widened.resize(place.len(), 0.0);
                    all[place].convert_to_f32_slice(&mut widened);
                    &widened
                }
            };
            dots(group, x, width, out);
        }
    });
    let row = |row: usize| by_output.iter().skip(row).step_by(rows).enumerate();
    (0..rows).flat_map(row).map(|(output, sum)| sum + bias.map_or(0.0, |bias| bias[output])).collect()
}

/// Each of up to `GROUP` rows of `group` with each row of `x`, in that order.
#[multiversion(targets("x86_64+avx2", "aarch64+neon"))]
fn dots(group: &[f32], x: &[f32], width: usize, out: &mut [f32]) {
    let rows = x.len() / width;
    // A short group repeats its last row.
    let weights: [&[f32]; GROUP] =
        std::array::from_fn(|index| &group[(index * width).min(group.len() - width)..][..width]);
    let [a, b, c, d] = weights.map(|row| row.as_chunks::<LANES>().0);
    for (row, x) in x.chunks_exact(width).enumerate() {
        let (mut sums, (whole, rest)) = ([[0.0; LANES]; GROUP], x.as_chunks::<LANES>());
        for ((((x, a), b), c), d) in whole.iter().zip(a).zip(b).zip(c).zip(d) {
            for (sums, weights) in sums.iter_mut().zip([a, b, c, d]) {
                for lane in 0..LANES {
                    sums[lane] += weights[lane] * x[lane];
                }
            }
        }
        for ((out, sums), weights) in out.chunks_exact_mut(rows).zip(&sums).zip(weights) {
            let quarters: [f32; 4] = std::array::from_fn(|i| (sums[i] + sums[i + 8]) + (sums[i + 4] + sums[i + 12]));
            let tail: f32 = rest.iter().zip(&weights[width - rest.len()..]).map(|(x, weight)| x * weight).sum();
            out[row] = (quarters[0] + quarters[2]) + (quarters[1] + quarters[3]) + tail;
        }
    }
}
