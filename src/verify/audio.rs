//! Speech from a file, as one channel at Whisper's rate.

use std::io::{Cursor, ErrorKind};
use std::path::Path;

use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Fft, FixedSync, Resampler};
use symphonia::core::codecs::audio::AudioDecoderOptions;
use symphonia::core::errors::Error as DecodeError;
use symphonia::core::formats::TrackType;
use symphonia::core::formats::probe::Hint;
use symphonia::core::io::{MediaSource, MediaSourceStream};
use wgc_whisper::mel::SAMPLE_RATE;

/// Made by `speech.sh`.
const BUILT_IN: &[u8] = include_bytes!("speech.flac");
/// Two steps of 16-bit audio: nothing but dither stays below it.
const SILENCE: f32 = 2.0 / 32768.0;
const MAX_RATE: usize = 768_000;
const WHAT_TO_GIVE: &str = "Give speech as WAV, FLAC, MP3 or Ogg Vorbis";

pub(crate) struct Clip {
    pub samples: Vec<f32>,
    /// Whether the recording goes on after them.
    pub is_cut: bool,
}

/// At most `window` samples from the start of a file, or of the built-in clip. An error is a message for the user.
pub(crate) fn read(path: Option<&Path>, window: usize) -> Result<Clip, String> {
    let Some(path) = path else { return decode(Box::new(Cursor::new(BUILT_IN)), window) };
    let clip = match std::fs::File::open(path).and_then(|file| Ok((file.metadata()?, file))) {
        Ok((about, _)) if about.is_dir() => Err(format!("this is a folder. {WHAT_TO_GIVE}")),
        Ok((about, _)) if about.is_file() && about.len() == 0 => Err(format!("the file is empty. {WHAT_TO_GIVE}")),
        Ok((_, file)) => decode(Box::new(file), window),
        Err(error) => Err(format!("cannot be read: {error}")),
    };
    clip.map_err(|cause| format!("{}: {cause}", path.display()))
}

fn decode(source: Box<dyn MediaSource>, window: usize) -> Result<Clip, String> {
    let unreadable = |error| format!("this is not audio that wgc reads ({error}). {WHAT_TO_GIVE}");
    let (mono, rate) = decode_start(source, window).map_err(unreadable)?;
    if mono.is_empty() {
        return Err(format!("the recording is empty. {WHAT_TO_GIVE}"));
    }
    let mut samples = resample(mono, rate).map_err(|error| format!("cannot be resampled from {rate} Hz: {error}"))?;
    let is_cut = samples.len() > window;
    samples.truncate(window);
    match wgc_ir::peak(&samples) {
        peak if !peak.is_finite() => Err(format!("some samples are not numbers. {WHAT_TO_GIVE}")),
        ..=SILENCE => Err(format!(
            "the first {:.1} s are silence, which would show nothing. {WHAT_TO_GIVE}",
            seconds(samples.len())
        )),
        _ => Ok(Clip { samples, is_cut }),
    }
}

pub(crate) fn seconds(samples: usize) -> f64 {
    samples as f64 / SAMPLE_RATE as f64
}

/// The mean of the channels for a little more than the window, and its rate.
fn decode_start(source: Box<dyn MediaSource>, window: usize) -> Result<(Vec<f32>, usize), DecodeError> {
    let stream = MediaSourceStream::new(source, Default::default());
    let mut reader =
        symphonia::default::get_probe().probe(&Hint::new(), stream, Default::default(), Default::default())?;
    let track = reader
        .default_track(TrackType::Audio)
        .and_then(|track| Some((track.id, track.codec_params.as_ref()?.audio()?)));
    let (track, codec) = track.ok_or(DecodeError::Unsupported("no audio track"))?;
    let mut decoder = symphonia::default::get_codecs().make_audio_decoder(codec, &AudioDecoderOptions::default())?;

    let (mut mono, mut frames, mut rate) = (Vec::new(), Vec::<f32>::new(), SAMPLE_RATE);
    while mono.len() <= (window + SAMPLE_RATE) * rate / SAMPLE_RATE {
        let packet = match reader.next_packet() {
            Ok(Some(packet)) if packet.track_id != track => continue,
            Ok(Some(packet)) => packet,
            Ok(None) => break,
            // A recorder that writes to a pipe cannot put the true length in the header.
            Err(DecodeError::IoError(error)) if error.kind() == ErrorKind::UnexpectedEof => break,
            Err(error) => return Err(error),
        };
        let block = decoder.decode(&packet)?;
        let channels = block.spec().channels().count();
        rate = block.spec().rate() as usize;
        if channels == 0 || !(1..=MAX_RATE).contains(&rate) {
            return Err(DecodeError::Unsupported("no channel, or a rate past 768 kHz"));
        }
        frames.resize(block.samples_interleaved(), 0.0);
        block.copy_to_slice_interleaved(&mut frames);
        mono.extend(frames.chunks(channels).map(|frame| frame.iter().sum::<f32>() / channels as f32));
    }
    Ok((mono, rate))
}

fn resample(samples: Vec<f32>, rate: usize) -> Result<Vec<f32>, Box<dyn std::error::Error>> {
    if rate == SAMPLE_RATE {
        return Ok(samples);
    }
    let mut resampler = Fft::<f32>::new(rate, SAMPLE_RATE, 1024, 1, FixedSync::Input)?;
    Ok(resampler.process_all(&InterleavedSlice::new(&samples, 1, samples.len())?, samples.len(), None)?.take_data())
}
