use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use positioned_io::{RandomAccessFile, ReadAt, WriteAt};
use wgc_driver::{Error, Result};

/// Floats in a file with no name, so that memory does not grow with the speech.
pub(crate) struct Spill {
    file: RandomAccessFile,
    len: AtomicU64,
}

impl Spill {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            file: tempfile::tempfile().and_then(RandomAccessFile::try_new).map_err(Error::write(&Self::place()))?,
            len: AtomicU64::new(0),
        })
    }

    fn place() -> PathBuf {
        std::env::temp_dir()
    }

    /// Returns where they lie.
    pub(crate) fn append(&self, values: &[f32]) -> Result<u64> {
        let offset = self.len.fetch_add(size_of_val(values) as u64, Ordering::Relaxed);
        WriteAt::write_all_at(&mut &self.file, offset, bytemuck::cast_slice(values))
            .map_err(Error::write(&Self::place()))?;
        Ok(offset)
    }

    pub(crate) fn read(&self, offset: u64, count: usize) -> Result<Vec<f32>> {
        let mut values = vec![0.0; count];
        self.file.read_exact_at(offset, bytemuck::cast_slice_mut(&mut values)).map_err(Error::write(&Self::place()))?;
        Ok(values)
    }
}
