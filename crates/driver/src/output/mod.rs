//! Puts [`Files`] into a folder, all of them or none.

mod compare;
mod delivery;
mod manifest;
mod staging;
mod stream;

use std::path::Path;

use wgc_emitters::Files;
use wgc_whisper::Provenance;

pub use compare::FolderComparison;
pub use delivery::{Delivery, check_writable};
pub use manifest::{MANIFEST, is_unchanged};

use crate::Result;

/// A file or a bundle, which is replaced as one.
#[allow(missing_docs)]
pub struct Entry<'f> {
    pub name: &'f str,
    pub is_folder: bool,
    pub bytes: u64,
}

/// What `files` add to a folder, in order.
pub fn entries(files: &Files) -> Vec<Entry<'_>> {
    let mut entries: Vec<Entry> = Vec::new();
    for (path, _) in files.iter() {
        let name = files.entry_of(path);
        let bytes = files.get(path).map_or(0, |contents| contents.len());
        match entries.iter_mut().find(|entry| entry.name == name) {
            Some(entry) => entry.bytes += bytes,
            None => entries.push(Entry { name, is_folder: name != path, bytes }),
        }
    }
    entries
}

/// Writes files into an empty folder of wgc's own, with no manifest.
pub fn write_scratch(files: &Files, folder: &Path) -> Result<()> {
    stream::write_files(files, folder, folder, &()).map(drop)
}

/// Whether `path` is one of the model's files, or a folder above one.
pub fn holds_input(path: &Path, input: &Provenance) -> bool {
    // A file lies both where it was named and where its links lead.
    let files = input.weight_files.iter().chain(&input.side_files);
    let mut places = files.flat_map(|file| [std::path::absolute(file), file.canonicalize()]).flatten();
    places.any(|place| place.ancestors().any(|above| same_file::is_same_file(above, path).unwrap_or(false)))
}
