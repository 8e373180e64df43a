//! BPE by rank: in OpenAI's tables, a token's id is also the urgency of the merge that makes it.

use super::{Merge, Vocabulary};

/// BPE is quadratic in a token's length. The longest in OpenAI's tables has 128 bytes.
const MAX_MERGED_BYTES: usize = 256;

/// A token's merge is the two pieces that are left when only earlier tokens may be formed.
pub(super) fn derive(vocabulary: &Vocabulary) -> Vec<Merge> {
    let tokens = vocabulary.tokens.iter().enumerate();
    let merged = tokens.filter(|(_, token)| !token.is_added() && token.bytes.len() <= MAX_MERGED_BYTES);
    let merges = merged.filter_map(|(id, token)| match pieces(vocabulary, &token.bytes, id)[..] {
        [left, right] => Some((left.to_vec(), right.to_vec())),
        _ => None,
    });
    merges.filter(|merge| is_usable(vocabulary, merge)).collect()
}

/// Whether both halves and the whole are tokens. Pruning a vocabulary leaves merges of which that is not so.
pub(super) fn is_usable(vocabulary: &Vocabulary, (left, right): &Merge) -> bool {
    [left, right, &[&left[..], right].concat()].into_iter().all(|bytes| vocabulary.id(bytes).is_some())
}

/// Splits `bytes` as BPE does, forming only tokens whose id is below `limit`.
pub(super) fn pieces<'a>(vocabulary: &Vocabulary, bytes: &'a [u8], limit: usize) -> Vec<&'a [u8]> {
    let mut cuts: Vec<usize> = (0..=bytes.len()).collect();
    loop {
        let joined = cuts.windows(3).zip(1..).filter_map(|(at, cut)| Some((vocabulary.id(&bytes[at[0]..at[2]])?, cut)));
        match joined.min() {
            Some((id, cut)) if id < limit => cuts.remove(cut),
            _ => return cuts.windows(2).map(|at| &bytes[at[0]..at[1]]).collect(),
        };
    }
}
