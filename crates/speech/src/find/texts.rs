//! Gives each clip its text, from a table or from a file beside it.

use std::collections::HashMap;
use std::fs;
use std::path::{Component, Path, PathBuf};

use unicode_normalization::UnicodeNormalization;

use super::files::{File, Files, Role};
use super::listing;
use super::table::{self, Row};
use crate::Error;

/// Common Voice's largest tables have some hundreds of megabytes.
const MAX_TABLE_BYTES: u64 = 1 << 30;
/// Days of speech.
const MAX_TEXT_BYTES: u64 = 4 << 20;
const NO_BREAK_SPACE: char = '\u{a0}';

/// The text of each of `files`' clips, in their order.
pub(super) fn find(files: &Files, warnings: &mut Vec<String>) -> Result<Vec<Option<String>>, Error> {
    let clips = Index::new(files.with(Role::Audio));
    let mut listed: Vec<Option<(&File, Row)>> = files.with(Role::Audio).map(|_| None).collect();
    for table in files.iter() {
        let Some(parse) = table::parser(table.role) else { continue };
        let mut missing = Vec::new();
        for row in parse(&table.path, &read(&table.path, MAX_TABLE_BYTES)?)? {
            let Some(named) = clips.named(&row.clip, table) else {
                missing.push(format!("{} (line {})", row.clip, row.line));
                continue;
            };
            for &clip in named.iter().filter(|_| !row.text.is_empty()) {
                let (first_table, first) = listed[clip].get_or_insert_with(|| (table, row.clone()));
                if !letters(&first.text).eq(letters(&row.text)) {
                    let place = format!("line {} of {}", first.line, first_table.name);
                    let cause = format!("{} has another text in {place}. Remove one of the two", row.clip);
                    return Err(Error::at(&table.path, row.line, cause));
                }
            }
        }
        warnings.extend(listing(&format!("Listed in {}, but missing from the folder", table.name), missing.iter()));
    }

    let mut texts: Vec<_> = listed.into_iter().map(|entry| entry.map(|(_, row)| row.text)).collect();
    let mut orphans = Vec::new();
    for file in files.with(Role::Text) {
        let Some(named) = clips.at(&file.path.with_extension("")) else {
            orphans.push(&file.name);
            continue;
        };
        for &clip in named {
            if texts[clip].is_none() {
                texts[clip] = read_whole(&file.path)?;
            }
        }
    }
    // Where most text files have a clip, the others are not just notes.
    if 2 * orphans.len() < files.with(Role::Text).count() {
        warnings.extend(listing("No clip goes with these texts", orphans.iter()));
    }
    Ok(texts)
}

/// A file that is one clip's text, unless it is blank.
pub(super) fn read_whole(path: &Path) -> Result<Option<String>, Error> {
    let text = read(path, MAX_TEXT_BYTES)?;
    Ok(Some(text.trim().to_owned()).filter(|text| !text.is_empty()))
}

/// With `\n` at the end of each line.
fn read(path: &Path, limit: u64) -> Result<String, Error> {
    let unreadable = |error| Error::unreadable(path, error);
    if path.metadata().map_err(unreadable)?.len() > limit {
        return Err(Error::new(path, format!("it is over the limit of {} MiB. Split it", limit >> 20)));
    }
    match encoding_rs::UTF_8.decode(&fs::read(path).map_err(unreadable)?) {
        (text, _, is_malformed) if is_malformed || text.contains('\0') => {
            let line = text.lines().take_while(|line| !line.contains(['\0', char::REPLACEMENT_CHARACTER])).count() + 1;
            Err(Error::at(path, line, "this is not UTF-8 text. Save the file as UTF-8"))
        }
        (text, ..) if text.starts_with("version https://git-lfs") => {
            Err(Error::new(path, "this is a Git LFS pointer, which `git lfs pull` replaces with the content"))
        }
        (text, ..) => Ok(text.replace("\r\n", "\n").replace('\r', "\n")),
    }
}

/// Common Voice's tables repeat each other, with other quotation marks.
fn letters(text: &str) -> impl Iterator<Item = char> {
    text.nfc().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase)
}

/// The numbers of the clips at each path, with its extension and without.
struct Index(HashMap<String, Vec<usize>>);

impl Index {
    fn new<'a>(clips: impl Iterator<Item = &'a File>) -> Self {
        let mut index = HashMap::<_, Vec<_>>::new();
        for (number, clip) in clips.enumerate() {
            for path in [&clip.path, &clip.path.with_extension("")] {
                index.entry(key(path)).or_default().push(number);
            }
        }
        Self(index)
    }

    fn at(&self, path: &Path) -> Option<&[usize]> {
        self.0.get(&key(path)).map(Vec::as_slice)
    }

    /// What a table means by `name`: a path from its own folder, or from Common Voice's `clips` beside it.
    fn named(&self, name: &str, table: &File) -> Option<&[usize]> {
        let (folder, name) = (table.path.parent()?, name.replace('\\', "/"));
        self.at(&folder.join(&name)).or_else(|| self.at(&folder.join("clips").join(&name)))
    }
}

/// One spelling of a path: macOS, for one, takes accents apart. Links are not followed, since in the Hub's cache
/// every clip is one.
fn key(path: &Path) -> String {
    let mut plain = PathBuf::new();
    for part in std::path::absolute(path).as_deref().unwrap_or(path).components() {
        match part {
            Component::ParentDir => _ = plain.pop(),
            _ => plain.push(part),
        }
    }
    plain.to_string_lossy().replace(NO_BREAK_SPACE, " ").nfc().collect()
}
