//! Gives a checkpoint the tokenizer that lies beside its weights.

use std::collections::BTreeMap;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use serde::Deserialize;
use wgc_codecs::alphabet;
use wgc_codecs::huggingface::{self, AddedToken, Tokenizer};
use wgc_whisper::vocabulary::{Token, TokenKind, Vocabulary};
use wgc_whisper::{Checkpoint, Error, Provenance};

use crate::layout::{TOKEN_LIST, TOKENIZER, VOCABULARIES};
use crate::limits;
use crate::paths::file_name;
use crate::prompt::{check_listed_ids, check_placed_ids};

/// Arranges for the tokenizer among the checkpoint's side files, or else the standard one, to be read when needed.
pub(crate) fn attach(checkpoint: Checkpoint) -> Checkpoint {
    let (files, mels) = (checkpoint.provenance().clone(), checkpoint.dimensions().mels);
    checkpoint.with_vocabulary(move |size| {
        let checked = |placed: Vocabulary| check_placed_ids(&files, mels, &placed).map(|()| placed);
        let Some(path) = TOKENIZER[..2].iter().chain(&VOCABULARIES).find_map(|name| files.side_file(name)) else {
            let list = files.side_files.iter().find(|path| file_name(path).ends_with(TOKEN_LIST));
            return checked(list.map_or_else(|| Vocabulary::standard(size), |path| read_encoded(path, size))?);
        };
        let tokenizer = read(path, &files).map_err(|error| Error::SideFile(error.to_string()))?;
        let listed = tokenizer.vocabulary.len() + tokenizer.added.len();
        if is_list(path) && listed < size {
            let path = path.display();
            return Err(Error::SideFile(format!("{path}: is truncated: it has {listed} of the model's {size} tokens")));
        }
        let lists_specials = !tokenizer.added.is_empty() || tokenizer.vocabulary.len() >= size;
        let fitted = fit(tokenizer, size).and_then(|fitted| check_listed_ids(&files, mels, &fitted).map(|()| fitted));
        let vocabulary = fitted.map_err(|error| Error::SideFile(format!("{}: {error}", path.display())))?;
        if lists_specials { Ok(vocabulary) } else { checked(vocabulary) }
    })
}

/// The part of `tokenizer_config.json` that tells which of `added_tokens.json` are special.
#[derive(Default, Deserialize)]
#[serde(default)]
struct TokenizerConfig {
    added_tokens_decoder: BTreeMap<usize, AddedTokenFlags>,
}

#[derive(Deserialize)]
struct AddedTokenFlags {
    special: Option<bool>,
}

fn read(path: &Path, files: &Provenance) -> Result<Tokenizer, huggingface::Error> {
    if path.ends_with("tokenizer.json") {
        return Tokenizer::read(path);
    }
    if is_list(path) {
        return read_list(path);
    }
    let mut tokenizer =
        Tokenizer::read_parts(path, files.side_file("added_tokens.json"), files.side_file("merges.txt"))?;
    let config: TokenizerConfig =
        files.side_file("tokenizer_config.json").map(huggingface::read_json).transpose()?.unwrap_or_default();
    for token in &mut tokenizer.added {
        token.special = config.added_tokens_decoder.get(&token.id).and_then(|flags| flags.special);
    }
    Ok(tokenizer)
}

fn is_list(path: &Path) -> bool {
    VOCABULARIES.iter().any(|name| path.ends_with(name))
}

/// CTranslate2's list. Ordinary tokens are spelled in GPT-2's alphabet, and come before the end of text.
fn read_list(path: &Path) -> Result<Tokenizer, huggingface::Error> {
    let spellings: Vec<String> = match path.ends_with(VOCABULARIES[0]) {
        true => huggingface::read_json(path)?,
        false => huggingface::read_text(path)?.lines().take(limits::DIMENSION.most).map(String::from).collect(),
    };
    let end = spellings.iter().rposition(|spelling| spelling == "<|endoftext|>").unwrap_or(spellings.len());
    let mut tokenizer = Tokenizer { vocabulary: BTreeMap::new(), added: Vec::new(), merges: Vec::new() };
    for (id, content) in spellings.into_iter().enumerate() {
        match alphabet::bytes(&content).filter(|_| id < end) {
            Some(bytes) => _ = tokenizer.vocabulary.insert(id, bytes),
            None => tokenizer.added.push(AddedToken { id, content, special: None }),
        }
    }
    Ok(tokenizer)
}

