use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use wgc_ir::{Constant, Result};

/// The files of one output, in the order in which they were added. Paths are relative, with `/` between their parts.
#[derive(Clone, Default)]
pub struct Files {
    entries: Vec<(String, File)>,
    open_folders: Vec<String>,
}

/// One of [`Files`].
#[derive(Clone)]
#[non_exhaustive]
pub enum File {
    /// A file with contents of its own.
    Own(Contents),
    /// The same bytes as the earlier file at this path, which is a hard link where the file system allows one.
    SameAs(String),
}

impl Files {
    /// Adds a file.
    pub fn add(&mut self, path: &str, contents: impl Into<Contents>) {
        self.entries.push((path.into(), File::Own(contents.into())));
    }

    /// Adds a file with the bytes of one that was added before.
    pub fn link(&mut self, path: &str, original: &str) {
        self.entries.push((path.into(), File::SameAs(original.into())));
    }

    /// Adds all of another set.
    pub fn extend(&mut self, other: Files) {
        self.entries.extend(other.entries);
        self.open_folders.extend(other.open_folders);
    }

    /// Lets other files stay in this subfolder. Any other is a bundle, which is replaced whole.
    pub fn share_folder(&mut self, name: &str) {
        self.open_folders.push(name.into());
    }

    /// The subfolders in which other files may stay.
    pub fn shared_folders(&self) -> impl Iterator<Item = &str> {
        self.open_folders.iter().map(String::as_str)
    }

    /// The file or the bundle that a path belongs to.
    pub fn entry_of<'p>(&self, path: &'p str) -> &'p str {
        let mut ends = path.match_indices('/').map(|(end, _)| &path[..end]);
        ends.find(|folder| self.open_folders.iter().all(|open| open != folder)).unwrap_or(path)
    }

    /// Each path with its file.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &File)> {
        self.entries.iter().map(|(path, file)| (path.as_str(), file))
    }

    /// The contents at a path, following a link.
    pub fn get(&self, path: &str) -> Option<&Contents> {
        let find = |path: &str| self.iter().find(|(other, _)| *other == path).map(|(_, file)| file);
        let file = find(path)?;
        match if let File::SameAs(original) = file { find(original)? } else { file } {
            File::Own(contents) => Some(contents),
            File::SameAs(_) => None,
        }
    }
}

type Encoder = Arc<dyn Fn(&[f32], &mut [u8]) + Send + Sync>;

#[derive(Clone)]
enum Piece {
    Bytes(Vec<u8>),
    Constant(Constant),
    Encoded { constant: Constant, row_bytes: usize, encoder: Encoder },
}

/// The bytes of a file, as a row of pieces. Every offset is known before any weight is read.
#[derive(Clone, Default)]
pub struct Contents {
    pieces: Vec<(u64, Piece)>,
    len: u64,
    stored: HashMap<Constant, u64>,
}

impl Contents {
    /// The size so far, which is also the offset of the next piece.
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Whether nothing has been added.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Appends bytes.
    pub fn push_bytes(&mut self, bytes: &[u8]) {
        match self.pieces.last_mut() {
            Some((_, Piece::Bytes(last))) => last.extend_from_slice(bytes),
            _ if bytes.is_empty() => {}
            _ => self.pieces.push((self.len, Piece::Bytes(bytes.to_vec()))),
        }
        self.len += bytes.len() as u64;
    }

    /// Appends zeros up to a multiple of `alignment`.
    pub fn align(&mut self, alignment: u64) {
        self.push_bytes(&vec![0; (self.len.next_multiple_of(alignment) - self.len) as usize]);
    }

    /// Appends a constant in its own element type, and returns its offset.
    pub fn push_constant(&mut self, constant: &Constant) -> u64 {
        let offset = self.push(Piece::Constant(constant.storage().clone()), constant.byte_len());
        self.stored.insert(constant.storage().clone(), offset);
        offset
    }

