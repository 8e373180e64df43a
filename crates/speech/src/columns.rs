//! Tells a table's columns apart by their names.

/// The first of these that a table has names its clips.
const CLIP: [&str; 8] = ["file_name", "audio_file_name", "path", "file_path", NEMO_CLIP, "audio_file", "file", "audio"];
/// The key by which a NeMo manifest is known.
pub(crate) const NEMO_CLIP: &str = "audio_filepath";
/// A table may have just one of these.
const TEXT: [&str; 4] = ["transcription", "transcript", "text", "sentence"];
/// Failing those, the first of these.
const OTHER_TEXT: [&str; 3] = ["normalized_text", "raw_text", "raw_transcription"];

/// What a table's texts are to its reader.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Texts {
    /// It is there to give them.
    Required,
    /// It lists clips, with or without them.
    Optional,
    Ignored,
}

/// The index of a column if there is one, or the cause if several could be meant.
type Found = Result<Option<usize>, String>;

pub(crate) fn clip(names: &[String]) -> Found {
    first_of(names, &CLIP)
}

pub(crate) fn text(names: &[String]) -> Found {
    named(names, &TEXT)?.map_or_else(|| first_of(names, &OTHER_TEXT), |column| Ok(Some(column)))
}

/// The one column that has any of the `known` names.
pub(crate) fn named(names: &[String], known: &[&str]) -> Found {
    let mut found = (0..names.len()).filter(|&at| known.iter().any(|known| plain(known).eq(plain(&names[at]))));
    match (found.next(), found.next()) {
        (Some(a), Some(b)) => {
            Err(format!("either of the columns `{}` and `{}` could be meant. Rename one", names[a], names[b]))
        }
        (column, _) => Ok(column),
    }
}

fn first_of(names: &[String], known: &[&str]) -> Found {
    known.iter().find_map(|known| named(names, &[known]).transpose()).transpose()
}

/// `File Name` is `file_name`.
fn plain(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase)
}

pub(crate) fn text_names() -> String {
    TEXT.join(", ")
}

pub(crate) fn advice() -> String {
    format!("Name the clips' column `{}`, and the texts' one of: {}", CLIP[0], text_names())
}
