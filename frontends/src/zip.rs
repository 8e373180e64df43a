//! The directory of a zip file, which PyTorch and NumPy both use to hold tensors as they are.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use positioned_io::ReadAt;
use rawzip::{CompressionMethod, RECOMMENDED_BUFFER_SIZE, ReaderAt, ZipLocator};

use crate::error::{Error, Result};
use crate::file::InputFile;
use crate::limits;

/// The bytes that each member takes, unless it is compressed.
pub(crate) type Members = BTreeMap<String, Option<Range<u64>>>;

pub(crate) fn members(file: &InputFile) -> Result<Members> {
    let malformed = |error| Error::damaged(&file.path, format!("its zip directory is malformed: {error}"));
    let mut buffer = vec![0; RECOMMENDED_BUFFER_SIZE];
    let archive = ZipLocator::new()
        .locate_in_reader(file, &mut buffer, file.len)
        .map_err(|_| file.damaged("is truncated: the directory that ends a zip file is missing"))?;
    limits::HEADER_BYTES.check(&file.path, file.len.saturating_sub(archive.directory_offset()))?;
    let (mut members, mut entries) = (Members::new(), archive.entries(&mut buffer));
    while let Some(entry) = entries.next_entry().map_err(malformed)? {
        let name = String::from_utf8_lossy(entry.file_path().as_bytes()).into_owned();
        let (start, end) = archive.get_entry(entry.wayfinder()).map_err(malformed)?.compressed_data_range();
        file.require(start, end.wrapping_sub(start), &name)?;
        members.insert(name, (entry.compression_method() == CompressionMethod::STORE).then_some(start..end));
        limits::TENSORS.check(&file.path, members.len() as u64)?;
    }
    Ok(members)
}

impl ReaderAt for InputFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        ReadAt::read_at(self, offset, buffer)
    }
}
