//! Reads a Kaldi data folder: `wav.scp`, and `text` and `segments` if they are beside it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::listing;
use super::table::Row;
use super::texts::{keyed_lines, read_table};
use crate::Error;
use crate::audio::Span;
use crate::columns::Texts;

pub(super) const RECORDINGS: &str = "wav.scp";
pub(super) const TEXTS: &str = "text";
pub(super) const SEGMENTS: &str = "segments";
/// A segment that ends here goes on to the recording's end.
const OPEN_END: f64 = -1.0;

/// A row for each utterance, with its recording's line in `wav.scp`.
pub(super) fn rows(scp: &Path, texts: Texts, warnings: &mut Vec<String>) -> Result<Vec<Row>, Error> {
    let beside = |name| Some(scp.with_file_name(name)).filter(|path| path.exists()).map(Keyed::read).transpose();
    let recordings = Keyed::read(scp.to_owned())?;
    let (segments, texts) = (beside(SEGMENTS)?, if texts == Texts::Ignored { None } else { beside(TEXTS)? });
    let utterances = segments.as_ref().unwrap_or(&recordings);

    if utterances.values.is_empty() && !recordings.values.is_empty() {
        return Err(Error::new(
            &utterances.path,
            "it is empty. List the segments, or remove it to take whole recordings",
        ));
    }

    let mut rows = Vec::new();
    for (utterance, (line, fields)) in utterances.in_order() {
        let fail = |cause: &str| Error::at(&utterances.path, *line, cause);
        let (id, span) = if segments.is_some() { segment(fields).map_err(fail)? } else { (utterance, Span::WHOLE) };
        let unknown = || fail(&format!("{RECORDINGS} has no recording `{id}`. Add it, or remove this segment"));
        let (line, file) = recordings.values.get(id).ok_or_else(unknown)?;
        let file = file_name(file).map_err(|cause| Error::at(scp, *line, cause))?;
        let text = texts.as_ref().and_then(|texts| texts.values.get(utterance)).map_or("", |(_, text)| text);
        rows.push(Row { span, ..Row::new(scp, *line, file, text)? });
    }
    if let Some(texts) = &texts {
        let orphans = texts.in_order().map(|(id, _)| id).filter(|&id| !utterances.values.contains_key(id));
        warnings.extend(listing(&format!("No recording goes with these lines of {}", texts.path.display()), orphans));
    }
    Ok(rows)
}

fn segment(fields: &str) -> Result<(&str, Span), &'static str> {
    let [recording, start, end] = fields.split_whitespace().collect::<Vec<_>>()[..] else {
        return Err("this is not a segment. Give four fields: its id, its recording's id, its start and its end");
    };
    let end = end.parse().map(|end| if end == OPEN_END { f64::INFINITY } else { end });
    let span = start.parse().ok().zip(end.ok()).and_then(|(start, end)| Span::new(start, end));
    Ok((
        recording,
        span.ok_or("these times make no segment. Give a start and a later end in seconds, as in `0.5 2.75`")?,
    ))
}

fn file_name(value: &str) -> Result<&str, &'static str> {
    if value.ends_with('|') {
        return Err("this is a command, and wgc runs none. Save what it gives as a file, and put the file's path here");
    }
    if value
        .rsplit_once(':')
        .is_some_and(|(archive, offset)| archive.ends_with(".ark") && offset.parse::<u64>().is_ok())
    {
        return Err("this recording is inside an archive. Save it as a file, and put the file's path here");
    }
    Ok(value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(value))
}

/// A file whose lines each start with an id.
struct Keyed {
    path: PathBuf,
    /// For each id, its line and the rest of that.
    values: HashMap<String, (usize, String)>,
}

impl Keyed {
    fn read(path: PathBuf) -> Result<Self, Error> {
        let mut values = HashMap::new();
        for (line, id, value) in keyed_lines(&read_table(&path)?) {
            let (first, known) = values.entry(id.to_owned()).or_insert_with(|| (line, value.to_owned()));
            if known != value {
                return Err(Error::at(&path, line, format!("`{id}` is also on line {first}. Remove one of the two")));
            }
        }
        Ok(Self { path, values })
    }

    fn in_order(&self) -> impl Iterator<Item = (&str, &(usize, String))> {
        let mut values: Vec<_> = self.values.iter().map(|(id, value)| (id.as_str(), value)).collect();
        values.sort_by_key(|(_, (line, _))| line);
        values.into_iter()
    }
}
