//! The speech that calibration listens to.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};
use wgc_driver::Result;
use wgc_speech::{Clip, SAMPLE_RATE, Speech};
use wgc_whisper::Checkpoint;

use crate::{unreadable, workers};

/// More clips than this gain nothing, and would fill the disk.
const MAX_CLIPS: usize = 256;
/// With less speech than this, the user is told to give more.
const MIN_SECONDS: f64 = 10.0;
/// The built-in speech is always state, and counts for at least this share of the rest. Whatever that holds, the
/// statistics then cover what speech needs.
const ANCHOR_SHARE: f64 = 0.2;
/// Speech is at least this many times louder in some twentieths of a second than in others. Silence, hum and noise are not.
const MIN_SWING: f32 = 2.0;

/// Distinct clips, in an order that does not depend on their names.
pub struct Corpus {
    clips: BTreeMap<[u8; 32], Clip>,
    anchor: Clip,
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
        let (anchor, window) = (Speech::built_in().clips()[0].clone(), model.dimensions().window_samples());
        let (windows, (clips, digest, warnings)) = (spoken(&anchor, window).count(), Default::default());
        let mut corpus = Self { clips, anchor, window, windows, seconds: 0.0, digest, warnings };
        if speech.clips().len() > MAX_CLIPS {
            corpus
                .warnings
                .push(format!("--calibrate takes an even sample of {MAX_CLIPS} clips, since more gain nothing"));
        }
        corpus.add(speech.clone().sample(MAX_CLIPS).clips())?;
        if corpus.seconds < MIN_SECONDS {
            corpus.warnings.push(format!(
                "--calibrate found only {:.1} s of speech, and leans on its built-in clip. A few minutes do better",
                corpus.seconds
            ));
        }
        let digest = corpus.clips.keys().fold(Sha256::new(), Sha256::chain_update).finalize();
        corpus.digest = hex::encode(digest);
        Ok(corpus)
    }

    fn add(&mut self, clips: &[Clip]) -> Result<()> {
        let measure = |index: usize| {
            let lengths = spoken(&clips[index], self.window).map(|window| Ok(window?.len()));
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

    /// How long they are, less any windows without speech.
    pub fn seconds(&self) -> f64 {
        self.seconds
    }

    /// How many of some other clips it has too, under any name.
    pub fn overlap(&self, others: &[Clip]) -> Result<usize> {
        let digests = workers::map(others.len(), |index| others[index].digest().map_err(unreadable))?;
        let anchor = self.anchor.digest().map_err(unreadable)?;
        Ok(digests.iter().filter(|&digest| self.clips.contains_key(digest) || *digest == anchor).count())
    }

    pub(super) fn windows(&self) -> usize {
        self.windows
    }

    /// Each window, and how many times it counts.
    pub(super) fn read_windows(&self) -> Result<impl Iterator<Item = (Result<Vec<f32>>, f32)>> {
        let length = self.anchor.check().map_err(unreadable)?.unwrap_or(MIN_SECONDS);
        let anchor = (&self.anchor, (ANCHOR_SHARE * self.seconds / length).max(1.0) as f32);
        let clips = self.clips.values().map(|clip| (clip, 1.0)).chain([anchor]);
        Ok(clips.flat_map(|(clip, weight)| spoken(clip, self.window).map(move |window| (window, weight))))
    }
}

/// The windows of a clip that may hold speech.
fn spoken(clip: &Clip, samples: usize) -> impl Iterator<Item = Result<Vec<f32>>> + use<> {
    let (windows, error) =
        clip.windows(samples).map_or_else(|error| (None, Some(Err(error))), |windows| (Some(windows), None));
    let all = windows.into_iter().flatten().chain(error).map(|window| window.map_err(unreadable));
    all.filter(|window| !window.as_ref().is_ok_and(|samples| is_steady(samples)))
}

fn is_steady(samples: &[f32]) -> bool {
    // Differences leave out rumble, whose energy swings by chance.
    let energy = |frame: &[f32]| frame.array_windows().map(|[a, b]| (a - b) * (a - b)).sum::<f32>();
    let mut energies: Vec<f32> = samples.chunks_exact(SAMPLE_RATE / 20).map(energy).collect();
    energies.sort_by(f32::total_cmp);
    energies.is_empty() || energies[energies.len() * 49 / 50] <= MIN_SWING * energies[energies.len() / 10]
}
