//! Puts [`Files`] into a folder, all of them or none.

mod stream;

use std::fs;
use std::path::{Component, Path, PathBuf};

use wgc_emitters::Files;
use wgc_whisper::Provenance;

use crate::{Error, Result};
#[cfg(feature = "cli")]
pub(crate) use stream::for_each_block;

/// Hears how many more bytes are done, on any thread. An error stops the work.
pub(crate) type Progress<'a> = dyn Fn(u64) -> Result<()> + Sync + 'a;

/// A file or a bundle that lies directly in the output folder.
pub(crate) struct Entry<'f> {
    pub name: &'f str,
    pub is_folder: bool,
    pub bytes: u64,
}

pub(crate) fn entries(files: &Files) -> Vec<Entry<'_>> {
    let mut entries: Vec<Entry> = Vec::new();
    for (path, _) in files.iter() {
        let name = path.split('/').next().unwrap_or(path);
        let bytes = files.get(path).map_or(0, |contents| contents.len());
        match entries.iter_mut().find(|entry| entry.name == name) {
            Some(entry) => entry.bytes += bytes,
            None => entries.push(Entry { name, is_folder: name != path, bytes }),
        }
    }
    entries
}

pub(crate) fn write(files: &Files, folder: &Path, input: &Provenance, progress: &Progress) -> Result<Vec<PathBuf>> {
    let is_inside =
        |path: &str| !path.is_empty() && Path::new(path).components().all(|part| matches!(part, Component::Normal(_)));
    if let Some((path, _)) = files.iter().find(|(path, _)| !is_inside(path)) {
        return Err(Error::Refused(format!("the target names a file outside the output folder: {path:?}")));
    }
    if folder.is_file() {
        return Err(Error::Refused(format!("{}: this is a file. Give a folder as --out-dir", folder.display())));
    }
    let entries = entries(files);
    entries.iter().try_for_each(|entry| check_replaceable(&folder.join(entry.name), entry, input))?;

    let missing: Vec<&Path> =
        folder.ancestors().take_while(|path| !path.as_os_str().is_empty() && !path.exists()).collect();
    let written = write_aside_and_move(files, &entries, folder, progress);
    if written.is_err() {
        // Only empty folders go, and only those that this run made.
        missing.iter().for_each(|path| _ = fs::remove_dir(path));
    }
    written.map(|()| entries.iter().map(|entry| folder.join(entry.name)).collect())
}

fn check_replaceable(path: &Path, entry: &Entry, input: &Provenance) -> Result<()> {
    let refuse = |what| {
        Err(Error::Refused(format!("{}: {what}, which wgc will not replace. Choose another --out-dir", path.display())))
    };
    if !path.exists() {
        return Ok(());
    }
    match (holds_input(path, input), path.is_dir(), entry.is_folder) {
        (true, ..) => refuse("this is the model being compiled, or a part of it"),
        (_, true, false) => refuse("this is a folder"),
        (_, false, true) => refuse("this is a file"),
        _ => Ok(()),
    }
}

/// Whether `path` is one of the model's files, or a folder above one.
pub(crate) fn holds_input(path: &Path, input: &Provenance) -> bool {
    // A file lies both where it was named and where its links lead.
    let files = input.weight_files.iter().chain(&input.side_files);
    let mut places = files.flat_map(|file| [std::path::absolute(file), file.canonicalize()]).flatten();
    places.any(|place| place.ancestors().any(|above| same_file::is_same_file(above, path).unwrap_or(false)))
}

fn write_aside_and_move(files: &Files, entries: &[Entry], folder: &Path, progress: &Progress) -> Result<()> {
    fs::create_dir_all(folder).map_err(Error::write(folder))?;
    // Inside the folder, so that moving is a rename. Dropping it removes what is partial or was replaced.
    let mut aside = tempfile::Builder::new().prefix(".wgc-").tempdir_in(folder).map_err(Error::write(folder))?;
    let (new, old) = (aside.path().join("new"), aside.path().join("old"));
    fs::create_dir(&old).map_err(Error::write(folder))?;
    stream::write_files(files, &new, folder, progress)?;

    let mut done: Vec<(PathBuf, PathBuf)> = Vec::new();
    for entry in entries {
        let place = folder.join(entry.name);
        let vacate = place.symlink_metadata().is_ok().then(|| (place.clone(), old.join(entry.name)));
        for (from, to) in vacate.into_iter().chain([(new.join(entry.name), place.clone())]) {
            if let Err(error) = fs::rename(&from, &to) {
                let unrestored = done.iter().rev().filter(|(from, to)| fs::rename(to, from).is_err()).count();
                aside.disable_cleanup(unrestored > 0);
                return Err(Error::write(&place)(error));
            }
            done.push((from, to));
        }
    }
    Ok(())
}
