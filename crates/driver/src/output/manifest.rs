//! The list of what wgc has written into a folder. `docs/command-line.md` describes the format.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufReader};
use std::path::Path;

use globset::{Glob, GlobSet};
use serde::{Deserialize, Serialize};
use wgc_codecs::huggingface::read_json;

use crate::{Error, Result};

/// The manifest's name in an output folder.
pub const MANIFEST: &str = "wgc-manifest.json";
const FORMAT_VERSION: u32 = 1;

#[derive(Default, Deserialize, Serialize)]
pub(super) struct Manifest {
    version: u32,
    pub outputs: BTreeSet<Output>,
}

/// What one compile wrote for one target.
#[derive(Clone, Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Output {
    pub target: String,
    /// The model's fingerprint.
    pub model: String,
    /// In encoder positions.
    pub window: usize,
    /// The version of wgc.
    pub wgc: String,
    /// Globs of the other files that the consumer would load.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub also_loads: Vec<String>,
    pub files: BTreeMap<String, Listed>,
}

/// One file of an [`Output`].
#[derive(Clone, Default, Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Listed {
    #[serde(flatten)]
    pub digest: Digest,
    /// Files with the same number work only together, as a graph and its weights do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<usize>,
}

/// It is there to notice an edit. A CRC does that, and can be computed from blocks in any order at the speed of the disk.
#[derive(Clone, Copy, Default, Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Digest {
    pub bytes: u64,
    pub crc32: u32,
}

impl Digest {
    pub(super) fn of_file(path: &Path) -> io::Result<Self> {
        struct Sink(crc32fast::Hasher);

        impl io::Write for Sink {
            fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
                self.0.update(bytes);
                Ok(bytes.len())
            }

            fn flush(&mut self) -> io::Result<()> {
                Ok(())
            }
        }

        let mut sink = Sink(crc32fast::Hasher::new());
        let bytes = io::copy(&mut BufReader::with_capacity(1 << 18, File::open(path)?), &mut sink)?;
        Ok(Self { bytes, crc32: sink.0.finalize() })
    }
}

impl Output {
    pub(super) fn also_loads(&self) -> GlobSet {
        GlobSet::new(self.also_loads.iter().filter_map(|pattern| Glob::new(pattern).ok())).unwrap_or_default()
    }
}

impl Manifest {
    /// A folder's manifest, less the files that are gone. A folder without one has an empty one.
    pub(super) fn read(folder: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }

        let path = folder.join(MANIFEST);
        if !path.exists() {
            return Ok(Self::default());
        }
        let damaged = |_| {
            Error::Refused(format!(
                "{}: this is no manifest of wgc's. Choose another --out-dir, or add --force",
                path.display()
            ))
        };
        let Versioned { version } = read_json(&path).map_err(damaged)?;
        if version > FORMAT_VERSION {
            return Err(Error::Refused(format!(
                "{}: this has version {version}, and this wgc reads up to {FORMAT_VERSION}. Upgrade wgc, or choose another --out-dir",
                path.display()
            )));
        }
        let mut manifest: Self = read_json(&path).map_err(damaged)?;
        manifest.retain_files(|name, _| folder.join(name).exists());
        Ok(manifest)
    }

    /// An output goes with its last file.
    pub(super) fn retain_files(&mut self, keep: impl Fn(&str, &Listed) -> bool) {
        let trim = |mut output: Output| {
            output.files.retain(|name, listed| keep(name, listed));
            (!output.files.is_empty()).then_some(output)
        };
        self.outputs = std::mem::take(&mut self.outputs).into_iter().filter_map(trim).collect();
    }

    /// The outputs that list a file.
    pub(super) fn owners(&self, name: &str) -> impl Iterator<Item = &Output> {
        self.outputs.iter().filter(move |output| output.files.contains_key(name))
    }

    /// Whether a file is listed, and still as it was written.
    pub(super) fn is_unchanged(&self, folder: &Path, name: &str) -> bool {
        let (path, listed) =
            (folder.join(name), Vec::from_iter(self.owners(name).map(|owner| owner.files[name].digest)));
        !listed.is_empty() && path.is_file() && Digest::of_file(&path).is_ok_and(|found| listed.contains(&found))
    }

    pub(super) fn into_json(self) -> String {
        serde_json::to_string_pretty(&Self { version: FORMAT_VERSION, ..self }).expect("every key is a string") + "\n"
    }
}

/// Whether wgc wrote this file of a folder, and nobody has changed it since.
pub fn is_unchanged(folder: &Path, name: &str) -> bool {
    Manifest::read(folder).is_ok_and(|manifest| manifest.is_unchanged(folder, name))
}
