//! Finds files from earlier that a consumer would use in place of the new ones, or together with them.

use std::path::{Path, PathBuf};

use super::ownership::{start_of, version_in};
use crate::Build;

/// How many folders deep a pattern that starts with `**/` is sought.
const MAX_DEPTH: usize = 3;

/// The paths under `folder` that fit one of `patterns`, which are [`Plan::rivals`](crate::Plan::rivals), in order.
pub fn find(folder: &Path, patterns: &[&str]) -> Vec<PathBuf> {
    let mut found = Vec::new();
    search(folder, patterns, MAX_DEPTH, &mut found);
    found.sort();
    found
}

/// The graphs of another model in the subfolders that a build shares.
pub fn outdated(Build { files, fingerprint, .. }: &Build, folder: &Path) -> Vec<PathBuf> {
    let Some(own) = fingerprint.as_deref().map(str::as_bytes) else { return Vec::new() };
    let is_of_another = |start: Vec<u8>| version_in(&start).is_some() && !start.windows(own.len()).any(|at| at == own);
    let shared = files.shared_folders().flat_map(|name| folder.join(name).read_dir()).flatten().flatten();
    let is_new = |path: &PathBuf| files.iter().any(|(name, _)| folder.join(name) == *path);
    let mut found: Vec<_> = shared.map(|entry| entry.path()).filter(|path| !is_new(path)).collect();
    found.retain(|path| start_of(path).is_some_and(is_of_another));
    found.sort();
    found
}

fn search(folder: &Path, patterns: &[&str], depth: usize, found: &mut Vec<PathBuf>) {
    let deep: Vec<&str> = patterns.iter().copied().filter(|pattern| pattern.starts_with("**/")).collect();
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name();
        if patterns.iter().any(|pattern| ends_like(&name.to_string_lossy(), pattern.trim_start_matches("**/"))) {
            found.push(entry.path());
        } else if depth > 0 && !deep.is_empty() && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            search(&entry.path(), &deep, depth - 1, found);
        }
    }
}

fn ends_like(name: &str, pattern: &str) -> bool {
    let mut parts = pattern.rsplit('*');
    let before_end = parts.next().and_then(|end| name.strip_suffix(end));
    before_end.and_then(|rest| parts.try_fold(rest, |rest, part| Some(rest.rsplit_once(part)?.0))).is_some()
}
