//! The clips of one split of a set whose recordings are files, with the texts that its tables give them.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashSet};

use unicode_normalization::UnicodeNormalization;

use super::files::{File, Files, Role};
use super::locate::Locator;
use super::selection::Selection;
use super::split::{Split, last_part};
use super::table::{self, Row};
use super::{listing, texts};
use crate::audio::Span;
use crate::columns::Texts;
use crate::{Clip, Error};

const IN_NO_SPLIT: &str = "Left out, since they are in no split";

pub(super) struct Tables<'a> {
    tables: Vec<Table<'a>>,
    /// The folder's files. Nothing for a table that was named.
    files: Option<&'a Files>,
    locator: Locator<'a>,
    needs_texts: bool,
}

/// It is read only if its split is looked at.
struct Table<'a> {
    file: &'a File,
    content: OnceCell<Result<Content, Error>>,
}

#[derive(Default)]
struct Content {
    entries: Vec<Entry>,
    /// Whether its rows are the set's clips. Otherwise the folder's recordings are, and it only gives them texts.
    lists_clips: bool,
    warnings: Vec<String>,
}

struct Entry {
    row: Row,
    /// Empty if the file is missing. A name without its extension may mean several.
    recordings: Vec<File>,
    split: Option<Split>,
}

/// Each clip, by its file's name and the bits of its times, with the row that gave its text.
type Listed<'a> = BTreeMap<(&'a str, [u64; 2]), (&'a File, &'a Row, &'a File)>;

impl<'a> Tables<'a> {
    pub fn new(tables: Vec<&'a File>, files: Option<&'a Files>, locator: Locator<'a>, needs_texts: bool) -> Self {
        let tables = tables.into_iter().map(|file| Table { file, content: OnceCell::new() }).collect();
        Self { tables, files, locator, needs_texts }
    }

    /// Nothing if no table and no folder has this split. A split whose files are all missing has no clips.
    pub fn select(&self, split: Option<Split>) -> Result<Option<Selection>, Error> {
        let mut selection = Selection::default();
        let own = self.read(|file| split.is_some() && file.split == split)?;
        // Common Voice's `validated.tsv` repeats the tables of the splits, and is large.
        let is_settled = own.iter().any(|(_, content)| content.lists_clips && !content.entries.is_empty());
        let tables = [own, self.read(|file| !is_settled && file.split.is_none())?].concat();
        let claimed = if split.is_none() { self.in_any_split()? } else { HashSet::new() };

        let has_split = |content: &Content| content.entries.iter().any(|entry| entry.split == split);
        let lists: Vec<_> = tables.iter().filter(|(_, content)| content.lists_clips && has_split(content)).collect();
        let is_listed = !lists.is_empty() || !claimed.is_empty();
        let mut listed = Listed::new();
        for &(table, content) in tables.iter().filter(|(_, content)| content.lists_clips || lists.is_empty()) {
            for entry in content.entries.iter().filter(|entry| entry.split == split) {
                let mut free =
                    entry.recordings.iter().filter(|file| !claimed.contains(&identity(file, entry.row.span)));
                free.try_for_each(|file| add(&mut listed, file, &entry.row, table))?;
            }
            let wanted = content.entries.iter().filter(|entry| entry.split == split || !content.lists_clips);
            selection.warnings.extend(content.warnings.iter().cloned().chain(missing(table, wanted)));
        }

        if is_listed {
            let clip = |(file, row, _): &(&File, &Row, _)| {
                let text = Some(row.text.clone()).filter(|text| !text.is_empty());
                Clip::in_folder(file.name.clone(), file.path.clone(), row.span, text)
            };
            selection.clips = listed.values().map(clip).collect();
            if split.is_some() {
                selection.origins.extend(lists.iter().map(|(table, _)| origin(table)));
                let strays = lists.iter().flat_map(|(_, content)| &content.entries).filter(|it| it.split.is_none());
                selection.warnings.extend(listing(IN_NO_SPLIT, strays.map(|entry| &entry.row.clip)));
            } else if claimed.is_empty() {
                let used: HashSet<_> = listed.keys().map(|&(name, _)| name).collect();
                let unlisted = self.recordings().map(|file| file.name.as_str()).filter(|name| !used.contains(name));
                selection.warnings.extend(listing("Left out, since no manifest lists them", unlisted));
            }
        } else {
            self.add_recordings(split, &listed, &mut selection)?;
        }
        selection.left_out_others = !claimed.is_empty() || self.recordings().any(|file| file.split.is_some());
        let is_found = !selection.clips.is_empty() || !lists.is_empty() && claimed.is_empty();
        Ok(is_found.then_some(selection))
    }

    /// What the tables that have been read lack, to explain a set without clips.
    pub fn missing(&self) -> impl Iterator<Item = String> {
        self.tables.iter().filter_map(|table| missing(table.file, table.content.get()?.as_ref().ok()?.entries.iter()))
    }

    fn recordings(&self) -> impl Iterator<Item = &'a File> {
        self.files.into_iter().flat_map(|files| files.with(Role::Audio))
    }

    /// Adds the folder's own recordings, each with its text from a table or from a file beside it.
    fn add_recordings(&self, split: Option<Split>, listed: &Listed, selection: &mut Selection) -> Result<(), Error> {
        let recordings: Vec<_> = self.recordings().filter(|file| file.split == split).collect();
        let Some(files) = self.files.filter(|_| !recordings.is_empty()) else { return Ok(()) };
        let (mut beside, mut orphans) = (BTreeMap::new(), Vec::new());
        for text in files.with(Role::Text).filter(|_| self.needs_texts) {
            match self.locator.at(&text.path.with_extension("")) {
                Some(clips) => beside.extend(clips.iter().map(|clip| (&clip.name, &text.path))),
                None => orphans.push(&text.name),
            }
        }
        for file in recordings {
            let row = listed.get(&identity(file, Span::WHOLE)).filter(|(_, row, _)| !row.text.is_empty());
            let text = match (row, beside.get(&file.name)) {
                (Some((_, row, _)), _) => Some(row.text.clone()),
                (None, path) => path.map(|path| texts::read_whole(path)).transpose()?.flatten(),
            };
            selection.clips.push(Clip::in_folder(file.name.clone(), file.path.clone(), Span::WHOLE, text));
            selection.origins.extend(Split::of_folders(&file.name).map(|(_, folder)| format!("{folder}/")));
        }
        // Where most text files have a clip, the others are not just notes.
        if 2 * orphans.len() < files.with(Role::Text).count() {
            selection.warnings.extend(listing("No clip goes with these texts", orphans.iter()));
        }
        let strays = self.recordings().filter(|file| split.is_some() && file.split.is_none());
        selection.warnings.extend(listing(IN_NO_SPLIT, strays.map(|file| &file.name)));
        Ok(())
    }

    /// The clips that a table puts in a split.
    fn in_any_split(&self) -> Result<HashSet<(&str, [u64; 2])>, Error> {
        let lists = self.read(|file| file.split.is_none() || file.lists_clips())?;
        let entries = lists.iter().filter(|(_, content)| content.lists_clips).flat_map(|(_, content)| &content.entries);
        let entries = entries.filter(|entry| entry.split.is_some());
        Ok(entries.flat_map(|entry| entry.recordings.iter().map(|file| identity(file, entry.row.span))).collect())
    }

    fn read(&self, is_wanted: impl Fn(&File) -> bool) -> Result<Vec<(&'a File, &Content)>, Error> {
        let wanted = self.tables.iter().filter(|table| is_wanted(table.file));
        let contents = wanted.map(|table| (table.file, table.content.get_or_init(|| self.parse(table.file))));
        contents.map(|(file, content)| Ok((file, content.as_ref().map_err(Error::clone)?))).collect()
    }

    fn parse(&self, table: &File) -> Result<Content, Error> {
        let lists_clips = self.files.is_none() || table.lists_clips();
        let texts = match (self.needs_texts, lists_clips) {
            (false, _) => Texts::Ignored,
            (true, true) => Texts::Optional,
            (true, false) => Texts::Required,
        };
        let mut warnings = Vec::new();
        let rows = match table::rows(table, texts, &mut warnings) {
            // Such a table could only have given splits.
            Err(error) if !self.needs_texts && !lists_clips => {
                return Ok(Content { warnings: vec![format!("Not read: {error}")], ..Content::default() });
            }
            rows => rows?,
        };
        let lists_clips = lists_clips || rows.iter().any(Row::says_more_than_text);
        let entry = |row: Row| {
            let recordings = self.locator.named(&row.clip, table);
            let of_file = recordings.first().and_then(|file| file.split).filter(|_| self.files.is_some());
            let split = if lists_clips { table.split.or(row.split).or(of_file) } else { of_file };
            Entry { row, recordings, split }
        };
        Ok(Content { entries: rows.into_iter().map(entry).collect(), lists_clips, warnings })
    }
}

