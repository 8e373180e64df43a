//! Cuts a recording into pieces that fit a model's window, between words where it can.

use std::mem;

use super::resample::Resampled;
use super::{Fault, Recording};
use crate::SAMPLE_RATE;

/// Two steps of 16-bit audio: nothing but dither stays below it.
const SILENCE: f32 = 2.0 / 32768.0;
/// Longer than the hush before a `p` or a `t`, so that a cut does not fall inside a word.
const PAUSE: usize = SAMPLE_RATE / 5;
const STEP: usize = SAMPLE_RATE / 100;
/// A pause is looked for in the last sixth of a window.
const SEARCHED_PART: usize = 6;

/// What a recording must have, beyond being audio. Only its end can tell.
#[derive(Clone, Copy)]
pub(crate) struct Demands {
    /// Something other than silence.
    pub sound: bool,
    /// All that its header promises, and no unfinished packet.
    pub whole: bool,
}

pub(crate) struct Windows {
    source: Resampled,
    length: usize,
    demands: Demands,
    pending: Vec<f32>,
    has_sound: bool,
    is_over: bool,
}

impl Windows {
    pub fn new(recording: Recording, length: usize, demands: Demands) -> Result<Self, Fault> {
        if length == 0 {
            return Err(Fault::EmptyWindow);
        }
        let source = Resampled::new(recording);
        Ok(Self { source, length, demands, pending: Vec::new(), has_sound: false, is_over: false })
    }

    fn next_window(&mut self) -> Result<Vec<f32>, Fault> {
        while self.pending.len() <= self.length {
            let Some(block) = self.source.next_block()? else {
                self.is_over = true;
                return self.check_end().map(|()| mem::take(&mut self.pending));
            };
            self.has_sound = self.has_sound || block.iter().any(|sample| sample.abs() > SILENCE);
            self.pending.extend(block);
        }
        let end = quiet_moment(&self.pending[..self.length]);
        Ok(self.pending.drain(..end).collect())
    }

    fn check_end(&self) -> Result<(), Fault> {
        let recording = &self.source.recording;
        recording.check_end(self.demands.whole)?;
        if self.pending.is_empty() {
            return Err(Fault::EmptyRecording);
        }
        if self.demands.sound && !self.has_sound { Err(Fault::Silence(recording.seconds_read())) } else { Ok(()) }
    }
}

impl Iterator for Windows {
    type Item = Result<Vec<f32>, Fault>;

    fn next(&mut self) -> Option<Self::Item> {
        (!self.is_over).then(|| self.next_window().inspect_err(|_| self.is_over = true))
    }
}

/// The middle of the quietest stretch near the end: the latest, if several are as quiet.
fn quiet_moment(window: &[f32]) -> usize {
    let searched = window.len() / SEARCHED_PART;
    let pause = PAUSE.min(searched / 2);
    let ends = (window.len() - searched + pause..=window.len()).rev().step_by(STEP);
    let energy = |end: usize| window[end - pause..end].iter().map(|sample| sample * sample).sum::<f32>();
    let quietest = ends.map(|end| (energy(end), end)).min_by(|a, b| a.0.total_cmp(&b.0));
    quietest.map_or(window.len(), |(_, end)| end - pause / 2)
}
