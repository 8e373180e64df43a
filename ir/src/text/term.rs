//! The syntax of one line: a row of terms such as `%3`, `"name"`, `[1,2]`, `f32[1,2]` and `conv(stride=1)`.

use std::fmt::Debug;
use std::str::FromStr;

use crate::error::ensure;
use crate::types::lowercase;
use crate::{Dim, Error, Result};

const MAX_NESTING: usize = 64;

/// A word or a quoted string, with the terms in any brackets that follow it. A list has an empty word.
#[derive(Debug, Default)]
pub(super) struct Term {
    /// What stood before `=`, for an argument such as `axis=1`.
    label: Option<String>,
    pub(super) word: String,
    pub(super) arguments: Vec<Term>,
}

pub(super) fn unexpected<T>(wanted: &str, found: &str) -> Result<T> {
    Err(Error::Malformed(format!("expected {wanted}, found {found:?}")))
}

impl Term {
    pub(super) fn parse_line(mut line: &str) -> Result<Vec<Term>> {
        Self::parse_until(&mut line, None, 0)
    }

    fn parse_until(rest: &mut &str, closer: Option<char>, depth: usize) -> Result<Vec<Term>> {
        ensure!(depth < MAX_NESTING, "brackets nest more than {MAX_NESTING} deep");
        let mut terms = Vec::new();
        loop {
            *rest = rest.trim_start_matches(|c: char| c.is_whitespace() || c == ',');
            match rest.chars().next() {
                next if next == closer => {
                    *rest = &rest[closer.map_or(0, char::len_utf8)..];
                    return Ok(terms);
                }
                None | Some(')' | ']') => return unexpected("matching brackets", rest),
                Some('"') => terms.push(Term { word: unquote(rest)?, ..Term::default() }),
                Some(_) => terms.push(Self::parse_bare(rest, depth)?),
            }
        }
    }

    fn parse_bare(rest: &mut &str, depth: usize) -> Result<Term> {
        let end = rest.find(|c: char| c.is_whitespace() || "()[],\"".contains(c)).unwrap_or(rest.len());
        let (label, word) = match rest[..end].split_once('=') {
            Some((label, word)) if !label.is_empty() => (Some(label.into()), word.into()),
            _ => (None, rest[..end].into()),
        };
        *rest = &rest[end..];
        let closer = match rest.chars().next() {
            Some('(') => ')',
            Some('[') => ']',
            _ => return Ok(Term { label, word, arguments: Vec::new() }),
        };
        *rest = &rest[1..];
        Ok(Term { label, word, arguments: Self::parse_until(rest, Some(closer), depth + 1)? })
    }

    pub(super) fn optional(&self, label: &str) -> Option<&Term> {
        self.arguments.iter().find(|argument| argument.label.as_deref() == Some(label))
    }

    pub(super) fn named(&self, label: &str) -> Result<&Term> {
        self.optional(label).map_or_else(|| unexpected(&format!("{label}="), &self.word), Ok)
    }

    pub(super) fn number<T: FromStr>(&self) -> Result<T> {
        self.word.parse().or_else(|_| unexpected("a number", &self.word))
    }

    pub(super) fn numbers<T: FromStr>(&self) -> Result<Vec<T>> {
        self.arguments.iter().map(Term::number).collect()
    }

    pub(super) fn dim(&self) -> Dim {
        let addend = |text: &str| text.parse::<usize>().map_or_else(|_| Dim::symbol(text), Dim::from);
        self.word.split('+').fold(Dim::from(0), |sum, text| sum + &addend(text))
    }

    pub(super) fn dims(&self) -> Vec<Dim> {
        self.arguments.iter().map(Term::dim).collect()
    }

    /// The variant that this word spells.
    pub(super) fn one_of<T: Copy + Debug>(&self, variants: &[T]) -> Result<T> {
        let found = variants.iter().find(|variant| lowercase(variant) == self.word);
        found.copied().map_or_else(|| unexpected(&format!("one of {}", lowercase(&variants)), &self.word), Ok)
    }
}

/// Takes a string in Rust's notation from the front of `rest`.
fn unquote(rest: &mut &str) -> Result<String> {
    let (mut chars, mut text) = (rest[1..].chars(), String::new());
    loop {
        let next = match chars.next() {
            Some('"') => break,
            Some('\\') => match chars.next() {
                Some('n') => Some('\n'),
                Some('r') => Some('\r'),
                Some('t') => Some('\t'),
                Some('0') => Some('\0'),
                Some('u') => {
                    let digits: String = chars.by_ref().skip(1).take_while(|&c| c != '}').collect();
                    u32::from_str_radix(&digits, 16).ok().and_then(char::from_u32)
                }
                other => other,
            },
            other => other,
        };
        text.push(next.map_or_else(|| unexpected("a closed string", rest), Ok)?);
    }
    *rest = chars.as_str();
    Ok(text)
}
