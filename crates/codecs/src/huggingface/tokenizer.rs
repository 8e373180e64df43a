//! A byte-level BPE tokenizer, as `tokenizer.json` or as the three older files.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};

use super::{Error, TABLE_LIMITS, read_json, read_text};
use crate::alphabet;

/// Twice the longest in OpenAI's tables.
const MAX_TOKEN_BYTES: usize = 256;

/// The tables of a tokenizer, in raw bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tokenizer {
    /// The tokens that merges build, by id.
    pub vocabulary: BTreeMap<usize, Vec<u8>>,
    /// The tokens that are matched whole. One may repeat an id of the vocabulary.
    pub added: Vec<AddedToken>,
    /// Pairs to join, the most urgent first. Empty if the files have none.
    pub merges: Vec<(Vec<u8>, Vec<u8>)>,
}

/// A token that is matched whole, before any merge.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct AddedToken {
    /// Its id.
    pub id: usize,
    /// Its text.
    pub content: String,
    /// Whether a transcript leaves it out. `added_tokens.json` does not say.
    pub special: Option<bool>,
}

/// The steps that `tokenizer.json` puts around its tables. They are carried, not interpreted.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Pipeline {
    normalizer: Value,
    pre_tokenizer: Value,
    post_processor: Value,
    decoder: Value,
}

#[derive(Deserialize)]
struct StoredTokenizer {
    #[serde(default)]
    added_tokens: Vec<AddedToken>,
    model: StoredModel,
}

#[derive(Deserialize)]
struct StoredModel {
    vocab: BTreeMap<String, usize>,
    #[serde(default)]
    merges: Vec<StoredMerge>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum StoredMerge {
    Line(String),
    Pair(String, String),
}

impl Tokenizer {
    /// Reads `tokenizer.json`.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let StoredTokenizer { added_tokens, model } = read_json(path)?;
        let merges = model.merges.iter().map(|merge| match merge {
            StoredMerge::Line(line) => merge_line(path, line),
            StoredMerge::Pair(left, right) => Ok((raw(path, left)?, raw(path, right)?)),
        });
        let merges = merges.collect::<Result<_, _>>()?;
        Ok(Self { vocabulary: by_id(path, model.vocab)?, added: added_tokens, merges })
    }

    /// Reads `vocab.json`, with `added_tokens.json` and `merges.txt` where they exist.
    pub fn read_parts(vocabulary: &Path, added: Option<&Path>, merges: Option<&Path>) -> Result<Self, Error> {
        let mut tokenizer = Self { vocabulary: by_id(vocabulary, read_json(vocabulary)?)?, ..Self::default() };
        if let Some(path) = added {
            let ids: BTreeMap<String, usize> = read_json(path)?;
            tokenizer.added = ids.into_iter().map(|(content, id)| AddedToken { id, content, special: None }).collect();
        }
        if let Some(path) = merges {
            let text = read_text(path)?;
            let lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("#version"));
            if lines.clone().nth(TABLE_LIMITS.values).is_some() {
                return Err(Error::new(path, format!("it is over the limit of {} merges", TABLE_LIMITS.values)));
            }
            tokenizer.merges = lines.map(|line| merge_line(path, line)).collect::<Result<_, _>>()?;
            if let Some(id) = tokenizer.first_token_past_the_merges() {
                let cause = format!("it is cut short: it ends before the merge that makes token {id} of vocab.json");
                return Err(Error::new(path, cause));
            }
        }
        Ok(tokenizer)
    }

    /// BPE numbers each merge's result in turn, up to the end-of-text token. Words added by hand come after that.
    fn first_token_past_the_merges(&self) -> Option<usize> {
        const END_OF_TEXT: &[u8] = b"<|endoftext|>";
        let mut ids: HashMap<&[u8], usize> = self.vocabulary.iter().map(|(&id, bytes)| (&bytes[..], id)).collect();
        ids.extend(self.added.iter().map(|token| (token.content.as_bytes(), token.id)));
        let made = self.merges.iter().filter_map(|(left, right)| ids.get(&[&left[..], right].concat()[..]));
        let (&id, bytes) = self.vocabulary.range(made.max()?..).nth(1)?;
        let is_earlier = |half: &[u8]| ids.get(half).is_some_and(|&half| half < id);
        let is_a_pair =
            (1..bytes.len().min(MAX_TOKEN_BYTES)).any(|at| is_earlier(&bytes[..at]) && is_earlier(&bytes[at..]));
        (is_a_pair && ids.get(END_OF_TEXT).is_none_or(|&end| id < end)).then_some(id)
    }

    /// The content of `tokenizer.json`, in the notation that every release of the tokenizers library reads.
    pub fn to_json(&self, pipeline: &Pipeline) -> Vec<u8> {
        #[derive(Serialize)]
        struct Document<'a> {
            version: &'static str,
            truncation: (),
            padding: (),
            #[serde(serialize_with = "write_added")]
            added_tokens: &'a [AddedToken],
            #[serde(flatten)]
            pipeline: &'a Pipeline,
            model: BpeModel<'a>,
        }
        #[derive(Serialize)]
        #[serde(tag = "type", rename = "BPE")]
        struct BpeModel<'a> {
            dropout: (),
            unk_token: (),
            continuing_subword_prefix: &'static str,
            end_of_word_suffix: &'static str,
            fuse_unk: bool,
            #[serde(serialize_with = "write_vocabulary")]
            vocab: &'a BTreeMap<usize, Vec<u8>>,
            #[serde(serialize_with = "write_merges")]
            merges: &'a [(Vec<u8>, Vec<u8>)],
        }
        let model = BpeModel {
            dropout: (),
            unk_token: (),
            continuing_subword_prefix: "",
            end_of_word_suffix: "",
            fuse_unk: false,
            vocab: &self.vocabulary,
            merges: &self.merges,
        };
        let document =
            Document { version: "1.0", truncation: (), padding: (), added_tokens: &self.added, pipeline, model };
        serde_json::to_vec(&document).expect("every key is a string")
    }
}

