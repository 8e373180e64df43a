//! Makes recordings, and measures what was heard.

use std::f32::consts::TAU;
use std::fs;
use std::path::Path;

use wgc_speech::{Clip, Error, SAMPLE_RATE, Speech};

use crate::Folder;

pub const WINDOW: usize = 30 * SAMPLE_RATE;

pub fn tone(hertz: f32, rate: usize, length: usize) -> Vec<f32> {
    (0..length).map(|at| 0.5 * (TAU * (hertz * at as f32 / rate as f32).fract()).sin()).collect()
}

pub fn noise(seed: u64, length: usize) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..length).map(|_| random.f32() - 0.5).collect()
}

/// In 32-bit floats, with a chunk of odd length before the samples.
pub fn wav(rate: usize, channels: &[&[f32]]) -> Vec<u8> {
    let chunk = |name: &[u8], body: &[u8]| [name, &(body.len() as u32).to_le_bytes(), body].concat();
    let (rate, count) = (rate as u32, channels.len() as u32);
    let format = [3 | count << 16, rate, rate * 4 * count, (4 * count) | 32 << 16].map(u32::to_le_bytes).concat();
    let frames = (0..channels[0].len()).flat_map(|at| channels.iter().flat_map(move |all| all[at].to_le_bytes()));
    let data = chunk(b"data", &frames.collect::<Vec<_>>());
    chunk(b"RIFF", &[b"WAVE".into(), chunk(b"fmt ", &format), chunk(b"note", b"odd"), vec![0], data].concat())
}

pub fn fixture(name: &str) -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)).unwrap()
}

pub fn windows(bytes: &[u8], length: usize) -> Result<Vec<Vec<f32>>, Error> {
    let folder = Folder::with(&[]);
    Speech::find(&folder.write("clip.wav", bytes))?.clips()[0].windows(length)?.collect()
}

pub fn hear(bytes: &[u8]) -> Vec<f32> {
    windows(bytes, WINDOW).unwrap().concat()
}

/// The amplitude of one frequency, away from the ends.
pub fn amplitude(samples: &[f32], hertz: f32) -> f32 {
    let middle = &samples[samples.len() / 2 - 800..][..1600];
    let part = |wave: fn(f32) -> f32| -> f32 {
        middle.iter().enumerate().map(|(at, sample)| sample * wave(TAU * hertz * at as f32 / SAMPLE_RATE as f32)).sum()
    };
    part(f32::sin).hypot(part(f32::cos)) / 800.0
}

pub fn samples(clip: &Clip) -> Result<Vec<f32>, Error> {
    Ok(clip.windows(WINDOW)?.collect::<Result<Vec<_>, _>>()?.concat())
}

/// A short WAV that is like no other seed's.
pub fn recording(seed: u64) -> Vec<u8> {
    wav(SAMPLE_RATE, &[&noise(seed, 200)])
}

pub fn digests(speech: &Speech) -> Vec<[u8; 32]> {
    speech.clips().iter().map(|clip| clip.digest().unwrap()).collect()
}
