//! JSON as Python writes it, made strict and measured before anything is built from it.
//!
//! jiter reads `NaN` and `Infinity`. Its serde layer makes strings of them, so serde_json builds the values.

use std::borrow::Cow;
use std::ops::Range;

use jiter::{Jiter, JiterError, Peek};

const MAX_DEPTH: usize = 32;

/// How much a document may hold. In memory, a value takes many times its text, and an object many times a value.
#[derive(Clone, Copy)]
pub struct Limits {
    /// Of any kind, at any depth.
    pub values: usize,
    /// Those of the values that are objects.
    pub objects: usize,
}

/// Why a document is not read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// What is wrong with it, and where.
    #[error("{0}")]
    Malformed(String),
    /// A limit, and what it counts.
    #[error("over the limit of {0} {1}")]
    TooLarge(usize, &'static str),
}

/// Parses `text`, in which `NaN`, `Infinity` and `-Infinity` count as null.
pub fn parse<T: serde::de::DeserializeOwned>(text: &[u8], limits: Limits) -> Result<T, Error> {
    serde_json::from_slice(&strict(text, limits)?).map_err(|error| Error::Malformed(error.to_string()))
}

fn strict(text: &[u8], limits: Limits) -> Result<Cow<'_, [u8]>, Error> {
    let parser = Jiter::new(text).with_allow_inf_nan();
    let mut survey = Survey { parser, limits, values: 0, objects: 0, non_finite: Vec::new() };
    match survey.value(0) {
        Err(Stop::Syntax(error)) => return Err(Error::Malformed(error.description(&survey.parser))),
        Err(Stop::Limit(error)) => return Err(error),
        Ok(()) if survey.non_finite.is_empty() => return Ok(text.into()),
        Ok(()) => {}
    }
    let (mut strict, mut copied) = (Vec::new(), 0);
    for number in survey.non_finite {
        strict.extend(text[copied..number.start].iter().chain(b"null"));
        copied = number.end;
    }
    strict.extend(&text[copied..]);
    Ok(strict.into())
}

struct Survey<'a> {
    parser: Jiter<'a>,
    limits: Limits,
    values: usize,
    objects: usize,
    non_finite: Vec<Range<usize>>,
}

enum Stop {
    Syntax(JiterError),
    Limit(Error),
}

impl From<JiterError> for Stop {
    fn from(error: JiterError) -> Self {
        Self::Syntax(error)
    }
}

impl Survey<'_> {
    fn value(&mut self, depth: usize) -> Result<(), Stop> {
        let check =
            |found, most, what| if found > most { Err(Stop::Limit(Error::TooLarge(most, what))) } else { Ok(()) };
        self.values += 1;
        check(self.values, self.limits.values, "values")?;
        check(depth, MAX_DEPTH, "levels of nesting")?;
        match self.parser.peek()? {
            Peek::Array => {
                let mut next = self.parser.known_array()?;
                while next.is_some() {
                    self.value(depth + 1)?;
                    next = self.parser.array_step()?;
                }
            }
            Peek::Object => {
                self.objects += 1;
                check(self.objects, self.limits.objects, "objects")?;
                let mut has_next = self.parser.next_object_bytes()?.is_some();
                while has_next {
                    self.value(depth + 1)?;
                    has_next = self.parser.next_key_bytes()?.is_some();
                }
            }
            scalar => {
                let start = self.parser.current_index();
                self.parser.known_skip(scalar)?;
                if matches!(self.parser.slice_to_current(start), b"NaN" | b"Infinity" | b"-Infinity") {
                    self.non_finite.push(start..self.parser.current_index());
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(text: &str) -> Result<Value, String> {
        parse(text.as_bytes(), Limits { values: 40, objects: 2 }).map_err(|error| error.to_string())
    }

    #[test]
    fn numbers_that_are_not_finite_are_null_and_the_rest_is_as_written() {
        let text = r#"{"NaN": NaN, "a": [ Infinity,-Infinity , "NaN", -1], "b": 1000000000000000019884624838656}"#;
        assert_eq!(read(text), Ok(json!({"NaN": null, "a": [null, null, "NaN", -1], "b": 1e30})));
    }

    #[test]
    fn errors_name_the_place_or_the_limit() {
        for (text, cause) in [
            ("[NaN,\n nan]".into(), "line 2"),
            ("{} {}".into(), "trailing characters"),
            (format!("[{}0]", "0,".repeat(39)), "limit of 40 values"),
            ("[{}, {}, {}]".into(), "limit of 2 objects"),
            ("[".repeat(100_000), "limit of 32 levels"),
        ] {
            let message = read(&text).unwrap_err();
            assert!(message.contains(cause), "{message}");
        }
    }
}
