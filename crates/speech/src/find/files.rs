//! The files in a folder that bear on speech, told apart by their names.

use std::collections::{HashSet, VecDeque};
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::split::{Split, last_part};
use super::{kaldi, listing};
use crate::Error;
use crate::columns::NEMO_CLIP;

/// A manifest's first row is within this many bytes.
const FIRST_ROW_BYTES: u64 = 256 << 10;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Role {
    Audio,
    ForeignAudio,
    Csv,
    /// JSON, which is read as an object on each line.
    JsonLines,
    /// One of Common Voice's tables, only some of which have texts.
    Tsv,
    /// LibriSpeech's `.trans.txt`.
    Transcripts,
    /// JSON lines with NeMo's key for the clip.
    Nemo,
    /// `wav.scp`.
    Kaldi,
    Parquet,
    Arrow,
    Spreadsheet,
    Archive,
    /// The text of the clip with the same name, if there is one.
    Text,
}

impl Role {
    pub fn of(name: &str) -> Option<Self> {
        let name = name.to_lowercase();
        Some(match name.rsplit_once('.')? {
            (_, "aac" | "aif" | "aifc" | "aiff" | "flac" | "m4a" | "m4b" | "mka" | "mkv" | "mov" | "mp3" | "mp4")
            | (_, "bw64" | "m4v" | "rf64" | "oga" | "ogg" | "opus" | "wav" | "wave" | "webm") => Self::Audio,
            (_, "3gp" | "ac3" | "amr" | "ape" | "au" | "avi" | "caf" | "gsm" | "mp2" | "pcm" | "sph" | "spx")
            | (_, "w64" | "wma" | "wv") => Self::ForeignAudio,
            (_, "csv") => Self::Csv,
            (_, "json" | "jsonl") => Self::JsonLines,
            (_, "tsv") => Self::Tsv,
            ("wav", "scp") => Self::Kaldi,
            (_, "parquet") => Self::Parquet,
            (_, "arrow") => Self::Arrow,
            (_, "ods" | "xls" | "xlsx") => Self::Spreadsheet,
            (_, "tar" | "tgz" | "zip") => Self::Archive,
            (stem, "gz") if stem.ends_with(".tar") => Self::Archive,
            (stem, "txt") if stem.ends_with(".trans") => Self::Transcripts,
            (_, "txt") => Self::Text,
            _ => return None,
        })
    }

    pub fn is_table(self) -> bool {
        matches!(self, Self::Csv | Self::JsonLines | Self::Tsv | Self::Transcripts | Self::Parquet)
            || self.is_manifest()
    }

    /// Its tool lets it point anywhere.
    pub fn is_manifest(self) -> bool {
        matches!(self, Self::Nemo | Self::Kaldi)
    }
}

#[derive(Clone)]
pub(super) struct File {
    /// The path below the folder.
    pub name: String,
    pub path: PathBuf,
    pub role: Role,
    /// By its name, or those of its folders below the one that was searched.
    pub split: Option<Split>,
}

impl File {
    fn new(name: String, path: PathBuf, role: Role) -> Self {
        let is_metadata = stem(&name) == "metadata";
        let role = if role == Role::JsonLines && !is_metadata && is_nemo(&path) { Role::Nemo } else { role };
        let own = Split::named(last_part(&name)).filter(|_| role.is_table() && role != Role::Transcripts);
        Self { split: own.or(Split::of_folders(&name).map(|(split, _)| split)), name, path, role }
    }

    /// A file that the user named, which is taken whatever its split. Any of a Kaldi folder's files stands for it.
    pub fn named(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy();
        let scp = path.with_file_name(kaldi::RECORDINGS);
        if [kaldi::TEXTS, kaldi::SEGMENTS].contains(&&*name) && scp.is_file() {
            return Self::named(&scp);
        }
        let role = if starts(path, 4) == b"PAR1" { Role::Parquet } else { Role::of(&name)? };
        Some(Self { split: None, ..Self::new(name.into(), path.to_owned(), role) })
    }

    /// Whether its name says that its rows are a set of clips, and not just texts for a folder's.
    pub fn lists_clips(&self) -> bool {
        self.role.is_manifest() || self.role != Role::Transcripts && Split::named(last_part(&self.name)).is_some()
    }

    /// Whether it is a table by the conventions of some tool. Any other is read only if it is named.
    pub fn is_read_unasked(&self) -> bool {
        match self.role {
            Role::Csv => self.is_metadata() || self.lists_clips(),
            Role::JsonLines => !self.is_plain_json() && (self.is_metadata() || self.lists_clips()),
            // Common Voice's listeners found that these clips do not say their texts.
            Role::Tsv => stem(&self.name) != "invalidated",
            role => role.is_table(),
        }
    }

    /// Whether the user may have meant it to give texts, and can make it do so by naming it or saving it anew.
    pub fn may_hold_texts(&self) -> bool {
        self.role.is_table() && !self.role.is_manifest() && !self.is_plain_json()
            || matches!(self.role, Role::Arrow | Role::Spreadsheet)
    }

    pub fn is_metadata(&self) -> bool {
        stem(&self.name) == "metadata"
    }

    fn is_plain_json(&self) -> bool {
        self.role == Role::JsonLines && self.name.to_lowercase().ends_with(".json")
    }
}

/// In lower case.
fn stem(name: &str) -> String {
    Path::new(name).file_stem().unwrap_or_default().to_string_lossy().to_lowercase()
}

fn is_nemo(path: &Path) -> bool {
    let head = starts(path, FIRST_ROW_BYTES);
    let (head, ..) = encoding_rs::UTF_8.decode(&head);
    head.trim_start().lines().next().is_some_and(|row| row.contains(&format!("\"{NEMO_CLIP}\"")))
}

/// A file's first bytes. One that cannot be read has none, and neither has a pipe, which reading would empty.
fn starts(path: &Path, count: u64) -> Vec<u8> {
    let mut head = Vec::new();
    if path.is_file() {
        _ = fs::File::open(path).and_then(|file| file.take(count).read_to_end(&mut head));
    }
    head
}

/// A relative path, with `/` on every system.
pub(super) fn name(path: &Path) -> String {
    path.iter().map(|part| part.to_string_lossy()).collect::<Vec<_>>().join("/")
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
        split_by_file_names(&mut search.files);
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

/// `train_1.wav` beside `test_1.wav` is in a split, and `test.wav` among other recordings is not.
fn split_by_file_names(files: &mut [File]) {
    let mut recordings: Vec<_> = files.iter_mut().filter(|file| file.role == Role::Audio).collect();
    let split = |file: &&mut File| Split::named(last_part(&file.name)).filter(|_| file.split.is_none());
    let splits = recordings.iter().map(split).collect::<Option<Vec<_>>>().unwrap_or_default();
    if splits.iter().any(|&split| split != splits[0]) {
        recordings.iter_mut().zip(splits).for_each(|(file, split)| file.split = Some(split));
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
                (_, Some(role)) => self.files.push(File::new(self.name(&path), path, role)),
                (Err(error), None) => self.lost.push(format!("{} ({error})", self.name(&path))),
                (Ok(_), None) => {}
            }
        }
        Ok(())
    }

    fn name(&self, path: &Path) -> String {
        name(path.strip_prefix(self.root).unwrap_or(path))
    }
}
