//! Reads the rows of each kind of table.

use std::path::Path;

use serde_json::{Map, Value};

use super::files::{File, Role};
use super::split::Split;
use super::{kaldi, texts};
use crate::Error;
use crate::audio::Span;
use crate::columns::{self, NEMO_CLIP, Texts};
use crate::shard::{ListedBytes, Shard};

const DELIMITERS: [u8; 4] = *b"\t,;|";
/// The header is among the first rows: a spreadsheet may have a title above it.
const MAX_TITLE_ROWS: usize = 20;
/// About what a row takes in memory on its way to being a clip.
const BYTES_A_ROW: usize = 768;

#[derive(Debug, Clone)]
pub(super) struct Row {
    pub line: usize,
    pub clip: String,
    pub text: String,
    pub span: Span,
    /// By its `split` column.
    pub split: Option<Split>,
}

impl Row {
    pub fn new(path: &Path, line: usize, clip: &str, text: &str) -> Result<Self, Error> {
        match clip.trim() {
            "" => Err(Error::at(path, line, "this row names no clip. Name one, or remove the row")),
            clip => {
                Ok(Self { line, clip: clip.to_owned(), text: text.trim().to_owned(), span: Span::WHOLE, split: None })
            }
        }
    }

    /// Whether it picks out a clip that the folder alone would not give.
    pub fn says_more_than_text(&self) -> bool {
        self.split.is_some() || self.span != Span::WHOLE
    }
}

/// A table that is not `metadata.csv` or `metadata.jsonl` may be about something else, and then has no rows.
pub(super) fn rows(table: &File, texts: Texts, warnings: &mut Vec<String>) -> Result<Vec<Row>, Error> {
    let path = &table.path;
    match table.role {
        Role::Kaldi => kaldi::rows(path, texts, warnings),
        Role::Parquet => parquet(path, texts),
        Role::Transcripts => {
            let content = texts::read_table(path)?;
            texts::keyed_lines(&content)
                .map(|(line, clip, text)| Row::new(path, line, clip, if texts == Texts::Ignored { "" } else { text }))
                .collect()
        }
        Role::JsonLines | Role::Nemo => {
            let content = texts::read_table(path)?;
            let has_clip =
                |row: Map<_, _>| columns::clip(&row.into_iter().map(|(key, _)| key).collect::<Vec<_>>()) != Ok(None);
            let first = texts::lines(&content).next().and_then(|(_, json)| serde_json::from_str(json).ok());
            if !table.is_metadata() && !first.is_none_or(has_clip) {
                return Ok(Vec::new());
            }
            texts::lines(&content).map(|(line, json)| json_row(path, line, json, texts)).collect()
        }
        _ => match separated(table, &texts::read_table(path)?, texts)? {
            None if table.role == Role::Csv && table.is_metadata() => {
                Err(Error::new(path, format!("no header was found. {}", columns::advice())))
            }
            rows => Ok(rows.unwrap_or_default()),
        },
    }
}

/// One that has paths in place of the audio.
fn parquet(path: &Path, texts: Texts) -> Result<Vec<Row>, Error> {
    let (shard, mut rows, mut bytes) = (Shard::open(path, texts)?, Vec::new(), ListedBytes::default());
    if !shard.has_audio() && shard.has_names() && (shard.has_texts() || texts != Texts::Required) {
        shard.for_each(|record| {
            // The row's clip will have copies of its strings.
            bytes.add(path, &record, BYTES_A_ROW + record.name.len() + record.text.len())?;
            let row = Row::new(path, record.number, &record.name, &record.text)?;
            rows.push(Row { split: Split::named(&record.split), ..row });
            Ok(())
        })?;
    }
    Ok(rows)
}

