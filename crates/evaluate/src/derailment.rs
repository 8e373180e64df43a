//! The ways in which decoding a window fails as a whole. KL along the reference's text sees none of them.

use std::collections::HashSet;
use std::fmt;

use serde::Serialize;

/// How a window's transcript has failed, where the reference's has not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Derailment {
    /// It is far longer, and repeats itself.
    Loops,
    /// It reaches the limit on tokens.
    NeverEnds,
    /// It lacks more than a third of the tokens.
    StopsEarly,
    /// It has no text.
    Empty,
}

impl Derailment {
    /// `own` and `reference` are each model's choices. A text that ends has `end` as its last.
    pub(crate) fn of(own: &[usize], reference: &[usize], end: usize) -> Option<Self> {
        let [ours, theirs] = [own, reference].map(|choices| choices.iter().filter(|&&token| token < end).count());
        match () {
            () if is_derailed(reference, end) => None,
            () if 2 * ours > 3 * theirs + 10 && is_repetitive(own) => Some(Self::Loops),
            () if own.last() != Some(&end) => Some(Self::NeverEnds),
            () if ours == 0 && theirs >= 3 => Some(Self::Empty),
            () if 3 * ours + 6 < 2 * theirs => Some(Self::StopsEarly),
            () => None,
        }
    }
}

/// Whether a text has failed by itself, so that no other can be judged by it.
pub(crate) fn is_derailed(choices: &[usize], end: usize) -> bool {
    choices.last() != Some(&end) || choices.len() > 30 && is_repetitive(choices)
}

/// Whether two in five of its runs of three tokens have come before. In speech, hardly any have.
fn is_repetitive(choices: &[usize]) -> bool {
    let distinct: HashSet<_> = choices.array_windows::<3>().collect();
    5 * distinct.len() < 3 * choices.len().saturating_sub(2)
}

impl fmt::Display for Derailment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Loops => "loops",
            Self::NeverEnds => "never ends",
            Self::StopsEarly => "stops early",
            Self::Empty => "is empty",
        })
    }
}

#[test]
fn each_kind_is_told_from_a_text_that_only_differs() {
    const END: usize = 1000;
    let ended = |tokens: &mut dyn Iterator<Item = usize>| Vec::from_iter(tokens.chain([END]));
    let (reference, looping) = (ended(&mut (0..20)), ended(&mut (0..8).cycle().take(60)));
    let own = [
        ended(&mut (50..66)),
        ended(&mut (50..95)),
        looping.clone(),
        (0..224).collect(),
        ended(&mut (0..9)),
        vec![END],
    ];
    use Derailment::*;
    let kinds = own.map(|own| Derailment::of(&own, &reference, END));
    assert_eq!(kinds, [None, None, Some(Loops), Some(NeverEnds), Some(StopsEarly), Some(Empty)]);
    assert_eq!(Derailment::of(&reference, &looping, END), None);
}
