//! NumPy's archive: a zip file of arrays, each with a header that is a Python dictionary.

use std::ops::Range;
use std::sync::Arc;

use npyz::{DType, NpyHeader, Order};

use crate::contents::Contents;
use crate::error::Result;
use crate::file::InputFile;
use crate::limits;
use crate::stored::{Encoding, Integers, Run, unread_type};
use crate::strided::{Views, row_major};
use crate::zip::Members;

/// The magic number, the version and the longest form of the header's length.
const PREFIX_BYTES: usize = 12;
/// NumPy's own limit.
const MAX_HEADER_BYTES: u64 = 10_000;
/// The header's parser takes exponential time in the depth of brackets, and a plain array's has two.
const MAX_BRACKETS: usize = 12;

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
        let malformed = || file.damaged(format!("array {name} has no NumPy header"));
        let start = file.bytes(range.start, MAX_HEADER_BYTES.min(range.end - range.start) as usize, name)?;
        // The text ends in a line feed, and the length before it may hold that byte too.
        let end = start.iter().skip(PREFIX_BYTES).position(|&byte| byte == b'\n').ok_or_else(malformed)? + PREFIX_BYTES;
        let text = &start[..=end];
        let is_shallow = text.iter().filter(|byte| b"([{".contains(byte)).count() <= MAX_BRACKETS;
        let header = is_shallow.then(|| NpyHeader::from_reader(text).ok()).flatten().ok_or_else(malformed)?;
        Ok(Self {
            element: match header.dtype() {
                DType::Plain(element) => element.to_string(),
                other => other.descr(),
            },
            is_transposed: header.order() == Order::Fortran,
            shape: header.shape().iter().map(|&length| length as usize).collect(),
            offset: range.start + text.len() as u64,
        })
    }
}
