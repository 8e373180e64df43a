//! The one decoding loop, and teacher forcing along a text that is known.

use wgc_driver::Result;
use wgc_whisper::vocabulary::SpecialTokens;

use crate::runner::decoder::{Decoder, Logits};

/// The likeliest token, unless the logits are not numbers.
pub(crate) fn top(logits: &[f32]) -> Option<usize> {
    let best = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    logits.iter().position(|&logit| logit == best).filter(|_| best.is_finite())
}

/// The id of the likeliest language. `logits` are those that follow the start of the transcript.
pub(crate) fn top_language(special: &SpecialTokens, logits: &[f32]) -> Option<usize> {
    let scored = special.languages.iter().filter_map(|&(_, id)| Some((id, logits.get(id)?)));
    scored.max_by(|a, b| a.1.total_cmp(b.1)).map(|(id, _)| id).filter(|_| special.multilingual)
}

/// Where a text ends.
#[derive(Clone, Copy)]
pub(crate) struct End {
    pub token: usize,
    pub max_choices: usize,
}

/// Feeds `fresh`, and then each token that `choose` picks after `choices`. Returns all the choices, the end included.
pub(crate) fn write(
    decoder: &mut Decoder,
    mut fresh: Vec<usize>,
    mut choices: Vec<usize>,
    end: End,
    mut choose: impl FnMut(&Decoder, &[usize], &[f32]) -> Option<usize>,
) -> Result<Vec<usize>> {
    while choices.len() < end.max_choices && choices.last() != Some(&end.token) {
        let logits = decoder.feed(&fresh, &mut [])?;
        let Some(choice) = choose(decoder, &choices, logits.last()) else { break };
        choices.push(choice);
        fresh = vec![choice];
    }
    Ok(choices)
}

/// A decoder's logits along the reference's text.
pub(crate) struct TeacherForced<'p> {
    /// A row after each token of the prompt, and of the choices but the last.
    pub logits: Logits,
    fork: Option<Fork<'p>>,
}

/// The first step at which a decoder's own choice differs.
struct Fork<'p> {
    decoder: Decoder<'p>,
    /// What takes `decoder` up to that step.
    fresh: Vec<usize>,
    agreed: usize,
}

pub(crate) fn teacher_force<'p>(
    decoder: &mut Decoder<'p>,
    prompt: &[usize],
    choices: &[usize],
) -> Result<TeacherForced<'p>> {
    let text = [prompt, &choices[..choices.len().saturating_sub(1)]].concat();
    let (mut logits, mut fork, mut done) = (Logits::default(), None, 0);
    for piece in decoder.pieces(&text, prompt.len()) {
        let before = fork.is_none().then(|| decoder.clone());
        logits.append(decoder.feed(piece, &mut [])?);
        let step_of = |row: usize| (row + 1).checked_sub(prompt.len());
        let differs =
            |&row: &usize| step_of(row).is_some_and(|step| top(logits.row(row)) != choices.get(step).copied());
        if let Some((decoder, row)) =
            before.and_then(|before| Some((before, (done..done + piece.len()).find(differs)?)))
        {
            fork = Some(Fork { decoder, fresh: text[done..=row].to_vec(), agreed: row + 1 - prompt.len() });
        }
        done += piece.len();
    }
    Ok(TeacherForced { logits, fork })
}

impl TeacherForced<'_> {
    /// What the decoder writes by itself. Only the steps after it leaves `choices` have to be run.
    pub(crate) fn own_choices(self, choices: &[usize], end: End) -> Result<Vec<usize>> {
        let Some(Fork { mut decoder, fresh, agreed }) = self.fork else { return Ok(choices.to_vec()) };
        write(&mut decoder, fresh, choices[..agreed].to_vec(), end, |_, _, logits| top(logits))
    }
}

/// The logarithm of each token's probability.
pub(crate) fn log_softmax(logits: &[f32]) -> impl Iterator<Item = f64> {
    let total = log_sum(logits);
    logits.iter().map(move |&logit| f64::from(logit) - total)
}

/// `ln Σ exp`. Terms too small to matter are skipped, which is most of a vocabulary.
pub(crate) fn log_sum(logits: &[f32]) -> f64 {
    let best = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let counted = logits.iter().map(|logit| logit - best).filter(|gap| *gap >= NEGLIGIBLE as f32 || gap.is_nan());
    f64::from(best) + counted.map(|gap| f64::from(gap.exp())).sum::<f64>().ln()
}

/// A probability whose logarithm is below this adds nothing to a sum, even for every token at once.
const NEGLIGIBLE: f64 = -30.0;

/// The KL divergence of `got` from `wanted`, which are logits. It is infinite if `got` are not numbers.
pub(crate) fn divergence(wanted: &[f32], got: &[f32]) -> f64 {
    let pairs = log_softmax(wanted).zip(log_softmax(got)).filter(|(wanted, _)| *wanted >= NEGLIGIBLE);
    let sum: f64 = pairs.map(|(wanted, got)| f64::from((wanted as f32).exp()) * (wanted - got)).sum();
    if sum.is_finite() && wanted.len() == got.len() { sum.max(0.0) } else { f64::INFINITY }
}
