//! The files in a folder that bear on speech, told apart by their names.

use std::collections::{HashSet, VecDeque};
use std::io;
use std::path::{Path, PathBuf};

use super::listing;
use crate::Error;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Role {
    Audio,
    ForeignAudio,
    /// Hugging Face's `metadata.csv`.
    Csv,
    /// Hugging Face's `metadata.jsonl`.
    JsonLines,
    /// One of Common Voice's tables, only some of which have texts.
    Tsv,
    /// LibriSpeech's `.trans.txt`.
    Transcripts,
    OtherTable,
    /// The text of the clip with the same name, if there is one.
    Text,
}

impl Role {
    pub fn of(name: &str) -> Option<Self> {
        let name = name.to_lowercase();
        Some(match name.rsplit_once('.')? {
            (_, "aac" | "aif" | "aifc" | "aiff" | "flac" | "m4a" | "m4b" | "mka" | "mkv" | "mov" | "mp3" | "mp4")
            | (_, "oga" | "ogg" | "opus" | "wav" | "wave" | "webm") => Self::Audio,
            (_, "3gp" | "ac3" | "amr" | "ape" | "au" | "avi" | "caf" | "gsm" | "mp2" | "pcm" | "sph" | "spx")
            | (_, "w64" | "wma" | "wv") => Self::ForeignAudio,
            ("metadata", "csv") => Self::Csv,
            ("metadata", "jsonl") => Self::JsonLines,
            // Common Voice's listeners found that these clips do not say their texts.
            ("invalidated", "tsv") => return None,
            (_, "tsv") => Self::Tsv,
            (_, "arrow" | "csv" | "jsonl" | "ods" | "parquet" | "xls" | "xlsx") => Self::OtherTable,
            (stem, "txt") if stem.ends_with(".trans") => Self::Transcripts,
            (_, "txt") => Self::Text,
            _ => return None,
        })
    }
}

pub(super) struct File {
    /// The path below the folder.
    pub name: String,
    pub path: PathBuf,
    pub role: Role,
}

/// In the order of their names.
pub(super) struct Files(Vec<File>);

impl Files {
    pub fn search(root: &Path, warnings: &mut Vec<String>) -> Result<Self, Error> {
        let unreadable = |error| Error::unreadable(root, error);
        // A link to a folder above the root is a loop too.
        let seen = root.canonicalize().map_err(unreadable)?.ancestors().skip(1).map(Path::to_owned).collect();
        let mut search = Search { root, seen, folders: VecDeque::new(), files: Vec::new(), lost: Vec::new() };
        search.visit(root).map_err(unreadable)?;
        while let Some(folder) = search.folders.pop_front() {
            if let Err(error) = search.visit(&folder) {
                search.lost.push(format!("{} ({error})", search.name(&folder)));
            }
        }
        warnings.extend(listing("Not searched, since they cannot be read", search.lost.iter()));
        search.files.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Self(search.files))
    }

    pub fn iter(&self) -> impl Iterator<Item = &File> {
        self.0.iter()
    }

    pub fn with(&self, role: Role) -> impl Iterator<Item = &File> {
        self.iter().filter(move |file| file.role == role)
    }

    pub fn names(&self, role: Role) -> impl Iterator<Item = &str> {
        self.with(role).map(|file| file.name.as_str())
    }
}

struct Search<'a> {
    root: &'a Path,
    /// Each folder is searched once, however many links lead to it.
    seen: HashSet<PathBuf>,
    /// Links wait at the back, so that a folder goes by its own name if it can.
    folders: VecDeque<PathBuf>,
    files: Vec<File>,
    lost: Vec<String>,
}

impl Search<'_> {
    fn visit(&mut self, folder: &Path) -> io::Result<()> {
        if !self.seen.insert(folder.canonicalize()?) {
            return Ok(());
        }
        let mut entries = folder.read_dir()?.collect::<io::Result<Vec<_>>>()?;
        entries.sort_by_cached_key(|entry| entry.file_name());
        for entry in entries {
            let (path, name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
            if name.starts_with('.') {
                continue;
            }
            match (path.metadata(), Role::of(&name)) {
                (Ok(about), _) if about.is_dir() && path.is_symlink() => self.folders.push_back(path),
                (Ok(about), _) if about.is_dir() => self.folders.push_front(path),
                (Ok(about), Some(_)) if !about.is_file() => self.lost.push(format!("{} (no file)", self.name(&path))),
                // A broken link stays, to be named when it is opened.
                (_, Some(role)) => self.files.push(File { name: self.name(&path), path, role }),
                (Err(error), None) => self.lost.push(format!("{} ({error})", self.name(&path))),
                (Ok(_), None) => {}
            }
        }
        Ok(())
    }

    fn name(&self, path: &Path) -> String {
        let parts = path.strip_prefix(self.root).unwrap_or(path).iter();
        parts.map(|part| part.to_string_lossy()).collect::<Vec<_>>().join("/")
    }
}
