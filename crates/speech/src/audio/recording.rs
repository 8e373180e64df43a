//! What a player plays of a file, or a segment of that, as one channel at its own rate.

use std::io::ErrorKind;
use std::panic::{AssertUnwindSafe, catch_unwind};

use symphonia::core::errors::Error;
use symphonia::core::formats::well_known::{
    FORMAT_ID_ADTS, FORMAT_ID_AIFF, FORMAT_ID_FLAC, FORMAT_ID_ISOMP4, FORMAT_ID_MKV, FORMAT_ID_MP3, FORMAT_ID_OGG,
    FORMAT_ID_WAVE,
};
use symphonia::core::formats::{SeekMode, SeekTo, TrackType};
use symphonia::core::io::MediaSource;
use symphonia::core::packet::Packet;
use symphonia::core::units::{Duration, Time};

use super::container::Container;
use super::decoder::{Decoder, check_rate};
use super::mix::Mixer;
use super::{Fault, Span, ending};

/// How much less than its header says a whole recording may hold, and how roughly a manifest gives a length.
const SLACK_SECONDS: f64 = 0.1;
/// How far past its recording's end a segment may reach, as in Kaldi.
const MAX_OVERSHOOT_SECONDS: f64 = 0.5;
/// The same, where a shortfall need be no cut: the MP3 reader drops damaged frames, and a browser times WebM by the clock.
const ROUGH_SLACK_SECONDS: f64 = 0.5;
/// A decoder gives the right samples once it has seen this much.
const PREROLL_SECONDS: f64 = 1.0;
/// More than any encoder's delay.
const MAX_DELAY_SECONDS: f64 = 0.25;
/// Bad packets are skipped up to the lesser of these. One Ogg page may hold a second.
const MAX_LOST_SECONDS: f64 = 2.0;
const MAX_LOST_SHARE: f64 = 0.2;
/// What a bad packet is taken to last, if nothing tells.
const USUAL_PACKET_SECONDS: f64 = 0.02;

pub(crate) struct Recording {
    container: Container,
    decoder: Decoder,
    segment: Span,
    /// The stretches of the track to read, in order.
    kept: Vec<Span>,
    channels: Vec<Vec<f32>>,
    mixer: Mixer,
    /// Known from the first samples, since a container's word for it can be wrong.
    rate: Option<usize>,
    /// Where in the track the next packet starts, in seconds.
    position: f64,
    frames_read: u64,
    last_packet: Option<Packet>,
    loss: Option<Loss>,
    /// Whether the file ended where its reader expected more.
    ended_early: bool,
}

/// The packets that could not be decoded: their length, and the place and cause of the first.
struct Loss {
    seconds: f64,
    at: f64,
    cause: String,
}

impl Loss {
    fn fault(&self) -> Fault {
        Fault::TooMuchLost { seconds: self.seconds, at: self.at, cause: self.cause.clone() }
    }
}

impl Recording {
    /// Reads the header. `is_named_stream` is whether the file's name says that it is MP3 or AAC frames.
    pub fn open(source: Box<dyn MediaSource>, is_named_stream: bool, mut segment: Span) -> Result<Self, Fault> {
        let container = without_panic(0.0, || Container::open(source, is_named_stream))?;
        let decoder = without_panic(0.0, || Decoder::new(&container))?;
        let played = container.movie.as_ref().and_then(|movie| movie.edits.clone()).unwrap_or(vec![Span::WHOLE]);
        // A manifest's rounded duration must not make its clip another sound than the file.
        let length = container.seconds().map(|seconds| seconds_before(&played, seconds));
        if segment.start == 0.0 && length.is_some_and(|length| (length - segment.end).abs() <= SLACK_SECONDS) {
            segment = Span::WHOLE;
        }
        match container.exact_seconds() {
            Some(0.0) => return Err(Fault::EmptyRecording),
            Some(length) if !container.is(&[FORMAT_ID_MP3]) => check_segment(segment, length)?,
            _ => {}
        }
        Ok(Self {
            container,
            decoder,
            segment,
            kept: segment.along(&played),
            channels: Vec::new(),
            mixer: Mixer::default(),
            rate: None,
            position: 0.0,
            frames_read: 0,
            last_packet: None,
            loss: None,
            ended_early: false,
        })
    }

    /// The length by the header.
    pub fn seconds(&self) -> Option<f64> {
        let seconds = seconds_before(&self.kept, self.container.seconds().unwrap_or(f64::INFINITY));
        Some(seconds).filter(|&seconds| seconds > 0.0 && seconds.is_finite())
    }

    pub(super) fn seconds_read(&self) -> f64 {
        self.rate.map_or(0.0, |rate| self.frames_read as f64 / rate as f64)
    }

