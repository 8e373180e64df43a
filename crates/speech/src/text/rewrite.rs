//! Patterns that are compiled once, on first use.

use std::sync::LazyLock;

use regex::Regex;

/// Replacements, made one after the other.
pub(super) struct Rewrite(pub LazyLock<Vec<(Regex, &'static str)>>);

impl Rewrite {
    pub fn apply(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, (pattern, with)| pattern.replace_all(&text, *with).into_owned())
    }
}

pub(super) fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the patterns are constants")
}

macro_rules! pattern {
    ($pattern:expr) => {
        std::sync::LazyLock::new(|| $crate::text::rewrite::compile($pattern))
    };
}

macro_rules! rewrites {
    ($($pattern:literal => $with:literal),+ $(,)?) => {
        Rewrite(std::sync::LazyLock::new(|| vec![$(($crate::text::rewrite::compile($pattern), $with)),+]))
    };
}

pub(super) use {pattern, rewrites};
