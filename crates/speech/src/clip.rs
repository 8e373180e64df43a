//! One recording, and what is said in it.

use std::fs::File;
use std::io::{Cursor, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sha2::{Digest, Sha256};
use symphonia::core::io::MediaSource;

use crate::Error;
use crate::audio::{Demands, Fault, Recording, Windows};

/// Made by `speech.sh`.
const BUILT_IN: &[u8] = include_bytes!("speech.flac");
const BUILT_IN_TEXT: &str = "The weather was cold this morning, so we stayed at home and read a book. \
    In the afternoon, the sun came out, and the children went to play in the garden.";
const MAX_PIPED_BYTES: u64 = 256 << 20;

/// A recording, which is opened anew each time that it is heard.
#[derive(Debug, Clone)]
pub struct Clip {
    name: String,
    source: Source,
    text: Option<String>,
    /// Silence among other clips is a fair test. Alone, it would show nothing.
    is_alone: bool,
}

#[derive(Debug, Clone)]
enum Source {
    BuiltIn,
    File(PathBuf),
    /// A pipe can be read only once, so its bytes are kept.
    Pipe(PathBuf, Arc<[u8]>),
}

impl Clip {
    pub(crate) fn built_in() -> Self {
        let text = Some(BUILT_IN_TEXT.to_owned());
        Self { name: "the built-in clip".to_owned(), source: Source::BuiltIn, text, is_alone: true }
    }

    pub(crate) fn in_folder(name: String, path: PathBuf, text: Option<String>) -> Self {
        Self { name, source: Source::File(path), text, is_alone: false }
    }

    pub(crate) fn alone(path: &Path, text: Option<String>) -> Result<Self, Error> {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let source = if path.is_file() { Source::File(path.into()) } else { Source::Pipe(path.into(), drain(path)?) };
        Ok(Self { name, source, text, is_alone: true })
    }

    pub(crate) fn allowing_silence(self) -> Self {
        Self { is_alone: false, ..self }
    }

    /// Its path below the folder that was searched, with `/` on every system. For a file given alone, the file's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Where it is. The built-in clip has no path.
    pub fn path(&self) -> Option<&Path> {
        match &self.source {
            Source::BuiltIn => None,
            Source::File(path) | Source::Pipe(path, _) => Some(path),
        }
    }

    /// What is said in it, as the user wrote it.
    pub fn text(&self) -> Option<&str> {
        self.text.as_deref()
    }

    /// Reads only the header, and gives the length in seconds if that has it. An MP3's may be an estimate.
    pub fn check(&self) -> Result<Option<f64>, Error> {
        Ok(self.open()?.seconds())
    }

    /// The recording as one channel at [`SAMPLE_RATE`](crate::SAMPLE_RATE), in unpadded pieces of at most `samples`.
    /// Where more follows, a piece ends at a quiet moment. There is at least one item, and none after an error.
    pub fn windows(
        &self,
        samples: usize,
    ) -> Result<impl Iterator<Item = Result<Vec<f32>, Error>> + Send + use<>, Error> {
        let demands = Demands { sound: self.is_alone, whole: self.text.is_some() };
        let blame = self.blame();
        let windows = Windows::new(self.open()?, samples, demands).map_err(&blame)?;
        Ok(windows.map(move |window| window.map_err(&blame)))
    }

    /// Names its sound, whatever its file is called.
    pub fn digest(&self) -> Result<[u8; 32], Error> {
        let mut hash = Sha256::new();
        for window in self.windows(30 * crate::SAMPLE_RATE)? {
            hash.update(window?.iter().flat_map(|sample| sample.to_le_bytes()).collect::<Vec<_>>());
        }
        Ok(hash.finalize().into())
    }

    fn open(&self) -> Result<Recording, Error> {
        let source: Box<dyn MediaSource> = match &self.source {
            Source::BuiltIn => Box::new(Cursor::new(BUILT_IN)),
            Source::File(path) => Box::new(File::open(path).map_err(|error| Error::unreadable(path, error))?),
            Source::Pipe(_, bytes) => Box::new(Cursor::new(bytes.clone())),
        };
        Recording::open(source).map_err(self.blame())
    }

    fn blame(&self) -> impl Fn(Fault) -> Error + use<> {
        let path = self.path().unwrap_or(self.name.as_ref()).to_owned();
        move |fault| Error::new(&path, fault)
    }
}

fn drain(pipe: &Path) -> Result<Arc<[u8]>, Error> {
    let mut bytes = Vec::new();
    File::open(pipe)
        .and_then(|file| file.take(MAX_PIPED_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::unreadable(pipe, error))?;
    if bytes.len() as u64 > MAX_PIPED_BYTES {
        let limit = MAX_PIPED_BYTES >> 20;
        return Err(Error::new(pipe, format!("it is over the limit of {limit} MiB for a pipe. Save it as a file")));
    }
    Ok(bytes.into())
}
