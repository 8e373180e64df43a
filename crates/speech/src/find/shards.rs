//! The clips of one split of a Parquet data set.

use std::collections::BTreeSet;

use super::files::File;
use super::listing;
use super::selection::Selection;
use super::split::{Split, last_part};
use crate::columns::{self, Texts};
use crate::shard::{ListedBytes, Shard};
use crate::{Clip, Error};

/// A clip's own size, with room for a list that doubles.
const BYTES_A_CLIP: usize = 2 * size_of::<Clip>();

/// The rows that are in `split`, by their file's name or their `split` column. Nothing if there are none.
pub(super) fn select(files: &[&File], split: Option<Split>, texts: Texts) -> Result<Option<Selection>, Error> {
    let is_named = files.iter().any(|file| file.split == split);
    let (mut selection, mut bytes, mut untexted) = (Selection::default(), ListedBytes::default(), BTreeSet::new());
    for file in files.iter().filter(|file| file.split == split || file.split.is_none() && !is_named) {
        let shard = Shard::open(&file.path, texts)?;
        if !shard.has_audio() || file.split != split && !shard.has_splits() {
            continue;
        }
        // The set will be refused, so only the names of its other parts matter.
        if selection.origins.len() > 1 && file.split == split {
            selection.origins.insert(set_name(file));
            continue;
        }
        let before = selection.clips.len();
        shard.for_each(|record| {
            let is_wanted = file.split.or(Split::named(&record.split)) == split;
            selection.left_out_others |= !is_wanted;
            let Some(audio) = record.audio.clone().filter(|_| is_wanted) else { return Ok(()) };
            bytes.add(&file.path, &record, BYTES_A_CLIP)?;
            selection.clips.push(Clip::embedded(record.name, audio, Some(record.text).filter(|text| !text.is_empty())));
            Ok(())
        })?;
        if selection.clips.len() > before {
            selection.origins.insert(set_name(file));
            if texts != Texts::Ignored && !shard.has_texts() {
                untexted.insert(shard.column_names());
            }
        }
    }
    let heading = format!("No texts were taken, since no column is one of {}. The columns are", columns::text_names());
    selection.warnings.extend(listing(&heading, untexted.iter()));
    selection.left_out_others |= files.iter().any(|file| file.split != split);
    Ok(Some(selection).filter(|selection| !selection.clips.is_empty()))
}

/// Whether the set is Parquet files in splits, so that a recording beside them is no part of it.
pub(super) fn has_split_with_audio(files: &[&File]) -> Result<bool, Error> {
    let first = files.iter().find(|file| file.split.is_some());
    first.map_or(Ok(false), |file| Ok(Shard::open(&file.path, Texts::Ignored)?.has_audio()))
}

/// How many shards its set has, by a name such as `test-00000-of-00002.parquet`.
pub(super) fn count(name: &str) -> Option<usize> {
    let (_, rest) = last_part(name).rsplit_once("-of-")?;
    rest.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
}

/// What the shards of one split of one config have in common: `en/test*.parquet`, or `en/test/*.parquet`.
fn set_name(file: &File) -> String {
    let (folder, name) = file.name.split_at(file.name.len() - last_part(&file.name).len());
    let stem = match name.rsplit_once("-of-").filter(|_| count(name).is_some()) {
        Some((stem, _)) => stem,
        None if Split::named(name).is_some() => name.rsplit_once('.').map_or(name, |(stem, _)| stem),
        None => "",
    };
    format!(
        "{folder}{}*.parquet",
        stem.trim_end_matches(|letter: char| letter.is_ascii_digit()).trim_end_matches(['-', '_'])
    )
}
