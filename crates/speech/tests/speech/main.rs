//! The crate, as its callers use it.

mod audio;
mod folders;
mod manifests;
mod normalizing;
mod parquet;
mod playback;
mod scoring;
mod sound;
mod splits;
mod tables;

use std::fs;
use std::path::{Path, PathBuf};

use wgc_speech::{Error, Speech};

struct Folder(tempfile::TempDir);

impl Folder {
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        for (name, content) in files {
            folder.write(name, content);
        }
        folder
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    fn find(&self) -> Result<Speech, Error> {
        Speech::find(self.path())
    }

    fn find_sound(&self) -> Result<Speech, Error> {
        Speech::find_sound(self.path())
    }

    fn find_at(&self, name: &str) -> Result<Speech, Error> {
        Speech::find(&self.path().join(name))
    }
}

fn names(speech: &Speech) -> Vec<&str> {
    speech.clips().iter().map(|clip| clip.name()).collect()
}

fn texts(speech: &Speech) -> Vec<Option<&str>> {
    speech.clips().iter().map(|clip| clip.text()).collect()
}

#[track_caller]
fn assert_says(message: impl ToString, parts: &[&str]) {
    let message = message.to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message:?} lacks one of {parts:?}");
}
