//! Opens a file at the track that a player would play.

use std::io::{BufReader, Seek};

use matroska_demuxer::MatroskaFile;
use symphonia::core::errors::Error;
use symphonia::core::formats::probe::{Hint, Probe, ProbeOptions};
use symphonia::core::formats::well_known::{
    FORMAT_ID_ADTS, FORMAT_ID_AIFF, FORMAT_ID_FLAC, FORMAT_ID_MKV, FORMAT_ID_MP3, FORMAT_ID_WAVE,
};
use symphonia::core::formats::{FormatId, FormatReader, Track, TrackType};
use symphonia::core::io::{MediaSource, MediaSourceStream};

use super::mp4::{self, Movie};
use super::patched::Patched;
use super::{Fault, signature, wav};

/// Enough for the header of any WAV that was streamed, and for the last page of an Ogg file.
const END_BYTES: u64 = 64 << 10;
/// Every format is known by two bytes among its first six. MP4's are the last of them.
const MARKER_BYTES: u32 = 6;
/// A stream that was recorded from its middle starts with the rest of a frame.
const PARTIAL_FRAME_BYTES: u32 = 8 << 10;
const ID3V1_BYTES: usize = 128;
const EBML_MARKER: &[u8] = b"\x1A\x45\xDF\xA3";

pub(super) struct Container {
    pub reader: Box<dyn FormatReader>,
    pub track: Track,
    pub movie: Option<Movie>,
    /// The file's last bytes.
    pub tail: Vec<u8>,
    /// The length of a WAV of over 4 GiB.
    long_wav_seconds: Option<f64>,
}

impl Container {
    /// `is_named_stream` is whether the file's name says that it is MP3 or AAC frames.
    pub fn open(source: Box<dyn MediaSource>, is_named_stream: bool) -> Result<Self, Fault> {
        let mut file = Patched::new(source)?;
        let (head, tail) =
            (file.bytes_at(0, END_BYTES)?, file.bytes_at(file.size.saturating_sub(END_BYTES), END_BYTES)?);
        signature::check(&head)?;
        // The FLAC reader takes an ID3v1 tag for part of the last frame, and drops that frame.
        if head.starts_with(b"fLaC") && tail.last_chunk::<ID3V1_BYTES>().is_some_and(|tag| tag.starts_with(b"TAG")) {
            file.size -= ID3V1_BYTES as u64;
        }
        let long_wav_seconds = if wav::is_wav(&head) { wav::mend(&head, &mut file) } else { None };
        let movie = mp4::is_mp4(&head).then(|| mp4::choose_track(&mut file)).transpose()?;
        file.rewind()?;
        let defaults = head.starts_with(EBML_MARKER).then(|| default_matroska_tracks(&mut file)).flatten();
        file.is_stream |= head.starts_with(EBML_MARKER) && defaults.is_none();
        file.rewind()?;

        let reader = probe(file, &head, is_named_stream)?;
        let is_audio = |track: &&Track| track.codec_params.as_ref().is_some_and(|codec| codec.is_audio());
        let is_default = |track: &&Track| defaults.as_ref().is_some_and(|ids| ids.contains(&track.id.into()));
        let audio = || reader.tracks().iter().filter(is_audio);
        if reader.format_info().format == FORMAT_ID_MKV && defaults.is_none() && audio().count() > 1 {
            return Err(Error::DecodeError("mkv: cannot tell which audio track is the default").into());
        }
        let track = audio().find(is_default).or(reader.default_track(TrackType::Audio)).or(audio().next());
        let track = match (track, &movie) {
            (Some(track), _) => track.clone(),
            (None, Some(movie)) => return Err(Fault::Unsupported(format!("the codec `{}`", movie.codec))),
            (None, None) if reader.tracks().iter().any(|track| track.codec_params.is_none()) => {
                return Err(Fault::Unsupported("the codec of its track".into()));
            }
            (None, None) => return Err(Fault::NoAudioTrack),
        };
        Ok(Self { reader, track, movie, tail, long_wav_seconds })
    }

    pub fn is(&self, formats: &[FormatId]) -> bool {
        formats.contains(&self.reader.format_info().format)
    }

    pub fn is_edited(&self) -> bool {
        self.movie.as_ref().is_some_and(|movie| movie.edits.is_some())
    }

    /// The track's length by the header, before any edits. It may be an estimate.
    pub fn seconds(&self) -> Option<f64> {
        let (track, media) = (&self.track, self.reader.media_info());
        let (unit, length) = track.time_base.zip(track.duration).or(media.time_base.zip(media.duration))?;
        let seconds = self.long_wav_seconds.unwrap_or(unit.calc_duration(length)?.as_secs_f64());
        Some(seconds).filter(|&seconds| seconds > 0.0)
    }

    /// The length by a header that counts every sample. An MP3 has one if it has the encoder's delay.
    pub fn exact_seconds(&self) -> Option<f64> {
        let counts = self.is(&[FORMAT_ID_WAVE, FORMAT_ID_AIFF, FORMAT_ID_FLAC])
            || self.is(&[FORMAT_ID_MP3]) && self.track.delay.is_some();
        let rate = self.track.codec_params.as_ref()?.audio()?.sample_rate?;
        let counted = self.track.num_frames.filter(|_| counts).map(|frames| frames as f64 / f64::from(rate));
        self.long_wav_seconds.or(counted)
    }

    /// A count of the track's ticks, in seconds.
    pub fn in_seconds(&self, ticks: f64) -> f64 {
        self.track.time_base.map_or(0.0, |unit| ticks * f64::from(unit.numer.get()) / f64::from(unit.denom.get()))
    }
}

/// Symphonia would search a megabyte for a marker, and so find the recordings inside an archive or a data set.
fn probe(file: Patched, head: &[u8], is_named_stream: bool) -> Result<Box<dyn FormatReader>, Fault> {
    let mut options = ProbeOptions::default();
    let is_tagged = head.starts_with(b"ID3");
    if !is_tagged {
        options.max_probe_depth = if is_named_stream { PARTIAL_FRAME_BYTES } else { MARKER_BYTES };
    }
    let mut probe = Probe::new_with_options(&options);
    symphonia::default::register_enabled_formats(&mut probe);
    let stream = MediaSourceStream::new(Box::new(file), Default::default());
    let reader = match probe.probe(&Hint::new(), stream, Default::default(), Default::default()) {
        Err(Error::Unsupported(cause)) if cause.contains("(probe)") => return Err(Fault::UnknownFormat),
        Err(Error::Unsupported(cause)) => return Err(Fault::Unsupported(format!("this kind of file ({cause})"))),
        other => other?,
    };
    let is_stream = [FORMAT_ID_MP3, FORMAT_ID_ADTS].contains(&reader.format_info().format);
    let markers: [&[u8]; 5] = [b"FORM", b"fLaC", b"OggS", b"\xFF", EBML_MARKER];
    let is_marked = wav::is_wav(head) || mp4::is_mp4(head) || markers.iter().any(|marker| head.starts_with(marker));
    if is_tagged || is_marked || is_stream && is_named_stream { Ok(reader) } else { Err(Fault::UnknownFormat) }
}

/// A Matroska track is a default one unless it says otherwise. Symphonia takes that silence for a no.
fn default_matroska_tracks(file: &mut Patched) -> Option<Vec<u64>> {
    let matroska = MatroskaFile::open(BufReader::new(file)).ok()?;
    let defaults = matroska.tracks().iter().filter(|track| track.flag_default() && track.flag_enabled());
    Some(defaults.map(|track| track.track_number().get()).collect())
}
