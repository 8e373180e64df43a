//! Decides whether some compiles may be written into a folder, and writes them.

use std::collections::HashSet;
use std::fs;
use std::path::{Component, Path, PathBuf};

use walkdir::WalkDir;
use wgc_emitters::{File, Files};
use wgc_whisper::Provenance;

use super::manifest::{Listed, MANIFEST, Manifest, Output};
use super::staging::Staging;
use super::{Entry, FolderComparison, entries, holds_input, stream};
use crate::{Compiled, Error, Progress, Result, SideFiles, VERSION, fingerprint};

/// How many folders deep stale files are sought.
const MAX_DEPTH: usize = 4;
const REMEDY: &str = "Choose another --out-dir, or add --force";

/// The files of one run, for one folder.
///
/// A file there is replaced only if the manifest lists it unchanged, or if the bytes are the same. A run that would
/// break an earlier one, or mix with it, is refused. [`Settings::force`](crate::Settings::force) lifts both rules.
pub struct Delivery {
    files: Files,
    outputs: Vec<Output>,
    input: Provenance,
    force: bool,
}

impl Delivery {
    /// Gathers compiles of one model. No two may write the same file.
    pub fn new(compiled: &[Compiled]) -> Result<Self> {
        let input = compiled.first().map(|first| first.request.source.provenance().clone()).unwrap_or_default();
        let force = compiled.iter().all(|each| each.request.settings.force);
        let mut delivery = Self { files: Files::default(), outputs: Vec::new(), input, force };
        for each in compiled {
            let listed = |name: &str| {
                let group = each.file_groups.iter().position(|group| group.iter().any(|member| member == name));
                (name.into(), Listed { group, ..Listed::default() })
            };
            let output = Output {
                target: each.request.label(),
                model: fingerprint(&each.request.source)?,
                window: each.request.model.dimensions().encoder.positions,
                wgc: VERSION.into(),
                also_loads: each.plan.stale_files.clone(),
                files: each.files().iter().map(|(name, _)| listed(name)).collect(),
            };
            delivery.add(output, each.files().clone())?;
        }
        Ok(delivery)
    }

    /// Adds a file that describes the model, and that no runtime loads.
    pub fn add_document(&mut self, name: &str, text: String) -> Result<()> {
        let (mut files, listed) = (Files::default(), [(name.into(), Listed::default())].into());
        files.add(name, text);
        let (model, window) = self.outputs.first().map(|first| (first.model.clone(), first.window)).unwrap_or_default();
        let (target, wgc) = ("documents".into(), VERSION.into());
        self.add(Output { target, model, window, wgc, also_loads: Vec::new(), files: listed }, files)
    }

    fn add(&mut self, output: Output, files: Files) -> Result<()> {
        for name in output.files.keys() {
            let is_inside = Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
            if name.is_empty() || name == MANIFEST || !is_inside {
                return Err(Error::Refused(format!("the target names a file outside the output folder: {name:?}")));
            }
            if let Some(earlier) = self.outputs.iter().find(|earlier| earlier.files.contains_key(name)) {
                return Err(Error::Settings(format!(
                    "{} and {} would both write {name}. Compile them one at a time, each with its own --out-dir",
                    earlier.target, output.target
                )));
            }
        }
        self.outputs.push(output);
        self.files.extend(files);
        Ok(())
    }

    /// Refuses the folder if [`write`](Self::write) would, so that a slip is found before any long work.
    pub fn check(&self, folder: &Path) -> Result<()> {
        self.admit(folder)?;
        check_writable(folder)
    }