/// The rows, if some delimiter gives a header. One with texts is looked for first, since a title may pass for the other.
fn separated(table: &File, content: &str, texts: Texts) -> Result<Option<Vec<Row>>, Error> {
    let first = Some(Texts::Required).filter(|_| texts == Texts::Optional);
    let mut attempts =
        first.into_iter().chain([texts]).flat_map(|texts| DELIMITERS.map(|delimiter| (texts, delimiter)));
    let rows = attempts.find_map(|(texts, delimiter)| {
        // Common Voice does not escape quotes, so one that opens a cell may never be closed.
        let quoting = table.role != Role::Tsv || delimiter != b'\t';
        delimited(&table.path, content, delimiter, quoting, texts).transpose()
    });
    rows.transpose()
}

fn json_row(path: &Path, line: usize, json: &str, texts: Texts) -> Result<Row, Error> {
    let fail = |cause: String| Error::at(path, line, cause);
    let object: Map<String, Value> = serde_json::from_str(json).map_err(|error| {
        fail(format!("this is not a JSON object, from column {}. Give one on each line", error.column().max(1)))
    })?;
    let span = if object.contains_key(NEMO_CLIP) { nemo_span(&object).map_err(fail)? } else { Span::WHOLE };
    let (keys, values): (Vec<_>, Vec<_>) = object.into_iter().unzip();
    let columns = Columns::among(&keys, texts).map_err(fail)?;
    let columns = columns.ok_or_else(|| fail(format!("its keys are {keys:?}. {}", columns::advice())))?;
    let row = columns.row(path, line, |column| match &values[column] {
        Value::String(text) => Ok(text.clone()),
        Value::Number(number) => Ok(number.to_string()),
        Value::Null => Ok(String::new()),
        _ => Err(fail(format!("`{}` is not text. Give a string", keys[column]))),
    });
    Ok(Row { span, ..row? })
}

/// As in NeMo, a duration of zero goes on to the recording's end.
fn nemo_span(object: &Map<String, Value>) -> Result<Span, String> {
    let seconds = |key: &str| {
        let Some(value) = object.get(key).filter(|value| !value.is_null()) else { return Ok(0.0) };
        let seconds = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
        let is_time = |seconds: &f64| seconds.is_finite() && *seconds >= 0.0;
        seconds.filter(is_time).ok_or_else(|| format!("its `{key}` is {value}. Give seconds, as in 2.75"))
    };
    let (start, duration) = (seconds("offset")?, seconds("duration")?);
    Ok(Span { start, end: if duration > 0.0 { start + duration } else { f64::INFINITY } })
}

/// The rows, if this delimiter gives a header.
fn delimited(path: &Path, table: &str, delimiter: u8, quoting: bool, texts: Texts) -> Result<Option<Vec<Row>>, Error> {
    let mut records = records(table, delimiter, quoting);
    let header = records.by_ref().take(MAX_TITLE_ROWS + 1).find_map(|(line, names)| {
        let columns = Columns::among(&names, texts).map_err(|cause| Error::at(path, line, cause));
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
        columns.row(path, line, |column| Ok(cells.get(column).cloned().unwrap_or_default()))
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
    text: Option<usize>,
    split: Option<usize>,
}

impl Columns {
    /// Nothing if the names are no header, and the cause if they are an ambiguous one.
    fn among(names: &[String], texts: Texts) -> Result<Option<Self>, String> {
        let clip = columns::clip(names).transpose();
        let text = if texts == Texts::Ignored { None } else { columns::text(names).transpose() };
        let Some(clip) = clip.filter(|_| text.is_some() || texts != Texts::Required) else { return Ok(None) };
        Ok(Some(Self { clip: clip?, text: text.transpose()?, split: columns::named(names, &["split"])? }))
    }

    fn row(&self, path: &Path, line: usize, cell: impl Fn(usize) -> Result<String, Error>) -> Result<Row, Error> {
        let optional = |column: Option<usize>| column.map_or(Ok(String::new()), &cell);
        let split = Split::named(&optional(self.split)?);
        Ok(Row { split, ..Row::new(path, line, &cell(self.clip)?, &optional(self.text)?)? })
    }
}
