//! The start of a recording.

use std::path::Path;

use wgc_speech::{SAMPLE_RATE, Speech};

pub(crate) struct Clip {
    pub samples: Vec<f32>,
    /// Whether the recording goes on after them.
    pub is_cut: bool,
}

/// At most `window` samples from the start of a file, or of the built-in clip. An error is a message for the user.
pub(crate) fn read(path: Option<&Path>, window: usize) -> Result<Clip, String> {
    let speech = path.map_or(Ok(Speech::built_in()), Speech::find).map_err(|error| error.to_string())?;
    let mut windows = speech.clips()[0].windows(window).map_err(|error| error.to_string())?;
    let samples = windows.next().expect("a clip has a window").map_err(|error| error.to_string())?;
    Ok(Clip { samples, is_cut: windows.next().is_some() })
}

pub(crate) fn seconds(samples: usize) -> f64 {
    samples as f64 / SAMPLE_RATE as f64
}
