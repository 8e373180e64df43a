//! Products, reductions and the layers made of them.

use rayon::prelude::*;
use rten_simd::{SimdOp, SimdUnaryOp};
use rten_vecmath::NormalizeOptions;
use wgc_ir::{Attention, Mask};

use crate::Tensor;
use crate::gemm::{Factor, Matrix, multiply, multiply_add};
use crate::movement::transpose;

/// Attention takes this many queries at a time, so that their scores stay in the cache.
const QUERY_BLOCK: usize = 60;

fn zeros(shape: Vec<usize>) -> Tensor {
    let count = shape.iter().product();
    Tensor::from_parts(shape, vec![0.0; count])
}

pub(crate) fn matmul(a: &Tensor, b: &Tensor, shape: Vec<usize>) -> Tensor {
    let (_, rows, inner) = a.around(shape.len() - 2);
    let (batches, _, columns) = b.around(b.shape().len() - 2);
    let mut out = zeros(shape);
    out.values_mut().par_chunks_mut((rows * columns).max(1)).enumerate().for_each(|(batch, out)| {
        let a = Matrix::dense(&a.values()[batch * rows * inner..], rows, inner);
        multiply(out, a, Matrix::dense(&b.values()[batch % batches * inner * columns..], inner, columns), 1.0);
    });
    out
}

pub(crate) fn einsum(a: &Tensor, b: &Tensor) -> Tensor {
    let swap = |x: &Tensor| match *x.shape() {
        [batch, first, second, last] if first == 1 || second == 1 => {
            x.clone().with_shape(vec![batch, second, first, last])
        }
        _ => transpose(x, &[0, 2, 1, 3]),
    };
    let (a, b) = (swap(a), swap(b));
    swap(&matmul(&a, &b, [&a.shape()[..3], &b.shape()[3..]].concat()))
}

pub(crate) fn linear(x: &Tensor, weight: &Tensor, bias: Option<&Tensor>, shape: Vec<usize>) -> Tensor {
    let (_, outputs, inputs) = weight.around(0);
    let rows = x.values().len() / inputs;
    let mut out = bias.map_or_else(|| vec![0.0; rows * outputs], |bias| bias.values().repeat(rows));
    let (x, weight) = (Matrix::dense(x.values(), rows, inputs), Matrix::dense(weight.values(), outputs, inputs));
    multiply_add(&mut out, x, weight.transposed(), 1.0, f32::from(bias.is_some()));
    Tensor::from_parts(shape, out)
}

pub(crate) fn conv(
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    stride: usize,
    padding: usize,
    shape: Vec<usize>,
) -> Tensor {
    let ((_, channels, length), (outputs, _, kernel)) = (x.around(1), weight.around(1));
    let steps = shape[shape.len() - 1];
    let mut out = zeros(shape);
    for (out, x) in out.values_mut().chunks_mut(outputs * steps).zip(x.values().chunks(channels * length)) {
        // One row for each tap of each channel turns the convolution into a product.
        let mut unfolded = Vec::new();
        if (kernel, stride, padding) != (1, 1, 0) {
            for (channel, tap) in x.chunks(length).flat_map(|channel| (0..kernel).map(move |tap| (channel, tap))) {
                let times = (0..steps).map(|step| (step * stride + tap).wrapping_sub(padding));
                unfolded.extend(times.map(|time| channel.get(time).copied().unwrap_or(0.0)));
            }
        }
        let patches = Matrix::dense(if unfolded.is_empty() { x } else { &unfolded }, channels * kernel, steps);
        multiply(out, Matrix::dense(weight.values(), outputs, channels * kernel), patches, 1.0);
        for (row, bias) in out.chunks_mut(steps).zip(bias.map_or(&[][..], Tensor::values)) {
            row.iter_mut().for_each(|value| *value += bias);
        }
    }
    out
}

/// Folds each column of a block whose rows are `width` long.
fn fold_columns<T: Copy>(block: &[f32], width: usize, start: T, fold: impl Fn(T, f32) -> T) -> Vec<T> {
    let mut totals = vec![start; width];
    for row in block.chunks(width) {
        totals.iter_mut().zip(row).for_each(|(total, &value)| *total = fold(*total, value));
    }
    totals
}

/// Combines each element with its column's number.
fn update_columns(block: &mut [f32], columns: &[f32], update: impl Fn(f32, f32) -> f32) {
    for row in block.chunks_mut(columns.len()) {
        row.iter_mut().zip(columns).for_each(|(value, &column)| *value = update(*value, column));
    }
}

fn column_maxima(block: &[f32], width: usize) -> Vec<f32> {
    fold_columns(block, width, f32::NEG_INFINITY, |largest, value| if value > largest { value } else { largest })
}

fn column_means(block: &[f32], width: usize, term: impl Fn(f64) -> f64) -> Vec<f32> {
    let sums = fold_columns(block, width, 0.0, |sum, value| sum + term(f64::from(value)));
    sums.iter().map(|sum| (sum / (block.len() / width) as f64) as f32).collect()
}

pub(crate) fn maximum(x: &Tensor, axis: usize, shape: Vec<usize>) -> Tensor {
    let (_, length, inner) = x.around(axis);
    Tensor::from_parts(shape, x.values().chunks(length * inner).flat_map(|block| column_maxima(block, inner)).collect())
}

