use std::io;
use std::path::{Path, PathBuf};

use wgc_whisper::Checkpoint;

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
    /// A recording or its text could not be read.
    #[error(transparent)]
    Speech(Box<dyn std::error::Error + Send + Sync>),
    /// The settings make no sense, whatever the model.
    #[error("{0}")]
    Settings(String),
    /// The target cannot express this model, or these settings, or writing would destroy something.
    #[error("{0}")]
    Refused(String),
    /// One consumer cannot run this model. Another may.
    #[error("{consumer} cannot run this model: {why}")]
    #[non_exhaustive]
    Unsuited {
        /// What messages call the consumer.
        consumer: String,
        /// The cause, and any remedy but another target.
        why: String,
        /// The model, so that other targets can be tried.
        model: Box<Checkpoint>,
    },
    /// The work was stopped from outside. Nothing was written.
    #[error("interrupted; nothing was written")]
    Interrupted,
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

/// Who can mend an [`Error`], and how.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The input is missing, unreadable or damaged.
    BadInput,
    /// The input may be sound, but wgc or the target does not take it.
    Refusal,
    /// The settings are wrong.
    Settings,
    /// The output could not be written.
    Write,
    /// The work was stopped from outside.
    Interrupted,
    /// A pass, an emitter or a target is faulty.
    Bug,
}

impl Error {
    /// What sort of error it is.
    pub fn kind(&self) -> ErrorKind {
        use wgc_frontends::Error as Input;
        match self {
            Self::Refused(_)
            | Self::Unsuited { .. }
            | Self::Input(
                Input::Unsupported { .. } | Input::Model { source: wgc_whisper::Error::Unsupported(_), .. },
            )
            | Self::Model(wgc_whisper::Error::Unsupported(_)) => ErrorKind::Refusal,
            Self::Input(_) | Self::Model(_) | Self::Speech(_) => ErrorKind::BadInput,
            Self::Ir(source) | Self::Pass { source, .. } => match source {
                wgc_ir::Error::Unsupported(_)
                | wgc_ir::Error::Weight { fault: wgc_ir::WeightFault::TooLargeForF16(_), .. } => ErrorKind::Refusal,
                wgc_ir::Error::Weight { .. } => ErrorKind::BadInput,
                _ => ErrorKind::Bug,
            },
            Self::Settings(_) => ErrorKind::Settings,
            Self::Write { .. } => ErrorKind::Write,
            Self::Interrupted => ErrorKind::Interrupted,
        }
    }

    /// The refusal of a model that `consumer` would fail on or misread. The command line adds which targets take it.
    pub fn unsuited(consumer: &str, model: &Checkpoint, why: impl Into<String>) -> Self {
        Self::Unsuited { consumer: consumer.into(), why: why.into(), model: model.clone().into() }
    }

    /// Makes a [`Write`](Self::Write) of what the system says about `path`.
    pub fn write(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Write { path: path.into(), source }
    }
}

/// A result whose error is wgc's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;
