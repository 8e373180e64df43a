//! Fills a commit's snapshot with the files that the readers want.

use wgc_frontends::selection;

use crate::cache::Cache;
use crate::client::{Client, Listing};
use crate::error::Cause;
use crate::{Observer, download, names};

pub(crate) const CARD: &str = "README.md";

/// Whether the snapshot has every file of `listed` that the model in `subfolder` needs, and every shard.
pub(crate) fn is_whole(cache: &Cache, commit: &str, listed: &[String], subfolder: &str) -> bool {
    let saved = |file: &str| cache.snapshot(commit).join(file);
    let is_present = |file: &String| saved(file).is_file();
    let has_shards = |file: &String| selection::shards(file, &saved(file)).is_ok_and(|all| all.iter().all(is_present));
    selection::files(listed, subfolder).is_ok_and(|all| all.iter().all(|file| is_present(file) && has_shards(file)))
}

/// Files enter the snapshot only when all of them are whole, so that a cut download never passes for a smaller model.
pub(crate) fn update(
    client: &Client,
    cache: &Cache,
    listing: &Listing,
    subfolder: &str,
    wants_card: bool,
    observer: &mut dyn Observer,
) -> Result<(), Cause> {
    let snapshot = cache.snapshot(&listing.commit);
    let (mut wanted, mut fresh) = (selection::files(&listing.files, subfolder)?, Vec::new());
    wanted.extend(listing.files.iter().filter(|file| wants_card && *file == CARD).cloned());
    while let Some(file) = wanted.pop() {
        names::check_relative(&file)?;
        let mut path = snapshot.join(&file);
        if !path.is_file() {
            path = download::blob(client, cache, &listing.commit, &file, observer)?;
            fresh.push((file.clone(), path.clone()));
        }
        // The reader reports a shard that the repository lacks.
        wanted.extend(selection::shards(&file, &path)?.into_iter().filter(|shard| listing.files.contains(shard)));
    }
    fresh.iter().try_for_each(|(file, blob)| cache.link(&listing.commit, file, blob))?;
    cache.keep_listing(&listing.commit, &listing.files);
    Ok(())
}
