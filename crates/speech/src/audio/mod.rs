//! From a file's bytes to windows: decode, mix to one channel, resample and cut, a packet at a time.

mod mix;
mod opus;
mod recording;
mod resample;
mod wav;
mod windows;

pub(crate) use recording::Recording;
pub(crate) use windows::{Demands, Windows};

pub(crate) const WHAT_TO_GIVE: &str = "Give speech as WAV, FLAC, MP3, m4a, Ogg Vorbis or Opus";
const MAX_RATE: usize = 768_000;

/// Why a recording cannot be heard.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error("the file is empty. {WHAT_TO_GIVE}")]
    EmptyFile,
    #[error("this is a Git LFS pointer, which `git lfs pull` replaces with the recording")]
    LfsPointer,
    #[error("this is not audio that wgc reads ({0}). {WHAT_TO_GIVE}")]
    NotAudio(#[from] symphonia::core::errors::Error),
    #[error("its rate of {0} Hz is not between 1 Hz and {limit} kHz. Save it at 16 kHz", limit = MAX_RATE / 1000)]
    Rate(usize),
    #[error("its rate changes from {0} to {1} Hz on the way. Save it at one rate")]
    RateChanges(usize, usize),
    #[error("cannot be resampled ({0}). Save it at 16 kHz")]
    Resampling(String),
    #[error("cannot be decoded past {0:.1} s ({1}). Copy it again, or convert it to WAV")]
    Damaged(f64, symphonia::core::errors::Error),
    #[error("the recording is empty. {WHAT_TO_GIVE}")]
    EmptyRecording,
    #[error("some samples are not numbers. {WHAT_TO_GIVE}")]
    NotNumbers,
    #[error("all {0:.1} s are silence, which would show nothing. {WHAT_TO_GIVE}")]
    Silence(f64),
    #[error("it holds {heard:.1} s of the {promised:.1} s in its header, so its text will not fit. Copy it again")]
    CutShort { heard: f64, promised: f64 },
    #[error("cannot be cut into windows of no samples")]
    EmptyWindow,
}
