use crate::{Frontend, Target};

/// What one command line can read and write, besides wgc's own readers.
pub(super) struct Plugins {
    pub targets: Vec<Box<dyn Target>>,
    pub frontends: Vec<Box<dyn Frontend>>,
}

impl Plugins {
    pub fn targets(&self) -> impl Iterator<Item = &dyn Target> + Clone {
        self.targets.iter().map(|target| &**target)
    }

    /// The formats of the targets that have something.
    pub fn formats_with(&self, has: impl Fn(&dyn Target) -> bool) -> Vec<&str> {
        distinct(self.targets().filter(|target| has(*target)).map(Target::format))
    }

    /// Names the targets that have something: by their format if all its consumers have it, and otherwise one by one.
    pub fn names_with(&self, has: impl Fn(&dyn Target) -> bool) -> Vec<&str> {
        let all_have = |format: &str| self.targets().filter(|target| target.format() == format).all(&has);
        let owners = self.targets().filter(|target| has(*target));
        distinct(owners.map(|target| if all_have(target.format()) { target.format() } else { target.consumer() }))
    }
}

/// Each word once, in the order in which they first come.
pub(super) fn distinct<'a>(words: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let mut seen = Vec::new();
    for word in words {
        if !seen.contains(&word) {
            seen.push(word);
        }
    }
    seen
}