impl AddedToken {
    /// How this token is matched, as both `tokenizer.json` and `tokenizer_config.json` state it.
    pub fn description(&self) -> Value {
        let special = self.special == Some(true);
        json!({
            "content": self.content, "special": special, "normalized": !special,
            "single_word": false, "lstrip": false, "rstrip": false,
        })
    }
}

impl Pipeline {
    /// GPT-2's steps, with the tokens of `prefix` put before each text and `end` after it.
    pub fn byte_level(prefix: &[AddedToken], end: &AddedToken) -> Self {
        let byte_level = |prefix_space: bool| {
            json!({
                "type": "ByteLevel", "add_prefix_space": prefix_space, "trim_offsets": true, "use_regex": true,
            })
        };
        let template = |texts: &[&str]| -> Vec<Value> {
            let token =
                |token: &AddedToken, text: usize| json!({"SpecialToken": {"id": token.content, "type_id": text}});
            let before = prefix.iter().map(|first| token(first, 0));
            let body = texts.iter().enumerate().map(|(text, id)| json!({"Sequence": {"id": id, "type_id": text}}));
            before.chain(body).chain([token(end, texts.len() - 1)]).collect()
        };
        let describe = |&AddedToken { id, ref content, .. }: &AddedToken| {
            (content.clone(), json!({"id": content, "ids": [id], "tokens": [content]}))
        };
        let tokens: BTreeMap<_, _> = prefix.iter().chain([end]).map(describe).collect();
        let post_processor = json!({
            "type": "TemplateProcessing",
            "single": template(&["A"]),
            "pair": template(&["A", "B"]),
            "special_tokens": tokens,
        });
        Self { normalizer: Value::Null, pre_tokenizer: byte_level(false), post_processor, decoder: byte_level(true) }
    }
}

fn raw(path: &Path, spelling: &str) -> Result<Vec<u8>, Error> {
    alphabet::bytes(spelling)
        .ok_or_else(|| Error::new(path, format!("the token {spelling:?} is not spelled in byte-level BPE's alphabet")))
}

fn merge_line(path: &Path, line: &str) -> Result<(Vec<u8>, Vec<u8>), Error> {
    let (left, right) =
        line.split_once(' ').ok_or_else(|| Error::new(path, format!("the merge {line:?} is not two tokens")))?;
    Ok((raw(path, left)?, raw(path, right)?))
}

fn by_id(path: &Path, ids: BTreeMap<String, usize>) -> Result<BTreeMap<usize, Vec<u8>>, Error> {
    let mut tokens = BTreeMap::new();
    for (spelling, id) in ids {
        if tokens.insert(id, raw(path, &spelling)?).is_some() {
            return Err(Error::new(path, format!("{spelling:?} shares the id {id} with another token")));
        }
    }
    Ok(tokens)
}