/// The tables in one split's folder go together, as the parts in Kaldi's `test/split4/` do.
fn origin(table: &File) -> String {
    let folder = Split::of_folders(&table.name).filter(|_| Split::named(last_part(&table.name)).is_none());
    folder.map_or_else(|| table.name.clone(), |(_, folder)| format!("{folder}/"))
}

fn missing<'a>(table: &File, entries: impl Iterator<Item = &'a Entry>) -> Option<String> {
    let rows = entries.filter(|entry| entry.recordings.is_empty()).map(|entry| &entry.row);
    let heading = format!("Listed in {}, but missing from the folder", table.name);
    listing(&heading, rows.map(|row| format!("{} (line {})", row.clip, row.line)))
}

fn identity(file: &File, span: Span) -> (&str, [u64; 2]) {
    (&file.name, [span.start, span.end].map(f64::to_bits))
}

/// A clip may be listed again, but not with another text.
fn add<'a>(listed: &mut Listed<'a>, file: &'a File, row: &'a Row, table: &'a File) -> Result<(), Error> {
    let known = listed.entry(identity(file, row.span)).or_insert((file, row, table));
    let (_, first, first_table) = *known;
    if first.text.is_empty() {
        *known = (file, row, table);
    } else if !row.text.is_empty() && !letters(&first.text).eq(letters(&row.text)) {
        let place = format!("line {} of {}", first.line, first_table.name);
        let cause = format!("{} has another text in {place}. Remove one of the two", row.clip);
        return Err(Error::at(&table.path, row.line, cause));
    }
    Ok(())
}

/// Common Voice's tables repeat each other, with other quotation marks.
fn letters(text: &str) -> impl Iterator<Item = char> {
    text.nfc().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase)
}
