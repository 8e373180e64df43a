//! English, in which one thing said has many ways to be written.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use unicode_normalization::UnicodeNormalization;

use super::numbers;
use super::rewrite::{Rewrite, pattern, rewrites};
use super::spelling::Spellings;

static HESITATIONS: Rewrite = rewrites![r"\b(u[hm]|h?mm|m[hm]m)\b" => ""];
static APOSTROPHES: Rewrite = rewrites![r"\s*'" => "'", r"\b’\b" => "'"];
/// A word, with its apostrophe only where the whole is irregular.
static WORD: LazyLock<Regex> = pattern!(r"\b(?:(?:ai|ca|wo)n't|i'ma|let's|ma'am|y'all)\b|\w+");
static ENDINGS: Rewrite = rewrites![
    r"'d (been|done|gone)\b" => " had $1",
    r"'s (been|gone|got)\b" => " has $1",
    r"n?'t\b" => " not",
    r"'d\b" => " would",
    r"'ll\b" => " will",
    r"'m\b" => " am",
    r"'re\b" => " are",
    r"'s\b" => " is",
    r"'ve\b" => " have",
];
static COMMAS_AND_STOPS: Rewrite = rewrites![r"(\d),(\d)" => "$1$2", r"\.([^0-9]|$)" => " $1"];
/// Accents go, and so does every symbol that a number cannot have.
static SYMBOLS: Rewrite =
    rewrites![r"\p{Nonspacing_Mark}" => "", r"[\p{Mark}\p{Symbol}\p{Punctuation}--[$£€¢%.]]" => " "];
/// Letters that Unicode does not take apart.
static LETTERS: Rewrite =
    rewrites!["æ" => "ae", "[đð]" => "d", "ł" => "l", "ø" => "o", "œ" => "oe", "ß" => "ss", "þ" => "th"];
static SYMBOLS_WITHOUT_A_NUMBER: Rewrite = rewrites![r"[$£€¢.]([^0-9])" => " $1", r"([^0-9])%" => "$1 "];

/// `text` is in lower case.
pub(super) fn normalize(text: &str, spellings: &Spellings) -> String {
    let text = APOSTROPHES.apply(&HESITATIONS.apply(text));
    let text = WORD.replace_all(&text, |word: &Captures| in_full(&word[0]).to_owned());
    let text = COMMAS_AND_STOPS.apply(&ENDINGS.apply(&text));
    let text = LETTERS.apply(&SYMBOLS.apply(&text.nfkd().collect::<String>()));
    let text = numbers::to_figures(&text);
    let words: Vec<_> = text.split_whitespace().map(|word| spellings.american(word)).collect();
    SYMBOLS_WITHOUT_A_NUMBER.apply(&words.join(" "))
}

fn in_full(word: &str) -> &str {
    match word {
        "ain't" => "aint",
        "can't" => "can not",
        "coulda" => "could have",
        "gonna" => "going to",
        "gotta" => "got to",
        "i'ma" | "imma" => "i am going to",
        "let's" => "let us",
        "ma'am" => "madam",
        "shoulda" => "should have",
        "wanna" => "want to",
        "won't" => "will not",
        "woulda" => "would have",
        "y'all" => "you all",

        "ald" => "alderman",
        "assoc" => "associate",
        "asst" => "assistant",
        "capt" => "captain",
        "col" => "colonel",
        "dr" => "doctor",
        "esq" => "esquire",
        "gen" => "general",
        "gov" => "governor",
        "hon" => "honorable",
        "jr" => "junior",
        "lt" => "lieutenant",
        "mr" => "mister",
        "mrs" => "missus",
        "pres" => "president",
        "prof" => "professor",
        "rep" => "representative",
        "rev" => "reverend",
        "sen" => "senator",
        "sr" => "senior",
        "st" => "saint",
        _ => word,
    }
}
