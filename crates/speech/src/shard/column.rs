//! A column of bytes or strings within one row group, read by the `parquet` crate a page at a time.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use parquet::basic::CompressionCodec::{GZIP, SNAPPY, UNCOMPRESSED, ZSTD};
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{ByteArray, ByteArrayType};
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

use super::pages::{self, Encoding, Kind};
use super::stream::damage;
use super::{large_page, refusal, too_large};

/// The crate holds a page twice, packed and unpacked, beside the column's dictionary.
const MAX_PAGE_BYTES: u64 = 16 << 20;
/// What the crate takes for each value of a dictionary.
const ENTRY_BYTES: u64 = size_of::<ByteArray>() as u64;

pub(super) struct Column(ColumnReaderImpl<ByteArrayType>);

impl Column {
    pub fn open(path: &Path, chunk: &ColumnChunkMetaData) -> Result<Self> {
        let file = File::open(path)?;
        let size = largest_page(&file, chunk)?;
        if size > MAX_PAGE_BYTES {
            return Err(refusal(too_large("a page of text", size, MAX_PAGE_BYTES)).into());
        }
        if is_unbounded(chunk) {
            pages::for_each(&file, chunk, |page| large_page::check_length(&file, chunk, page))?;
        }
        Self::of_small_pages(file, chunk)
    }

    /// One row's value, unless it is null.
    pub fn value_at(path: &Path, chunk: &ColumnChunkMetaData, row: usize) -> Result<Option<Vec<u8>>> {
        let file = File::open(path)?;
        if largest_page(&file, chunk)? > MAX_PAGE_BYTES || is_unbounded(chunk) {
            return Ok(large_page::read_value(&file, chunk, row as u64)?);
        }
        let (_, row_in_page, _) = pages::find_row(&file, chunk, row as u64)?;
        let mut column = Self::of_small_pages(file, chunk)?;
        // Only whole pages are skipped. Within one, the crate's skipping panics at a damaged length.
        column.0.skip_records(row - row_in_page as usize)?;
        (0..row_in_page).try_for_each(|_| column.next_value().map(drop))?;
        Ok(column.next_value()?.map(|value| value.data().to_vec()))
    }

    fn of_small_pages(file: File, chunk: &ColumnChunkMetaData) -> Result<Self> {
        let pages = SerializedPageReader::new(Arc::new(file), chunk, chunk.num_values().try_into()?, None)?;
        Ok(Self(ColumnReaderImpl::new(chunk.column_descr_ptr(), Box::new(pages))))
    }

    /// The next row's value, unless it is null.
    pub fn next_value(&mut self) -> Result<Option<ByteArray>> {
        let mut values = Vec::new();
        let (rows, ..) = self.0.read_records(1, Some(&mut Vec::new()), None, &mut values)?;
        if rows == 1 { Ok(values.pop()) } else { Err(damage("a column has fewer rows than the footer says").into()) }
    }
}

/// The crate unpacks gzip to its end, whatever length the page's header gives.
fn is_unbounded(chunk: &ColumnChunkMetaData) -> bool {
    chunk.compression_codec() == GZIP
}

/// The most bytes that one of its pages takes in memory. It refuses pages that wgc does not read.
fn largest_page(file: &File, chunk: &ColumnChunkMetaData) -> io::Result<u64> {
    let codec = chunk.compression_codec();
    if !matches!(codec, UNCOMPRESSED | SNAPPY | ZSTD | GZIP) {
        return Err(refusal(format!("it is compressed with {codec}, and wgc reads Snappy, Zstandard and gzip")));
    }
    let (mut largest, mut rows) = (0, 0);
    pages::for_each(file, chunk, |page| {
        let entries = if page.kind == Kind::Dictionary { page.values } else { 0 };
        largest = largest.max(page.stored_bytes).max(page.unpacked_bytes).max(entries * ENTRY_BYTES);
        rows += page.values - entries;
        // Few programs write these, and a damaged one makes the crate panic or allocate gigabytes.
        if page.encoding == Encoding::Other {
            return Err(refusal("it has a delta encoding, and wgc reads the plain and dictionary ones".into()));
        }
        Ok(())
    })?;
    if rows.try_into() == Ok(chunk.num_values()) {
        Ok(largest)
    } else {
        Err(damage("its pages and its footer disagree"))
    }
}
