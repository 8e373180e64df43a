//! Tells speech from steady sound, without a model.

use wgc_speech::SAMPLE_RATE;

/// Speech is at least this many times louder in some twentieths of a second than in others. Silence, hum and noise are not.
const MIN_SWING: f32 = 2.0;

pub(crate) fn is_steady(samples: &[f32]) -> bool {
    // Differences leave out rumble, whose energy swings by chance.
    let energy = |frame: &[f32]| frame.array_windows().map(|[a, b]| (a - b) * (a - b)).sum::<f32>();
    let mut energies: Vec<f32> = samples.chunks_exact(SAMPLE_RATE / 20).map(energy).collect();
    energies.sort_by(f32::total_cmp);
    energies.is_empty() || energies[energies.len() * 49 / 50] <= MIN_SWING * energies[energies.len() / 10]
}
