//! Fits the tokens that a tokenizer lists to the rows of an embedding. The two seldom agree exactly.

use std::collections::BTreeMap;

use super::special::{self, NO_TIMESTAMPS, START_OF_TRANSCRIPT, TIMESTAMPS};
use super::{Merge, Token, TokenKind, Vocabulary, merges};
use crate::Error;

impl Vocabulary {
    /// The vocabulary of a model with `size` tokens, from those that its tokenizer lists by id.
    /// With no `merges`, they are derived.
    pub fn from_listed(listed: BTreeMap<usize, Token>, mut merges: Vec<Merge>, size: usize) -> Result<Self, Error> {
        let lists_specials = id_of(&listed, START_OF_TRANSCRIPT).is_some();
        let vocabulary = if !lists_specials && listed.keys().copied().eq(0..listed.len()) {
            Self::from_ordinary(listed.into_values().map(|token| token.bytes).collect(), size)?
        } else {
            Self::new(fit(listed, size)?)?
        };
        merges.retain(|merge| merges::is_usable(&vocabulary, merge));
        Ok(if merges.is_empty() { vocabulary } else { Self { merges: merges.into(), ..vocabulary } })
    }
}

fn id_of(listed: &BTreeMap<usize, Token>, text: &str) -> Option<usize> {
    listed.iter().rev().find(|(_, token)| token.bytes == text.as_bytes()).map(|(&id, _)| id)
}

fn fit(mut listed: BTreeMap<usize, Token>, size: usize) -> Result<Vec<Token>, Error> {
    let no_timestamps = id_of(&listed, NO_TIMESTAMPS);
    let lists_timestamps = listed.values().any(|token| token.is_timestamp());

    // The standard layouts lie at most two ids apart, so any larger or a total loss of timestamps is a deliberate cut.
    let timestamps = || listed.iter().filter(|(_, token)| token.is_timestamp());
    let kept = timestamps().filter(|&(&id, _)| id < size).count();
    let is_cut = kept == 0 || kept.min(timestamps().count() - kept) > 2;
    // A token added without resizing the model is never predicted. One of Whisper's own means that ids have moved.
    let is_whispers =
        |id: usize, token: &Token| !token.is_added() || Some(id) <= no_timestamps || token.is_timestamp() && !is_cut;
    if let Some((id, token)) = listed.range(size..).find(|&(&id, token)| is_whispers(id, token)) {
        return Err(Error::SideFile(format!(
            "the tokenizer gives {} the id {id}, but the model has only {size} tokens. \
             Use the tokenizer that was saved with these weights",
            String::from_utf8_lossy(&token.bytes)
        )));
    }

    // Tokenizers from before 2023 stop short of the timestamps.
    let first_timestamp = no_timestamps.filter(|_| !lists_timestamps).map(|id| id + 1);
    let unlisted = |id: usize| match first_timestamp.and_then(|first| id.checked_sub(first)) {
        Some(index) if index < TIMESTAMPS => special::timestamp(index),
        _ => Token::new(format!("<|unnamed_{id}|>"), TokenKind::Unnamed),
    };
    let token = |id| match listed.remove(&id) {
        // vocab.json does not set Whisper's own tokens apart, and added_tokens.json does not say which are special.
        Some(token) if special::marker(&token.bytes).is_some() && Some(id) <= no_timestamps => {
            Token { kind: TokenKind::Special, ..token }
        }
        Some(token) if !token.is_added() && special::marker(&token.bytes).is_some() => {
            Token { kind: TokenKind::Added, ..token }
        }
        Some(token) => token,
        None => unlisted(id),
    };
    Ok((0..size).map(token).collect())
}
