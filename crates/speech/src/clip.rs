//! One recording, and what is said in it.

use std::fs::File;
use std::io::{Cursor, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sha2::{Digest, Sha256};
use symphonia::core::io::MediaSource;

use crate::Error;
use crate::audio::{Demands, Fault, Recording, Span, Windows};
use crate::shard::Embedded;

/// Made by `speech.sh`.
const BUILT_IN: &[u8] = include_bytes!("speech.flac");
const BUILT_IN_TEXT: &str = "The weather was cold this morning, so we stayed at home and read a book. \
    In the afternoon, the sun came out, and the children went to play in the garden.";
const MAX_PIPED_BYTES: u64 = 256 << 20;

/// A recording or a segment of one, which is opened anew each time that it is read.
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
    File(PathBuf, Span),
    /// A row of a Parquet file.
    Embedded(Embedded),
    /// A pipe can be read only once, so its bytes are kept.
    Pipe(PathBuf, Arc<[u8]>),
}

impl Clip {
    pub(crate) fn built_in() -> Self {
        let text = Some(BUILT_IN_TEXT.to_owned());
        Self { name: "the built-in clip".to_owned(), source: Source::BuiltIn, text, is_alone: true }
    }

    pub(crate) fn in_folder(name: String, path: PathBuf, span: Span, text: Option<String>) -> Self {
        Self { name, source: Source::File(path, span), text, is_alone: false }
    }

    pub(crate) fn embedded(name: String, audio: Embedded, text: Option<String>) -> Self {
        Self { name, source: Source::Embedded(audio), text, is_alone: false }
    }

    pub(crate) fn alone(path: &Path, text: Option<String>) -> Result<Self, Error> {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let source = if path.is_file() {
            Source::File(path.into(), Span::WHOLE)
        } else {
            Source::Pipe(path.into(), drain(path)?)
        };
        Ok(Self { name, source, text, is_alone: true })
    }

    pub(crate) fn allowing_silence(self) -> Self {
        Self { is_alone: false, ..self }
    }

    /// Sorts by name, so that a set has one order in every layout, and tells apart the clips that share a name.
    pub(crate) fn put_in_order(clips: &mut [Self]) {
        clips.sort_unstable_by(|a, b| a.order().cmp(&b.order()));
        for namesakes in clips.chunk_by_mut(|a, b| a.name == b.name) {
            let is_shared = namesakes.len() > 1;
            for clip in namesakes {
                match &clip.source {
                    Source::File(_, span) if is_shared || span.start > 0.0 => clip.name += &format!(" {span}"),
                    Source::Embedded(audio) if is_shared || clip.name.is_empty() => {
                        let file = audio.path().file_name().unwrap_or_default().display();
                        clip.name = format!("{} row {} of {file}", clip.name, audio.number()).trim_start().to_owned();
                    }
                    _ => {}
                }
            }
        }
    }

    /// The bits of times that are not negative sort as the times do.
    fn order(&self) -> (&str, Option<&Path>, [u64; 2]) {
        let within_file = match &self.source {
            Source::File(_, span) => [span.start, span.end].map(f64::to_bits),
            Source::Embedded(audio) => [audio.number() as u64, 0],
            Source::BuiltIn | Source::Pipe(..) => [0, 0],
        };
        (&self.name, self.path(), within_file)
    }

    pub(crate) fn is_embedded(&self) -> bool {
        matches!(self.source, Source::Embedded(_))
    }

    /// Its path below the folder that was searched, with `/` on every system, or the path that its Parquet row gives.
    /// A segment's has its times too. For a file given alone, the file's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The file that it is in, which may hold other clips too. The built-in clip has no path.
    pub fn path(&self) -> Option<&Path> {
        match &self.source {
            Source::BuiltIn => None,
            Source::File(path, _) | Source::Pipe(path, _) => Some(path),
            Source::Embedded(audio) => Some(audio.path()),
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
        let blame = self.blame();
        let (source, span): (Box<dyn MediaSource>, _) = match &self.source {
            Source::BuiltIn => (Box::new(Cursor::new(BUILT_IN)), Span::WHOLE),
            Source::File(path, span) => {
                (Box::new(File::open(path).map_err(|error| Error::unreadable(path, error))?), *span)
            }
            Source::Embedded(audio) => {
                (Box::new(Cursor::new(audio.read()?.ok_or_else(|| blame(Fault::NotEmbedded))?)), Span::WHOLE)
            }
            Source::Pipe(_, bytes) => (Box::new(Cursor::new(bytes.clone())), Span::WHOLE),
        };
        let name = self.path().filter(|_| !self.is_embedded()).unwrap_or(self.name.as_ref());
        let is_named_stream =
            name.extension().is_some_and(|it| ["mp3", "aac"].iter().any(|x| it.eq_ignore_ascii_case(x)));
        Recording::open(source, is_named_stream, span).map_err(blame)
    }

    fn blame(&self) -> impl Fn(Fault) -> Error + use<> {
        let path = self.path().unwrap_or(self.name.as_ref()).to_owned();
        let is_file = matches!(self.source, Source::File(..));
        let place = match &self.source {
            Source::File(_, span) if span.start > 0.0 => format!("{span}: "),
            Source::Embedded(audio) => format!("row {} ({}): ", audio.number(), self.name),
            _ => String::new(),
        };
        move |fault| Error::new(&path, format!("{place}{}", fault.explain(is_file.then_some(&path))))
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
