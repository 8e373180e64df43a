use std::io;
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::Pod;
use positioned_io::{RandomAccessFile, ReadAt, WriteAt};

/// Numbers in a temporary file with no name, so that memory grows neither with the speech nor with the model.
pub struct Spill {
    file: RandomAccessFile,
    len: AtomicU64,
}

impl Spill {
    /// An empty one.
    pub fn new() -> io::Result<Self> {
        Ok(Self { file: RandomAccessFile::try_new(tempfile::tempfile()?)?, len: AtomicU64::new(0) })
    }

    /// Returns where they lie, in bytes.
    pub fn append<T: Pod>(&self, numbers: &[T]) -> io::Result<u64> {
        let offset = self.len.fetch_add(size_of_val(numbers) as u64, Ordering::Relaxed);
        WriteAt::write_all_at(&mut &self.file, offset, bytemuck::cast_slice(numbers))?;
        Ok(offset)
    }

    /// Reads `count` of them back.
    pub fn read<T: Pod>(&self, offset: u64, count: usize) -> io::Result<Vec<T>> {
        let mut numbers = vec![T::zeroed(); count];
        self.file.read_exact_at(offset, bytemuck::cast_slice_mut(&mut numbers))?;
        Ok(numbers)
    }
}
