//! A number that grows as it is said.

use std::fmt;

#[derive(Debug, Clone)]
pub(super) enum Number {
    /// An amount: `two hundred`, and then `five`, is 205.
    Amount(u128),
    /// Digits read out in a row, as in a year or after a decimal point: `nineteen`, and then `eighty`, is 1980.
    Digits(String),
}

impl Number {
    /// A whole number loses its needless zeros: `007` and `7.0` are 7.
    pub fn written(figures: &str) -> Self {
        let number = Self::Digits(figures.to_owned());
        number.times(1).unwrap_or(number)
    }

    /// With `digits` written after it.
    pub fn followed_by(&self, digits: impl fmt::Display) -> Self {
        Self::Digits(format!("{self}{digits}"))
    }

    /// With a number below a hundred said next. That fills empty places if there are any, and else is read out after.
    pub fn plus(&self, small: u128, previous: Option<u128>) -> Self {
        let is_digit = small < 10;
        let has_room = |amount: u128| amount.is_multiple_of(if is_digit { 10 } else { 100 });
        match (self, previous) {
            // The zero of `ten` is no empty place, as that of `twenty` is.
            (_, Some(10)) => self.followed_by(small),
            (&Self::Amount(amount), _) if has_room(amount) => Self::Amount(amount.saturating_add(small)),
            (Self::Digits(digits), Some(20..)) if is_digit => {
                Self::Digits(format!("{}{small}", digits.strip_suffix('0').unwrap_or(digits)))
            }
            _ => self.followed_by(small),
        }
    }

    /// With `hundred` or `million` said next, if that makes a whole number.
    pub fn times(&self, scale: u128) -> Option<Self> {
        let amount = match self {
            // The thousands have had their scale already.
            Self::Amount(amount) => (amount % 1000 * scale).checked_add(amount - amount % 1000)?,
            Self::Digits(digits) => {
                let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
                let scaled = format!("{whole}{fraction}").parse::<u128>().ok()?.checked_mul(scale)?;
                let divisor = 10_u128.checked_pow(fraction.len().try_into().ok()?)?;
                scaled.is_multiple_of(divisor).then_some(scaled / divisor)?
            }
        };
        Some(Self::Amount(amount))
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Amount(amount) => amount.fmt(f),
            Self::Digits(digits) => digits.fmt(f),
        }
    }
}