    /// Where a constant with the same bytes has been appended, if one has.
    pub fn find(&self, constant: &Constant) -> Option<u64> {
        self.stored.get(constant.storage()).copied()
    }

    /// The offset of a constant, which is appended at a multiple of `alignment` unless it is here already.
    pub fn store(&mut self, constant: &Constant, alignment: u64) -> u64 {
        self.find(constant).unwrap_or_else(|| {
            self.align(alignment);
            self.push_constant(constant)
        })
    }

    /// Appends a constant in an encoding of the format's own, and returns its offset.
    ///
    /// `encoder` gets the values of some whole rows, and fills `row_bytes` bytes for each.
    pub fn push_encoded(
        &mut self,
        constant: &Constant,
        row_bytes: usize,
        encoder: impl Fn(&[f32], &mut [u8]) + Send + Sync + 'static,
    ) -> u64 {
        let piece = Piece::Encoded { constant: constant.clone(), row_bytes, encoder: Arc::new(encoder) };
        self.push(piece, constant.row_count() * row_bytes)
    }

    fn push(&mut self, piece: Piece, size: usize) -> u64 {
        let offset = self.len;
        self.pieces.push((offset, piece));
        self.len += size as u64;
        offset
    }

    /// The contents as small blocks, in order. They can be computed in any order, on any thread.
    pub fn blocks(&self) -> impl Iterator<Item = Block<'_>> {
        self.pieces.iter().flat_map(|(start, piece)| {
            let (blocks, row_bits): (Vec<_>, _) = match piece {
                Piece::Bytes(_) => (vec![Range::default()], 0),
                Piece::Constant(constant) => {
                    (constant.blocks().collect(), constant.row_len() * constant.dtype().bits())
                }
                Piece::Encoded { constant, row_bytes, .. } => (constant.blocks().collect(), row_bytes * 8),
            };
            blocks.into_iter().map(move |rows| Block {
                offset: start + rows.start as u64 * row_bits as u64 / 8,
                piece,
                rows,
            })
        })
    }

    /// All the bytes at once, for small files and tests.
    pub fn to_vec(&self) -> Result<Vec<u8>> {
        let (mut bytes, mut scratch) = (Vec::new(), Vec::new());
        for block in self.blocks() {
            bytes.extend_from_slice(block.bytes(&mut scratch)?);
        }
        Ok(bytes)
    }
}

impl From<Vec<u8>> for Contents {
    fn from(bytes: Vec<u8>) -> Self {
        Self { len: bytes.len() as u64, pieces: vec![(0, Piece::Bytes(bytes))], stored: HashMap::new() }
    }
}

impl From<String> for Contents {
    fn from(text: String) -> Self {
        text.into_bytes().into()
    }
}

/// A part of some [`Contents`] that is small enough to compute in memory.
pub struct Block<'c> {
    offset: u64,
    piece: &'c Piece,
    rows: Range<usize>,
}

impl Block<'_> {
    /// Where it lies in its file.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Computes it, reading whatever weights that takes. `scratch` can be used again for the next block.
    pub fn bytes<'s>(&'s self, scratch: &'s mut Vec<f32>) -> Result<&'s [u8]> {
        match self.piece {
            Piece::Bytes(bytes) => Ok(bytes),
            Piece::Constant(constant) => constant.encode_rows(self.rows.clone(), scratch),
            Piece::Encoded { constant, row_bytes, encoder } => {
                let (count, size) = (self.rows.len() * constant.row_len(), self.rows.len() * row_bytes);
                scratch.resize(scratch.len().max(count + size.div_ceil(4)), 0.0);
                let (values, spare) = scratch.split_at_mut(count);
                let bytes = &mut bytemuck::cast_slice_mut(spare)[..size];
                constant.read_rows(self.rows.clone(), values)?;
                bytes.fill(0);
                encoder(values, bytes);
                Ok(bytes)
            }
        }
    }
}