pub(crate) fn mean(x: &Tensor, axis: usize, shape: Vec<usize>) -> Tensor {
    let (_, length, inner) = x.around(axis);
    let means = x.values().chunks(length * inner).flat_map(|block| column_means(block, inner, |value| value));
    Tensor::from_parts(shape, means.collect())
}

/// Updates each run of `axis` as a block of `length` rows, which the update gets with their width.
fn along(mut x: Tensor, axis: usize, update: impl Fn(&mut [f32], usize) + Send + Sync) -> Tensor {
    let (_, length, inner) = x.around(axis);
    x.update_blocks(length * inner, |blocks| blocks.chunks_mut(length * inner).for_each(|block| update(block, inner)));
    x
}

fn softmax_columns(block: &mut [f32], width: usize) {
    if width == 1 {
        rten_vecmath::Softmax::new_mut(block).dispatch();
        return;
    }
    update_columns(block, &column_maxima(block, width), |value, largest| value - largest);
    rten_vecmath::Exp {}.map_mut(block);
    update_columns(block, &fold_columns(block, width, 0.0, |sum, value| sum + value), |value, sum| value / sum);
}

pub(crate) fn softmax(x: Tensor, axis: usize) -> Tensor {
    along(x, axis, softmax_columns)
}

pub(crate) fn layer_norm(x: Tensor, affine: &[Tensor], axis: usize, epsilon: f32) -> Tensor {
    along(x, axis, |block, width| {
        if width == 1 {
            return normalize_row(block, affine, epsilon);
        }
        update_columns(block, &column_means(block, width, |value| value), |value, mean| value - mean);
        let variances = column_means(block, width, |value| value * value);
        let deviations: Vec<f32> = variances.iter().map(|variance| (variance + epsilon).sqrt()).collect();
        update_columns(block, &deviations, |value, deviation| value / deviation);
        if let [scale, bias] = affine {
            for (row, (scale, bias)) in block.chunks_mut(width).zip(scale.values().iter().zip(bias.values())) {
                row.iter_mut().for_each(|value| *value = *value * scale + bias);
            }
        }
    })
}

fn normalize_row(row: &mut [f32], affine: &[Tensor], epsilon: f32) {
    let mean = rten_vecmath::Sum::new(row).dispatch() / row.len() as f32;
    let variance = rten_vecmath::SumSquareSub::new(row, mean).dispatch() / row.len() as f32;
    let [element_scale, element_bias] = [0, 1].map(|index| affine.get(index).map(Tensor::values));
    let scale = (variance + epsilon).sqrt().recip();
    let options = NormalizeOptions { pre_scale_bias: mean, scale, element_scale, bias: 0.0, element_bias };
    rten_vecmath::Normalize::new_mut(row, options).dispatch();
}

pub(crate) fn attention(
    how: &Attention,
    query: &Tensor,
    key: &Tensor,
    value: &Tensor,
    mask: Option<&Tensor>,
) -> Vec<Tensor> {
    let ((batches, queries, width), keys) = (query.around(1), key.shape()[1]);
    let size = width / how.heads;
    let head_of = |x, batch, head, first, rows| -> Matrix {
        let (values, length) = (Tensor::values(x), x.shape()[1]);
        Matrix::strided(&values[(batch * length + first) * width + head * size..], rows, size, width)
    };
    let blocks = queries.div_ceil(QUERY_BLOCK);
    let keys_of = |batch, head| Factor::new(head_of(key, batch, head, 0, keys).transposed(), blocks);
    // Fills `scores` with the probabilities of the queries from `first` on.
    let weigh = |batch, head, first, key: &Factor, scores: &mut [f32]| {
        key.multiply(scores, head_of(query, batch, head, first, scores.len() / keys), how.scale);
        for (row, index) in scores.chunks_mut(keys).zip(first..) {
            match mask.map(Tensor::values) {
                Some(positions) if how.mask == Mask::Causal => {
                    row.iter_mut().skip(positions[index] as usize + 1).for_each(|score| *score += Mask::HIDDEN);
                }
                Some(mask) => {
                    row.iter_mut().zip(&mask[index * keys % mask.len()..]).for_each(|(score, add)| *score += add)
                }
                None => {}
            }
            softmax_columns(row, 1);
        }
    };

    let mut by_head = zeros(vec![batches, how.heads, queries, size]);
    by_head.values_mut().par_chunks_mut((queries * size).max(1)).enumerate().for_each(|(index, out)| {
        let (batch, head, mut scores) = (index / how.heads, index % how.heads, Vec::new());
        let (key, value) = (keys_of(batch, head), Factor::new(head_of(value, batch, head, 0, keys), blocks));
        for (out, first) in out.chunks_mut(QUERY_BLOCK * size).zip((0..).step_by(QUERY_BLOCK)) {
            scores.resize(out.len() / size * keys, 0.0);
            weigh(batch, head, first, &key, &mut scores);
            value.multiply(out, Matrix::dense(&scores, out.len() / size, keys), 1.0);
        }
    });
    let probabilities = how.probabilities.iter().map(|&head| {
        let mut all = zeros(vec![batches, queries, keys]);
        let each_batch = all.values_mut().chunks_mut((queries * keys).max(1)).enumerate();
        each_batch.for_each(|(batch, scores)| weigh(batch, head, 0, &keys_of(batch, head), scores));
        all
    });
    [transpose(&by_head, &[0, 2, 1, 3]).with_shape(query.shape().to_vec())].into_iter().chain(probabilities).collect()
}
