//! Chooses one split of a data set, and says which.

use std::collections::BTreeSet;
use std::path::Path;

use super::split::{Purpose, Split};
use super::{Speech, listing};
use crate::{Clip, Error};

/// The clips of one split, or of none.
#[derive(Default)]
pub(super) struct Selection {
    pub clips: Vec<Clip>,
    /// The tables, folders or sets of shards that make the split. More than one would pool them.
    pub origins: BTreeSet<String>,
    /// Whether there are clips of other splits.
    pub left_out_others: bool,
    pub warnings: Vec<String>,
}

/// The first split for `purpose` that `select` finds at `path`.
pub(super) fn choose(
    path: &Path,
    purpose: Purpose,
    mut select: impl FnMut(Option<Split>) -> Result<Option<Selection>, Error>,
) -> Result<Speech, Error> {
    let preferences = purpose.preferences();
    let found = preferences.into_iter().find_map(|split| select(split).map(|it| Some((split, it?))).transpose());
    let (split, Selection { mut clips, origins, left_out_others, mut warnings }) =
        found.transpose()?.unwrap_or_default();

    let kind = split.map_or("sets of clips".into(), |split| format!("{split} splits"));
    let origin = match listing(&format!("it has {} {kind}, which are never pooled", origins.len()), origins.iter()) {
        Some(cause) if origins.len() > 1 => {
            return Err(Error::new(path, format!("{cause}. Name the folder or the file of the one that you mean")));
        }
        _ => origins.first().map_or(String::new(), |origin| format!(": {origin}")),
    };
    let reason = preferences[0].filter(|&best| split != Some(best));
    let reason = reason.map_or(String::new(), |best| format!(", since there is no {best} split"));
    let note = match split {
        Some(split) => Some(format!("Took the {split} split{reason}{origin}")),
        None => left_out_others.then(|| format!("Took the clips that are in no split{reason}{origin}")),
    };
    if (purpose, split) == (Purpose::Measuring, Some(Split::Train)) {
        warnings.push("The only split is for training, so the figures flatter a model that was trained on it".into());
    }
    if clips.iter().any(|clip| clip.text().is_some()) {
        let bare = clips.iter().filter(|clip| clip.text().is_none()).map(Clip::name);
        warnings.extend(listing("Left out of word error rates, since they have no text", bare));
    }
    Clip::put_in_order(&mut clips);
    Ok(Speech { clips: clips.into(), warnings, notes: note.into_iter().collect() })
}
