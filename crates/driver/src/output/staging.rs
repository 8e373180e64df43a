//! Moves a finished set of files into a folder that other runs may be using, or may have been killed in.
//!
//! A run locks the folder, writes to `.wgc-work/partial`, and renames that to `new` once it is whole. From then on
//! any run can finish the move.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use same_file::Handle;

use crate::{Error, Progress, Result};

const WAIT: Duration = Duration::from_millis(20);
/// Stands for `/` in the name of an entry that is staged for a subfolder.
const WITHIN: &str = ".wgc-holds.";

/// The sole right to write to an output folder. Dropping it removes all that is partial or was replaced.
pub(super) struct Staging {
    folder: PathBuf,
    /// Inside the folder, so that moving is a rename.
    work: PathBuf,
    lock_path: PathBuf,
    _lock: Handle,
}

impl Staging {
    /// Waits for any other run, and then finishes or clears what a killed one left.
    pub(super) fn lock(folder: &Path, progress: &dyn Progress) -> Result<Self> {
        let lock_path = folder.join(".wgc-lock");
        let lock = loop {
            fs::create_dir_all(folder).map_err(Error::write(folder))?;
            match try_lock(&lock_path).map_err(Error::write(folder))? {
                Some(lock) => break lock,
                None => progress.step(0).map(|()| std::thread::sleep(WAIT))?,
            }
        };
        let staging = Self { folder: folder.into(), work: folder.join(".wgc-work"), lock_path, _lock: lock };
        staging.recover().map_err(Error::write(folder))?;
        Ok(staging)
    }

    fn recover(&self) -> io::Result<()> {
        for name in names_in(&self.work.join("new")) {
            let (place, old) =
                (self.folder.join(name.to_string_lossy().replace(WITHIN, "/")), self.work.join("old").join(&name));
            place.parent().into_iter().try_for_each(fs::create_dir_all)?;
            if place.symlink_metadata().is_ok() {
                fs::rename(&place, old)?;
            }
            fs::rename(self.work.join("new").join(&name), place)?;
        }
        if self.work.exists() { fs::remove_dir_all(&self.work) } else { Ok(()) }
    }

    /// Where to write.
    pub(super) fn partial(&self) -> PathBuf {
        self.work.join("partial")
    }

    /// Moves the entries of these names into place, all or none. Each graph must be named before its weights.
    pub(super) fn commit(self, names: &[&str]) -> Result<()> {
        let (new, old) = (self.work.join("new"), self.work.join("old"));
        [&old, &self.partial()].into_iter().try_for_each(fs::create_dir_all).map_err(Error::write(&self.folder))?;
        let staged = |name: &str| name.replace('/', WITHIN);
        for (name, (subfolder, _)) in names.iter().filter_map(|name| Some((name, name.rsplit_once('/')?))) {
            let (partial, place) = (self.partial(), self.folder.join(subfolder));
            fs::rename(partial.join(name), partial.join(staged(name)))
                .and_then(|()| fs::create_dir_all(&place))
                .map_err(Error::write(&place))?;
            // It goes with the last of its entries.
            _ = fs::remove_dir(partial.join(subfolder));
        }
        // Graphs leave first and arrive last, so that none ever lies there without its own weights.
        let present = names.iter().filter(|name| self.folder.join(name).symlink_metadata().is_ok());
        let vacate = present.map(|name| (self.folder.join(name), old.join(staged(name)), *name));
        let arrive = names.iter().rev().map(|name| (new.join(staged(name)), self.folder.join(name), *name));
        let moves: Vec<_> = [(self.partial(), new.clone(), "")].into_iter().chain(vacate).chain(arrive).collect();
        for (done, (from, to, name)) in moves.iter().enumerate() {
            if let Err(error) = fs::rename(from, to) {
                _ = moves[..done].iter().rev().try_for_each(|(from, to, _)| fs::rename(to, from));
                return Err(Error::write(&self.folder.join(name))(error));
            }
        }
        Ok(())
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // A move that could be neither finished nor undone is left for the next run.
        if names_in(&self.work.join("new")).next().is_none() {
            _ = fs::remove_dir_all(&self.work);
        }
        _ = fs::remove_file(&self.lock_path);
    }
}

fn try_lock(path: &Path) -> io::Result<Option<Handle>> {
    let file = match File::options().append(true).read(true).create(true).open(path) {
        // A run that failed has just removed the folder that it made.
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => return Ok(None),
        // Some network file systems have no locks.
        Ok(()) | Err(TryLockError::Error(_)) => {}
    }
    // The last holder removes the file, and a lock on a removed file keeps nobody out.
    let held = Handle::from_file(file)?;
    Ok(Handle::from_path(path).is_ok_and(|present| present == held).then_some(held))
}

fn names_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let names: Vec<_> =
        folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name().into()).collect();
    names.into_iter()
}
