//! One repository in the Hugging Face cache: `blobs/ETAG` holds content, `snapshots/COMMIT/FILE` links to it, and
//! `refs/REVISION` names a commit. wgc adds `.listings/COMMIT`, the names of all that commit's files.

use std::fs::{self, File};
use std::io;
#[cfg(unix)]
use std::os::unix::fs::symlink;
#[cfg(windows)]
use std::os::windows::fs::symlink_file as symlink;
use std::path::{Path, PathBuf};

use crate::error::{Cause, in_cache};
use crate::names::is_hash;

/// The hexadecimal digits of a Git commit.
pub(crate) const COMMIT_DIGITS: usize = 40;

pub(crate) struct Cache {
    root: PathBuf,
    locks: PathBuf,
}

impl Cache {
    pub(crate) fn new(cache: &Path, repository: &str) -> Self {
        let name = format!("models--{}", repository.replace('/', "--"));
        Self { root: cache.join(&name), locks: cache.join(".locks").join(name) }
    }

    pub(crate) fn snapshot(&self, commit: &str) -> PathBuf {
        self.root.join("snapshots").join(commit)
    }

    pub(crate) fn blob(&self, etag: &str) -> PathBuf {
        self.root.join("blobs").join(etag)
    }

    /// The commit that `revision` stood for when it was last fetched.
    pub(crate) fn commit(&self, revision: &str) -> Option<String> {
        let saved = fs::read_to_string(self.root.join("refs").join(revision));
        Some(saved.as_deref().unwrap_or(revision).trim().to_owned()).filter(|commit| is_hash(commit, COMMIT_DIGITS))
    }

    /// Writes nothing if nothing changed, so that a whole cache may be read-only.
    pub(crate) fn set_commit(&self, revision: &str, commit: &str) -> Result<(), Cause> {
        if self.commit(revision).as_deref() == Some(commit) {
            return Ok(());
        }
        self.replace(&self.root.join("refs").join(revision), commit)
    }

    /// The files that the Hub has at `commit`, if wgc has asked before.
    pub(crate) fn listing(&self, commit: &str) -> Option<Vec<String>> {
        Some(fs::read_to_string(self.listing_path(commit)).ok()?.lines().map(Into::into).collect())
    }

    /// It only saves a request, so a cache that is read-only does without.
    pub(crate) fn keep_listing(&self, commit: &str, files: &[String]) {
        if self.listing(commit).as_deref() != Some(files) {
            _ = self.replace(&self.listing_path(commit), &files.join("\n"));
        }
    }

    fn listing_path(&self, commit: &str) -> PathBuf {
        self.root.join(".listings").join(commit)
    }

    /// No reader sees a part of `content`.
    fn replace(&self, path: &Path, content: &str) -> Result<(), Cause> {
        let aside = self.root.join(format!("ref.{}.incomplete", std::process::id()));
        let written = make_parent(path).and_then(|()| fs::write(&aside, content));
        written.and_then(|()| fs::rename(&aside, path)).map_err(in_cache(path))
    }

    /// The files of a snapshot that are present, named as the Hub names them.
    pub(crate) fn files(&self, commit: &str) -> Vec<String> {
        let (snapshot, mut files, mut folders) = (self.snapshot(commit), Vec::new(), vec![String::new()]);
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(snapshot.join(&folder)).into_iter().flatten().flatten() {
                let name = format!("{folder}{}", entry.file_name().to_string_lossy());
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    folders.push(name + "/");
                } else if entry.path().is_file() {
                    files.push(name);
                }
            }
        }
        files
    }

    /// Waits until no other wgc or Python process is fetching this blob. Dropping the file lets the next one in.
    pub(crate) fn lock(&self, etag: &str) -> Result<File, Cause> {
        let path = self.locks.join(format!("{etag}.lock"));
        let file = create(&path).map_err(in_cache(&path))?;
        match file.lock() {
            // Some network file systems have no locks. The checks on each download still hold.
            Err(error) if error.kind() != io::ErrorKind::Unsupported => Err(in_cache(&path)(error)),
            _ => Ok(file),
        }
    }

    /// Makes `blob` the content of `file` in a snapshot.
    pub(crate) fn link(&self, commit: &str, file: &str, blob: &Path) -> Result<(), Cause> {
        let path = self.snapshot(commit).join(file);
        let way_up = file.split('/').chain([commit]).map(|_| "..").collect::<PathBuf>();
        let target = way_up.join(blob.strip_prefix(&self.root).unwrap_or(blob));
        make_parent(&path).map_err(in_cache(&path))?;
        if path.is_symlink() && !path.exists() {
            fs::remove_file(&path).map_err(in_cache(&path))?;
        }
        // Windows allows symbolic links only in developer mode, and FAT has no links at all.
        let unless_present = |error| if path.is_file() { Ok(()) } else { Err(error) };
        let linked = symlink(target, &path).or_else(unless_present).or_else(|_| fs::hard_link(blob, &path));
        linked.or_else(|_| fs::rename(blob, &path)).map_err(in_cache(&path))
    }
}

/// Opens a file to read and write, making it and its folders if need be. Its content stays.
pub(crate) fn create(path: &Path) -> io::Result<File> {
    make_parent(path)?;
    File::options().read(true).write(true).create(true).truncate(false).open(path)
}

fn make_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}
