//! Finds the clips at a path, and the text of each.

mod files;
mod kaldi;
mod listed;
mod locate;
mod selection;
mod shards;
mod split;
mod table;
mod texts;

use std::path::Path;
use std::sync::Arc;

use self::files::{File, Files, Role};
use self::listed::Tables;
use self::locate::Locator;
use self::split::Purpose;
use crate::audio::{WHAT_TO_GIVE, ffmpeg_command};
use crate::columns::{self, Texts};
use crate::{Clip, Error};

/// A warning names this many files, and counts the rest.
const MAX_NAMED: usize = 20;
const ARROW_ADVICE: &str = "wgc does not read the Arrow files of `save_to_disk`. In Python, write a split as Parquet: \
    `datasets.load_from_disk(FOLDER)[\"test\"].to_parquet(\"test.parquet\")`, without `[\"test\"]` if there are no splits";

/// Clips in a fixed order.
#[derive(Debug, Clone)]
pub struct Speech {
    clips: Arc<Vec<Clip>>,
    warnings: Vec<String>,
    notes: Vec<String>,
}

impl Speech {
    /// Ten seconds of synthetic English.
    pub fn built_in() -> Self {
        Self::of_one(Clip::built_in())
    }

    /// A recording, the clips that a table or a Parquet file lists, or those at any depth in a folder, in the order of
    /// their names. Of a set with splits it takes the test split. It reads texts, and opens no audio unless `path` is a
    /// pipe.
    pub fn find(path: &Path) -> Result<Self, Error> {
        Self::find_for(Purpose::Measuring, path)
    }

    /// Like [`find`](Self::find), for calibration: it takes the training split, needs no texts and takes silence.
    pub fn find_sound(path: &Path) -> Result<Self, Error> {
        Self::find_for(Purpose::Calibrating, path)
    }

    fn find_for(purpose: Purpose, path: &Path) -> Result<Self, Error> {
        if path.metadata().map_err(|error| Error::unreadable(path, error))?.is_dir() {
            return Self::in_folder(purpose, path);
        }
        match File::named(path) {
            Some(file) if file.role == Role::Arrow => Err(Error::new(path, ARROW_ADVICE)),
            Some(file) if file.role == Role::Spreadsheet => {
                Err(Error::new(path, "wgc does not read spreadsheets. Save it as CSV"))
            }
            Some(table) if table.role.is_table() => Self::in_table(purpose, &table),
            _ if purpose == Purpose::Calibrating => Ok(Self::of_one(Clip::alone(path, None)?.allowing_silence())),
            _ => {
                let text = Some(path.with_extension("txt")).filter(|beside| beside != path && beside.is_file());
                let text = text.map(|beside| texts::read_whole(&beside)).transpose()?.flatten();
                Ok(Self::of_one(Clip::alone(path, text)?))
            }
        }
    }

    fn of_one(clip: Clip) -> Self {
        Self { clips: vec![clip].into(), warnings: Vec::new(), notes: Vec::new() }
    }

    fn in_table(purpose: Purpose, table: &File) -> Result<Self, Error> {
        let folder = table.path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
        let mut speech = Self::in_set(purpose, &table.path, vec![table], None, Locator::new(folder, None))?;
        if let Some(count) = shards::count(&table.name).filter(|&count| count > 1) {
            speech.notes.push(format!("Took one of {count} shards. Name their folder to take them all"));
        }
        if speech.clips.is_empty() && speech.warnings.is_empty() {
            speech.warnings.push(format!("It needs rows, and a column of audio or of paths. {}", columns::advice()));
        }
        speech.unless_empty(&table.path, "this file has no clips")
    }

