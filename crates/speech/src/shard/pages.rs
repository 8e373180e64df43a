//! The headers of a column's pages. The `parquet` crate keeps them to itself, and allocates whatever they claim.

use std::fs::File;
use std::io::{self, BufReader, Seek, SeekFrom};

use parquet::file::metadata::ColumnChunkMetaData;

use super::stream::damage;
use super::thrift::Fields;

/// The one encoding of levels that is still written.
const RLE: u64 = 3;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Dictionary,
    /// Its levels, which mark the nulls, are compressed with its values.
    DataV1,
    /// Its levels take this many bytes before its values, and are not compressed.
    DataV2 {
        level_bytes: u64,
        is_compressed: bool,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Encoding {
    Plain,
    /// Indices into the column's dictionary.
    Dictionary,
    Other,
}

#[derive(Clone, Copy)]
pub(super) struct Page {
    pub kind: Kind,
    /// Of its content, in the file.
    pub offset: u64,
    pub stored_bytes: u64,
    pub unpacked_bytes: u64,
    /// With the nulls.
    pub values: u64,
    pub encoding: Encoding,
}

/// Shows `visit` each page of a column chunk, in order.
pub(super) fn for_each(
    file: &File,
    chunk: &ColumnChunkMetaData,
    mut visit: impl FnMut(Page) -> io::Result<()>,
) -> io::Result<()> {
    let size = file.metadata()?.len();
    let start = u64::try_from(chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset())).ok();
    let range = start.zip(u64::try_from(chunk.compressed_size()).ok()).map(|(start, length)| (start, start + length));
    let (mut next, end) =
        range.filter(|&(_, end)| end <= size).ok_or_else(|| damage("a column lies outside the file"))?;
    let mut reader = BufReader::with_capacity(256, file);
    while next < end {
        reader.seek(SeekFrom::Start(next))?;
        let header = Fields::read(&mut reader)?;
        let page = page(&header, reader.stream_position()?, chunk.column_descr().max_def_level() > 0);
        let page = page.filter(|page| page.offset + page.stored_bytes <= end);
        let page = page.ok_or_else(|| damage("a page's header contradicts itself"))?;
        next = page.offset + page.stored_bytes;
        visit(page)?;
    }
    Ok(())
}

/// The page that holds `row`, which of its rows that is, and the column's dictionary.
pub(super) fn find_row(
    file: &File,
    chunk: &ColumnChunkMetaData,
    mut row: u64,
) -> io::Result<(Page, u64, Option<Page>)> {
    let (mut found, mut dictionary) = (None, None);
    for_each(file, chunk, |page| {
        match page.kind {
            Kind::Dictionary => dictionary = Some(page),
            _ if found.is_some() => {}
            _ if row < page.values => found = Some(page),
            _ => row -= page.values,
        }
        Ok(())
    })?;
    Ok((found.ok_or_else(|| damage("a column has fewer rows than the footer says"))?, row, dictionary))
}

/// By the `PageHeader` of `parquet.thrift`. `has_levels` is whether the column may have nulls.
fn page(header: &Fields, offset: u64, has_levels: bool) -> Option<Page> {
    let count = |fields: &Fields, id: usize| fields.numbers[id].filter(|&count| count <= i32::MAX as u64);
    let (id, inner) = header.inner.as_ref()?;
    let (unpacked_bytes, stored_bytes, values) = (count(header, 2)?, count(header, 3)?, count(inner, 1)?);
    let (kind, encoding) = match (count(header, 1)?, id) {
        (0, 5) if !has_levels || count(inner, 3)? == RLE => (Kind::DataV1, count(inner, 2)?),
        // Each value starts with four bytes of length.
        (2, 7) if values <= unpacked_bytes / 4 => (Kind::Dictionary, count(inner, 2)?),
        (3, 8) if count(inner, 6)? == 0 => {
            let level_bytes = count(inner, 5).filter(|&bytes| bytes <= stored_bytes.min(unpacked_bytes))?;
            (Kind::DataV2 { level_bytes, is_compressed: inner.numbers[7] != Some(0) }, count(inner, 4)?)
        }
        _ => return None,
    };
    let encoding = match encoding {
        0 => Encoding::Plain,
        2 | 8 => Encoding::Dictionary,
        _ => Encoding::Other,
    };
    Some(Page { kind, offset, stored_bytes, unpacked_bytes, values, encoding })
}
