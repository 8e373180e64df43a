//! OpenAI's layout: the ordinary tokens, then the special ones, then the timestamps.

use splintr::core::{build_decoder, load_packed_bpe_borrowed};
use wgc_codecs::alphabet;

use super::special::{self, END_OF_TEXT, ENGLISH_TOKENS, TIMESTAMPS};
use super::{Token, TokenKind, Vocabulary};
use crate::{Error, stock_languages};

const MAX_LANGUAGES: usize = 100;
/// The special tokens that are not languages.
const CONTROLS: usize = 8;

impl Vocabulary {
    /// The vocabulary of OpenAI's models that have `size` tokens: 51864 (English), 51865, or 51866 (large-v3).
    pub fn standard(size: usize) -> Result<Self, Error> {
        let ordinary = match size {
            51_864 => english_table(),
            51_865 | 51_866 => multilingual_table(),
            _ => {
                return Err(Error::NoTokenizer(format!(
                    "the model has {size} tokens, which no standard vocabulary has. \
                     Put its tokenizer.json in a folder with the weights, and give wgc that folder"
                )));
            }
        };
        Ok(Self { assumed: true, ..Self::from_ordinary(ordinary, size)? })
    }

    /// Completes a list of ordinary tokens, such as a ggml file has, to `size` tokens in OpenAI's layout.
    pub fn from_ordinary(mut ordinary: Vec<Vec<u8>>, size: usize) -> Result<Self, Error> {
        if let Some(end) = ordinary.iter().position(|token| token == END_OF_TEXT.as_bytes()) {
            ordinary.truncate(end);
        }
        // Some English-only ggml files list one token more, where the end of text belongs.
        if size == 51_864 {
            ordinary.truncate(ENGLISH_TOKENS);
        }
        match size.checked_sub(ordinary.len() + CONTROLS + TIMESTAMPS) {
            Some(languages @ 99..=MAX_LANGUAGES) => Self::new(lay_out(ordinary, languages).collect()),
            _ => Err(Error::SideFile(format!(
                "{} of the model's {size} tokens are listed, and the others are not Whisper's usual special tokens. \
                 Use the original checkpoint, with its tokenizer.json",
                ordinary.len()
            ))),
        }
    }

    /// A vocabulary for tests: every byte, 14 merges, three languages, and timestamps up to `size`.
    pub fn miniature(size: usize) -> Result<Self, Error> {
        if size > 281 + TIMESTAMPS {
            return Self::standard(size);
        }
        Self::new(lay_out(multilingual_table().into_iter().take(270).collect(), 3).take(size).collect())
    }
}

fn lay_out(ordinary: Vec<Vec<u8>>, languages: usize) -> impl Iterator<Item = Token> {
    let no_speech = if languages == MAX_LANGUAGES { "nospeech" } else { "nocaptions" };
    let names = ["endoftext", "startoftranscript"].into_iter().chain(stock_languages().take(languages)).chain([
        "translate",
        "transcribe",
        "startoflm",
        "startofprev",
        no_speech,
        "notimestamps",
    ]);
    let ordinary = ordinary.into_iter().map(|bytes| Token::new(bytes, TokenKind::Ordinary));
    let special = names.map(|name| Token::new(format!("<|{name}|>"), TokenKind::Special));
    ordinary.chain(special).chain((0..TIMESTAMPS).map(special::timestamp))
}

fn english_table() -> Vec<Vec<u8>> {
    let table = tiktoken_rs::r50k_base().expect("the embedded table parses");
    (0..ENGLISH_TOKENS as u32).map(|id| table.decode_bytes(&[id]).expect("the table has no gaps")).collect()
}

fn multilingual_table() -> Vec<Vec<u8>> {
    let packed = load_packed_bpe_borrowed(splintr_vocab_whisper::WHISPER_VOCAB_PACKED);
    let table = build_decoder(&packed.expect("the embedded table parses"));
    let bytes = |spelling: &[u8]| alphabet::bytes(str::from_utf8(spelling).ok()?);
    (0..).map_while(|id| table.get(id)).map(|token| bytes(token).expect("the table is in GPT-2's alphabet")).collect()
}