    /// The next samples and their rate, which is always the same.
    pub(super) fn next_block(&mut self) -> Result<Option<(Vec<f32>, usize)>, Fault> {
        let Some(rate) = without_panic(self.position, || self.decode_packet())? else { return Ok(None) };
        let first_rate = *self.rate.get_or_insert(check_rate(rate)?);
        if rate != first_rate {
            return Err(Fault::RateChanges(first_rate, rate));
        }
        let count = self.channels.first().map_or(0, Vec::len);
        let ranges = || self.kept.iter().map(|span| span.samples(self.position, count, rate));
        for channel in &mut self.channels {
            *channel = ranges().map(|range| &channel[range]).collect::<Vec<_>>().concat();
        }
        self.position += count as f64 / rate as f64;
        let samples = self.mixer.mix(&self.channels);
        self.frames_read += samples.len() as u64;
        if samples.iter().all(|sample| sample.is_finite()) { Ok(Some((samples, rate))) } else { Err(Fault::NotNumbers) }
    }

    /// After the last block, refuses a recording that lacks too much. One that `must_be_whole` may not be cut short.
    pub(super) fn check_end(&self, must_be_whole: bool) -> Result<(), Fault> {
        let read = self.seconds_read();
        if let Some(loss) = self.loss.as_ref().filter(|loss| loss.seconds > MAX_LOST_SHARE * (read + loss.seconds)) {
            return Err(loss.fault());
        }
        if must_be_whole && !self.is_past_kept() {
            self.check_whole()?;
        }
        let end = self.segment.start + seconds_before(&self.kept, self.position);
        check_segment(self.segment, if self.frames_read == 0 { self.position.min(end) } else { end })
    }

    fn check_whole(&self) -> Result<(), Fault> {
        let container = &self.container;
        let is_unfinished = match &self.last_packet {
            Some(last) if container.is(&[FORMAT_ID_MP3, FORMAT_ID_ADTS]) => {
                ending::ends_within_frame(&container.tail, &last.data)
            }
            _ if container.is(&[FORMAT_ID_OGG]) => self.ended_early && ending::ends_within_ogg_page(&container.tail),
            _ => container.movie.as_ref().is_some_and(|movie| movie.is_cut),
        };
        // A video may outlast its sound, so its length counts only if the file ended early.
        let stated =
            container.seconds().filter(|_| self.ended_early && container.is(&[FORMAT_ID_MKV, FORMAT_ID_ISOMP4]));
        let is_rough = container.is(&[FORMAT_ID_MP3, FORMAT_ID_MKV]) && !is_unfinished;
        let slack = |end: f64| if is_rough { ROUGH_SLACK_SECONDS.min(MAX_LOST_SHARE * end) } else { SLACK_SECONDS };
        let read = self.seconds_read();
        match container.exact_seconds().or(stated) {
            Some(end) if self.position + slack(end) < end => {
                Err(Fault::CutShort { read, promised: seconds_before(&self.kept, end) })
            }
            // Past its stated end, the file is several that were joined, or has fragments.
            Some(end) if self.position <= end + SLACK_SECONDS => Ok(()),
            _ if is_unfinished => Err(Fault::Unfinished(self.position)),
            _ => Ok(()),
        }
    }

    fn is_past_kept(&self) -> bool {
        self.kept.last().is_none_or(|last| self.position >= last.end)
    }

    /// Fills `self.channels` with the samples at `self.position`, and gives their rate.
    fn decode_packet(&mut self) -> Result<Option<usize>, Fault> {
        let start = self.kept.first().map_or(0.0, |first| first.start);
        if self.last_packet.is_none() && start > PREROLL_SECONDS {
            self.seek(start - PREROLL_SECONDS)?;
        }
        while !self.is_past_kept() {
            let Some(packet) = self.next_packet()? else { break };
            let seconds = self.container.in_seconds(packet.dur.get() as f64);
            // Packets before the start are only counted. The first ones are not, since the encoder's delay is in them.
            let is_early = !self.container.is(&[FORMAT_ID_MKV])
                && self.position > MAX_DELAY_SECONDS
                && self.position + seconds <= start;
            let is_needed = !is_early || self.position + seconds + PREROLL_SECONDS > start;
            let decoded = is_needed.then(|| self.decoder.decode(&packet, &mut self.channels));
            self.last_packet = Some(packet);
            match decoded.filter(|_| !is_early) {
                None => self.position += seconds,
                Some(Ok(rate)) => return Ok(Some(rate)),
                Some(Err(error)) => self.lose(seconds, error)?,
            }
        }
        Ok(None)
    }

