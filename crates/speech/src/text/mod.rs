//! Normalizes text as Whisper's authors do, so that only a misheard word counts as an error.

mod english;
mod numbers;
mod rewrite;
mod spelling;

use std::collections::HashMap;
use std::fmt;
use std::sync::LazyLock;

use regex::Regex;
use unicode_normalization::UnicodeNormalization;

use self::rewrite::{Rewrite, pattern, rewrites};
use self::spelling::Spellings;

const UNSPACED_LANGUAGES: [&str; 8] = ["bo", "ja", "km", "lo", "my", "th", "yue", "zh"];
static UNSPACED_LETTER: LazyLock<Regex> =
    pattern!(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Khmer}\p{Lao}\p{Myanmar}\p{Thai}\p{Tibetan}]");
/// Such as `[music]`, `<unk>` and `(laughs)`.
static ASIDES: Rewrite = rewrites![r"[\[<][^\]>]*[\]>]" => "", r"\([^)]+\)" => ""];
static SYMBOLS: Rewrite = rewrites![r"[\p{Mark}\p{Symbol}\p{Punctuation}]" => " "];

/// Turns transcripts into [`Units`] that can be compared.
#[derive(Debug, Clone)]
pub struct Normalizer {
    spellings: Spellings,
}

impl Normalizer {
    /// `spellings` is a model's `normalizer.json`, from British to American. If it is empty, rules stand in for it.
    pub fn new(spellings: HashMap<String, String>) -> Self {
        Self { spellings: Spellings::new(spellings) }
    }

    /// `language` is one of Whisper's codes. With none, the text's own script decides between words and characters.
    pub fn units(&self, text: &str, language: Option<&str>) -> Units {
        let spoken = ASIDES.apply(&text.to_lowercase());
        let text = match language {
            Some("en") => english::normalize(&spoken, &self.spellings),
            _ => SYMBOLS.apply(&spoken.nfkc().collect::<String>()).to_lowercase(),
        };
        let is_unspaced = language.map_or_else(|| looks_unspaced(&text), |code| UNSPACED_LANGUAGES.contains(&code));
        Units {
            text: text.split_whitespace().collect::<Vec<_>>().join(" "),
            kind: if is_unspaced { Kind::Characters } else { Kind::Words },
        }
    }
}

fn looks_unspaced(text: &str) -> bool {
    2 * UNSPACED_LETTER.find_iter(text).count() > text.matches(char::is_alphabetic).count()
}

/// A normalized text, to be counted in words or in characters. It displays as that text.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Units {
    text: String,
    kind: Kind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Words,
    Characters,
}

impl Units {
    /// Whether its script has no spaces, so that characters are counted in place of words.
    pub fn are_characters(&self) -> bool {
        self.kind == Kind::Characters
    }

    /// How many units it has.
    pub fn count(&self) -> usize {
        self.split(self.kind).count()
    }

    /// Its units, of the kind that `wanted` has.
    pub fn split_like(&self, wanted: &Self) -> impl Iterator<Item = &str> + use<'_> {
        self.split(wanted.kind)
    }

    pub(crate) fn kind(&self) -> Kind {
        self.kind
    }

    pub(crate) fn split(&self, kind: Kind) -> Box<dyn Iterator<Item = &str> + '_> {
        match kind {
            Kind::Words => Box::new(self.text.split_whitespace()),
            Kind::Characters => Box::new(self.text.matches(char::is_alphanumeric)),
        }
    }
}

impl fmt::Display for Units {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
