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
