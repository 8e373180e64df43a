//! Which positions share a group. A run computes the first few groups exactly, and one position for each later one.

use std::ops::Range;

/// Positions in a group. `docs/speed.md` has the measurements behind this and the margin.
pub(super) const GROUP: usize = 16;
/// Positions of padding that stay exact after the speech. The model marks the end of the speech there.
const MARGIN: usize = 25;
/// The fewest positions that stay exact at the window's end, where the stem sees the edge and last frames can differ.
const MIN_TAIL: usize = 4;

/// A window, as whole groups and then a tail.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    pub positions: usize,
}

impl Grid {
    pub(super) fn groups(self) -> usize {
        self.positions.saturating_sub(MIN_TAIL) / GROUP
    }

    /// The first position of the tail.
    pub(super) fn tail(self) -> usize {
        self.groups() * GROUP
    }

    /// How many groups must be exact if this many positions hold speech.
    pub(super) fn groups_for(self, speech: usize) -> usize {
        (speech + MARGIN).div_ceil(GROUP).min(self.groups())
    }

    /// How many groups must be exact for a position to be.
    pub(super) fn is_exact_from(self, position: usize) -> usize {
        if position < self.tail() { position / GROUP + 1 } else { 0 }
    }

    /// A position's place in the shortest sequence, which has no exact group.
    pub(super) fn shortest_place(self, position: usize) -> usize {
        position.min(self.tail()) / GROUP + position.saturating_sub(self.tail())
    }

    /// The positions that each row stands for, if this many groups are exact.
    pub(super) fn spans(self, exact: usize) -> impl Iterator<Item = Range<usize>> {
        let alone = |position| position..position + 1;
        let pooled = (exact..self.groups()).map(|group| group * GROUP..(group + 1) * GROUP);
        (0..exact * GROUP).map(alone).chain(pooled).chain((self.tail()..self.positions).map(alone))
    }
}
