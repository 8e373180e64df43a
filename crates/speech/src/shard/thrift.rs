//! Enough of Thrift's compact protocol to see what a header or a footer claims before the `parquet` crate believes it.

use std::io::{self, Read};

use super::stream::{bytes, damage, skip, varint};

/// A footer's structs and lists nest about half as deep.
const MAX_DEPTH: usize = 16;
/// No field that matters has a higher id.
const MAX_FIELD: usize = 8;
/// The crate reserves about a hundred bytes for each item that a list claims.
const MAX_ITEMS: u64 = 200_000;

/// A struct: its counts, flags and lists' lengths by their ids, and the last struct within it.
#[derive(Default)]
pub(super) struct Fields {
    pub numbers: [Option<u64>; MAX_FIELD + 1],
    pub inner: Option<(usize, Box<Fields>)>,
}

const TRUE: u8 = 1;
const FALSE: u8 = 2;
const BYTE: u8 = 3;
const I16: u8 = 4;
const I32: u8 = 5;
const I64: u8 = 6;
const DOUBLE: u8 = 7;
const BINARY: u8 = 8;
const LIST: u8 = 9;
const STRUCT: u8 = 12;

impl Fields {
    pub fn read(reader: &mut impl Read) -> io::Result<Self> {
        Self::nested(reader, 0)
    }

    fn nested(reader: &mut impl Read, depth: usize) -> io::Result<Self> {
        let (mut fields, mut id) = (Self::default(), 0usize);
        loop {
            let [tag] = bytes(reader)?;
            id = match tag {
                0 => return Ok(fields),
                1..16 => (varint(reader)? >> 1) as usize,
                _ => id.saturating_add((tag >> 4).into()),
            };
            let number = match tag & 0xF {
                flag @ (TRUE | FALSE) => Some((flag == TRUE).into()),
                STRUCT if depth < MAX_DEPTH => {
                    fields.inner = Some((id, Box::new(Self::nested(reader, depth + 1)?)));
                    None
                }
                kind => value(reader, kind, depth)?,
            };
            if let Some(field) = fields.numbers.get_mut(id) {
                *field = number;
            }
        }
    }
}

/// Passes over a value, and gives it if it is a count, or its length if it is a list.
fn value(reader: &mut impl Read, kind: u8, depth: usize) -> io::Result<Option<u64>> {
    match kind {
        // The lowest bit is the sign.
        I16 | I32 | I64 => return Ok(Some(varint(reader)?).filter(|number| number & 1 == 0).map(|number| number >> 1)),
        LIST if depth < MAX_DEPTH => return list(reader, depth + 1).map(Some),
        TRUE | FALSE | BYTE => skip(reader, 1)?,
        DOUBLE => skip(reader, 8)?,
        BINARY => varint(reader).and_then(|length| skip(reader, length))?,
        STRUCT if depth < MAX_DEPTH => drop(Fields::nested(reader, depth + 1)?),
        _ => return Err(damage("a header or the footer is malformed")),
    }
    Ok(None)
}

fn list(reader: &mut impl Read, depth: usize) -> io::Result<u64> {
    let [tag] = bytes(reader)?;
    let length = if tag >> 4 == 0xF { varint(reader)? } else { (tag >> 4).into() };
    if length > MAX_ITEMS {
        return Err(damage(&format!("a list in it claims {length} items, over the limit of {MAX_ITEMS}")));
    }
    (0..length).try_for_each(|_| value(reader, tag & 0xF, depth).map(drop)).map(|()| length)
}