    fn in_folder(purpose: Purpose, folder: &Path) -> Result<Self, Error> {
        let mut warnings = Vec::new();
        let files = Files::search(folder, &mut warnings)?;
        let tables = files.iter().filter(|file| file.is_read_unasked()).collect();
        let mut speech = Self::in_set(purpose, folder, tables, Some(&files), Locator::new(folder, Some(&files)))?;

        let command = files.with(Role::ForeignAudio).next().and_then(|first| ffmpeg_command(&first.path));
        let advice = command.map_or(String::new(), |command| format!(". Convert each, as with `{command}`"));
        let foreign = listing("Left out, since wgc does not read their format", files.names(Role::ForeignAudio));
        warnings.extend(foreign.map(|warning| warning + &advice));
        if speech.clips.is_empty() {
            warnings.extend(files.with(Role::Arrow).next().map(|_| ARROW_ADVICE.to_owned()));
            warnings.extend(listing("Unpack these archives first", files.names(Role::Archive)));
            warnings.extend(listing("No column of audio was found in", files.names(Role::Parquet)));
        } else if purpose == Purpose::Measuring && speech.clips.iter().all(|clip| clip.text().is_none()) {
            let holds_the_audio = |file: &File| file.role == Role::Parquet && speech.clips[0].is_embedded();
            let tables = files.iter().filter(|file| file.may_hold_texts() && !holds_the_audio(file));
            let heading = "No texts were taken from these tables. Name one, or save yours as metadata.csv";
            warnings.extend(listing(heading, tables.map(|file| &file.name)));
        }
        speech.warnings.splice(..0, warnings);
        speech.unless_empty(folder, "this folder has no clips")
    }

    /// A split's Parquet files come before its recordings, which in such a set are samples or a copy.
    fn in_set(
        purpose: Purpose,
        path: &Path,
        tables: Vec<&File>,
        files: Option<&Files>,
        locator: Locator,
    ) -> Result<Self, Error> {
        let needs_texts = purpose == Purpose::Measuring;
        let texts = if needs_texts { Texts::Optional } else { Texts::Ignored };
        let shards: Vec<_> = tables.iter().copied().filter(|file| file.role == Role::Parquet).collect();
        let tables = Tables::new(tables, files, locator, needs_texts);
        let mut speech = selection::choose(path, purpose, |split| match shards::select(&shards, split, texts)? {
            Some(mut selection) => {
                let loose = files.into_iter().flat_map(|files| files.names(Role::Audio));
                selection.warnings.extend(listing("Left out, since the Parquet files have the clips", loose));
                Ok(Some(selection))
            }
            None if split.is_none() && shards::has_split_with_audio(&shards)? => Ok(None),
            None => tables.select(split),
        })?;
        if speech.clips.is_empty() && speech.warnings.is_empty() {
            speech.warnings.extend(tables.missing());
        }
        Ok(speech)
    }

    fn unless_empty(self, path: &Path, cause: &str) -> Result<Self, Error> {
        if !self.clips.is_empty() {
            return Ok(self);
        }
        let reasons: String = self.warnings.iter().map(|warning| format!("{warning}. ")).collect();
        Err(Error::new(path, format!("{cause}. {reasons}{WHAT_TO_GIVE}")))
    }

    /// At most `n` of the clips, evenly spaced from the first.
    pub fn sample(self, n: usize) -> Self {
        if n >= self.clips.len() {
            return self;
        }
        let (all, n) = (self.clips.len() as u64, n as u64);
        let clips: Vec<_> = (0..n).map(|index| self.clips[(index * all / n) as usize].clone()).collect();
        Self { clips: clips.into(), ..self }
    }

    /// The clips.
    pub fn clips(&self) -> &[Clip] {
        &self.clips
    }

    /// What was left out, or has no text, and why. It is about the whole folder, also after [`sample`](Self::sample).
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// What was chosen for the user, such as the split. Each is a sentence without its full stop, as a warning is.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }
}

/// A warning about some files, if there are any.
fn listing(heading: &str, mut names: impl Iterator<Item = impl ToString>) -> Option<String> {
    let named: Vec<_> = names.by_ref().take(MAX_NAMED).map(|name| name.to_string()).collect();
    let rest = match names.count() {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    (!named.is_empty()).then(|| format!("{heading}: {}{rest}", named.join(", ")))
}
