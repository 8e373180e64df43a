//! A stretch of a recording.

use std::fmt;
use std::ops::Range;

/// In seconds. The end may be infinite.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Span {
    pub start: f64,
    pub end: f64,
}

impl Span {
    pub const WHOLE: Self = Self { start: 0.0, end: f64::INFINITY };

    /// Nothing unless the times are in order, from zero on.
    pub fn new(start: f64, end: f64) -> Option<Self> {
        (0.0 <= start && start < end).then_some(Self { start, end })
    }

    pub fn seconds(self) -> f64 {
        self.end - self.start
    }

    /// Where this stretch lies, if its times count along `played`, one after the other.
    pub(super) fn along(self, played: &[Self]) -> Vec<Self> {
        let mut elapsed = 0.0;
        let part = |part: &Self| {
            let (start, end) = ((self.start - elapsed).max(0.0), (self.end - elapsed).min(part.seconds()));
            elapsed += part.seconds();
            Self::new(part.start + start, part.start + end)
        };
        played.iter().filter_map(part).collect()
    }

    /// Which of the `count` samples that begin at `position` it covers.
    pub(super) fn samples(self, position: f64, count: usize, rate: usize) -> Range<usize> {
        let sample = |seconds: f64| (seconds * rate as f64).round();
        let index = |seconds| ((sample(seconds) - sample(position)) as usize).min(count);
        index(self.start)..index(self.end)
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "from {:.2} s", self.start)?;
        if self.end.is_finite() { write!(f, " to {:.2} s", self.end) } else { Ok(()) }
    }
}