fn write_added<S: Serializer>(tokens: &[AddedToken], out: S) -> Result<S::Ok, S::Error> {
    out.collect_seq(tokens.iter().map(|token| {
        let mut entry = token.description();
        entry["id"] = token.id.into();
        entry
    }))
}

fn write_vocabulary<S: Serializer>(tokens: &BTreeMap<usize, Vec<u8>>, out: S) -> Result<S::Ok, S::Error> {
    out.collect_map(tokens.iter().map(|(id, bytes)| (alphabet::spell(bytes), id)))
}

fn write_merges<S: Serializer>(merges: &[(Vec<u8>, Vec<u8>)], out: S) -> Result<S::Ok, S::Error> {
    out.collect_seq(merges.iter().map(|(left, right)| alphabet::spell(left) + " " + &alphabet::spell(right)))
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;

    use tempfile::TempDir;

    use super::*;

    fn save(folder: &TempDir, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        std::fs::write(folder.path().join(name), content).unwrap();
        folder.path().join(name)
    }

    fn sample(special: Option<bool>) -> Tokenizer {
        Tokenizer {
            vocabulary: [(0, b" ".into()), (1, b"#".into()), (2, b"# ".into())].into(),
            added: vec![AddedToken { id: 3, content: "<|é nd|>".into(), special }],
            merges: vec![(b"#".into(), b" ".into())],
        }
    }

    #[test]
    fn what_is_written_reads_back() {
        let (folder, tokenizer) = (TempDir::new().unwrap(), sample(Some(true)));
        let json = tokenizer.to_json(&Pipeline::byte_level(&[], &tokenizer.added[0]));
        assert_eq!(Tokenizer::read(&save(&folder, "lines", &json)).unwrap(), tokenizer);

        let mut pairs: Value = serde_json::from_slice(&json).unwrap();
        assert_eq!(pairs["model"]["merges"], json!(["# Ġ"]));
        pairs["model"]["merges"] = json!([["#", "Ġ"]]);
        assert_eq!(Tokenizer::read(&save(&folder, "pairs", pairs.to_string())).unwrap(), tokenizer);
    }

    #[test]
    fn the_older_files_give_the_same_tables() {
        let folder = TempDir::new().unwrap();
        let vocabulary = save(&folder, "vocab.json", r##"{"Ġ": 0, "#": 1, "#Ġ": 2}"##);
        let added = save(&folder, "added_tokens.json", r#"{"<|é nd|>": 3}"#);
        let merges = save(&folder, "merges.txt", "\u{feff}#version: 0.2\r\n# Ġ\r\n\r\n");
        assert_eq!(Tokenizer::read_parts(&vocabulary, Some(&added), Some(&merges)).unwrap(), sample(None));
    }

    #[test]
    fn merges_that_are_cut_short_or_endless_are_refused() {
        let folder = TempDir::new().unwrap();
        let table = json!({"a": 0, "b": 1, "ab": 2, "abb": 3, "<|endoftext|>": 4, "ba": 5});
        let vocabulary = save(&folder, "vocab.json", table.to_string());
        let read = |merges: &str| Tokenizer::read_parts(&vocabulary, None, Some(&save(&folder, "merges.txt", merges)));
        assert_eq!(read("a b\nab b\n").unwrap().merges.len(), 2);
        for (merges, cause) in
            [("a b\n", "makes token 3"), ("a b\nab a", "makes token 3"), (&"a b\n".repeat(1_000_001), "limit of")]
        {
            let message = read(merges).unwrap_err().to_string();
            assert!(message.contains(cause) && message.contains("merges.txt"), "{message}");
        }
    }

    #[test]
    fn tables_that_could_be_misread_are_refused() {
        let folder = TempDir::new().unwrap();
        for (model, cause) in [
            (json!({"vocab": {"▁the": 0}}), "alphabet"),
            (json!({"vocab": {"a": 0, "b": 0}}), "shares the id 0"),
            (json!({"vocab": {}, "merges": ["ab"]}), "not two tokens"),
        ] {
            let path = save(&folder, "tokenizer.json", json!({"model": model}).to_string());
            let message = Tokenizer::read(&path).unwrap_err().to_string();
            assert!(message.contains(cause) && message.contains("tokenizer.json"), "{message}");
        }
    }
}