/// sherpa-onnx's list: on each line an ordinary token in base 64, and its id. The empty token is a lone `=`.
fn read_encoded(path: &Path, size: usize) -> Result<Vocabulary, Error> {
    let text = huggingface::read_text(path).map_err(|error| Error::SideFile(error.to_string()))?;
    let token = |(id, line): (usize, &str)| {
        let spelling = line.trim_end().strip_suffix(&format!(" {id}"));
        let bytes = spelling.and_then(|spelling| BASE64_STANDARD_NO_PAD.decode(spelling.trim_end_matches('=')).ok());
        bytes
            .ok_or_else(|| Error::SideFile(format!("{}: line {} is not token {id} in base 64", path.display(), id + 1)))
    };
    Vocabulary::from_ordinary(
        text.trim_end().lines().take(size).enumerate().map(token).collect::<Result<_, _>>()?,
        size,
    )
}

pub(crate) fn fit(Tokenizer { vocabulary, added, merges }: Tokenizer, size: usize) -> Result<Vocabulary, Error> {
    let ordinary = vocabulary.into_iter().map(|(id, bytes)| (id, Token::new(bytes, TokenKind::Ordinary)));
    // The first multilingual tokenizers list the table's one empty token again, as a special one.
    let added = added.into_iter().filter(|token| !token.content.is_empty()).map(|token| {
        let kind = if token.special == Some(true) { TokenKind::Special } else { TokenKind::Added };
        (token.id, Token::new(token.content, kind))
    });
    Vocabulary::from_listed(ordinary.chain(added).collect(), merges, size)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use wgc_whisper::miniature;

    use super::*;

    /// The vocabulary of a model of 7 tokens that has these side files.
    fn load(files: &[(&str, Value)]) -> Result<Vocabulary, Error> {
        let (folder, mut provenance) = (tempfile::tempdir().unwrap(), Provenance::default());
        for (name, content) in files {
            std::fs::write(folder.path().join(name), content.to_string()).unwrap();
            provenance.side_files.push(folder.path().join(name));
        }
        let mut dimensions = miniature::dimensions();
        dimensions.vocabulary = 7;
        attach(miniature::checkpoint(dimensions, 0).with_provenance(provenance)).vocabulary().cloned()
    }

    #[test]
    fn both_layouts_give_the_same_vocabulary() {
        let table = json!({"Ġ": 0, "a": 1, "Ġa": 2, "<|endoftext|>": 3});
        let added = json!([
            {"id": 4, "content": "<|startoftranscript|>", "special": true},
            {"id": 5, "content": "<|notimestamps|>", "special": true},
            {"id": 6, "content": "[noise]", "special": true},
        ]);
        let whole = load(&[("tokenizer.json", json!({"added_tokens": added, "model": {"vocab": table}}))]).unwrap();
        let parts = load(&[
            ("vocab.json", table),
            ("added_tokens.json", json!({"<|startoftranscript|>": 4, "<|notimestamps|>": 5, "[noise]": 6})),
            ("tokenizer_config.json", json!({"added_tokens_decoder": {"6": {"special": true}}})),
        ])
        .unwrap();
        assert_eq!(whole.tokens(), parts.tokens());
        assert_eq!(parts.decode(&[4, 5, 2, 6, 1, 3]), " aa");
        assert_eq!(parts.merges(), [(b" ".to_vec(), b"a".to_vec())]);
    }

    #[test]
    fn sherpas_list_is_read_and_a_gap_in_it_is_named() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("m-tokens.txt");
        std::fs::write(&path, "YQ== 0\r\nIGI= 1\r\n= 2\r\n\r\n").unwrap();
        assert_eq!(read_encoded(&path, 1611).unwrap().decode(&[1, 0, 2, 3]), " ba");
        std::fs::write(&path, "YQ== 0\nIGI= 2\n").unwrap();
        assert!(read_encoded(&path, 1611).err().unwrap().to_string().contains("m-tokens.txt: line 2"));
    }

    #[test]
    fn a_bad_tokenizer_is_named_and_not_replaced() {
        for content in [json!([]), json!({"model": {"vocab": {"a": 0}}})] {
            let message = load(&[("tokenizer.json", content)]).err().unwrap().to_string();
            assert!(message.contains("tokenizer.json: "), "{message}");
        }
    }
}
