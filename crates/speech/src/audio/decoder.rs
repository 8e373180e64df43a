//! Turns a track's packets into samples, or names the codec that it cannot.

use symphonia::core::codecs::audio::well_known::profiles::{CODEC_PROFILE_AAC_HE, CODEC_PROFILE_AAC_HE_V2};
use symphonia::core::codecs::audio::well_known::{
    CODEC_ID_AAC, CODEC_ID_AC3, CODEC_ID_DCA, CODEC_ID_EAC3, CODEC_ID_MP1, CODEC_ID_MP2, CODEC_ID_OPUS,
    CODEC_ID_TRUEHD, CODEC_ID_WAVPACK,
};
use symphonia::core::codecs::audio::{AudioCodecParameters, AudioDecoder};
use symphonia::core::errors::Error;
use symphonia::core::packet::Packet;

use super::container::Container;
use super::opus::{self, Opus};
use super::{Fault, MAX_RATE};

pub(super) enum Decoder {
    Symphonia(Box<dyn AudioDecoder>),
    Opus(Opus),
}

impl Decoder {
    pub fn new(container: &Container) -> Result<Self, Fault> {
        let codec = container.track.codec_params.as_ref().and_then(|codec| codec.audio()).ok_or(Fault::NoAudioTrack)?;
        // MP4 has 16 bits for the rate, and zero there if it is higher. These codecs have it in their own headers.
        let is_stated_elsewhere = container.movie.is_some() && codec.extra_data.is_some();
        if let Some(rate) = codec.sample_rate.filter(|_| !is_stated_elsewhere) {
            check_rate(rate as usize)?;
        }
        if codec.codec == CODEC_ID_OPUS {
            return Ok(Self::Opus(Opus::new(codec, !container.is_edited())?));
        }
        match symphonia::default::get_codecs().make_audio_decoder(codec, &Default::default()) {
            Ok(decoder) => Ok(Self::Symphonia(decoder)),
            Err(Error::Unsupported(cause)) => Err(Fault::Unsupported(match (name(codec), &container.movie) {
                (Some(name), _) => name.into(),
                (None, Some(movie)) => format!("the codec `{}`", movie.codec),
                (None, None) => format!("its codec ({cause})"),
            })),
            Err(error) => Err(error.into()),
        }
    }

    /// Fills `channels` with the samples of each, and gives their rate.
    pub fn decode(&mut self, packet: &Packet, channels: &mut Vec<Vec<f32>>) -> Result<usize, Error> {
        match self {
            Self::Symphonia(decoder) => {
                let block = decoder.decode(packet)?;
                block.copy_to_vecs_planar(channels);
                Ok(block.spec().rate() as usize)
            }
            Self::Opus(decoder) => decoder.decode(packet, channels).map(|()| opus::RATE),
        }
    }
}

pub(super) fn check_rate(rate: usize) -> Result<usize, Fault> {
    if (1..=MAX_RATE).contains(&rate) { Ok(rate) } else { Err(Fault::Rate(rate)) }
}

/// The usual name of a codec that was refused.
fn name(codec: &AudioCodecParameters) -> Option<&'static str> {
    Some(match codec.codec {
        CODEC_ID_AAC if matches!(codec.profile, Some(CODEC_PROFILE_AAC_HE | CODEC_PROFILE_AAC_HE_V2)) => "HE-AAC",
        CODEC_ID_AAC if codec.channels.as_ref().is_some_and(|channels| channels.count() > 2) => "surround AAC",
        CODEC_ID_AAC => "any AAC other than AAC-LC in mono or stereo",
        CODEC_ID_AC3 => "AC-3",
        CODEC_ID_EAC3 => "E-AC-3",
        CODEC_ID_DCA => "DTS",
        CODEC_ID_MP1 => "MP1",
        CODEC_ID_MP2 => "MP2",
        CODEC_ID_TRUEHD => "TrueHD",
        CODEC_ID_WAVPACK => "WavPack",
        _ => return None,
    })
}
