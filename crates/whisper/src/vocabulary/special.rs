//! The tokens that steer decoding. They are found by their text, since pruning a vocabulary moves them.

use std::collections::HashMap;

use super::{Token, TokenKind};
use crate::{Error, Task};

pub(super) const END_OF_TEXT: &str = "<|endoftext|>";
pub(super) const START_OF_TRANSCRIPT: &str = "<|startoftranscript|>";
pub(super) const NO_TIMESTAMPS: &str = "<|notimestamps|>";
/// From 0 to 30 seconds, in steps of 0.02.
pub(super) const TIMESTAMPS: usize = 1501;
/// The ordinary tokens of GPT-2's table, which English-only models use.
pub(super) const ENGLISH_TOKENS: usize = 50_256;
/// The id of " the" in the multilingual table, which has as many tokens as GPT-2's once one is pruned.
const MULTILINGUAL_THE: usize = 264;

/// The ids that steer decoding. A pruned vocabulary may lack the optional ones.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SpecialTokens {
    /// Ends a transcript, and pads it.
    pub end_of_text: usize,
    /// Begins the prompt.
    pub start_of_transcript: usize,
    /// The code of each language, such as `en`, with its id, in order of id.
    pub languages: Vec<(String, usize)>,
    /// Asks for English, whatever is spoken.
    pub translate: Option<usize>,
    /// Asks for the language that is spoken.
    pub transcribe: Option<usize>,
    /// Marks text that came before the audio.
    pub previous: Option<usize>,
    /// Predicted when nobody speaks.
    pub no_speech: Option<usize>,
    /// Asks for text alone. The timestamps follow this id.
    pub no_timestamps: Option<usize>,
    /// Whether the prompt names a language and a task. English-only models have those tokens but never saw them.
    pub multilingual: bool,
}

impl SpecialTokens {
    pub(super) fn find(tokens: &[Token], ids: &HashMap<Vec<u8>, usize>) -> Result<Self, Error> {
        let id = |text: &str| ids.get(text.as_bytes()).copied();
        let required = |text| {
            id(text).ok_or_else(|| {
                Error::SideFile(format!("the tokenizer has no {text}. Use the one that was saved with these weights"))
            })
        };
        let end_of_text = required(END_OF_TEXT)?;
        let language = |(id, token): (usize, &Token)| {
            let code = marker(&token.bytes).filter(|code| matches!(code.len(), 2 | 3))?;
            code.bytes().all(|letter| letter.is_ascii_lowercase()).then(|| (code.to_owned(), id))
        };
        let languages: Vec<_> = tokens.iter().enumerate().filter_map(language).collect();
        Ok(Self {
            end_of_text,
            start_of_transcript: required(START_OF_TRANSCRIPT)?,
            translate: id("<|translate|>"),
            transcribe: id("<|transcribe|>"),
            previous: id("<|startofprev|>"),
            no_speech: id("<|nospeech|>").or(id("<|nocaptions|>")),
            no_timestamps: id(NO_TIMESTAMPS),
            multilingual: (end_of_text != ENGLISH_TOKENS || id(" the") == Some(MULTILINGUAL_THE))
                && !languages.is_empty(),
            languages,
        })
    }

    /// The id of a language, by its code.
    pub fn language(&self, code: &str) -> Option<usize> {
        self.languages.iter().find(|(known, _)| known == code).map(|&(_, id)| id)
    }

    /// The prompt for a transcript without timestamps. An English-only model ignores `language`, a token's id.
    pub fn prompt(&self, language: Option<usize>, task: Task) -> Vec<usize> {
        let task = if task == Task::Translate { self.translate } else { self.transcribe };
        let task = [language, task].map(|id| id.filter(|_| self.multilingual));
        [Some(self.start_of_transcript)].into_iter().chain(task).chain([self.no_timestamps]).flatten().collect()
    }
}

/// The `name` of a token spelled `<|name|>`.
pub(super) fn marker(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes.strip_prefix(b"<|")?.strip_suffix(b"|>")?).ok()
}

pub(super) fn is_timestamp(bytes: &[u8]) -> bool {
    let parts = marker(bytes).and_then(|name| name.split_once('.'));
    parts.is_some_and(|(seconds, hundredths)| seconds.parse::<u32>().is_ok() && hundredths.parse::<u32>().is_ok())
}

pub(super) fn timestamp(index: usize) -> Token {
    Token::new(format!("<|{}.{:02}|>", index / 50, index % 50 * 2), TokenKind::Added)
}
