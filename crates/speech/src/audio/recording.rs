//! A file of any format as one channel, at its own rate.

use std::io::{self, ErrorKind, Read, Seek};

use symphonia::core::codecs::audio::AudioDecoder;
use symphonia::core::codecs::audio::well_known::CODEC_ID_OPUS;
use symphonia::core::errors::Error;
use symphonia::core::formats::probe::Hint;
use symphonia::core::formats::well_known::{FORMAT_ID_AIFF, FORMAT_ID_FLAC, FORMAT_ID_MP3, FORMAT_ID_WAVE};
use symphonia::core::formats::{FormatReader, Track, TrackType};
use symphonia::core::io::{MediaSource, MediaSourceStream};
use symphonia::core::packet::Packet;
use symphonia::core::units::Duration;

use super::mix::Mixer;
use super::opus::{self, Opus};
use super::{Fault, MAX_RATE, wav};

/// Enough for the header of any WAV that was streamed.
const HEAD_BYTES: u64 = 64 << 10;

pub(crate) struct Recording {
    reader: Box<dyn FormatReader>,
    track: Track,
    decoder: Decoder,
    channels: Vec<Vec<f32>>,
    mixer: Mixer,
    /// Known from the first samples, since a container's word for it can be wrong.
    rate: Option<usize>,
    frames_heard: u64,
}

enum Decoder {
    Symphonia(Box<dyn AudioDecoder>),
    Opus(Opus),
}

impl Recording {
    /// Reads the header.
    pub fn open(mut source: Box<dyn MediaSource>) -> Result<Self, Fault> {
        let mut head = Vec::new();
        source.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(Error::from)?;
        if head.is_empty() {
            return Err(Fault::EmptyFile);
        }
        if head.starts_with(b"version https://git-lfs") {
            return Err(Fault::LfsPointer);
        }
        let stream = MediaSourceStream::new(restart(head, source).map_err(Error::from)?, Default::default());
        let probe = symphonia::default::get_probe();
        let reader = probe.probe(&Hint::new(), stream, Default::default(), Default::default())?;
        let (track, decoder) = choose_track(reader.as_ref())?;
        let recording =
            Self { reader, track, decoder, channels: Vec::new(), mixer: Mixer::default(), rate: None, frames_heard: 0 };
        if recording.exact_seconds() == Some(0.0) { Err(Fault::EmptyRecording) } else { Ok(recording) }
    }

    /// The length by the header.
    pub fn seconds(&self) -> Option<f64> {
        let (track, media) = (&self.track, self.reader.media_info());
        let (unit, length) = track.time_base.zip(track.duration).or(media.time_base.zip(media.duration))?;
        Some(unit.calc_duration(length)?.as_secs_f64()).filter(|&seconds| seconds > 0.0)
    }

    /// The length by a header that counts every sample.
    pub(super) fn exact_seconds(&self) -> Option<f64> {
        let counts = [FORMAT_ID_WAVE, FORMAT_ID_AIFF, FORMAT_ID_FLAC].contains(&self.reader.format_info().format);
        let rate = self.track.codec_params.as_ref()?.audio()?.sample_rate?;
        self.track.num_frames.filter(|_| counts).map(|frames| frames as f64 / f64::from(rate))
    }

    pub(super) fn seconds_heard(&self) -> f64 {
        self.rate.map_or(0.0, |rate| self.frames_heard as f64 / rate as f64)
    }

    /// The next samples and their rate, which is always the same.
    pub(super) fn next_block(&mut self) -> Result<Option<(Vec<f32>, usize)>, Fault> {
        let Some(rate) = self.decode_packet()? else { return Ok(None) };
        let first_rate = *self.rate.get_or_insert(check_rate(rate)?);
        if rate != first_rate {
            return Err(Fault::RateChanges(first_rate, rate));
        }
        let samples = self.mixer.mix(&self.channels);
        self.frames_heard += samples.len() as u64;
        if samples.iter().all(|sample| sample.is_finite()) { Ok(Some((samples, rate))) } else { Err(Fault::NotNumbers) }
    }

    /// Fills `self.channels`, and gives their rate.
    fn decode_packet(&mut self) -> Result<Option<usize>, Fault> {
        let seconds = self.seconds_heard();
        let damaged = |error| Fault::Damaged(seconds, error);
        let mut packet = loop {
            match self.reader.next_packet() {
                Ok(Some(packet)) if packet.track_id == self.track.id => break packet,
                Ok(Some(_)) => {}
                Ok(None) => return Ok(None),
                // A recorder that was stopped leaves its last packet unfinished.
                Err(Error::IoError(error)) if error.kind() == ErrorKind::UnexpectedEof => return Ok(None),
                // Ogg files can be joined end to end.
                Err(Error::ResetRequired) => (self.track, self.decoder) = choose_track(self.reader.as_ref())?,
                Err(error) => return Err(damaged(error)),
            }
        };
        if self.outlasts_mp3_header(&packet) {
            packet.trim_end = Duration::ZERO;
        }
        match &mut self.decoder {
            Decoder::Symphonia(decoder) => {
                let block = decoder.decode(&packet).map_err(damaged)?;
                block.copy_to_vecs_planar(&mut self.channels);
                Ok(Some(block.spec().rate() as usize))
            }
            Decoder::Opus(decoder) => {
                decoder.decode(&packet, &mut self.channels).map_err(damaged)?;
                Ok(Some(opus::RATE))
            }
        }
    }

    /// An MP3's length may be a guess, or that of the first of several joined files. What follows is no padding.
    fn outlasts_mp3_header(&self, packet: &Packet) -> bool {
        let end = self.track.num_frames.unwrap_or(0) + u64::from(self.track.padding.unwrap_or(0));
        self.reader.format_info().format == FORMAT_ID_MP3 && packet.pts.get() >= end.cast_signed()
    }
}

/// The file from its start again, after `head` was read from it.
fn restart(head: Vec<u8>, mut source: Box<dyn MediaSource>) -> io::Result<Box<dyn MediaSource>> {
    if wav::is_wav(&head) { wav::mend(head, source) } else { source.rewind().map(|()| source) }
}

fn choose_track(reader: &dyn FormatReader) -> Result<(Track, Decoder), Fault> {
    let track = reader.default_track(TrackType::Audio);
    let track = track.and_then(|track| Some((track, track.codec_params.as_ref()?.audio()?)));
    let (track, codec) = track.ok_or(Error::Unsupported("no audio track"))?;
    if let Some(rate) = codec.sample_rate {
        check_rate(rate as usize)?;
    }
    let decoder = match codec.codec {
        CODEC_ID_OPUS => Decoder::Opus(Opus::new(codec)?),
        _ => Decoder::Symphonia(symphonia::default::get_codecs().make_audio_decoder(codec, &Default::default())?),
    };
    Ok((track.clone(), decoder))
}

fn check_rate(rate: usize) -> Result<usize, Fault> {
    if (1..=MAX_RATE).contains(&rate) { Ok(rate) } else { Err(Fault::Rate(rate)) }
}
