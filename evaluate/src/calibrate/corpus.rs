//! The speech that calibration listens to.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};
use wgc_driver::Result;
use wgc_speech::{Clip, SAMPLE_RATE, Speech};
use wgc_whisper::Checkpoint;

use crate::{unreadable, workers};

/// More clips than this gain nothing, and would fill the disk.
const MAX_CLIPS: usize = 256;
/// With less sound than this, the built-in speech is heard too.
const MIN_SECONDS: f64 = 10.0;
/// A window whose samples all stay below this, which is 60 dB down, is silent.
const SILENCE: f32 = 1e-3;

/// Distinct clips, in an order that does not depend on their names.
pub struct Corpus {
    clips: BTreeMap<[u8; 32], Clip>,
    window: usize,
    windows: usize,
    seconds: f64,
    digest: String,
    /// What the user should know of it.
    pub warnings: Vec<String>,
}

impl Corpus {
    /// Reads the speech once, so a bad clip is found before any work.
    pub fn new(speech: &Speech, model: &Checkpoint) -> Result<Self> {
        let (clips, digest, warnings) = Default::default();
        let mut corpus =
            Self { clips, window: model.dimensions().window_samples(), windows: 0, seconds: 0.0, digest, warnings };
        if speech.clips().len() > MAX_CLIPS {
            corpus
                .warnings
                .push(format!("--calibrate takes an even sample of {MAX_CLIPS} clips, since more gain nothing"));
        }
        corpus.add(speech.clone().sample(MAX_CLIPS).clips())?;
        if corpus.seconds < MIN_SECONDS {
            corpus.warnings.push(format!(
                "--calibrate found only {:.1} s of sound, so it listens to the built-in speech too. A few minutes do better",
                corpus.seconds
            ));
            corpus.add(Speech::built_in().clips())?;
        }
        let digest = corpus.clips.keys().fold(Sha256::new(), Sha256::chain_update).finalize();
        corpus.digest = digest.iter().map(|byte| format!("{byte:02x}")).collect();
        Ok(corpus)
    }

    fn add(&mut self, clips: &[Clip]) -> Result<()> {
        let measure = |index: usize| {
            let lengths = sounding(&clips[index], self.window).map(|window| Ok(window?.len()));
            Ok((clips[index].digest().map_err(unreadable)?, lengths.collect::<Result<Vec<_>>>()?))
        };
        for (clip, (digest, lengths)) in clips.iter().zip(workers::map(clips.len(), measure)?) {
            if !lengths.is_empty() && self.clips.insert(digest, clip.clone()).is_none() {
                self.windows += lengths.len();
                self.seconds += lengths.iter().sum::<usize>() as f64 / SAMPLE_RATE as f64;
            }
        }
        Ok(())
    }

    /// The SHA-256 of the clips' samples.
    pub fn digest(&self) -> &str {
        &self.digest
    }

    /// How many clips it has.
    pub fn clips(&self) -> usize {
        self.clips.len()
    }

    /// How long they sound.
    pub fn seconds(&self) -> f64 {
        self.seconds
    }

    /// How many of some other clips it has too, under any name.
    pub fn overlap(&self, others: &[Clip]) -> Result<usize> {
        let digests = workers::map(others.len(), |index| others[index].digest().map_err(unreadable))?;
        Ok(digests.iter().filter(|digest| self.clips.contains_key(*digest)).count())
    }

    pub(super) fn windows(&self) -> usize {
        self.windows
    }

    pub(super) fn listen(&self) -> impl Iterator<Item = Result<Vec<f32>>> {
        self.clips.values().flat_map(|clip| sounding(clip, self.window))
    }
}

/// The windows of a clip that are not silent.
fn sounding(clip: &Clip, samples: usize) -> impl Iterator<Item = Result<Vec<f32>>> + use<> {
    let (windows, error) =
        clip.windows(samples).map_or_else(|error| (None, Some(Err(error))), |windows| (Some(windows), None));
    let all = windows.into_iter().flatten().chain(error).map(|window| window.map_err(unreadable));
    all.filter(|window| !window.as_ref().is_ok_and(|samples| wgc_ir::peak(samples) < SILENCE))
}
