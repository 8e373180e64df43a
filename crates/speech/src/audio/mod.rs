//! From a file's bytes to windows: decode, mix to one channel, resample and cut, a packet at a time.

mod container;
mod decoder;
mod ending;
mod fault;
mod mix;
mod mp4;
mod opus;
mod patched;
mod recording;
mod resample;
mod signature;
mod span;
mod wav;
mod windows;

pub(crate) use fault::{Fault, WHAT_TO_GIVE, ffmpeg_command};
pub(crate) use recording::Recording;
pub(crate) use span::Span;
pub(crate) use windows::{Demands, Windows};

const MAX_RATE: usize = 768_000;
