//! The tokens of a model: their bytes, their merges, and the ids that steer decoding.

mod listed;
mod merges;
mod special;
mod standard;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::OnceLock;

pub use special::SpecialTokens;

use crate::Error;

/// Two tokens that BPE joins into a third, as raw bytes.
pub type Merge = (Vec<u8>, Vec<u8>);

/// One token for each row of a model's embedding.
#[derive(Clone)]
pub struct Vocabulary {
    tokens: Vec<Token>,
    ids: HashMap<Vec<u8>, usize>,
    merges: OnceLock<Vec<Merge>>,
    special: SpecialTokens,
    assumed: bool,
}

/// One entry of a [`Vocabulary`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Token {
    /// What it stands for. An ordinary token may hold part of a character.
    pub bytes: Vec<u8>,
    /// How it is matched and shown.
    pub kind: TokenKind,
}

/// How a [`Token`] is matched and shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TokenKind {
    /// A piece of text that merges build.
    Ordinary,
    /// Matched whole: a timestamp, or a word that a fine-tune added.
    Added,
    /// Matched whole, and left out of transcripts.
    Special,
    /// A row of the embedding that the tokenizer does not name. It counts as special.
    Unnamed,
}

impl Token {
    /// A token with these fields.
    pub fn new(bytes: impl Into<Vec<u8>>, kind: TokenKind) -> Self {
        Self { bytes: bytes.into(), kind }
    }

    /// Whether it is matched whole rather than built by merges. Special tokens are.
    pub fn is_added(&self) -> bool {
        self.kind != TokenKind::Ordinary
    }

    /// How tokenizer files list it. An ordinary token has a visible character for each byte, as in GPT-2.
    pub fn spelling(&self) -> String {
        if self.is_added() {
            String::from_utf8_lossy(&self.bytes).into()
        } else {
            wgc_codecs::alphabet::spell(&self.bytes)
        }
    }

    /// Whether it marks a time, as `<|0.02|>` does.
    pub fn is_timestamp(&self) -> bool {
        special::is_timestamp(&self.bytes)
    }

    /// Whether transcripts leave it out.
    pub fn is_special(&self) -> bool {
        matches!(self.kind, TokenKind::Special | TokenKind::Unnamed)
    }

    /// Whether it is written into a transcript: it is neither special nor a timestamp.
    pub fn is_text(&self) -> bool {
        !self.is_special() && !self.is_timestamp()
    }
}

impl Vocabulary {
    fn new(tokens: Vec<Token>) -> Result<Self, Error> {
        // Of two tokens with the same bytes, the later one wins: it is the added one, which is matched first.
        let ids = tokens.iter().enumerate().map(|(id, token)| (token.bytes.clone(), id)).collect();
        let special = SpecialTokens::find(&tokens, &ids)?;
        Ok(Self { tokens, ids, merges: OnceLock::new(), special, assumed: false })
    }

    /// Every token, in order of id.
    pub fn tokens(&self) -> &[Token] {
        &self.tokens
    }

    /// The tokens up to the last ordinary one, which a tokenizer's table holds.
    ///
    /// Tokenizers number added tokens on from that table, so one that lies among ordinary tokens must be in it too.
    pub fn table(&self) -> &[Token] {
        &self.tokens[..self.tokens.iter().rposition(|token| !token.is_added()).map_or(0, |last| last + 1)]
    }

    /// BPE's merges, the most urgent first. Where the source lists none, they follow from the order of the tokens.
    pub fn merges(&self) -> &[Merge] {
        self.merges.get_or_init(|| merges::derive(self))
    }

    /// The ids that steer decoding.
    pub fn special(&self) -> &SpecialTokens {
        &self.special
    }

    /// Whether the model came without a tokenizer, so that this is the standard vocabulary of its size.
    pub fn is_assumed(&self) -> bool {
        self.assumed
    }

    /// The warning that it [is assumed](Self::is_assumed), if it is.
    pub fn warning(&self) -> Option<String> {
        let size = self.tokens.len();
        self.assumed.then(|| {
            format!("no tokenizer came with the model, so the standard vocabulary of {size} tokens is assumed")
        })
    }

    /// The id of the token that is exactly `text`.
    pub fn id(&self, text: impl AsRef<[u8]>) -> Option<usize> {
        self.ids.get(text.as_ref()).copied()
    }

    /// The ids that BPE gives for one word, with its leading space if it has one.
    pub fn encode_word(&self, word: &str) -> Vec<usize> {
        merges::pieces(self, word.as_bytes(), usize::MAX).into_iter().filter_map(|piece| self.id(piece)).collect()
    }

    /// The text that `ids` spell, less special tokens, timestamps and ids past the end.
    pub fn decode(&self, ids: &[usize]) -> String {
        let tokens = ids.iter().filter_map(|&id| self.tokens.get(id));
        let spoken = tokens.filter(|token| token.is_text());
        String::from_utf8_lossy(&spoken.flat_map(|token| token.bytes.iter().copied()).collect::<Vec<_>>()).into()
    }
}
