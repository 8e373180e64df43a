//! Finds the recording that a table's row means.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};

use unicode_normalization::UnicodeNormalization;

use super::files::{self, File, Files, Role};

/// Where Common Voice keeps its scripted and its spontaneous clips, beside its tables.
const CLIP_FOLDERS: [&str; 3] = ["", "clips", "audios"];
/// A manifest's paths start where its tool is run, which for Kaldi's `data/test` is two folders up.
const MAX_FOLDERS_UP: usize = 3;
const NO_BREAK_SPACE: char = '\u{a0}';

pub(super) struct Locator<'a> {
    root: &'a Path,
    /// Nothing for a table that was named, whose folder is searched only if a row's file is not found as spelled.
    searched: Option<&'a Files>,
    /// The clips at each path, with its extension and without.
    index: OnceCell<HashMap<String, Vec<File>>>,
}

impl<'a> Locator<'a> {
    pub fn new(root: &'a Path, searched: Option<&'a Files>) -> Self {
        Self { root, searched, index: OnceCell::new() }
    }

    /// The clips below the root that have this path, which may lack its extension.
    pub fn at(&self, path: &Path) -> Option<&[File]> {
        let index = self.index.get_or_init(|| match self.searched {
            Some(files) => index(files),
            None => Files::search(self.root, &mut Vec::new()).map(|files| index(&files)).unwrap_or_default(),
        });
        index.get(&key(path)).map(Vec::as_slice)
    }

    /// What `table` means by `name`. It is empty if the file is missing.
    pub fn named(&self, name: &str, table: &File) -> Vec<File> {
        let (folder, name) = (table.path.parent().unwrap_or(self.root), name.replace('\\', "/"));
        // `test.csv` may have its clips in `test/`.
        let own = table.path.file_stem().and_then(|stem| stem.to_str());
        let mut paths: Vec<_> =
            CLIP_FOLDERS.into_iter().chain(own).map(|clips| folder.join(clips).join(&name)).collect();
        if table.role.is_manifest() {
            let above = plain(folder).ancestors().skip(1).take(MAX_FOLDERS_UP).map(|up| up.join(&name)).collect();
            paths = [paths, above, vec![name.clone().into()]].concat();
        }
        let indexed = |path: &PathBuf| self.at(path).map(<[File]>::to_vec);
        let on_disk = |path: &PathBuf| path.is_file().then(|| vec![self.file_at(path)]);
        let found = match self.searched {
            None => paths.iter().find_map(on_disk).or_else(|| paths.iter().find_map(indexed)),
            Some(_) if table.role.is_manifest() => {
                paths.iter().find_map(|path| indexed(path).or_else(|| on_disk(path)))
            }
            Some(_) => paths.iter().find_map(indexed),
        };
        found.unwrap_or_default()
    }

    /// Outside the root, its name is its whole path.
    fn file_at(&self, path: &Path) -> File {
        let whole = plain(path);
        let name = whole.strip_prefix(plain(self.root)).map_or_else(|_| whole.to_string_lossy().into(), files::name);
        File { name, path: path.to_owned(), role: Role::Audio, split: None }
    }
}

fn index(files: &Files) -> HashMap<String, Vec<File>> {
    let mut index = HashMap::<_, Vec<_>>::new();
    for clip in files.with(Role::Audio) {
        for path in [&clip.path, &clip.path.with_extension("")] {
            index.entry(key(path)).or_insert_with(|| Vec::with_capacity(1)).push(clip.clone());
        }
    }
    index
}

/// One spelling of a path: macOS, for one, takes accents apart.
fn key(path: &Path) -> String {
    plain(path).to_string_lossy().replace(NO_BREAK_SPACE, " ").nfc().collect()
}

/// Absolute, and without `..`. Links are not followed, since in the Hub's cache every clip is one.
fn plain(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in std::path::absolute(Path::new(".").join(path)).as_deref().unwrap_or(path).components() {
        match part {
            Component::ParentDir => _ = plain.pop(),
            _ => plain.push(part),
        }
    }
    plain
}
