//! NumPy's archive: a zip file of arrays, each with a header that is a Python dictionary.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use regex_lite::Regex;

use crate::contents::Contents;
use crate::error::Result;
use crate::file::InputFile;
use crate::limits;
use crate::stored::{Encoding, Integers, Run, unread_type};
use crate::strided::{Views, row_major};
use crate::zip::Members;

const MAGIC: &[u8; 6] = b"\x93NUMPY";
/// NumPy's own limit.
const MAX_HEADER_BYTES: u64 = 10_000;

static HEADER: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"'descr':\s*'([^']*)',\s*'fortran_order':\s*(True|False),\s*'shape':\s*\(([\d\s,]*)\)";
    Regex::new(pattern).expect("the pattern is valid")
});

pub(crate) fn is_archive(members: &Members) -> bool {
    members.keys().any(|name| name.ends_with(".npy"))
}

pub(crate) fn read(file: &Arc<InputFile>, members: &Members, views: &Arc<Views>) -> Result<Contents> {
    let mut contents = Contents::new("npz", &file.path);
    for (name, range) in members.iter().filter_map(|(name, range)| Some((name.strip_suffix(".npy")?, range))) {
        let compressed = || file.unsupported("is a compressed NumPy archive. Load it, and save it with numpy.savez");
        let range = range.as_ref().ok_or_else(compressed)?;
        let Array { element, is_transposed, mut shape, offset } = Array::read(file, name, range)?;
        let count = limits::element_count(&shape).map_err(|excess| file.damaged(format!("array {name}: {excess}")))?;
        let size = element.get(2..).and_then(|size| size.parse::<usize>().ok()).filter(|size| (1..=8).contains(size));
        if size.is_some_and(|size| offset + (count * size) as u64 != range.end) {
            return Err(file.damaged(format!("the data of array {name} does not fit its shape")));
        }
        let encoding = match (&*element, size) {
            ("<f4", _) => Some(Encoding::F32),
            ("<f2", _) => Some(Encoding::F16),
            // NumPy has no bf16, so MLX saves it as two opaque bytes.
            ("<V2" | "|V2", _) => Some(Encoding::Bf16),
            ("<u4" | "<i4" | "<i8", Some(bytes)) => {
                let integers = Integers { file: file.clone(), offset, bytes, shape: shape.clone(), is_transposed };
                contents.integers.insert(name.into(), integers);
                None
            }
            _ => None,
        };
        let entry = match encoding {
            Some(encoding) if is_transposed => {
                shape.reverse();
                let axes: Vec<_> = row_major(&shape).into_iter().rev().collect();
                views.tensor(Run { file: file.clone(), offset, encoding }, name, &axes)?
            }
            Some(encoding) => Run { file: file.clone(), offset, encoding }.tensor(name, &shape)?,
            None => Err(unread_type(format_args!("of NumPy's type {element}"))),
        };
        contents.insert(name, entry)?;
    }
    Ok(contents)
}

struct Array {
    element: String,
    /// Whether the first axis is the fastest.
    is_transposed: bool,
    shape: Vec<usize>,
    /// Of the data.
    offset: u64,
}

impl Array {
    fn read(file: &InputFile, name: &str, range: &Range<u64>) -> Result<Self> {
        let (mut reader, malformed) =
            (file.header_at(range.start), || file.damaged(format!("array {name} has no NumPy header")));
        let length = match (&reader.array()?, reader.array()?) {
            (MAGIC, [1, _]) => u16::from_le_bytes(reader.array()?).into(),
            (MAGIC, [2 | 3, _]) => u32::from_le_bytes(reader.array()?).into(),
            _ => return Err(malformed()),
        };
        let header = String::from_utf8_lossy(&reader.bytes(MAX_HEADER_BYTES.min(length))?).into_owned();
        let (_, [element, order, shape]) = HEADER.captures(&header).ok_or_else(malformed)?.extract();
        let lengths = shape.split(',').map(str::trim).filter(|length| !length.is_empty());
        let shape = lengths.map(str::parse).collect::<Result<_, _>>().map_err(|_| malformed())?;
        Ok(Self { element: element.into(), is_transposed: order == "True", shape, offset: reader.position() })
    }
}
