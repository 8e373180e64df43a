//! Whether the files in a folder are, byte for byte, what a compile would write now.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use positioned_io::ReadAt;
use serde::Serialize;
use wgc_emitters::Files;

use super::manifest::Manifest;
use super::stream::for_each_block;
use crate::{Result, VERSION};

/// The names of the files, by how they compare.
#[derive(Clone, Debug, Default, Serialize)]
#[allow(missing_docs)]
pub struct FolderComparison {
    pub folder: String,
    pub matching: Vec<String>,
    pub differing: Vec<String>,
    pub missing: Vec<String>,
    /// The version of wgc that wrote them, if it is another.
    pub written_by: Option<String>,
}

impl FolderComparison {
    /// Computes `files`, and reads the files of the same names in `folder`.
    pub fn new(files: &Files, folder: &Path) -> Result<Self> {
        let mut comparison = Self { folder: folder.to_string_lossy().into(), ..Self::default() };
        let (mut candidates, mut sources) = (Vec::new(), Vec::new());
        for (name, contents) in files.iter().filter_map(|(name, _)| Some((name, files.get(name)?))) {
            match fs::File::open(folder.join(name)).and_then(|file| Ok((file.metadata()?.len(), file))) {
                Ok((length, file)) if length == contents.len() => {
                    candidates.push((name, file, AtomicBool::new(false)));
                    sources.push(contents);
                }
                Ok(_) => comparison.differing.push(name.into()),
                Err(_) => comparison.missing.push(name.into()),
            }
        }
        for_each_block(&sources, &|index, offset, expected| {
            let ((_, file, differs), mut found) = (&candidates[index], vec![0; expected.len()]);
            differs.fetch_or(file.read_exact_at(offset, &mut found).is_err() || found != expected, Ordering::Relaxed);
            Ok(())
        })?;
        for (name, _, differs) in candidates {
            if differs.into_inner() { &mut comparison.differing } else { &mut comparison.matching }.push(name.into());
        }
        let manifest = Manifest::read(folder).unwrap_or_default();
        let owners = comparison.differing.iter().flat_map(|name| manifest.owners(name));
        comparison.written_by = owners.map(|owner| owner.wgc.clone()).find(|version| version != VERSION);
        Ok(comparison)
    }

    /// What is wrong, unless every file matches.
    pub fn fault(&self) -> Option<String> {
        let count = |names: &[String], state: &str| match names {
            [] => None,
            [only] => Some(format!("{only} is {state}")),
            [first, rest @ ..] => Some(format!("{first} and {} more are {state}", rest.len())),
        };
        let parts =
            [count(&self.differing, "not what this model and these options give"), count(&self.missing, "missing")];
        let what = parts.into_iter().flatten().reduce(|first, second| format!("{first}; {second}"))?;
        let version = self
            .written_by
            .as_ref()
            .map(|old| format!(" The files were written by another version of wgc, {old}; this is {VERSION}."));
        let (folder, version) = (&self.folder, version.unwrap_or_default());
        Some(format!("in {folder}, {what}.{version} Give verify the options that compile had, or compile again"))
    }
}
