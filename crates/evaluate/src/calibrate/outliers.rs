//! Moves the outliers of a layer norm's result into the matrices that read it, as SmoothQuant does (Xiao et al., 2023).
//!
//! A row that is rounded to 8 bits spends its steps on its largest channel, and the weights bear that better.

use wgc_driver::Result;
use wgc_ir::Constant;
use wgc_quantize::Statistics;

/// No channel shrinks by more than two to this power.
const MAX_EXPONENT: f32 = 5.0;

/// What each channel is to be divided by. They are powers of two, so a matrix that stays in f16 stays exact.
pub(super) fn factors<'w>(statistics: &Statistics, readers: impl Iterator<Item = &'w Constant>) -> Result<Vec<f32>> {
    let mut reach = vec![f32::MIN_POSITIVE; statistics.width()];
    for weight in readers {
        for row in weight.to_vec()?.chunks(reach.len()) {
            reach.iter_mut().zip(row).for_each(|(reach, weight)| *reach = reach.max(weight.abs()));
        }
    }
    // Halfway, in logarithms, between evening out the input and evening out the weights.
    let ideal: Vec<f32> = statistics
        .peaks()
        .iter()
        .zip(&reach)
        .map(|(peak, reach)| (peak.max(1e-6).log2() - reach.log2()) / 2.0)
        .collect();
    let usual = *ideal.clone().select_nth_unstable_by(ideal.len() / 2, f32::total_cmp).1;
    Ok(ideal.iter().map(|exponent| 2_f32.powi((exponent - usual).round().clamp(0.0, MAX_EXPONENT) as i32)).collect())
}
