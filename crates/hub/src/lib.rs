//! Downloads a model from the Hugging Face Hub into the cache that the Python tools use.

mod cache;
mod client;
mod download;
mod environment;
mod error;
mod names;
mod proxy;
mod retry;
mod snapshot;

use std::path::PathBuf;

use cache::Cache;
use client::Client;
use environment::Environment;
use error::Cause;
pub use error::Error;
pub use names::is_model_name;

/// A model to fetch.
pub struct Request<'a> {
    /// A Hub id or a stock name.
    pub model: &'a str,
    /// A branch, tag or commit. The default is `main`.
    pub revision: Option<&'a str>,
    /// The folder of the repository that holds the model.
    pub subfolder: Option<&'a str>,
    /// Whether to fetch its model card too.
    pub wants_card: bool,
}

/// Follows a fetch.
pub trait Observer {
    /// The download of a file of `size` bytes begins. Any earlier one is over.
    fn start(&mut self, file: &str, size: u64);
    /// That file now has this many bytes.
    fn advance(&mut self, received: u64);
    /// Something went wrong, and the fetch goes on.
    fn warn(&mut self, message: &str);
}

/// A model in the cache.
pub struct Snapshot {
    /// The folder to read it from.
    pub folder: PathBuf,
    /// Where its model card lies, if it has been fetched.
    pub card: PathBuf,
    /// Its Hub id.
    pub repository: String,
    /// The commit that the revision stood for.
    pub commit: String,
}

/// Brings the files that a compile needs into the cache, unless they are there.
pub fn fetch(request: &Request, observer: &mut dyn Observer) -> Result<Snapshot, Error> {
    let repository = names::repository(request.model);
    match locate(&repository, request, observer) {
        Ok((root, commit)) => {
            let subfolder = names::subfolder(request.subfolder.unwrap_or_default());
            let (folder, card) = (root.join(subfolder.split('/').collect::<PathBuf>()), root.join(snapshot::CARD));
            Ok(Snapshot { folder, card, repository, commit })
        }
        Err(cause) => Err(Error { repository, cause: cause.into() }),
    }
}

fn locate(repository: &str, request: &Request, observer: &mut dyn Observer) -> Result<(PathBuf, String), Cause> {
    let revision = request.revision.unwrap_or("main");
    let subfolder = names::subfolder(request.subfolder.unwrap_or_default());
    for name in [repository, revision, &subfolder].into_iter().filter(|name| !name.is_empty()) {
        names::check_relative(name)?;
    }
    let environment = Environment::read()?;
    let cache = Cache::new(&environment.cache, repository);
    let cached =
        cache.commit(revision).filter(|commit| snapshot::is_whole(&cache, commit, &cache.files(commit), &subfolder));
    // A commit never changes. But another program may have fetched only a part of it, which the listing shows.
    let is_settled = |commit: &str| {
        commit == revision
            && cache.listing(commit).is_some_and(|listed| snapshot::is_whole(&cache, commit, &listed, &subfolder))
    };

    let commit = match (cached, environment.offline) {
        (Some(commit), offline) if offline.is_some() || is_settled(&commit) => commit,
        (_, Some(variable)) => {
            return Err(Cause::Offline { revision: revision.into(), cache: environment.cache, variable });
        }
        (cached, None) => {
            let client = Client::new(&environment, repository);
            // With a copy at hand, a Hub that is down is not waited for.
            let listing = if cached.is_some() {
                client.list(revision)
            } else {
                retry::retry(observer, |_| client.list(revision))
            };
            let updated = listing.and_then(|listing| {
                snapshot::update(&client, &cache, &listing, &subfolder, request.wants_card, observer)?;
                client.token_warning().iter().for_each(|warning| observer.warn(warning));
                cache.set_commit(revision, &listing.commit).map(|()| listing.commit)
            });
            updated.or_else(|cause| {
                let (reason, commit) = cause.reason_to_use_the_cache().zip(cached).ok_or(cause)?;
                observer.warn(&format!("{reason}, so the cached {repository} is used"));
                Ok::<_, Cause>(commit)
            })?
        }
    };
    Ok((cache.snapshot(&commit), commit))
}
