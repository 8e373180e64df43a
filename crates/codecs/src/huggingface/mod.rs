//! The side files of a Hugging Face model: configs and tokenizers.

mod tokenizer;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use crate::json;
pub use tokenizer::{AddedToken, Pipeline, Tokenizer};

/// The most that a side file may hold. large-v3's tokenizer has 2.5 MB.
pub const MAX_SIDE_FILE_BYTES: u64 = 64 << 20;
/// large-v3's `tokenizer.json` has at most 220,000 values.
const TABLE_LIMITS: json::Limits = json::Limits { values: 1_000_000, objects: 100_000 };
/// Configs are kept whole, several at once. The largest has an object and seven values for each added token.
const CONFIG_LIMITS: json::Limits = json::Limits { values: 500_000, objects: 60_000 };
const MAX_CONFIG_BYTES: u64 = 16 << 20;

/// Why a side file cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}. Download or save this file again", path.display())]
pub struct Error {
    /// The file.
    pub path: PathBuf,
    /// What is wrong with it.
    pub cause: String,
}

impl Error {
    /// An error in the file at `path`.
    pub fn new(path: &Path, cause: impl ToString) -> Self {
        Self { path: path.into(), cause: cause.to_string() }
    }
}

/// Reads a text file: UTF-8, or whatever its byte order mark says. Line ends stay as they are.
pub fn read_text(path: &Path) -> Result<String, Error> {
    let (mut bytes, most) = (Vec::new(), if is_config(path) { MAX_CONFIG_BYTES } else { MAX_SIDE_FILE_BYTES });
    File::open(path)
        .and_then(|file| file.take(most + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::new(path, error))?;
    if bytes.len() as u64 > most {
        return Err(Error::new(path, format!("it is over the limit of {} MiB", most >> 20)));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (_, encoding, true) => Err(Error::new(path, format!("it is not valid {} text", encoding.name()))),
        (text, ..) if text.starts_with("version https://git-lfs") => {
            Err(Error::new(path, "it is a Git LFS pointer, which `git lfs pull` replaces with the content"))
        }
        (text, ..) => Ok(text.into_owned()),
    }
}

/// Reads a JSON file, in any encoding that [`read_text`] takes. Python's `NaN` and `Infinity` count as null.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T, Error> {
    let limits = if is_config(path) { CONFIG_LIMITS } else { TABLE_LIMITS };
    json::parse(read_text(path)?.as_bytes(), limits).map_err(|error| match error {
        json::Error::Malformed(_) => Error::new(path, format!("it is not the JSON that its name calls for ({error})")),
        json::Error::TooLarge(..) => Error::new(path, format!("it is {error}")),
    })
}

fn is_config(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().ends_with(b"config.json")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(bytes: &[u8]) -> Result<Value, Error> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        read_json(file.path())
    }

    #[test]
    fn files_saved_by_windows_editors_read_the_same() {
        let text = "\u{feff}{\r\n  \"Ġé\": 1\r\n}\r\n";
        let little: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [text.as_bytes(), &little, &big] {
            assert_eq!(read(bytes).unwrap(), json!({"Ġé": 1}));
        }
    }

    #[test]
    fn errors_name_the_cause() {
        for (bytes, cause) in [
            (&b"{\"caf\xe9\": 1}"[..], "not valid UTF-8"),
            (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
            (b"{\"a\": ", "line 1 column 6"),
            (&vec![b' '; MAX_SIDE_FILE_BYTES as usize + 1], "limit of 64 MiB"),
        ] {
            let message = read(bytes).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }
}
