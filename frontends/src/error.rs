use std::io;
use std::path::{Path, PathBuf};

/// Why a model could not be opened. Each message names the file, the cause and the next step.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The system would not open or read a file.
    #[error("{}: cannot be read: {source}. Check the path and its permissions", path.display())]
    #[non_exhaustive]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },
    /// A file is cut short, breaks the rules of its format, or stands in for one that was never downloaded.
    #[error("{}: {cause}. Download or save the model again", path.display())]
    #[non_exhaustive]
    Damaged {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// The input may be sound, but wgc does not read it: another format or architecture, or a size past a limit.
    #[error("{}: {reason}", path.display())]
    #[non_exhaustive]
    Unsupported {
        /// The file or folder.
        path: PathBuf,
        /// Why it is refused, and what to give instead.
        reason: String,
    },
    /// The tensors are not those of one whole Whisper model.
    #[error("{}: {source}", path.display())]
    #[non_exhaustive]
    Model {
        /// The file that holds or lists the tensors.
        path: PathBuf,
        /// What is missing or does not fit.
        source: wgc_whisper::Error,
    },
    /// The input is an adapter, and the caller could not supply its base model.
    #[error("{}: this adapter needs its base model: {source}", path.display())]
    #[non_exhaustive]
    Base {
        /// The adapter.
        path: PathBuf,
        /// The caller's error.
        source: Box<dyn std::error::Error + Send + Sync>,
    },
}

/// The cause of a failed read, when a file has been written to since it was opened.
#[derive(Debug, thiserror::Error)]
#[error("the file changed while wgc was reading it. Wait until it has been written, and run wgc again")]
pub(crate) struct Changed;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Makes an [`Io`](Self::Io) of what the system says about `path`.
    pub fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| match source.downcast::<Changed>() {
            Ok(changed) => Self::unsupported(path, changed),
            Err(source) => Self::Io { path: path.into(), source },
        }
    }

    pub(crate) fn side_file(error: wgc_codecs::huggingface::Error) -> Self {
        Self::Damaged { path: error.path, cause: error.cause }
    }

    /// A [`Damaged`](Self::Damaged) with these fields.
    pub fn damaged(path: &Path, cause: impl ToString) -> Self {
        Self::Damaged { path: path.into(), cause: cause.to_string() }
    }

    /// An [`Unsupported`](Self::Unsupported) with these fields.
    pub fn unsupported(path: &Path, reason: impl ToString) -> Self {
        Self::Unsupported { path: path.into(), reason: reason.to_string() }
    }
}
