//! Whisper's rules for timestamps, and whether a model still ends its segments where the reference does.

use std::ops::Range;

use serde::Serialize;
use wgc_whisper::vocabulary::Vocabulary;

use crate::runner::greedy::{log_sum, top};

const SECONDS_PER_TIMESTAMP: f64 = 0.02;
/// The first timestamp may be one second in, at most.
const MAX_FIRST_TIMESTAMP: usize = 50;
/// An end that moves by more than half a second is another.
const NEAR: usize = 25;
/// A narrow miss is no loss: the reference's end must have become this many times less likely too.
const LOSS_FACTOR: f64 = 4.0;

/// How the ends of the reference's segments fare, given its text so far.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Timestamps {
    /// How many segments the reference ends.
    pub segments: usize,
    /// At how many of those the model puts no timestamp within half a second.
    pub lost: usize,
    /// How far the others move, in seconds, on average.
    pub shift: f64,
}

/// The ids of a vocabulary's timestamps.
pub(crate) struct TimestampRules {
    ids: Range<usize>,
    end_of_text: usize,
}

impl TimestampRules {
    pub(crate) fn new(vocabulary: &Vocabulary) -> Option<Self> {
        let first = vocabulary.special().no_timestamps? + 1;
        let count = vocabulary.tokens()[first..].iter().take_while(|token| token.is_timestamp()).count();
        (count > 0).then(|| Self { ids: first..first + count, end_of_text: vocabulary.special().end_of_text })
    }

    /// Timestamps come in pairs and never go back, and one is taken when together they outweigh every word.
    pub(crate) fn choose(&self, choices: &[usize], logits: &[f32]) -> Option<usize> {
        let is_timestamp = |id: &usize| self.ids.contains(id);
        let (latest, end) = (choices.iter().copied().rfind(is_timestamp), self.end_of_text);
        let (words, ids) = match choices {
            [] => (0..0, self.ids.start..self.ids.end.min(self.ids.start + MAX_FIRST_TIMESTAMP + 1)),
            [.., before, last] if is_timestamp(last) && !is_timestamp(before) => (end..end + 1, *last..self.ids.end),
            [.., last] if is_timestamp(last) => (0..end + 1, 0..0),
            _ => (0..end + 1, latest.map_or(self.ids.start, |latest| latest + 1)..self.ids.end),
        };
        let best = |ids: Range<usize>| top(logits.get(ids.clone())?).map(|index| ids.start + index);
        match (best(words), best(ids.clone())) {
            (Some(word), Some(timestamp)) if log_sum(&logits[ids]) > f64::from(logits[word]) => Some(timestamp),
            (word, timestamp) => word.or(timestamp),
        }
    }

    /// The steps at which `choices` end a segment.
    pub(crate) fn segment_ends(&self, choices: &[usize]) -> impl Iterator<Item = usize> {
        (1..choices.len()).filter(|&step| self.ids.contains(&choices[step]) && !self.ids.contains(&choices[step - 1]))
    }

    /// For each step at which `choices` end a segment: how far the model moves that end, or `None` if it loses it.
    /// `logits` gives the reference's and the model's for a step.
    pub(crate) fn shifts<'l>(&self, choices: &[usize], logits: impl Fn(usize) -> [&'l [f32]; 2]) -> Vec<Option<f64>> {
        let shift = |step: usize| {
            let (timestamp, [wanted, got]) = (choices[step], logits(step));
            let near = timestamp.saturating_sub(NEAR).max(self.ids.start)..(timestamp + NEAR + 1).min(self.ids.end);
            let likelihood = |logits: &[f32]| log_sum(&logits[near.clone()]) - log_sum(logits);
            let own = self.choose(&choices[..step], got).filter(|own| near.contains(own));
            let is_narrow_miss = likelihood(wanted) - likelihood(got) < LOSS_FACTOR.ln();
            let own =
                own.or_else(|| top(&got[near.clone()]).map(|index| near.start + index).filter(|_| is_narrow_miss));
            own.map(|own| own.abs_diff(timestamp) as f64 * SECONDS_PER_TIMESTAMP)
        };
        self.segment_ends(choices).map(shift).collect()
    }
}

impl Timestamps {
    pub(crate) fn of(shifts: &[Option<f64>]) -> Option<Self> {
        let kept: Vec<f64> = shifts.iter().flatten().copied().collect();
        let shift = kept.iter().fold(0.0, |sum, shift| sum + shift) / kept.len().max(1) as f64;
        (!shifts.is_empty()).then(|| Self { segments: shifts.len(), lost: shifts.len() - kept.len(), shift })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Words 0 and 1, the end, and 100 timestamps from id 3.
    const RULES: TimestampRules = TimestampRules { ids: 3..103, end_of_text: 2 };

    fn favouring(ids: &[(usize, f32)]) -> Vec<f32> {
        (0..103).map(|id| ids.iter().find(|pair| pair.0 == id).map_or(-20.0, |pair| pair.1)).collect()
    }

    #[test]
    fn timestamps_open_a_text_come_in_pairs_and_never_go_back() {
        let logits = favouring(&[(0, 5.0), (2, 1.0), (10, 2.0), (40, 1.5), (90, 3.0)]);
        let after = [&[][..], &[10], &[10, 0], &[10, 0, 40], &[10, 0, 95], &[10, 0, 40, 40]];
        assert_eq!(after.map(|choices| RULES.choose(choices, &logits).unwrap()), [10, 0, 0, 90, 2, 0]);
        let spread = favouring(&[(0, 5.0), (50, 4.6), (51, 4.5)]);
        assert_eq!(RULES.choose(&[10, 0], &spread), Some(50));
    }

    #[test]
    fn an_end_is_kept_moved_or_lost() {
        let wanted = favouring(&[(50, 5.0), (0, 4.0)]);
        let shift = |got: &[(usize, f32)]| {
            let got = favouring(got);
            RULES.shifts(&[3, 0, 50, 2], |_| [&wanted, &got])
        };
        assert_eq!(shift(&[(55, 5.0)]), [Some(0.1)]);
        assert_eq!(shift(&[(50, 4.0), (0, 4.2)]), [Some(0.0)]);
        assert_eq!((shift(&[(90, 5.0)]), shift(&[(2, 9.0), (50, 1.0)])), (vec![None], vec![None]));
    }
}
