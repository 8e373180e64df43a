//! Which positions share a group. A run computes the first few groups exactly, and one position for each later one.

use std::ops::Range;

/// Positions in a group. `docs/speed.md` has the reasons for this and the margin.
const GROUP: usize = 16;
/// Positions of padding that stay exact after the speech. The model marks the end of the speech there.
const MARGIN: usize = 25;
/// The fewest positions that stay exact at the window's end, where the stem sees the edge and last frames can differ.
const MIN_TAIL: usize = 4;

/// A window, as whole groups and then a tail.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    pub positions: usize,
    pub groups: usize,
    /// Positions in a group.
    pub group: usize,
}

impl Grid {
    /// `None` if this much speech leaves no group to pool.
    pub(super) fn new(positions: usize, speech: usize) -> Option<Self> {
        let grid = Self { positions, groups: positions.saturating_sub(MIN_TAIL) / GROUP, group: GROUP };
        (grid.groups_for(speech) < grid.groups).then_some(grid)
    }

    /// The same groups, once each two positions are one.
    pub(super) fn halved(self) -> Self {
        Self { positions: self.positions / 2, group: self.group / 2, ..self }
    }

    /// The first position of the tail.
    pub(super) fn tail(self) -> usize {
        self.groups * self.group
    }

    /// How many groups must be exact if this many positions, at the full rate, hold speech.
    pub(super) fn groups_for(self, speech: usize) -> usize {
        (speech + MARGIN).div_ceil(GROUP).min(self.groups)
    }

    /// How many groups must be exact for a position to be.
    pub(super) fn is_exact_from(self, position: usize) -> usize {
        if position < self.tail() { position / self.group + 1 } else { 0 }
    }

    /// A position's place in the shortest sequence, which has no exact group.
    pub(super) fn shortest_place(self, position: usize) -> usize {
        position.min(self.tail()) / self.group + position.saturating_sub(self.tail())
    }

    /// The positions that each row stands for, if this many groups are exact.
    pub(super) fn spans(self, exact: usize) -> impl Iterator<Item = Range<usize>> {
        let alone = |position| position..position + 1;
        let pooled = (exact..self.groups).map(move |index| index * self.group..(index + 1) * self.group);
        (0..exact * self.group).map(alone).chain(pooled).chain((self.tail()..self.positions).map(alone))
    }
}
