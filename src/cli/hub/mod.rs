//! Downloads a model from the Hugging Face Hub into the cache that the Python tools use.

mod cache;
mod client;
mod download;
mod environment;
mod error;
mod names;
mod select;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use wgc_codecs::huggingface::read_json;

use super::Console;
use cache::Cache;
use client::{Client, Listing};
use environment::Environment;
use error::Cause;
pub(crate) use error::HubError;
pub(crate) use names::is_model_name;

/// A model to fetch.
pub(crate) struct Request<'a> {
    /// A Hub id or a stock name.
    pub(crate) model: &'a str,
    /// A branch, tag or commit. The default is `main`.
    pub(crate) revision: Option<&'a str>,
    /// The folder of the repository that holds the model.
    pub(crate) subfolder: Option<&'a str>,
    /// Whether to print nothing.
    pub(crate) quiet: bool,
}

/// A model in the cache.
pub(crate) struct Snapshot {
    /// The folder to read it from.
    pub(crate) folder: PathBuf,
    /// Its Hub id.
    pub(crate) repository: String,
    /// The commit that the revision stood for.
    pub(crate) commit: String,
}

/// Brings the files that a compile needs into the cache, unless they are there.
pub(crate) fn fetch(request: &Request) -> Result<Snapshot, HubError> {
    let repository = names::repository(request.model);
    match locate(&repository, request) {
        Ok((folder, commit)) => Ok(Snapshot { folder, repository, commit }),
        Err(cause) => Err(HubError { repository, cause }),
    }
}

fn locate(repository: &str, request: &Request) -> Result<(PathBuf, String), Cause> {
    let revision = request.revision.unwrap_or("main");
    let subfolder = names::subfolder(request.subfolder.unwrap_or_default());
    for name in [repository, revision, &subfolder].into_iter().filter(|name| !name.is_empty()) {
        names::check_relative(name)?;
    }
    let environment = Environment::read()?;
    let cache = Cache::new(&environment.cache, repository);
    let cached = || cache.commit(revision).filter(|commit| select::files(&cache.files(commit), &subfolder).is_ok());

    let commit = if environment.offline {
        cached().ok_or_else(|| Cause::Offline { revision: revision.into(), cache: environment.cache.clone() })?
    } else {
        let client = Client::new(&environment, repository);
        let updated = client.list(revision).and_then(|listing| {
            update(&client, &cache, &listing, &subfolder, request.quiet)?;
            cache.set_commit(revision, &listing.commit)?;
            Ok(listing.commit)
        });
        match updated {
            Err(cause @ Cause::Unreachable { .. }) => {
                let commit = cached().ok_or(cause)?;
                Console::new(request.quiet)
                    .warn(&format!("the Hub cannot be reached, so the cached {repository} is used"));
                commit
            }
            other => other?,
        }
    };
    Ok((cache.snapshot(&commit).join(subfolder.split('/').collect::<PathBuf>()), commit))
}

/// Files enter the snapshot only when all of them are whole, so that a cut download never passes for a smaller model.
fn update(client: &Client, cache: &Cache, listing: &Listing, subfolder: &str, quiet: bool) -> Result<(), Cause> {
    let snapshot = cache.snapshot(&listing.commit);
    let (mut wanted, mut fresh) = (select::files(&listing.files, subfolder)?, Vec::new());
    while let Some(file) = wanted.pop() {
        names::check_relative(&file)?;
        let mut path = snapshot.join(&file);
        if !path.is_file() {
            path = download::blob(client, cache, &listing.commit, &file, quiet)?;
            fresh.push((file.clone(), path.clone()));
        }
        if select::is_index(&file) {
            // The reader reports a shard that the repository lacks.
            let shards = shards(&file, &path)?.into_iter();
            wanted.extend(shards.filter(|shard| listing.files.contains(shard) && !select::is_index(shard)));
        }
    }
    fresh.iter().try_for_each(|(file, blob)| cache.link(&listing.commit, file, blob))
}

/// The files that `index`, whose content is at `path`, spreads the weights over.
fn shards(index: &str, path: &Path) -> Result<BTreeSet<String>, Cause> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }
    let Index { weight_map } =
        read_json(path).map_err(|error| Cause::Malformed(format!("{index}: {}", error.cause)))?;
    let folder = index.trim_end_matches(|letter| letter != '/');
    Ok(weight_map.into_values().map(|shard| format!("{folder}{shard}")).collect())
}