    /// Writes on all cores, and moves the files into place when all are whole. An error leaves the folder as it was.
    ///
    /// It returns the other files there that a consumer would load, which may not match the new ones.
    pub fn write(&self, folder: &Path, progress: &dyn Progress) -> Result<Vec<PathBuf>> {
        check_is_folder(folder)?;
        let missing: Vec<&Path> =
            folder.ancestors().take_while(|path| !path.as_os_str().is_empty() && !path.exists()).collect();
        let own_size = |(_, file): (_, &File)| if let File::Own(contents) = file { contents.len() } else { 0 };
        progress.start(self.files.iter().map(own_size).sum());
        progress.describe("writing");
        let written = Staging::lock(folder, progress).and_then(|staging| {
            let mut manifest = self.admit(folder)?;
            let digests = stream::write_files(&self.files, &staging.partial(), folder, progress)?;
            manifest.outputs.retain(|earlier| !earlier.files.keys().all(|name| self.replaces(name)));
            manifest.retain_files(|name, listed| !self.replaces(name) || digests.get(name) == Some(&listed.digest));
            for mut output in self.outputs.iter().cloned() {
                output.files.iter_mut().for_each(|(name, listed)| listed.digest = digests[name.as_str()]);
                manifest.outputs.insert(output);
            }
            let path = folder.join(MANIFEST);
            fs::create_dir_all(staging.partial())
                .and_then(|()| fs::write(staging.partial().join(MANIFEST), manifest.into_json()))
                .map_err(Error::write(&path))?;
            staging.commit(&Vec::from_iter(entries(&self.files).iter().map(|entry| entry.name).chain([MANIFEST])))
        });
        if written.is_err() {
            // Only empty folders go, and only those that this run made.
            missing.iter().for_each(|path| _ = fs::remove_dir(path));
        }
        written.map(|()| self.stale_files(folder))
    }

    /// Whether a file in the folder goes: it is written again, or lies in a bundle that is.
    fn replaces(&self, name: &str) -> bool {
        let entry = self.files.entry_of(name);
        self.files.iter().any(|(own, _)| self.files.entry_of(own) == entry)
    }

    /// The folder's manifest, if the files may be written there.
    fn admit(&self, folder: &Path) -> Result<Manifest> {
        check_is_folder(folder)?;
        let manifest = if self.force { Manifest::read(folder).unwrap_or_default() } else { Manifest::read(folder)? };
        let present =
            entries(&self.files).into_iter().filter(|entry| folder.join(entry.name).symlink_metadata().is_ok());
        let present: Vec<Entry> = present.collect();
        for Entry { name, is_folder, .. } in &present {
            let path = folder.join(name);
            let what = match (path.is_dir(), is_folder) {
                _ if holds_input(&path, &self.input)
                    && !(SideFiles::NAMES.contains(name) && self.is_same(folder, name)?) =>
                {
                    "the model being compiled, or a part of it"
                }
                (true, false) => "a folder",
                (false, true) => "a file",
                _ => continue,
            };
            let path = path.display();
            return Err(Error::Refused(format!(
                "{path}: this is {what}, which wgc will not replace. Choose another --out-dir"
            )));
        }
        if self.force {
            return Ok(manifest);
        }
        for name in present.iter().flat_map(|entry| files_under(folder, entry.name, usize::MAX)) {
            if !manifest.is_unchanged(folder, &name) && !self.is_same(folder, &name)? {
                let why = match manifest.owners(&name).next() {
                    Some(_) => "this has changed since wgc wrote it",
                    None => "the folder's manifest does not list this as wgc's",
                };
                let path = folder.join(name);
                return Err(Error::Refused(format!("{}: {why}, so wgc will not replace it. {REMEDY}", path.display())));
            }
        }
        manifest.outputs.iter().try_for_each(|earlier| self.check_beside(earlier, folder))?;
        Ok(manifest)
    }

