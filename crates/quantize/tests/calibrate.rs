//! Codes that are chosen by a matrix's input.

use std::sync::Arc;

use wgc_ir::{Constant, DType};
use wgc_quantize::{Compressed, GptqSolver, MatrixUse, Scheme, Spill, Statistics, Storage};

const WIDTH: usize = 256;
const ROWS: usize = 140;

fn noise(seed: u64) -> impl Iterator<Item = f32> {
    let next = |state: &u64| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
    std::iter::successors(Some(seed), next).skip(2).map(|state| (state >> 40) as f32 / (1 << 23) as f32 - 1.0)
}

fn weight() -> Constant {
    Constant::literal(DType::F32, &[ROWS, WIDTH], noise(1).take(ROWS * WIDTH)).unwrap()
}

/// Four neighbours share most of their value, around a mean that is far from zero. Column 7 is dead.
fn inputs(seed: u64, count: usize) -> Vec<f32> {
    let shared = noise(seed).flat_map(|value| [value; 4]);
    let value =
        |(index, (shared, own)): (usize, (f32, f32))| if index % WIDTH == 7 { 0.0 } else { 3.0 + shared + 0.1 * own };
    shared.zip(noise(seed + 100)).take(count * WIDTH).enumerate().map(value).collect()
}

fn statistics(count: usize) -> Statistics {
    let mut statistics = Statistics::new(WIDTH);
    inputs(2, count).chunks(300 * WIDTH).for_each(|rows| statistics.add(rows.to_vec(), 1.0));
    statistics
}

fn calibrated(statistics: &Statistics, scheme: Scheme, matrix_use: MatrixUse) -> (Constant, Vec<f32>) {
    let (storage, bias) = solve(statistics, scheme, matrix_use);
    (storage.compress(&weight()).unwrap().unwrap().values(), bias)
}

fn solve(statistics: &Statistics, scheme: Scheme, matrix_use: MatrixUse) -> (Storage, Vec<f32>) {
    let solution = GptqSolver::new(statistics, matrix_use).unwrap().solve(&weight(), scheme).unwrap();
    let (bias, mut storage) = (solution.shortfall.clone(), Storage::new(Some(scheme), ""));
    storage.codes = Some(solution.spill(&Arc::new(Spill::new().unwrap())).unwrap());
    (storage, bias)
}

/// The squared error of the product, on inputs that calibration has not seen.
fn output_error(stored: &Constant, bias: &[f32]) -> f32 {
    let errors: Vec<f32> =
        weight().to_vec().unwrap().iter().zip(stored.to_vec().unwrap()).map(|(a, b)| a - b).collect();
    let inputs = inputs(3, 20);
    let products = inputs.chunks(WIDTH).flat_map(|x| {
        errors.chunks(WIDTH).zip(bias).map(move |(row, bias)| row.iter().zip(x).map(|(e, x)| e * x).sum::<f32>() - bias)
    });
    products.map(|error| error * error).sum()
}

#[test]
fn every_scheme_keeps_the_output_better() {
    use Scheme::*;
    let statistics = statistics(2000);
    let schemes =
        [Int8, Signed8, Signed7, Int4(32), Palette(4), Palette(6), Offset(4, 64), Q8_0, Q5_0, Q5_1, Q4_0, Q4_1];
    for scheme in schemes.into_iter().chain([Q6K, Q5K, Q4K, Q3K, Q2K]) {
        let (tuned, bias) = calibrated(&statistics, scheme, MatrixUse::Centred);
        let rounded = Compressed::new(&weight(), scheme).unwrap().values();
        // Rounding gets the same help from the bias, so this is the gain from the codes alone.
        let mean =
            Constant::literal(DType::F32, &[WIDTH], (0..WIDTH).map(|column| if column == 7 { 0.0 } else { 3.0 }))
                .unwrap();
        let [exact, rough] =
            [weight(), rounded.clone()].map(|weight| weight.matvec(&mean, None).unwrap().to_vec().unwrap());
        let shortfall: Vec<f32> = exact.iter().zip(rough).map(|(exact, rough)| exact - rough).collect();
        assert!(output_error(&tuned, &bias) < 0.7 * output_error(&rounded, &shortfall), "{scheme}");
    }
}

#[test]
fn without_a_bias_the_codes_take_up_the_mean() {
    let (tuned, _) = calibrated(&statistics(2000), Scheme::Q4_0, MatrixUse::Table);
    let rounded = Compressed::new(&weight(), Scheme::Q4_0).unwrap().values();
    assert!(output_error(&tuned, &[0.0; ROWS]) < 0.1 * output_error(&rounded, &[0.0; ROWS]));
}

#[test]
fn a_few_rows_do_no_harm_and_useless_statistics_give_no_feedback() {
    let rounded = output_error(&Compressed::new(&weight(), Scheme::Q4_0).unwrap().values(), &[0.0; ROWS]);
    for count in [2, 5, 50] {
        let (tuned, bias) = calibrated(&statistics(count), Scheme::Q4_0, MatrixUse::Centred);
        assert!(output_error(&tuned, &bias) < rounded, "{count}");
    }
    for rows in
        [vec![], vec![0.0; 4 * WIDTH], vec![f32::NAN; 4 * WIDTH], noise(1).map(|x| x * 1e30).take(4 * WIDTH).collect()]
    {
        let mut statistics = Statistics::new(WIDTH);
        statistics.add(rows, 1.0);
        assert!(GptqSolver::new(&statistics, MatrixUse::Centred).is_none());
    }
}

#[test]
fn some_rows_of_a_weight_have_its_codes_and_a_changed_weight_is_rounded() {
    let (storage, _) = solve(&statistics(500), Scheme::Int8, MatrixUse::Centred);
    let codes = |weight: &Constant| storage.compress(weight).unwrap().unwrap().codes();
    let piece = weight().rows(130..140).unwrap().reshape(&[10, WIDTH, 1, 1]).unwrap();
    assert_eq!(codes(&piece).to_vec().unwrap(), codes(&weight()).rows(130..140).unwrap().to_vec().unwrap());

    let negated = weight().scale(&Constant::scalar(-1.0, DType::F32)).unwrap();
    let rounded = Compressed::new(&negated, Scheme::Int8).unwrap().codes();
    assert_eq!(codes(&negated).to_vec().unwrap(), rounded.to_vec().unwrap());
}
