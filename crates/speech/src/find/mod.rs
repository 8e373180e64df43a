//! Finds the clips at a path, and the text of each.

mod files;
mod table;
mod texts;

use std::path::Path;

use self::files::{Files, Role};
use crate::audio::WHAT_TO_GIVE;
use crate::{Clip, Error};

/// A warning names this many files, and counts the rest.
const MAX_NAMED: usize = 20;

/// Clips in a fixed order.
#[derive(Debug, Clone)]
pub struct Speech {
    clips: Vec<Clip>,
    warnings: Vec<String>,
}

impl Speech {
    /// Ten seconds of synthetic English.
    pub fn built_in() -> Self {
        Self { clips: vec![Clip::built_in()], warnings: Vec::new() }
    }

    /// A file, or the clips at any depth in a folder, in the order of their names. It reads texts, and opens no audio
    /// unless `path` is a pipe.
    pub fn find(path: &Path) -> Result<Self, Error> {
        if path.metadata().map_err(|error| Error::unreadable(path, error))?.is_dir() {
            return Self::in_folder(path);
        }
        let text = Some(path.with_extension("txt")).filter(|beside| beside != path && beside.is_file());
        let text = text.map(|beside| texts::read_whole(&beside)).transpose()?.flatten();
        Ok(Self { clips: vec![Clip::alone(path, text)?], warnings: Vec::new() })
    }

    /// Like [`find`](Self::find), for a use that needs no texts and takes silence.
    pub fn find_sound(path: &Path) -> Result<Self, Error> {
        if !path.metadata().map_err(|error| Error::unreadable(path, error))?.is_dir() {
            return Ok(Self { clips: vec![Clip::alone(path, None)?.allowing_silence()], warnings: Vec::new() });
        }
        let (files, warnings) = search(path)?;
        let clips = files.with(Role::Audio).map(|file| Clip::in_folder(file.name.clone(), file.path.clone(), None));
        Self { clips: clips.collect(), warnings }.unless_empty(path)
    }

    fn in_folder(folder: &Path) -> Result<Self, Error> {
        let (files, mut warnings) = search(folder)?;
        let texts = texts::find(&files, &mut warnings)?;
        let clips = files.with(Role::Audio).zip(texts);
        let clips: Vec<_> =
            clips.map(|(file, text)| Clip::in_folder(file.name.clone(), file.path.clone(), text)).collect();

        if clips.iter().any(|clip| clip.text().is_some()) {
            let bare = clips.iter().filter(|clip| clip.text().is_none()).map(Clip::name);
            warnings.extend(listing("Left out of word error rates, since they have no text", bare));
        } else if !clips.is_empty() {
            let tables = files.names(Role::OtherTable).chain(files.names(Role::Tsv));
            warnings.extend(listing("No texts were taken from these tables. Save yours as metadata.csv", tables));
        }
        Self { clips, warnings }.unless_empty(folder)
    }

    fn unless_empty(self, folder: &Path) -> Result<Self, Error> {
        if !self.clips.is_empty() {
            return Ok(self);
        }
        let reasons: String = self.warnings.iter().map(|warning| format!("{warning}. ")).collect();
        Err(Error::new(folder, format!("this folder has no clips. {reasons}{WHAT_TO_GIVE}")))
    }

    /// At most `n` of the clips, evenly spaced from the first.
    pub fn sample(self, n: usize) -> Self {
        let (all, n) = (self.clips.len() as u64, n.min(self.clips.len()) as u64);
        let clips = (0..n).map(|index| self.clips[(index * all / n) as usize].clone()).collect();
        Self { clips, ..self }
    }

    /// The clips.
    pub fn clips(&self) -> &[Clip] {
        &self.clips
    }

    /// What was left out, or has no text, and why. It is about the whole folder, also after [`sample`](Self::sample).
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

/// The files of a folder, and warnings about them.
fn search(folder: &Path) -> Result<(Files, Vec<String>), Error> {
    let mut warnings = Vec::new();
    let files = Files::search(folder, &mut warnings)?;
    warnings.extend(listing("Left out, since wgc does not read their format", files.names(Role::ForeignAudio)));
    Ok((files, warnings))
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
