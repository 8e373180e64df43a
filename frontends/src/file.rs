use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use positioned_io::ReadAt;

use crate::error::{Error, Result};

/// An open file that many threads read at once, each at its own position.
pub(crate) struct InputFile {
    pub(crate) path: PathBuf,
    pub(crate) len: u64,
    file: File,
}

impl InputFile {
    pub(crate) fn open(path: &Path) -> Result<Arc<Self>> {
        let metadata = path.metadata().map_err(Error::io(path))?;
        // Opening a pipe would wait for a writer.
        if !metadata.is_file() {
            return Err(Error::unsupported(path, "is not a regular file. Save the model to a file and give that"));
        }
        let file = File::open(path).map_err(Error::io(path))?;
        Ok(Arc::new(Self { path: path.into(), len: metadata.len(), file }))
    }

    /// Fails unless the file has `count` bytes at `offset`. They hold `what`.
    pub(crate) fn require(&self, offset: u64, count: u64, what: &str) -> Result<()> {
        match offset.saturating_add(count) {
            end if end <= self.len => Ok(()),
            end => Err(self.damaged(format!("is truncated: it has {} bytes, and {what} ends at byte {end}", self.len))),
        }
    }

    pub(crate) fn bytes(&self, offset: u64, count: usize, what: &str) -> Result<Vec<u8>> {
        self.require(offset, count as u64, what)?;
        let mut bytes = vec![0; count];
        self.read_exact_at(offset, &mut bytes).map_err(Error::io(&self.path))?;
        Ok(bytes)
    }

    pub(crate) fn damaged(&self, cause: impl ToString) -> Error {
        Error::damaged(&self.path, cause)
    }
}

impl ReadAt for InputFile {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(offset, buffer)
    }
}
