use std::collections::BTreeMap;
use std::ops::Range;

use wgc_ir::{Constant, Leaf, LeafError};

/// A table with the rows of some tokens replaced by trained ones.
pub(super) struct TokenRows {
    table: Constant,
    trained: Constant,
    /// For each of those tokens, its row of `trained`.
    rows: BTreeMap<usize, usize>,
}

impl TokenRows {
    /// `None` unless `trained` has a row for each of `tokens`, and `table` has too.
    pub(super) fn new(table: &Constant, trained: &Constant, tokens: &[usize]) -> Option<Self> {
        let fits =
            trained.shape() == [tokens.len(), table.row_len()] && tokens.iter().all(|&id| id < table.row_count());
        fits.then(|| Self {
            table: table.clone(),
            trained: trained.clone(),
            rows: tokens.iter().copied().zip(0..).collect(),
        })
    }
}

impl Leaf for TokenRows {
    fn read_rows(&self, rows: Range<usize>, out: &mut [f32]) -> Result<(), LeafError> {
        let width = self.table.row_len();
        self.table.read_rows(rows.clone(), out)?;
        for (token, &row) in self.rows.range(rows.clone()) {
            self.trained.read_rows(row..row + 1, &mut out[(token - rows.start) * width..][..width])?;
        }
        Ok(())
    }
}
