//! Reads one value from a page without holding the page, which the `parquet` crate cannot.
//!
//! PyArrow puts 1,024 values in a page whatever their size, so a page of recordings may have hundreds of megabytes.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Take};

use flate2::bufread::MultiGzDecoder;
use parquet::basic::CompressionCodec;
use parquet::file::metadata::ColumnChunkMetaData;

use super::pages::{self, Encoding, Kind, Page};
use super::snappy::Snappy;
use super::stream::{bytes, damage, little_endian, skip, varint};
use super::too_large;

const MAX_VALUE_BYTES: u64 = 128 << 20;

/// The value in `row` of a column of bytes in the plain or the dictionary encoding, unless it is null.
pub(super) fn read_value(file: &File, chunk: &ColumnChunkMetaData, row: u64) -> io::Result<Option<Vec<u8>>> {
    let (page, row, dictionary) = pages::find_row(file, chunk, row)?;
    let mut content = unpack(file, chunk, page)?;

    // A row has a value if its level is the highest. The page holds only those values.
    let (highest, mut index) = (chunk.column_descr().max_def_level() as u64, row);
    if highest > 0 {
        let length = match page.kind {
            Kind::DataV2 { level_bytes, .. } => level_bytes,
            _ => little_endian(&mut content, 4)?,
        };
        let mut levels = content.by_ref().take(length);
        let (level, before) = hybrid(&mut levels, highest.ilog2() as usize + 1, row, highest)?;
        if level != highest {
            return Ok(None);
        }
        let rest = levels.limit();
        skip(&mut levels, rest)?;
        index = before;
    }
    if page.encoding == Encoding::Plain {
        return plain(content, index).map(Some);
    }
    let [width] = bytes(&mut content)?;
    let (entry, _) = hybrid(&mut content, width.into(), index, 0)?;
    drop(content);
    let dictionary = dictionary.ok_or_else(|| damage("a column lacks its dictionary"))?;
    plain(unpack(file, chunk, dictionary)?, entry).map(Some)
}

/// Refuses a page that unpacks to more than its header says.
pub(super) fn check_length(file: &File, chunk: &ColumnChunkMetaData, page: Page) -> io::Result<()> {
    let mut content = unpack(file, chunk, page)?;
    skip(&mut content, page.unpacked_bytes)?;
    if content.into_inner().read(&mut [0])? == 0 { Ok(()) } else { Err(damage("a page is longer than it says")) }
}

/// The page's levels and then its values.
fn unpack<'a>(mut file: &'a File, chunk: &ColumnChunkMetaData, page: Page) -> io::Result<Take<impl Read + use<'a>>> {
    file.seek(SeekFrom::Start(page.offset))?;
    let mut stored = BufReader::new(file).take(page.stored_bytes);
    let (level_bytes, is_compressed) = match page.kind {
        Kind::DataV2 { level_bytes, is_compressed } => {
            (level_bytes, is_compressed && level_bytes < page.unpacked_bytes)
        }
        _ => (0, true),
    };
    let levels = io::Cursor::new(read_limited(&mut stored, level_bytes)?);
    let values: Box<dyn Read> = match chunk.compression_codec() {
        CompressionCodec::SNAPPY if is_compressed => Box::new(Snappy::new(stored)?),
        CompressionCodec::ZSTD if is_compressed => Box::new(zstd::Decoder::with_buffer(stored)?),
        CompressionCodec::GZIP if is_compressed => Box::new(MultiGzDecoder::new(stored)),
        _ => Box::new(stored),
    };
    Ok(levels.chain(values).take(page.unpacked_bytes))
}

/// Value number `index`, of values that each start with their length.
fn plain(mut values: impl Read, index: u64) -> io::Result<Vec<u8>> {
    for _ in 0..index {
        little_endian(&mut values, 4).and_then(|length| skip(&mut values, length))?;
    }
    little_endian(&mut values, 4).and_then(|length| read_limited(&mut values, length))
}

fn read_limited(reader: &mut impl Read, length: u64) -> io::Result<Vec<u8>> {
    if length > MAX_VALUE_BYTES {
        let cause = format!("{}. Give so long a recording as a file", too_large("a row", length, MAX_VALUE_BYTES));
        return Err(io::Error::new(io::ErrorKind::Unsupported, cause));
    }
    let mut bytes = vec![0; length as usize];
    reader.read_exact(&mut bytes).map(|()| bytes)
}

/// Number `index` of Parquet's runs of repeated or bit-packed numbers, and how many before it are `counted`.
fn hybrid(runs: &mut impl Read, width: usize, mut index: u64, counted: u64) -> io::Result<(u64, u64)> {
    let mut count = 0;
    loop {
        let header = varint(runs)?;
        let (is_packed, length) = (header & 1 == 1, header >> 1);
        if length == 0 || width > 32 {
            return Err(damage("a run of numbers is malformed"));
        }
        if !is_packed {
            let number = little_endian(runs, width.div_ceil(8))?;
            count += if number == counted { length.min(index) } else { 0 };
            let Some(rest) = index.checked_sub(length) else { return Ok((number, count)) };
            index = rest;
            continue;
        }
        // Eight numbers take `width` bytes.
        for _ in 0..length {
            let mut group = [0; 32];
            runs.read_exact(&mut group[..width])?;
            let bit = |at: usize| u64::from(group[at / 8] >> (at % 8) & 1);
            for first in (0..8).map(|place| place * width) {
                let number = (0..width).map(|shift| bit(first + shift) << shift).sum();
                let Some(rest) = index.checked_sub(1) else { return Ok((number, count)) };
                (index, count) = (rest, count + u64::from(number == counted));
            }
        }
    }
}
