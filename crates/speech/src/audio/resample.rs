//! A recording at Whisper's rate.

use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Async, FixedAsync, Resampler, SincInterpolationParameters, SincInterpolationType, WindowFunction};

use super::{Fault, Recording};
use crate::SAMPLE_RATE;

/// The filter's length, in samples at the lower rate. With this cutoff it is flat to 7 kHz, and stops from 8.1 kHz.
const TAPS: usize = 128;
const CUTOFF: f32 = 0.95;
const BLOCK: usize = 1024;

pub(super) struct Resampled {
    pub recording: Recording,
    /// Made when the first samples come, if they need it.
    filter: Option<Filter>,
}

impl Resampled {
    pub fn new(recording: Recording) -> Self {
        Self { recording, filter: None }
    }

    pub fn next_block(&mut self) -> Result<Option<Vec<f32>>, Fault> {
        loop {
            if let Some(filter) = self.filter.as_mut().filter(|filter| filter.is_fed()) {
                return filter.next_block();
            }
            match (self.recording.next_block()?, &mut self.filter) {
                (Some((samples, SAMPLE_RATE)), _) => return Ok(Some(samples)),
                (Some((samples, _)), Some(filter)) => filter.feed(&samples),
                (Some((samples, rate)), None) => self.filter.insert(Filter::new(rate)?).feed(&samples),
                (None, Some(filter)) => return filter.next_block(),
                (None, None) => return Ok(None),
            }
        }
    }
}

struct Filter {
    sinc: Async<f32>,
    rate: usize,
    waiting: Vec<f32>,
    /// The filter's delay, less what has been dropped so far.
    to_skip: usize,
    taken: u64,
    given: u64,
}

impl Filter {
    fn new(rate: usize) -> Result<Self, Fault> {
        let taps = TAPS * rate.max(SAMPLE_RATE) / SAMPLE_RATE;
        let shape = SincInterpolationParameters::new(taps, WindowFunction::BlackmanHarris)
            .f_cutoff(CUTOFF)
            .interpolation(SincInterpolationType::Linear);
        let ratio = SAMPLE_RATE as f64 / rate as f64;
        let sinc = Async::new_sinc(ratio, 1.0, &shape, BLOCK, 1, FixedAsync::Output).map_err(fault)?;
        Ok(Self { to_skip: sinc.output_delay(), sinc, rate, waiting: Vec::new(), taken: 0, given: 0 })
    }

    fn feed(&mut self, samples: &[f32]) {
        self.waiting.extend(samples);
        self.taken += samples.len() as u64;
    }

    fn is_fed(&self) -> bool {
        self.waiting.len() >= self.sinc.input_frames_next() && self.owed() >= BLOCK as u64
    }

    /// How many more samples it takes for the output to last as long as the input so far.
    fn owed(&self) -> u64 {
        (self.taken * SAMPLE_RATE as u64).div_ceil(self.rate as u64) - self.given
    }

    /// Unless it is fed, silence pushes the last samples out.
    fn next_block(&mut self) -> Result<Option<Vec<f32>>, Fault> {
        if self.owed() == 0 {
            return Ok(None);
        }
        let needed = self.sinc.input_frames_next();
        self.waiting.resize(self.waiting.len().max(needed), 0.0);
        let input = InterleavedSlice::new(&self.waiting, 1, needed).map_err(fault)?;
        let mut block = self.sinc.process(&input, None).map_err(fault)?.take_data();
        self.waiting.drain(..needed);

        self.to_skip -= block.drain(..self.to_skip.min(block.len())).len();
        block.truncate(self.owed().min(BLOCK as u64) as usize);
        self.given += block.len() as u64;
        Ok(Some(block))
    }
}

fn fault(error: impl ToString) -> Fault {
    Fault::Resampling(error.to_string())
}
