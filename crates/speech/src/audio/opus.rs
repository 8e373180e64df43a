//! Opus, which Symphonia finds in its containers and has no decoder for.

use opus_pure::{MAX_PACKET_SAMPLES, OpusMSDecoder};
use symphonia::core::codecs::audio::AudioCodecParameters;
use symphonia::core::errors::{Error, Result};
use symphonia::core::packet::Packet;

/// Opus counts time at this rate, whatever was recorded.
pub(super) const RATE: usize = 48_000;

pub(super) struct Opus {
    decoder: OpusMSDecoder,
    /// The encoder's delay, less what has been dropped so far.
    to_skip: usize,
    frames: Vec<f32>,
}

impl Opus {
    /// It drops the encoder's delay if it `skips_delay`. An MP4's edit list does that in its place.
    pub fn new(codec: &AudioCodecParameters, skips_delay: bool) -> Result<Self> {
        // RFC 7845, section 5.1. MP4 has the same fields under version 0, in the other byte order.
        let header = codec.extra_data.as_deref().and_then(|header| header.strip_prefix(b"OpusHead"));
        let Some(&[version, channels, skip_0, skip_1, _, _, _, _, gain_0, gain_1, family, ..]) = header else {
            return Err(Error::DecodeError("opus: no header"));
        };
        let number = if version == 0 { u16::from_be_bytes } else { u16::from_le_bytes };
        let mut decoder = OpusMSDecoder::new(RATE as i32, channels.into(), family)
            .map_err(|_| Error::Unsupported("opus: this layout of channels"))?;
        for stream in decoder.streams_mut() {
            stream.gain_q8 = number([gain_0, gain_1]).cast_signed().into();
        }
        let frames = vec![0.0; MAX_PACKET_SAMPLES * decoder.channels()];
        let to_skip = if skips_delay { number([skip_0, skip_1]).into() } else { 0 };
        Ok(Self { decoder, to_skip, frames })
    }

    /// Fills `channels` with the samples of each.
    pub fn decode(&mut self, packet: &Packet, channels: &mut Vec<Vec<f32>>) -> Result<()> {
        let decoded = self.decoder.decode(&packet.data, MAX_PACKET_SAMPLES, &mut self.frames);
        let decoded = decoded.map_err(|_| Error::DecodeError("opus: invalid packet"))?;
        let skipped = self.to_skip.min(decoded);
        self.to_skip -= skipped;
        let kept = skipped..decoded.saturating_sub(packet.trim_end.get() as usize);
        let count = self.decoder.channels();
        let channel = |channel| kept.clone().map(|frame| self.frames[frame * count + channel]).collect();
        *channels = (0..count).map(channel).collect();
        Ok(())
    }
}