    /// Refuses to break an earlier output, or to mix with one. Replacing all of it does neither.
    fn check_beside(&self, earlier: &Output, folder: &Path) -> Result<()> {
        let (replaced, kept): (Vec<_>, Vec<_>) = earlier.files.iter().partition(|(name, _)| self.replaces(name));
        let is_input = kept.iter().any(|(name, _)| holds_input(&folder.join(name), &self.input));
        let refuse = |name: &str, why: &str| {
            let (path, target) = (folder.join(name), &earlier.target);
            Err(Error::Refused(format!(
                "{}: this is part of an earlier compile, {target}, {why}. {REMEDY}",
                path.display()
            )))
        };
        for new in self.outputs.iter().filter(|_| !kept.is_empty()) {
            let (new_loads, earlier_loads) = (new.also_loads(), earlier.also_loads());
            let is_loaded = new.files.keys().any(|name| earlier_loads.is_match(self.files.entry_of(name)));
            let mut shared = replaced.iter().filter(|(name, _)| new.files.contains_key(*name));
            let joined = kept.iter().find(|(name, _)| is_loaded || new_loads.is_match(self.files.entry_of(name)));
            if let Some((name, _)) =
                shared.clone().next().or(joined).filter(|_| new.model != earlier.model && !is_input)
            {
                return refuse(name, "of another model, and the runtime would mix the two");
            }
            let is_revision = (&new.target, new.window) == (&earlier.target, earlier.window);
            let is_needed =
                |listed: &Listed| listed.group.is_some() && kept.iter().any(|(_, other)| other.group == listed.group);
            while let Some((name, _)) = shared.find(|(_, listed)| !is_revision || is_needed(listed)) {
                if !self.is_same(folder, name)? {
                    return refuse(name, "whose other files would not work with the new one");
                }
            }
        }
        Ok(())
    }

    /// Whether the folder has this file already, byte for byte.
    fn is_same(&self, folder: &Path, name: &str) -> Result<bool> {
        let Some(contents) = self.files.get(name) else { return Ok(false) };
        let mut one = Files::default();
        one.add(name, contents.clone());
        Ok(!FolderComparison::new(&one, folder)?.matching.is_empty())
    }

    fn stale_files(&self, folder: &Path) -> Vec<PathBuf> {
        let globs: Vec<_> =
            self.outputs.iter().filter(|output| !output.also_loads.is_empty()).map(Output::also_loads).collect();
        let manifest = Manifest::read(folder).unwrap_or_default();
        let is_current = |name: &str| {
            manifest
                .owners(name)
                .any(|owner| self.outputs.iter().any(|new| (&new.model, new.window) == (&owner.model, owner.window)))
        };
        let names = files_under(folder, "", if globs.is_empty() { 0 } else { MAX_DEPTH });
        let stale = names.filter(|name| !is_current(name)).filter_map(|name| {
            let bundle = name.split('/').next()?;
            [bundle, &name]
                .into_iter()
                .find(|path| globs.iter().any(|glob| glob.is_match(path)))
                .map(|path| folder.join(path))
        });
        let mut seen = HashSet::new();
        stale.filter(|path| seen.insert(path.clone())).collect()
    }
}

/// Whether a file can be made in a folder or, if that does not exist yet, in the nearest one above it.
pub fn check_writable(folder: &Path) -> Result<()> {
    let nearest = folder.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
    tempfile::tempfile_in(nearest).map(drop).map_err(Error::write(folder))
}

fn check_is_folder(folder: &Path) -> Result<()> {
    match folder.ancestors().find(|path| path.is_file()) {
        Some(file) => Err(Error::Refused(format!("{}: this is a file. Give a folder as --out-dir", file.display()))),
        None => Ok(()),
    }
}

/// The paths from `folder` of the files at or under one of its entries, in order.
fn files_under(folder: &Path, entry: &str, depth: usize) -> impl Iterator<Item = String> {
    let walk = WalkDir::new(folder.join(entry)).follow_root_links(false).max_depth(depth).sort_by_file_name();
    walk.into_iter().flatten().filter(|found| !found.file_type().is_dir()).filter_map(move |found| {
        Some(found.path().strip_prefix(folder).ok()?.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/"))
    })
}
