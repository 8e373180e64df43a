use std::io;
use std::path::{Path, PathBuf};

/// Why wgc could not do what it was asked. The message names the cause and, where there is one, the remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The model could not be opened.
    #[error(transparent)]
    Input(#[from] wgc_frontends::Error),
    /// The model lacks something that the target needs, such as a vocabulary.
    #[error(transparent)]
    Model(#[from] wgc_whisper::Error),
    /// A weight is unusable, or a module could not be built or emitted.
    #[error(transparent)]
    Ir(#[from] wgc_ir::Error),
    /// A pass failed, or changed a module's signature.
    #[error("pass {pass} failed on the {module}: {source}")]
    #[non_exhaustive]
    Pass {
        /// The pass's name.
        pass: String,
        /// The module's name.
        module: String,
        /// What went wrong.
        source: wgc_ir::Error,
    },
    /// The settings make no sense, whatever the model.
    #[error("{0}")]
    Settings(String),
    /// The target cannot express this model, or these settings, or writing would destroy something.
    #[error("{0}")]
    Refused(String),
    /// The output could not be written. Whatever was there before is untouched.
    #[error("{}: cannot be written: {source}. Check the free space and the permissions, or choose another folder", path.display())]
    #[non_exhaustive]
    Write {
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },
}

impl Error {
    pub(crate) fn write(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Write { path: path.into(), source }
    }
}

/// A result whose error is wgc's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;
