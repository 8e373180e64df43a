//! Listing folders, and naming what they hold.

use std::path::{Path, PathBuf};

use crate::error::{Error, Result};

/// What a folder holds, in order of name, less hidden files.
pub(crate) fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    // The parent of a bare file name is empty.
    let entries = Path::new(".").join(folder).read_dir().map_err(Error::io(folder))?;
    let names =
        entries.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>, _>>().map_err(Error::io(folder))?;
    let visible = names.into_iter().filter(|name| !name.as_encoded_bytes().starts_with(b"."));
    let mut paths: Vec<_> = visible.map(|name| folder.join(name)).collect();
    paths.sort();
    Ok(paths)
}

pub(crate) fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

pub(crate) fn file_names<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> String {
    paths.into_iter().take(8).map(|path| file_name(path)).collect::<Vec<_>>().join(", ")
}

/// `.` and `..` have no name until they are resolved.
pub(crate) fn folder_name(folder: &Path) -> String {
    match folder.file_name() {
        Some(_) => file_name(folder),
        None => file_name(&Path::new(".").join(folder).canonicalize().unwrap_or_default()),
    }
}

pub(crate) fn folder_above(folder: &Path) -> PathBuf {
    folder.file_name().and(folder.parent()).map_or_else(|| folder.join(".."), Path::to_owned)
}
