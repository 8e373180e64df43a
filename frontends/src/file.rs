use std::fs::{File, Metadata};
use std::io::{self, BufReader, Read, Take};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::SystemTime;

use positioned_io::{ReadAt, Size, SizeCursor};

use crate::error::{Changed, Error, Result};
use crate::limits;

/// macOS lets a process have 256 files open. Those past this many are opened for each read.
const MAX_KEPT_OPEN: usize = 64;
static KEPT_OPEN: AtomicUsize = AtomicUsize::new(0);

/// A file that many threads read at once, each at its own position.
pub(crate) struct InputFile {
    pub(crate) path: PathBuf,
    pub(crate) len: u64,
    modified: Option<SystemTime>,
    handle: Handle,
}

enum Handle {
    Open(File),
    /// An absolute path, since the working folder may change.
    Closed(PathBuf),
}

impl Drop for Handle {
    fn drop(&mut self) {
        if matches!(self, Self::Open(_)) {
            KEPT_OPEN.fetch_sub(1, Ordering::Relaxed);
        }
    }
}

impl InputFile {
    pub(crate) fn open(path: &Path) -> Result<Arc<Self>> {
        // Opening a pipe would wait for a writer.
        if !path.metadata().map_err(Error::io(path))?.is_file() {
            return Err(Error::unsupported(path, "is not a regular file. Save the model to a file and give that"));
        }
        let file = File::open(path).map_err(Error::io(path))?;
        let (len, modified) = version(&file.metadata().map_err(Error::io(path))?);
        let one_more = |count| (count < MAX_KEPT_OPEN).then_some(count + 1);
        let handle = match KEPT_OPEN.try_update(Ordering::Relaxed, Ordering::Relaxed, one_more) {
            Ok(_) => Handle::Open(file),
            Err(_) => Handle::Closed(std::path::absolute(path).map_err(Error::io(path))?),
        };
        Ok(Arc::new(Self { path: path.into(), len, modified, handle }))
    }

    /// Runs `read`, and fails if the file is no longer what was opened: the result would blend two models.
    pub(crate) fn read<T>(&self, read: impl FnOnce(&File) -> io::Result<T>) -> io::Result<T> {
        let file = match &self.handle {
            Handle::Open(file) => file,
            Handle::Closed(path) => &File::open(path)?,
        };
        let result = read(file);
        if version(&file.metadata()?) != (self.len, self.modified) {
            return Err(io::Error::other(Changed));
        }
        result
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

    /// A reader for a header whose length shows only as it is parsed.
    pub(crate) fn header_at(&self, offset: u64) -> HeaderReader<'_> {
        let input = BufReader::new(SizeCursor::new_pos(self, offset)).take(limits::HEADER_BYTES.most as u64);
        HeaderReader { file: self, start: offset, input }
    }

    pub(crate) fn unsupported(&self, reason: impl ToString) -> Error {
        Error::unsupported(&self.path, reason)
    }

    pub(crate) fn damaged(&self, cause: impl ToString) -> Error {
        Error::damaged(&self.path, cause)
    }
}

impl ReadAt for InputFile {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        self.read(|file| file.read_at(offset, buffer))
    }
}

impl Size for InputFile {
    fn size(&self) -> io::Result<Option<u64>> {
        Ok(Some(self.len))
    }
}

/// What a write changes, and a rename or a new link does not.
fn version(metadata: &Metadata) -> (u64, Option<SystemTime>) {
    (metadata.len(), metadata.modified().ok())
}

/// Reads in order, up to the limit on a header's size.
pub(crate) struct HeaderReader<'a> {
    pub(crate) file: &'a InputFile,
    pub(crate) input: HeaderInput<'a>,
    start: u64,
}

type HeaderInput<'a> = Take<BufReader<SizeCursor<&'a InputFile>>>;

impl<'a> HeaderReader<'a> {
    pub(crate) fn position(&self) -> u64 {
        self.start + limits::HEADER_BYTES.most as u64 - self.input.limit()
    }

    /// Tells apart the ways in which reading can stop.
    pub(crate) fn explain(&self, error: io::Error) -> Error {
        match error.kind() {
            io::ErrorKind::UnexpectedEof if self.input.limit() == 0 => limits::HEADER_BYTES.exceeded(&self.file.path),
            io::ErrorKind::UnexpectedEof => self.file.damaged("is truncated: it ends inside a header"),
            _ => Error::io(&self.file.path)(error),
        }
    }

    /// Reads with one of a codec's functions.
    pub(crate) fn decode<T>(&mut self, read: fn(&mut HeaderInput<'a>) -> io::Result<T>) -> Result<T> {
        read(&mut self.input).map_err(|error| self.explain(error))
    }

    pub(crate) fn array<const LEN: usize>(&mut self) -> Result<[u8; LEN]> {
        let mut bytes = [0; LEN];
        self.input.read_exact(&mut bytes).map_err(|error| self.explain(error))?;
        Ok(bytes)
    }

    /// Passes over data that is no part of the header, and so does not count towards its limit.
    pub(crate) fn skip(&mut self, count: u64) -> Result<()> {
        self.file.require(self.position(), count, "a tensor")?;
        self.start += count;
        self.input.get_mut().seek_relative(count.cast_signed()).map_err(Error::io(&self.file.path))
    }

    pub(crate) fn bytes(&mut self, count: u64) -> Result<Vec<u8>> {
        self.file.require(self.position(), count, "a header")?;
        let mut bytes = vec![0; limits::HEADER_BYTES.check(&self.file.path, count)?];
        self.input.read_exact(&mut bytes).map_err(|error| self.explain(error))?;
        Ok(bytes)
    }
}
