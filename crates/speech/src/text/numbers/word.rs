//! The words that numbers are said with.

use std::collections::HashMap;
use std::sync::LazyLock;

const BELOW_TWENTY: &str = "one two three four five six seven eight nine ten \
    eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen";
const TENS: &str = "twenty thirty forty fifty sixty seventy eighty ninety";
const THOUSANDS: &str = "thousand million billion trillion quadrillion quintillion \
    sextillion septillion octillion nonillion decillion";

/// What a word does to a number.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Word {
    Numeral(Numeral),
    /// An ordinal or a plural, with the ending that its figures take. Nothing can be added to it.
    Inflected(Numeral, &'static str),
    /// Digits, with a decimal part or not.
    Figures,
    /// Figures after a currency's symbol.
    Price(char),
    Sign(char),
    Currency(char),
    /// `double` or `triple`.
    Repeat(usize),
    And,
    Point,
    Per,
    Percent,
    Other,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Numeral {
    Zero,
    /// From 1 to 19, or a multiple of ten up to 90.
    Small(u128),
    /// A hundred, or a power of a thousand.
    Scale(u128),
}

impl Word {
    pub fn of(word: &str) -> Self {
        match word {
            "o" | "oh" | "zero" => Self::Numeral(Numeral::Zero),
            "zeroth" => Self::Inflected(Numeral::Small(0), "th"),
            "minus" | "negative" => Self::Sign('-'),
            "plus" | "positive" => Self::Sign('+'),
            "dollar" | "dollars" => Self::Currency('$'),
            "pound" | "pounds" => Self::Currency('£'),
            "euro" | "euros" => Self::Currency('€'),
            "cent" | "cents" => Self::Currency('¢'),
            "double" => Self::Repeat(2),
            "triple" => Self::Repeat(3),
            "and" => Self::And,
            "point" => Self::Point,
            "per" => Self::Per,
            "percent" => Self::Percent,
            _ => NUMERALS.get(word).copied().unwrap_or_else(|| Self::written(word)),
        }
    }

    fn written(word: &str) -> Self {
        let are_figures =
            |text: &str| text.splitn(2, '.').all(|part| !part.is_empty() && part.bytes().all(|c| c.is_ascii_digit()));
        match word.chars().next() {
            Some(symbol @ ('$' | '£' | '€' | '¢')) if are_figures(&word[symbol.len_utf8()..]) => {
                Self::Price(symbol)
            }
            _ if are_figures(word) => Self::Figures,
            _ => Self::Other,
        }
    }

    /// Whether a sign, an `and` or a `point` before it is taken as part of a number.
    pub fn is_numeric(self) -> bool {
        !matches!(self, Self::Other | Self::Price(_))
    }
}

static NUMERALS: LazyLock<HashMap<String, Word>> = LazyLock::new(|| {
    let small = BELOW_TWENTY.split(' ').zip(1..).chain(TENS.split(' ').zip((20..).step_by(10)));
    let scales = THOUSANDS.split(' ').zip(1..).map(|(name, power)| (name, 1000_u128.pow(power)));
    let small = small.map(|(name, value)| (name, Numeral::Small(value)));
    let scales = scales.chain([("hundred", 100)]).map(|(name, value)| (name, Numeral::Scale(value)));
    let forms = |(name, numeral): (&str, Numeral)| {
        let (ordinal, ending) = ordinal(name);
        [
            (name.to_owned(), Word::Numeral(numeral)),
            (plural(name), Word::Inflected(numeral, "s")),
            (ordinal, Word::Inflected(numeral, ending)),
        ]
    };
    small.chain(scales).flat_map(forms).collect()
});

fn plural(name: &str) -> String {
    if name.ends_with(['x', 'y']) { name.replace('y', "i") + "es" } else { format!("{name}s") }
}

/// Whisper's normalizer knows `nineth` and not `ninth`. Putting that right would part our rates from published ones.
fn ordinal(name: &str) -> (String, &'static str) {
    let ordinal = match name {
        "one" => "first".to_owned(),
        "two" => "second".to_owned(),
        "three" => "third".to_owned(),
        "five" => "fifth".to_owned(),
        "eight" => "eighth".to_owned(),
        "twelve" => "twelfth".to_owned(),
        _ => name.replace('y', "ie") + "th",
    };
    let ending = ["st", "nd", "rd"].into_iter().find(|ending| ordinal.ends_with(ending));
    (ordinal, ending.unwrap_or("th"))
}
