//! The log-mel spectrogram that Whisper takes as input.

use std::f64::consts::TAU;

use wgc_ir::{Binary, Builder, Constant, DType, Op, Result, Unary, Value, shape};

use crate::formula::table;

/// Samples of audio in a second.
pub const SAMPLE_RATE: usize = 16_000;
/// Samples from one frame to the next.
pub const HOP: usize = 160;
/// Samples in a frame.
pub const WINDOW: usize = 400;
/// Frequencies in a frame's spectrum.
pub const FREQUENCIES: usize = WINDOW / 2 + 1;
/// Frames for each position of the encoder.
pub const FRAMES_PER_POSITION: usize = 2;
/// The same in samples.
pub const SAMPLES_PER_POSITION: usize = FRAMES_PER_POSITION * HOP;
/// Positions of the encoder in a second.
pub const POSITIONS_PER_SECOND: usize = SAMPLE_RATE / HOP / FRAMES_PER_POSITION;
/// Positions in the window of OpenAI's models, which is 30 seconds.
pub const FULL_WINDOW: usize = 30 * POSITIONS_PER_SECOND;

/// The `[mels, FREQUENCIES]` triangular filters, on Slaney's scale and of equal area.
pub fn filters(mels: usize) -> Constant {
    // The scale is linear up to 1 kHz, which is mel 15, and logarithmic from there.
    let log_step = 6.4_f64.ln() / 27.0;
    let top = 15.0 + (SAMPLE_RATE as f64 / 2000.0).ln() / log_step;
    let corner = move |index: usize| match top * index as f64 / (mels + 1) as f64 {
        mel if mel < 15.0 => mel * 200.0 / 3.0,
        mel => 1000.0 * ((mel - 15.0) * log_step).exp(),
    };
    table("mel.filters", &[mels, FREQUENCIES], move |mel, frequency| {
        let (low, centre, high) = (corner(mel), corner(mel + 1), corner(mel + 2));
        let hertz = (frequency * SAMPLE_RATE) as f64 / WINDOW as f64;
        ((hertz - low) / (centre - low)).min((high - hertz) / (high - centre)).max(0.0) * 2.0 / (high - low)
    })
}

/// Turns `f32` samples `[N]` into `[1, mels, N / HOP]`, with a model's [`filters`].
///
/// Keep it in f32: its floor of 1e-10 is zero in f16, which ruins quiet audio.
pub fn spectrogram(builder: &mut Builder, samples: Value, filters: &Constant) -> Result<Value> {
    builder.set_scope("mel");
    let [length] = builder.dims(samples)?;
    let signal = builder.reshape(samples, shape![1, 1, length])?;
    // One sample short of symmetric, which drops the last frame as Whisper does.
    let padded = builder.apply(Op::ReflectPad { before: WINDOW / 2, after: WINDOW / 2 - 1 }, &[signal])?;
    let mut squared_component = |name, wave: fn(f64) -> f64| {
        let basis = builder.constant(table(name, &[FREQUENCIES, 1, WINDOW], move |frequency, time| {
            let turn = |steps: usize| TAU * (steps % WINDOW) as f64 / WINDOW as f64;
            let hann = 0.5 - 0.5 * turn(time).cos();
            hann * wave(turn(frequency * time))
        }));
        let component = builder.apply(Op::Conv { stride: HOP, padding: 0 }, &[padded, basis])?;
        builder.binary(Binary::Mul, component, component)
    };
    let (real, imaginary) = (squared_component("mel.cosines", f64::cos)?, squared_component("mel.sines", f64::sin)?);
    let power = builder.binary(Binary::Add, real, imaginary)?;

    let filters = builder.constant(filters.reshape(&[filters.row_count(), FREQUENCIES, 1])?);
    let energy = builder.apply(Op::Conv { stride: 1, padding: 0 }, &[power, filters])?;
    let floored = builder.binary_scalar(Binary::Max, energy, 1e-10)?;
    let logarithm = builder.apply(Op::Unary(Unary::Log), &[floored])?;
    let bels = builder.binary_scalar(Binary::Mul, logarithm, std::f32::consts::LOG10_E)?;

    let loudest = builder.max_over(bels, &[2, 1])?;
    let quietest = builder.binary_scalar(Binary::Sub, loudest, 8.0)?;
    let limited = builder.binary(Binary::Max, bels, quietest)?;
    let shifted = builder.binary_scalar(Binary::Add, limited, 4.0)?;
    builder.binary_scalar(Binary::Mul, shifted, 0.25)
}

/// A spectrogram `[B, M, F]`, lengthened to `frames` by what more silence would have given.
pub(crate) fn padded(builder: &mut Builder, mel: Value, frames: usize) -> Result<Value> {
    let [_, mels, length] = builder.dims(mel)?;
    let Some(missing) = length.fixed().filter(|&length| length < frames).map(|length| frames - length) else {
        return Ok(mel);
    };
    let mut silence = silence_beside(builder, mel)?;
    for shape in [[mels.offset(), 1], [1, missing]] {
        let zeros = builder.constant(Constant::literal(DType::F32, &shape, vec![0.0; shape[0] * shape[1]])?);
        silence = builder.binary(Binary::Add, silence, zeros)?;
    }
    builder.concat(&[mel, silence], 2)
}

/// What [`spectrogram`] gives for silence in the same window as a spectrogram `[B, M, F]`, as `[B, 1, 1]`.
pub fn silence_beside(builder: &mut Builder, mel: Value) -> Result<Value> {
    // Its two floors, after its shift and scale.
    let loudest = builder.max_over(mel, &[2, 1])?;
    let quietest = builder.binary_scalar(Binary::Sub, loudest, 2.0)?;
    builder.binary_scalar(Binary::Max, quietest, -1.5)
}
