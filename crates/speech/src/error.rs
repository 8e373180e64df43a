//! What is wrong with a recording, a table or a folder.

use std::fmt::{self, Display};
use std::io;
use std::path::{Path, PathBuf};

/// A message for the user: the file, the line if it has lines, the cause and the remedy.
#[derive(Debug, Clone)]
pub struct Error {
    path: PathBuf,
    line: Option<usize>,
    message: String,
}

impl Error {
    pub(crate) fn new(path: &Path, message: impl Display) -> Self {
        Self { path: path.to_owned(), line: None, message: message.to_string() }
    }

    pub(crate) fn at(path: &Path, line: usize, message: impl Display) -> Self {
        Self { line: Some(line), ..Self::new(path, message) }
    }

    pub(crate) fn lfs_pointer(path: &Path) -> Self {
        Self::new(path, "this is a Git LFS pointer, which `git lfs pull` replaces with the content")
    }

    pub(crate) fn unreadable(path: &Path, error: io::Error) -> Self {
        Self::new(path, format!("cannot be read: {error}. Check the path and its permissions"))
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}, line {line}: {}", self.path.display(), self.message),
            None => write!(f, "{}: {}", self.path.display(), self.message),
        }
    }
}

impl std::error::Error for Error {}