    /// Moves to about `seconds`, in the formats where that is exact. The others are read from their start.
    fn seek(&mut self, seconds: f64) -> Result<(), Fault> {
        let container = &mut self.container;
        // Symphonia seeks to the wrong byte in ADPCM.
        let block = container.track.codec_params.as_ref().and_then(|codec| codec.audio()?.frames_per_block);
        let is_exact = container.is(&[FORMAT_ID_WAVE, FORMAT_ID_AIFF, FORMAT_ID_FLAC]) && block.unwrap_or(1) == 1;
        let Some(time) = Time::try_from_secs_f64(seconds).filter(|_| is_exact && container.exact_seconds().is_some())
        else {
            return Ok(());
        };
        let reached = container.reader.seek(SeekMode::Accurate, SeekTo::Time { time, track_id: None });
        let reached = reached.map_err(|error| Fault::Damaged(seconds, error))?;
        self.position = container.in_seconds(reached.actual_ts.get() as f64);
        Ok(())
    }

    /// The track's next packet, which starts at `self.position`.
    fn next_packet(&mut self) -> Result<Option<Packet>, Fault> {
        let mut packet = loop {
            match self.container.reader.next_packet() {
                Ok(Some(packet)) if packet.track_id == self.container.track.id => break packet,
                Ok(Some(_)) => {}
                Ok(None) => return Ok(None),
                // A recorder that was stopped leaves its last packet unfinished.
                Err(Error::IoError(error)) if error.kind() == ErrorKind::UnexpectedEof => {
                    self.ended_early = true;
                    return Ok(None);
                }
                // Ogg files can be joined end to end.
                Err(Error::ResetRequired) => self.start_next_stream()?,
                // This reader goes on from the next frame.
                Err(error @ (Error::DecodeError(_) | Error::Unsupported(_)))
                    if self.container.is(&[FORMAT_ID_ADTS]) =>
                {
                    self.lose(0.0, error)?;
                }
                Err(error) => return Err(Fault::Damaged(self.position, error)),
            }
        };
        if self.outlasts_mp3_header(&packet) {
            (packet.dur, packet.trim_end) = (packet.dur.saturating_add(packet.trim_end), Duration::ZERO);
        }
        // Edits go by the packets' times, which may jump.
        if self.container.is_edited() {
            self.position = self.container.in_seconds(packet.pts.get() as f64);
        }
        // These readers drop what fails its checksum, which leaves a gap in the times.
        if let Some(last) = self.last_packet.as_ref().filter(|_| self.container.is(&[FORMAT_ID_FLAC, FORMAT_ID_OGG])) {
            let length: f64 = [last.trim_start, last.dur, last.trim_end].iter().map(|part| part.get() as f64).sum();
            let gap = self.container.in_seconds(packet.pts.get() as f64 - last.pts.get() as f64 - length);
            if gap > USUAL_PACKET_SECONDS {
                self.lose(gap, "packets are damaged or missing")?;
            }
        }
        Ok(Some(packet))
    }

    fn start_next_stream(&mut self) -> Result<(), Fault> {
        let container = &mut self.container;
        container.track = container.reader.default_track(TrackType::Audio).ok_or(Fault::NoAudioTrack)?.clone();
        (self.decoder, self.last_packet) = (Decoder::new(container)?, None);
        Ok(())
    }

    /// Passes over what cannot be decoded, as a player does.
    fn lose(&mut self, seconds: f64, cause: impl ToString) -> Result<(), Fault> {
        let (at, seconds) = (self.position, if seconds > 0.0 { seconds } else { USUAL_PACKET_SECONDS });
        self.position += seconds;
        let missed = seconds_before(&self.kept, self.position) - seconds_before(&self.kept, at);
        let loss = self.loss.get_or_insert_with(|| Loss { seconds: 0.0, at, cause: cause.to_string() });
        loss.seconds += missed;
        if loss.seconds > MAX_LOST_SECONDS { Err(loss.fault()) } else { Ok(()) }
    }

    /// An MP3's length may be a guess, or that of the first of several joined files. What follows is no padding.
    fn outlasts_mp3_header(&self, packet: &Packet) -> bool {
        let track = &self.container.track;
        let end = track.num_frames.unwrap_or(0) + u64::from(track.padding.unwrap_or(0));
        self.container.is(&[FORMAT_ID_MP3]) && packet.pts.get() >= end.cast_signed()
    }
}

/// Symphonia trusts some of an MP4's counts, and panics if they are damaged.
fn without_panic<T>(position: f64, call: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
    catch_unwind(AssertUnwindSafe(call))
        .unwrap_or(Err(Fault::Damaged(position, Error::DecodeError("its reader failed"))))
}

/// How much of `spans` lies before `end`.
fn seconds_before(spans: &[Span], end: f64) -> f64 {
    spans.iter().map(|span| (span.end.min(end) - span.start).max(0.0)).sum()
}

/// Refuses a segment that a recording of this `length` does not hold.
fn check_segment(segment: Span, length: f64) -> Result<(), Fault> {
    let starts_late = segment.start > 0.0 && segment.start >= length;
    let ends_late = segment.end.is_finite() && segment.end > length + MAX_OVERSHOOT_SECONDS;
    if starts_late || ends_late { Err(Fault::PastEnd(length)) } else { Ok(()) }
}
