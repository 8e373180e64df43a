//! English numbers as figures: `twenty dollars and five cents` is `$20.05`.
//!
//! Only agreement between two transcripts matters. Where Whisper's normalizer is odd, as in writing 1.5 as `one.5`,
//! this is odd in the same way, so that error rates can be compared with published ones.

mod number;
mod word;

use std::sync::LazyLock;

use regex::{Captures, Regex};

use self::number::Number;
use self::word::Numeral::{self, Scale, Small, Zero};
use self::word::Word;
use super::rewrite::{Rewrite, pattern, rewrites};

static AND_A_HALF: LazyLock<Regex> = pattern!(r"(^|\S+\s)(?:\s*and\s+a\s+half\b)+");
/// Figures stand apart from letters, except for their endings.
static SPACING: Rewrite = rewrites![
    r"([a-z])([0-9])" => "$1 $2",
    r"([0-9])([a-z])" => "$1 $2",
    r"([0-9])\s+(s|st|nd|rd|th)\b" => "$1$2",
];
static CENTS: Rewrite = rewrites![
    r"([$£€][0-9]+) (?:and )?¢([0-9])\b" => "$1.0$2",
    r"([$£€][0-9]+) (?:and )?¢([0-9]{2})\b" => "$1.$2",
    r"[$£€]0.(?:0([0-9])|([0-9]{1,2}))\b" => "¢$1$2",
];
static ONE: Rewrite = rewrites![r"\b1(s?)\b" => "one$1"];

pub(super) fn to_figures(text: &str) -> String {
    let text = AND_A_HALF.replace_all(text, |found: &Captures| match found[1].trim_end() {
        "" => String::new(),
        word if matches!(Word::of(word), Word::Numeral(_)) => format!("{word} point five "),
        word => format!("{word} and a half "),
    });
    let text = SPACING.apply(&text);
    let words: Vec<&str> = text.split_whitespace().collect();
    let (mut writer, mut at) = (NumberWriter::default(), 0);
    while at < words.len() {
        let previous = at.checked_sub(1).map_or("", |before| words[before]);
        at += writer.take(Word::of(previous), words[at], words.get(at + 1).unwrap_or(&""));
    }
    writer.end_number("");
    ONE.apply(&CENTS.apply(&writer.written.join(" ")))
}

/// Writes words down, and holds back a number until it is complete.
#[derive(Default)]
struct NumberWriter {
    written: Vec<String>,
    number: Option<Number>,
    /// A sign or a currency, for whatever is written next.
    symbol: Option<char>,
}

impl NumberWriter {
    /// Gives how many words it took: `word` alone, or `next` too.
    fn take(&mut self, previous: Word, word: &str, next: &str) -> usize {
        let in_number = self.number.is_some();
        let after_point = matches!(&self.number, Some(Number::Digits(digits)) if digits.ends_with('.'));
        match (Word::of(word), Word::of(next)) {
            (Word::Numeral(numeral), _) => self.add(numeral, previous),
            (Word::Inflected(numeral, ending), _) => {
                self.add(numeral, previous);
                self.end_number(ending);
            }
            (Word::Figures | Word::Price(_), _) if after_point => self.read_out(word),
            (Word::Figures, _) => self.begin(Number::written(word)),
            (Word::Price(symbol), _) => {
                self.begin(Number::written(word.trim_start_matches(symbol)));
                self.symbol = Some(symbol);
            }
            (Word::Sign(symbol), next) if next.is_numeric() => {
                self.end_number("");
                self.symbol = Some(symbol);
            }
            (Word::Currency(symbol), _) if in_number => {
                self.symbol = Some(symbol);
                self.end_number("");
            }
            (Word::Percent, _) if in_number => self.end_number("%"),
            (Word::Per, _) if in_number && next == "cent" => {
                self.end_number("%");
                return 2;
            }
            (Word::Repeat(times), Word::Numeral(numeral @ (Zero | Small(..20)))) => {
                let digits = if let Small(value) = numeral { value } else { 0 };
                self.read_out(&digits.to_string().repeat(times));
                return 2;
            }
            (Word::Point, Word::Figures | Word::Numeral(Zero | Small(_))) => self.read_out("."),
            (Word::Point, next) if next.is_numeric() => {}
            (Word::And, next) if next.is_numeric() && matches!(previous, Word::Numeral(Scale(_))) => {}
            _ => {
                self.end_number("");
                self.write(word);
            }
        }
        1
    }

    fn add(&mut self, numeral: Numeral, previous: Word) {
        let previous = if let Word::Numeral(Small(value)) = previous { Some(value) } else { None };
        match (numeral, &self.number) {
            (Zero, _) => self.read_out("0"),
            (Small(value) | Scale(value), None) => self.begin(Number::Amount(value)),
            (Small(value), Some(number)) => self.number = Some(number.plus(value, previous)),
            (Scale(scale), Some(number)) => match number.times(scale) {
                Some(product) => self.number = Some(product),
                None => self.begin(Number::Amount(scale)),
            },
        }
    }

    fn read_out(&mut self, digits: &str) {
        self.number = Some(match &self.number {
            None | Some(Number::Amount(0)) => Number::Digits(digits.to_owned()),
            Some(number) => number.followed_by(digits),
        });
    }

    fn begin(&mut self, number: Number) {
        self.end_number("");
        self.number = Some(number);
    }

    fn end_number(&mut self, ending: &str) {
        if let Some(number) = self.number.take() {
            self.write(&format!("{number}{ending}"));
        }
    }

    fn write(&mut self, word: &str) {
        self.written.push(self.symbol.take().into_iter().chain(word.chars()).collect());
    }
}
