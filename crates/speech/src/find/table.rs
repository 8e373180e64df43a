//! Reads the rows of each kind of table.

use std::path::Path;

use serde_json::{Map, Value};

use super::files::Role;
use crate::Error;

/// The first of these that a table has names its clips.
const CLIP_COLUMNS: [&str; 7] =
    ["file_name", "audio_file_name", "path", "file_path", "audio_filepath", "file", "audio"];
/// A table must have just one of these.
const TEXT_COLUMNS: [&str; 4] = ["transcription", "transcript", "text", "sentence"];
const DELIMITERS: [u8; 4] = *b"\t,;|";
/// The header is among the first rows: a spreadsheet may have a title above it.
const MAX_TITLE_ROWS: usize = 20;

#[derive(Debug, Clone)]
pub(super) struct Row {
    pub line: usize,
    pub clip: String,
    pub text: String,
}

impl Row {
    fn new(path: &Path, line: usize, clip: &str, text: &str) -> Result<Self, Error> {
        match clip.trim() {
            "" => Err(Error::at(path, line, "this row names no clip. Name one, or remove the row")),
            clip => Ok(Self { line, clip: clip.to_owned(), text: text.trim().to_owned() }),
        }
    }
}

type Parser = fn(&Path, &str) -> Result<Vec<Row>, Error>;

pub(super) fn parser(role: Role) -> Option<Parser> {
    match role {
        Role::Csv => Some(csv),
        Role::Tsv => Some(tsv),
        Role::JsonLines => Some(json_lines),
        Role::Transcripts => Some(transcripts),
        Role::Audio | Role::ForeignAudio | Role::OtherTable | Role::Text => None,
    }
}

fn csv(path: &Path, table: &str) -> Result<Vec<Row>, Error> {
    let rows = DELIMITERS.into_iter().find_map(|delimiter| delimited(path, table, delimiter, true).transpose());
    rows.unwrap_or_else(|| Err(Error::new(path, format!("no header was found. {}", columns_to_give()))))
}

/// Common Voice does not escape quotes, so one that opens a cell may never be closed.
fn tsv(path: &Path, table: &str) -> Result<Vec<Row>, Error> {
    let rows = |delimiter| delimited(path, table, delimiter, delimiter != b'\t').transpose();
    DELIMITERS.into_iter().find_map(rows).unwrap_or(Ok(Vec::new()))
}

fn json_lines(path: &Path, table: &str) -> Result<Vec<Row>, Error> {
    let row = |(line, json)| {
        let fail = |cause: String| Error::at(path, line, cause);
        let object: Map<String, Value> =
            serde_json::from_str(json).map_err(|_| fail("this is not a JSON object. Give one on each line".into()))?;
        let (keys, values): (Vec<_>, Vec<_>) = object.into_iter().unzip();
        let columns = Columns::among(&keys).map_err(fail)?;
        let columns = columns.ok_or_else(|| fail(format!("its keys are {keys:?}. {}", columns_to_give())))?;
        let cell = |column: usize| match &values[column] {
            Value::String(text) => Ok(text.clone()),
            Value::Number(number) => Ok(number.to_string()),
            Value::Null => Ok(String::new()),
            _ => Err(fail(format!("`{}` is not text. Give a string", keys[column]))),
        };
        Row::new(path, line, &cell(columns.clip)?, &cell(columns.text)?)
    };
    lines(table).map(row).collect()
}

/// Each line is a clip's name without its extension, and then the text.
fn transcripts(path: &Path, table: &str) -> Result<Vec<Row>, Error> {
    let row = |(line, row): (usize, &str)| {
        let (clip, text) = row.split_once(char::is_whitespace).unwrap_or((row, ""));
        Row::new(path, line, clip, text)
    };
    lines(table).map(row).collect()
}

fn lines(table: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(table.lines().map(str::trim)).filter(|(_, line)| !line.is_empty())
}

