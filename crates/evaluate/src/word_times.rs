//! When each token is spoken, by Whisper's method: dynamic time warping over the alignment heads' attention.

use std::sync::Arc;

use serde::Serialize;
use wgc_speech::SAMPLE_RATE;
use wgc_whisper::mel::POSITIONS_PER_SECOND;

/// A token that starts further than this from the reference's time has moved, in seconds.
pub(crate) const MOVED: f64 = 0.2;

/// How the times of the reference's tokens fare.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct WordTimes {
    /// How many tokens were timed.
    pub tokens: usize,
    /// How many of them move by more than a fifth of a second.
    pub moved: usize,
    /// How far all of them move, in seconds, on average.
    pub shift: f64,
}

impl WordTimes {
    pub(crate) fn of(shifts: &[f64]) -> Option<Self> {
        let (tokens, moved) = (shifts.len(), shifts.iter().filter(|&&shift| shift > MOVED + 1e-9).count());
        (tokens > 0).then(|| Self { tokens, moved, shift: shifts.iter().sum::<f64>() / tokens as f64 })
    }
}

/// The start of each token after the first, which always starts at zero. `attention` has a row for each token that was fed.
pub(crate) fn token_times(attention: &[Arc<[f32]>], prompt_len: usize, samples: usize) -> Vec<f64> {
    let Some(rows @ [first, _, ..]) = attention.get(prompt_len - 1..) else { return Vec::new() };
    let frames = (samples * POSITIONS_PER_SECOND / SAMPLE_RATE).clamp(1, first.len());

    // `cost[token]` is that of the cheapest path to this token at the current frame.
    let (mut cost, mut steps) = (vec![f32::INFINITY; rows.len()], Vec::new());
    for frame in 0..frames {
        let scores = standardized(rows.iter().map(|row| row[frame]).collect());
        let mut diagonal = if frame == 0 { 0.0 } else { f32::INFINITY };
        for (token, score) in scores.into_iter().enumerate() {
            let above = token.checked_sub(1).map_or(f32::INFINITY, |earlier| cost[earlier]);
            let choices = [(diagonal, (1, 1)), (above, (1, 0)), (cost[token], (0, 1))];
            let (least, step) = choices.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).expect("there are three");
            diagonal = std::mem::replace(&mut cost[token], least - score);
            steps.push(step);
        }
    }
    let (mut token, mut frame, mut times) = (rows.len() - 1, frames - 1, vec![0.0; rows.len()]);
    while token > 0 && frame > 0 {
        times[token] = frame as f64 / POSITIONS_PER_SECOND as f64;
        let (tokens_back, frames_back) = steps[frame * rows.len() + token];
        (token, frame) = (token - tokens_back, frame - frames_back);
    }
    times.split_off(1)
}

fn standardized(mut values: Vec<f32>) -> Vec<f32> {
    let mean = values.iter().sum::<f32>() / values.len() as f32;
    let deviation = (values.iter().map(|value| (value - mean).powi(2)).sum::<f32>() / values.len() as f32).sqrt();
    values.iter_mut().for_each(|value| *value = (*value - mean) / deviation.max(f32::MIN_POSITIVE));
    values
}

#[test]
fn each_token_starts_where_its_attention_does() {
    let row = |span: std::ops::Range<usize>| Arc::from_iter((0..100).map(|frame| f32::from(span.contains(&frame))));
    let attention = [row(90..100), row(0..10), row(10..35), row(35..50)];
    assert_eq!(token_times(&attention, 2, SAMPLE_RATE), [0.2, 0.7]);
}
