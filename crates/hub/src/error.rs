//! Why a model could not be fetched.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use wgc_frontends::selection::SelectionError;

/// A failed fetch.
#[derive(Debug, thiserror::Error)]
#[error("{repository}: {cause}")]
pub struct Error {
    pub(crate) repository: String,
    pub(crate) cause: Box<Cause>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Cause {
    #[error(
        "no such file or folder, and no such model on the Hub. Check the spelling; \
         for a private model, set HF_TOKEN to a token that may read it"
    )]
    Missing,
    #[error("the Hub has no revision {0} of this model. Give --revision one of its branches, tags or commits")]
    MissingRevision(String),
    #[error("the model is gated. Accept its terms at {page}, and set HF_TOKEN to a token of that account")]
    Gated { page: String },
    #[error("the Hub refused the token from {origin}. Replace it with one that is valid and may read this model")]
    Unauthorized { origin: String },
    #[error(
        "no such file or folder, and the Hub or a proxy refused to show this model (HTTP 403). \
         Check the spelling, or set HF_TOKEN to a token that may read it"
    )]
    Forbidden,
    #[error(
        "{endpoint} cannot be reached ({reason}), and the model is not in the cache. Check the network and try again"
    )]
    Unreachable { endpoint: String, reason: String, retryability: Retryability },
    #[error(
        "the Hub has had too many requests from you (HTTP 429). Try again {}. With a valid HF_TOKEN the limit is higher",
        wait.map_or("later".into(), |wait| format!("in {} s", wait.as_secs()))
    )]
    RateLimited { wait: Option<Duration> },
    #[error("{0}. HF_HUB_DISABLE_IMPLICIT_TOKEN is set, so no token was sent")]
    TokenWithheld(Box<Self>),
    #[error("revision {revision} is not in {}, and {variable} is set. Unset it to download the model", cache.display())]
    Offline { revision: String, cache: PathBuf, variable: &'static str },
    #[error("the download of {file} was cut short ({reason}). Run the command again to go on with it")]
    Cut { file: String, reason: String },
    #[error("{0} arrived damaged: it does not have the size and SHA-256 that the Hub states. Run the command again")]
    Damaged(String),
    #[error(transparent)]
    Selection(#[from] SelectionError),
    #[error(transparent)]
    Index(#[from] wgc_frontends::Error),
    #[error("{0:?} is not a name inside a repository. Write it without `..`, backslashes or a drive")]
    BadName(String),
    #[error("the Hub's answer makes no sense ({0}). Check HF_ENDPOINT and any proxy")]
    Malformed(String),
    #[error("{0}")]
    Environment(String),
    #[error("{}: {error}. Make room there, or set HF_HUB_CACHE to a folder that you can write to", path.display())]
    Cache { path: PathBuf, error: io::Error },
}

/// Whether the same request may succeed later.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Retryability {
    Permanent,
    /// With the wait that the server asked for, if it did.
    Transient(Option<Duration>),
}

impl Cause {
    pub(crate) fn retryability(&self) -> Retryability {
        match self {
            Self::Unreachable { retryability, .. } => *retryability,
            Self::RateLimited { wait } => Retryability::Transient(*wait),
            Self::TokenWithheld(cause) => cause.retryability(),
            Self::Cut { .. } => Retryability::Transient(None),
            _ => Retryability::Permanent,
        }
    }

    /// Why a cached copy is used instead, if this is a failure that one makes up for.
    pub(crate) fn reason_to_use_the_cache(&self) -> Option<&'static str> {
        Some(match self {
            Self::Unreachable { .. } => "the Hub cannot be reached",
            Self::RateLimited { .. } => "the Hub has had too many requests from you",
            Self::Missing | Self::MissingRevision(_) => "the Hub does not show this model or revision",
            Self::Gated { .. } | Self::Unauthorized { .. } | Self::Forbidden => "the Hub refuses access",
            Self::TokenWithheld(cause) => return cause.reason_to_use_the_cache(),
            _ => return None,
        })
    }
}

/// Blames a failed file operation on `path` in the cache.
pub(crate) fn in_cache(path: &Path) -> impl FnOnce(io::Error) -> Cause {
    move |error| Cause::Cache { path: path.into(), error }
}
