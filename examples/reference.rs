//! Runs the plain model in wgc's interpreter, which is the reference that `wgc verify` compares with.
//!
//! Usage: `reference MODEL SAMPLES.f32 OUT_DIR TOKEN...`. It reads 16 kHz samples and writes `mel.f32`, `encoder.f32`
//! and `logits.f32`, all raw little-endian floats.

use std::error::Error;
use std::fs;
use std::path::Path;

use wgc::ir::{Builder, Constant, DType, Interpreter, Op, Tensor, TensorType};
use wgc::whisper::{Decoding, spectrogram};

const SAMPLES_PER_POSITION: usize = 320;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [model, samples, folder, tokens @ ..] = &arguments[..] else {
        return Err("usage: reference MODEL SAMPLES.f32 OUT_DIR TOKEN...".into());
    };
    let checkpoint = wgc::open(model)?;
    let window = checkpoint.dimensions().encoder.positions * SAMPLES_PER_POSITION;
    let mut samples: Vec<f32> = fs::read(samples)?.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
    samples.resize(window, 0.0);
    let tokens = tokens.iter().map(|token| token.parse()).collect::<Result<Vec<f32>, _>>()?;

    let mut builder = Builder::new("reference");
    let input = builder.input("samples", TensorType::new(DType::F32, [window]));
    let mel = spectrogram(&mut builder, input, checkpoint.mel_filters())?;
    let audio = checkpoint.encode(&mut builder, mel)?;
    let positions =
        builder.apply(Op::Range { start: 0.into(), length: tokens.len().into(), dtype: DType::I32 }, &[])?;
    let tokens = builder.constant(Constant::literal(DType::I32, &[1, tokens.len()], tokens)?);
    let logits = checkpoint.decode(&mut builder, &Decoding::new(tokens, positions, audio))?.logits;
    for (name, value) in [("mel.f32", mel), ("encoder.f32", audio), ("logits.f32", logits)] {
        builder.output(name, value);
    }

    let module = builder.finish()?;
    let outputs = Interpreter::new(&module).run(&[Tensor::new(&[window], samples)?])?;
    fs::create_dir_all(folder)?;
    for (port, output) in module.outputs().iter().zip(outputs) {
        fs::write(Path::new(folder).join(&port.name), bytemuck::cast_slice(output.values()))?;
    }
    Ok(())
}
