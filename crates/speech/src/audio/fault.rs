//! Why a recording cannot be read, and what to do about it.

use std::io;
use std::path::Path;

use symphonia::core::errors::Error;

use super::MAX_RATE;

pub(crate) const WHAT_TO_GIVE: &str = "Give speech as WAV, FLAC, MP3, m4a, Ogg Vorbis or Opus";

#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error("the file is empty. {WHAT_TO_GIVE}")]
    EmptyFile,
    #[error("this is a Git LFS pointer, which `git lfs pull` replaces with the recording")]
    LfsPointer,
    #[error("this row has no audio inside it. Write the data set again with its audio, as `push_to_hub` does")]
    NotEmbedded,
    #[error("this is {0}, not audio. {WHAT_TO_GIVE}")]
    NotAudio(&'static str),
    #[error("this is not audio that wgc reads")]
    UnknownFormat,
    #[error("its header cannot be read ({0})")]
    Header(#[from] Error),
    #[error("it has no audio track. {WHAT_TO_GIVE}")]
    NoAudioTrack,
    #[error("this MP4 lacks its index (`moov`), so it was cut short or never finished. Copy it again")]
    NoIndex,
    #[error("wgc does not decode {0}")]
    Unsupported(String),
    #[error("its rate of {0} Hz is not between 1 Hz and {limit} kHz. Save it at 16 kHz", limit = MAX_RATE / 1000)]
    Rate(usize),
    #[error("its rate changes from {0} to {1} Hz on the way")]
    RateChanges(usize, usize),
    #[error("cannot be resampled ({0}). Save it at 16 kHz")]
    Resampling(String),
    #[error("cannot be decoded past {0:.1} s ({1})")]
    Damaged(f64, Error),
    #[error("{seconds:.1} s of it cannot be decoded, the first at {at:.1} s ({cause})")]
    TooMuchLost { seconds: f64, at: f64, cause: String },
    #[error("the recording is empty. {WHAT_TO_GIVE}")]
    EmptyRecording,
    #[error("some samples are not numbers. {WHAT_TO_GIVE}")]
    NotNumbers,
    #[error("all {0:.1} s are silence, which would show nothing. {WHAT_TO_GIVE}")]
    Silence(f64),
    #[error("it holds {read:.1} s of the {promised:.1} s in its header, so its text will not fit. Copy it again")]
    CutShort { read: f64, promised: f64 },
    #[error("it is cut short at {0:.1} s, in the middle of a packet, so its text will not fit. Copy it again")]
    Unfinished(f64),
    #[error("the recording ends at {0:.1} s, before this segment does. Give the segment's times in seconds")]
    PastEnd(f64),
    #[error("cannot be cut into windows of no samples")]
    EmptyWindow,
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Header(error.into())
    }
}

impl Fault {
    /// The cause and the remedy. Only a recording that is a `file` of its own can be given a command.
    pub fn explain(&self, file: Option<&Path>) -> String {
        let advice = match self {
            Self::Unsupported(_) | Self::RateChanges(..) => "Convert it",
            Self::UnknownFormat => "If a player plays it, convert it",
            Self::Header(_) | Self::Damaged(..) | Self::TooMuchLost { .. } => "Copy it again, or convert it",
            _ => return self.to_string(),
        };
        match file.and_then(ffmpeg_command) {
            Some(command) => format!("{self}. {advice}, and use the WAV in its place: {command}"),
            None => format!("{self}. {advice} to WAV"),
        }
    }
}

/// It converts `file` to a WAV beside it, and overwrites nothing.
pub(crate) fn ffmpeg_command(file: &Path) -> Option<String> {
    // ffmpeg takes a relative path for an option if it starts with `-`, and for a URL if it has a `:`.
    let from = std::path::absolute(file).ok()?;
    let numbered = (1..).map(|number| from.with_extension(format!("{number}.wav")));
    let to = [from.with_extension("wav")].into_iter().chain(numbered).find(|path| *path != from && !path.exists())?;
    shlex::try_join(["ffmpeg", "-i", from.to_str()?, "-vn", to.to_str()?]).ok()
}
