//! The speech that calibration runs on.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};
use wgc_driver::{Calibration, Result};
use wgc_speech::{Clip, SAMPLE_RATE, Speech};
use wgc_whisper::Checkpoint;

use crate::activity::is_steady;
use crate::{speech_error, workers};

/// More clips than this gain nothing, and would fill the disk.
const MAX_CLIPS: usize = 256;
/// With less speech than this, the user is told to give more.
const MIN_SECONDS: f64 = 10.0;
/// The built-in speech is always included, and counts for at least this share of the rest. Whatever that holds, the
/// statistics then cover what speech needs.
const BUILT_IN_SHARE: f64 = 0.2;

/// Distinct clips, in an order that does not depend on their names.
pub(super) struct Corpus {
    clips: BTreeMap<[u8; 32], Clip>,
    built_in: Clip,
    window: usize,
    windows: usize,
    seconds: f64,
    warnings: Vec<String>,
}

impl Corpus {
    /// The built-in clip alone.
    pub(super) fn built_in(model: &Checkpoint) -> Self {
        let (built_in, window) = (Speech::built_in().clips()[0].clone(), model.speech_samples());
        let (windows, (clips, warnings)) = (spoken(&built_in, window).count(), Default::default());
        Self { clips, built_in, window, windows, seconds: 0.0, warnings }
    }

    /// Reads the speech once, so a bad clip is found before any work.
    pub(super) fn new(speech: &Speech, model: &Checkpoint) -> Result<Self> {
        let mut corpus = Self::built_in(model);
        if speech.clips().len() > MAX_CLIPS {
            corpus
                .warnings
                .push(format!("--calibrate takes an even sample of {MAX_CLIPS} clips, since more gain nothing"));
        }
        corpus.add(speech.clone().sample(MAX_CLIPS).clips())?;
        if corpus.seconds < MIN_SECONDS {
            corpus.warnings.push(format!(
                "--calibrate found only {:.1} s of speech, and relies on its built-in clip. A few minutes do better",
                corpus.seconds
            ));
        }
        Ok(corpus)
    }

    fn add(&mut self, clips: &[Clip]) -> Result<()> {
        let measure = |index: usize| {
            let lengths = spoken(&clips[index], self.window).map(|window| Ok(window?.len()));
            Ok((clips[index].digest().map_err(speech_error)?, lengths.collect::<Result<Vec<_>>>()?))
        };
        for (clip, (digest, lengths)) in clips.iter().zip(workers::map(clips.len(), measure)?) {
            if !lengths.is_empty() && self.clips.insert(digest, clip.clone()).is_none() {
                self.windows += lengths.len();
                self.seconds += lengths.iter().sum::<usize>() as f64 / SAMPLE_RATE as f64;
            }
        }
        Ok(())
    }

    /// What is known of a calibration on this speech before it runs.
    pub(super) fn describe(&self) -> Result<Calibration> {
        let mut calibration = Calibration::default();
        calibration.digest = hex::encode(self.clips.keys().fold(Sha256::new(), Sha256::chain_update).finalize());
        calibration.clip_digests =
            self.clips.keys().copied().chain([self.built_in.digest().map_err(speech_error)?]).collect();
        (calibration.clips, calibration.seconds) = (self.clips.len(), self.seconds);
        calibration.warnings.clone_from(&self.warnings);
        Ok(calibration)
    }

    pub(super) fn windows(&self) -> usize {
        self.windows
    }

    /// Each window, and how many times it counts.
    pub(super) fn read_windows(&self) -> Result<impl Iterator<Item = (Result<Vec<f32>>, f32)>> {
        let length = self.built_in.check().map_err(speech_error)?.unwrap_or(MIN_SECONDS);
        let built_in = (&self.built_in, (BUILT_IN_SHARE * self.seconds / length).max(1.0) as f32);
        let clips = self.clips.values().map(|clip| (clip, 1.0)).chain([built_in]);
        Ok(clips.flat_map(|(clip, weight)| spoken(clip, self.window).map(move |window| (window, weight))))
    }
}

/// The windows of a clip that may hold speech.
fn spoken(clip: &Clip, samples: usize) -> impl Iterator<Item = Result<Vec<f32>>> + use<> {
    let (windows, error) =
        clip.windows(samples).map_or_else(|error| (None, Some(Err(error))), |windows| (Some(windows), None));
    let all = windows.into_iter().flatten().chain(error).map(|window| window.map_err(speech_error));
    all.filter(|window| !window.as_ref().is_ok_and(|samples| is_steady(samples)))
}
