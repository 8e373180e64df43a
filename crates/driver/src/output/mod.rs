//! Puts [`Files`] into a folder, all of them or none.

mod compare;
mod ownership;
mod rivals;
mod staging;
mod stream;

use std::fs;
use std::path::{Component, Path, PathBuf};

use wgc_emitters::Files;
use wgc_whisper::Provenance;

use crate::{Error, Result};
pub use compare::{Comparison, compare};
pub use ownership::holds_input;
pub use rivals::{find as find_rivals, outdated};
use staging::Staging;

/// Hears how many more bytes are done, on any thread. An error stops the work.
pub type Progress<'a> = dyn Fn(u64) -> Result<()> + Sync + 'a;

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

/// Writes on all cores, never over the files of `input`, and returns the paths of the folder's new entries.
pub fn write(files: &Files, folder: &Path, input: &Provenance, progress: &Progress) -> Result<Vec<PathBuf>> {
    let is_inside =
        |path: &str| !path.is_empty() && Path::new(path).components().all(|part| matches!(part, Component::Normal(_)));
    if let Some((path, _)) = files.iter().find(|(path, _)| !is_inside(path)) {
        return Err(Error::Refused(format!("the target names a file outside the output folder: {path:?}")));
    }
    if folder.is_file() {
        return Err(Error::Refused(format!("{}: this is a file. Give a folder as --out-dir", folder.display())));
    }
    let entries = entries(files);
    let missing: Vec<&Path> =
        folder.ancestors().take_while(|path| !path.as_os_str().is_empty() && !path.exists()).collect();
    let written = Staging::lock(folder, progress).and_then(|staging| {
        ownership::check_replaceable(files, &entries, folder, input)?;
        stream::write_files(files, &staging.partial(), folder, progress)?;
        staging.commit(&entries.iter().map(|entry| entry.name).collect::<Vec<_>>())
    });
    if written.is_err() {
        // Only empty folders go, and only those that this run made.
        missing.iter().for_each(|path| _ = fs::remove_dir(path));
    }
    written.map(|()| entries.iter().map(|entry| folder.join(entry.name)).collect())
}
