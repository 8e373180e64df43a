//! Reads text files, however they were saved.

use std::fs;
use std::path::Path;

use crate::Error;

/// Common Voice's largest tables have some hundreds of megabytes.
const MAX_TABLE_BYTES: u64 = 1 << 30;
/// Days of speech.
const MAX_TEXT_BYTES: u64 = 4 << 20;

/// A file that is one clip's text, unless it is blank.
pub(super) fn read_whole(path: &Path) -> Result<Option<String>, Error> {
    let text = read(path, MAX_TEXT_BYTES)?;
    Ok(Some(text.trim().to_owned()).filter(|text| !text.is_empty()))
}

pub(super) fn read_table(path: &Path) -> Result<String, Error> {
    read(path, MAX_TABLE_BYTES)
}

/// Each line that is not blank, with its number.
pub(super) fn lines(table: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(table.lines().map(str::trim)).filter(|(_, line)| !line.is_empty())
}

/// Each line as its number, its first word and the rest.
pub(super) fn keyed_lines(table: &str) -> impl Iterator<Item = (usize, &str, &str)> {
    lines(table).map(|(line, row)| {
        let (key, rest) = row.split_once(char::is_whitespace).unwrap_or((row, ""));
        (line, key, rest.trim_start())
    })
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
        (text, ..) if text.starts_with("version https://git-lfs") => Err(Error::lfs_pointer(path)),
        (text, ..) => Ok(text.replace("\r\n", "\n").replace('\r', "\n")),
    }
}
