//! A data set's splits, by the names of its files and folders.

use std::fmt;

use unicode_normalization::UnicodeNormalization;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Split {
    Train,
    Validation,
    Test,
}

/// What the speech is for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Measuring,
    Calibrating,
}

impl Purpose {
    /// Best first. `None` is the clips that are in no split.
    pub fn preferences(self) -> [Option<Split>; 4] {
        match self {
            Self::Measuring => [Some(Split::Test), Some(Split::Validation), None, Some(Split::Train)],
            Self::Calibrating => [Some(Split::Train), None, Some(Split::Validation), Some(Split::Test)],
        }
    }
}

impl Split {
    /// By the last word of `name` that is a split's: `test-clean`, `train.100`, `dev93`, `cv-valid-test`.
    pub fn named(name: &str) -> Option<Self> {
        name.rsplit(|letter: char| !letter.is_alphabetic()).find_map(Self::of_word)
    }

    fn of_word(word: &str) -> Option<Self> {
        match word.nfkc().collect::<String>().to_lowercase().as_str() {
            "train" | "training" => Some(Self::Train),
            "validation" | "valid" | "val" | "dev" => Some(Self::Validation),
            "test" | "testing" | "eval" | "evaluation" => Some(Self::Test),
            _ => None,
        }
    }

    /// By the folders in `path`, with the part of it that ends at the deciding one: the outermost that is just a
    /// split's name, or else the innermost that has one in it.
    pub fn of_folders(path: &str) -> Option<(Self, &str)> {
        let folders = || path.match_indices('/').map(|(end, _)| &path[..end]);
        let by = |judge: fn(&str) -> Option<Self>| move |folder| Some((judge(last_part(folder))?, folder));
        folders().find_map(by(Self::of_word)).or_else(|| folders().rev().find_map(by(Self::named)))
    }
}

/// The name of the file or folder that `path` ends in.
pub(super) fn last_part(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

impl fmt::Display for Split {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Train => "training",
            Self::Validation => "validation",
            Self::Test => "test",
        })
    }
}
