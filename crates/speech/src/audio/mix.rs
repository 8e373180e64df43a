//! Many channels as one.

/// Separate microphones seldom correlate this badly, and a miswired one nearly always does.
const INVERTED: f64 = -0.7;

/// Takes the mean of the channels, after turning over any that would cancel the ones before it.
#[derive(Default)]
pub(super) struct Mixer {
    /// Of each channel after the first with the sum of those before it, since the recording began.
    correlations: Vec<Correlation>,
}

impl Mixer {
    pub fn mix(&mut self, channels: &[Vec<f32>]) -> Vec<f32> {
        let Some((first, others)) = channels.split_first() else { return Vec::new() };
        self.correlations.resize_with(others.len(), Correlation::default);
        let mut sum = first.clone();
        for (channel, correlation) in others.iter().zip(&mut self.correlations) {
            correlation.observe(&sum, channel);
            let sign = if correlation.is_inverted() { -1.0 } else { 1.0 };
            sum.iter_mut().zip(channel).for_each(|(sum, sample)| *sum += sign * sample);
        }
        sum.into_iter().map(|sum| sum / channels.len() as f32).collect()
    }
}

#[derive(Default)]
struct Correlation {
    product: f64,
    energies: [f64; 2],
}

impl Correlation {
    fn observe(&mut self, left: &[f32], right: &[f32]) {
        for (&left, &right) in left.iter().zip(right) {
            self.product += f64::from(left * right);
            self.energies[0] += f64::from(left * left);
            self.energies[1] += f64::from(right * right);
        }
    }

    fn is_inverted(&self) -> bool {
        self.product < INVERTED * (self.energies[0] * self.energies[1]).sqrt()
    }
}