/// The rows, if this delimiter gives a header.
fn delimited(path: &Path, table: &str, delimiter: u8, quoting: bool) -> Result<Option<Vec<Row>>, Error> {
    let mut records = records(table, delimiter, quoting);
    let header = records.by_ref().take(MAX_TITLE_ROWS + 1).find_map(|(line, names)| {
        let columns = Columns::among(&names).map_err(|cause| Error::at(path, line, cause));
        columns.map(|columns| Some((columns?, names))).transpose()
    });
    let Some((columns, names)) = header.transpose()? else { return Ok(None) };

    let is_row = |text: &str| text.split(char::from(delimiter)).any(|cell| Role::of(cell.trim()) == Some(Role::Audio));
    let row = |(line, cells): (usize, Vec<String>)| {
        if cells.len() > names.len() {
            let (cells, names, delimiter) = (cells.len(), names.len(), char::from(delimiter));
            let cause =
                format!("this row has {cells} cells, and the header {names}. Quote a text that has a {delimiter:?}");
            return Err(Error::at(path, line, cause));
        }
        if cells.iter().any(|cell| cell.lines().skip(1).any(is_row)) {
            return Err(Error::at(path, line, "a quote here is not closed, and takes in the next rows. Close it"));
        }
        let cell = |column: usize| cells.get(column).map_or("", String::as_str);
        Row::new(path, line, cell(columns.clip), cell(columns.text))
    };
    // Tables that were joined repeat their header.
    records.filter(|(_, cells)| *cells != names).map(row).collect::<Result<_, _>>().map(Some)
}

/// Each row that is not blank, with its line, and without the empty cells at its end.
fn records(table: &str, delimiter: u8, quoting: bool) -> impl Iterator<Item = (usize, Vec<String>)> {
    let mut format = csv::ReaderBuilder::new();
    format.has_headers(false).flexible(true).delimiter(delimiter).quoting(quoting);
    // Text in memory, in rows of any width, gives no error.
    format.from_reader(table.as_bytes()).into_records().flatten().filter_map(move |record| {
        let start = record.position()?;
        let blank_lines = table.bytes().skip(start.byte() as usize).take_while(|&byte| byte == b'\n').count();
        let mut cells: Vec<_> = record.iter().map(|cell| unquote(cell, quoting)).collect();
        cells.truncate(cells.iter().rposition(|cell| !cell.is_empty())? + 1);
        Some((start.line() as usize + blank_lines, cells))
    })
}

/// Takes off quotes that the reader left: all of them if it was not `quoting`, and else those after a space.
fn unquote(cell: &str, quoting: bool) -> String {
    let inner = cell.trim().strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    let inner = inner.filter(|inner| (!quoting || cell.starts_with(' ')) && !inner.replace("\"\"", "").contains('"'));
    inner.map_or_else(|| cell.trim().to_owned(), |inner| inner.replace("\"\"", "\""))
}

struct Columns {
    clip: usize,
    text: usize,
}

impl Columns {
    /// Nothing if the names are no header, and the cause if they are an ambiguous one.
    fn among(names: &[String]) -> Result<Option<Self>, String> {
        let named = |known: &[&str]| -> Vec<usize> {
            (0..names.len()).filter(|&at| known.iter().any(|known| plain(known).eq(plain(&names[at])))).collect()
        };
        let clips = CLIP_COLUMNS.iter().map(|&known| named(&[known])).find(|found| !found.is_empty());
        match (&clips.unwrap_or_default()[..], &named(&TEXT_COLUMNS)[..]) {
            ([], _) | (_, []) => Ok(None),
            (&[clip], &[text]) => Ok(Some(Self { clip, text })),
            (&[a, b, ..], _) | (_, &[a, b, ..]) => {
                Err(format!("either of the columns `{}` and `{}` could be meant. Rename one", names[a], names[b]))
            }
        }
    }
}

/// `File Name` is `file_name`.
fn plain(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase)
}

fn columns_to_give() -> String {
    format!("Name the clips' column `{}`, and the texts' one of: {}", CLIP_COLUMNS[0], TEXT_COLUMNS.join(", "))
}
