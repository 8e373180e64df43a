//! The headers of a column's pages. The `parquet` crate keeps them to itself, and allocates whatever they claim.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};

use parquet::file::metadata::ColumnChunkMetaData;

/// A header holds a struct, which holds statistics.
const MAX_DEPTH: usize = 3;
/// No field that matters has a higher id.
const MAX_FIELD: usize = 8;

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

pub(super) fn damage(cause: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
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
        let header = Fields::read(&mut reader, MAX_DEPTH)?;
        let page = header.page(reader.stream_position()?).filter(|page| page.offset + page.stored_bytes <= end);
        let page = page.ok_or_else(|| damage("a page's header contradicts itself"))?;
        next = page.offset + page.stored_bytes;
        visit(page)?;
    }
    Ok(())
}

/// A struct in Thrift's compact protocol: its counts and flags by their ids, and the last struct within it.
#[derive(Default)]
struct Fields {
    numbers: [Option<u64>; MAX_FIELD + 1],
    inner: Option<(usize, Box<Fields>)>,
}

impl Fields {
    fn read(reader: &mut impl Read, depth: usize) -> io::Result<Self> {
        let (mut fields, mut id) = (Self::default(), 0);
        loop {
            let [tag] = bytes(reader)?;
            id += usize::from(tag >> 4);
            let number = match (tag >> 4, tag & 0xF) {
                (0, 0) => return Ok(fields),
                (1.., flag @ (1 | 2)) => Some((flag == 1).into()),
                // The lowest bit is the sign.
                (1.., 5 | 6) => Some(varint(reader)?).filter(|number| number & 1 == 0).map(|number| number >> 1),
                (1.., 8) => varint(reader).and_then(|length| skip(reader, length)).map(|()| None)?,
                (1.., 12) if depth > 1 => {
                    fields.inner = Some((id, Box::new(Self::read(reader, depth - 1)?)));
                    None
                }
                _ => return Err(damage("a page's header is malformed")),
            };
            if let Some(field) = fields.numbers.get_mut(id) {
                *field = number;
            }
        }
    }

    /// These fields as the `PageHeader` of `parquet.thrift`.
    fn page(&self, offset: u64) -> Option<Page> {
        let count = |fields: &Self, id: usize| fields.numbers[id].filter(|&count| count <= i32::MAX as u64);
        let (id, inner) = self.inner.as_ref()?;
        let (unpacked_bytes, stored_bytes, values) = (count(self, 2)?, count(self, 3)?, count(inner, 1)?);
        let (kind, encoding) = match (count(self, 1)?, id) {
            (0, 5) => (Kind::DataV1, count(inner, 2)?),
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
}

pub(super) fn bytes<const N: usize>(reader: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    reader.read_exact(&mut bytes).map(|()| bytes)
}

/// A number in `count` bytes, the lowest first. `count` is at most 8.
pub(super) fn little_endian(reader: &mut impl Read, count: usize) -> io::Result<u64> {
    let mut bytes = [0; 8];
    reader.read_exact(&mut bytes[..count]).map(|()| u64::from_le_bytes(bytes))
}

/// A number in groups of seven bits, the lowest first.
pub(super) fn varint(reader: &mut impl Read) -> io::Result<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let [byte] = bytes(reader)?;
        number |= u64::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return Ok(number);
        }
    }
    Err(damage("a number is too long"))
}

pub(super) fn skip(reader: &mut impl Read, count: u64) -> io::Result<()> {
    let skipped = io::copy(&mut reader.take(count), &mut io::sink())?;
    if skipped == count { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}
