//! CTranslate2's `model.bin`, and the config and vocabulary beside it. It has no index, so opening hops over the data.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::json;
use wgc_codecs::ctranslate2::{self as codec, Config, Header, Record, element};
use wgc_codecs::huggingface::read_json;
use wgc_whisper::HeadCounts;

use crate::coded::Decoding;
use crate::contents::Contents;
use crate::error::{Error, Result};
use crate::file::{HeaderReader, InputFile};
use crate::layout::VOCABULARIES;
use crate::limits;
use crate::stored::{Encoding, Entry, Run, Stored, unread_type};

pub(crate) const CONTAINER: &str = "ctranslate2";
/// The settings that would make another function of the same weights, with Whisper's values.
const SETTINGS: [(&str, f32); 4] = [
    ("decoder/activation", codec::GELU as f32),
    ("decoder/pre_norm", 1.0),
    ("decoder/alibi", 0.0),
    ("decoder/start_from_zero_embedding", 0.0),
];

type Variables = BTreeMap<String, Entry>;

pub(crate) fn read(file: &Arc<InputFile>) -> Result<Contents> {
    let mut reader = file.header_at(0);
    let (Header { version, kind, revision }, known) = (reader.decode(Header::read)?, Header::whisper());
    if kind != known.kind {
        let reason =
            format!("is a CTranslate2 model of the kind {kind}, not a Whisper model. Give a Whisper checkpoint");
        return Err(file.unsupported(reason));
    }
    if version != known.version || revision > known.revision {
        return Err(file.unsupported(format!(
            "is a CTranslate2 model of version {version} and revision {revision}, and wgc reads version 6 up to revision 3. \
             Give the checkpoint that it was converted from"
        )));
    }
    let mut variables = variables(file, &mut reader)?;
    dequantize(&mut variables);
    // An alias takes its variable's scales too.
    for _ in 0..limits::TENSORS.check(&file.path, reader.decode(codec::read_number)?.into())? {
        let (alias, name) = (reader.decode(codec::read_string)?, reader.decode(codec::read_string)?);
        limits::NAME_BYTES.check(&file.path, alias.len() as u64)?;
        let entry =
            variables.get(&name).ok_or_else(|| file.damaged(format!("{alias} stands for {name}, which it lacks")))?;
        variables.insert(alias, entry.clone());
    }

    let mut contents = Contents::new(CONTAINER, &file.path);
    contents.heads = settings(file, &variables)?;
    let layers = |half| {
        (0..).take_while(|index| variables.contains_key(&format!("{half}/layer_{index}/ffn/linear_0/weight"))).count()
    };
    for (name, parts) in codec::variables(layers("encoder"), layers("decoder")) {
        let entry = variables.remove(&name).ok_or_else(|| file.damaged(format!("lacks the variable {name}")))?;
        let Stored { values, encoding } = contents.needed(&name, &entry)?.clone();
        let rows = values.row_count() / parts.len();
        // A bias on the keys cancels in the softmax.
        for (index, part) in parts.iter().enumerate().filter(|(_, part)| !part.ends_with("k_proj.bias")) {
            let values =
                values.rows(index * rows..(index + 1) * rows).ok().filter(|_| rows * parts.len() == values.row_count());
            let values =
                values.ok_or_else(|| file.damaged(format!("variable {name} is not {} equal parts", parts.len())))?;
            contents.insert(part, Ok(Stored { values, encoding }))?;
        }
    }
    match variables.iter().find(|(_, entry)| entry.as_ref().is_ok_and(|stored| !stored.values.shape().is_empty())) {
        Some((name, _)) => {
            Err(file.unsupported(format!("holds {name}, which is no part of Whisper. Give a standard Whisper")))
        }
        None => Ok(contents),
    }
}

fn variables(file: &Arc<InputFile>, reader: &mut HeaderReader) -> Result<Variables> {
    let mut variables = Variables::new();
    for _ in 0..limits::TENSORS.check(&file.path, reader.decode(codec::read_number)?.into())? {
        let Record { name, shape, element, byte_len } = reader.decode(Record::read)?;
        limits::NAME_BYTES.check(&file.path, name.len() as u64)?;
        let count =
            limits::element_count(&shape).map_err(|excess| file.damaged(format!("variable {name}: {excess}")))?;
        let encoding = match element {
            element::F32 => Some(Encoding::F32),
            element::I8 => Some(Encoding::Signed(8)),
            element::I16 => Some(Encoding::Signed(16)),
            element::F16 => Some(Encoding::F16),
            element::BF16 => Some(Encoding::Bf16),
            _ => None,
        };
        let entry = match encoding {
            Some(encoding) if encoding.byte_len(count) != byte_len => {
                return Err(file.damaged(format!("the data of variable {name} does not fit its shape")));
            }
            Some(encoding) => Run { file: file.clone(), offset: reader.position(), encoding }.tensor(&name, &shape)?,
            None => Err(unread_type(format_args!("of CTranslate2's type {element}"))),
        };
        reader.skip(byte_len as u64)?;
        variables.insert(name, entry);
    }
    Ok(variables)
}

/// Joins each tensor of codes with its scales, which are divisors.
fn dequantize(variables: &mut Variables) {
    let mut scales: Variables = variables.extract_if(.., |name, _| name.ends_with(codec::SCALE_SUFFIX)).collect();
    for (name, entry) in variables {
        if let Ok(codes) = entry.clone()
            && codes.encoding.is_quantized()
            && !codes.values.shape().is_empty()
        {
            let divisors = scales
                .remove(&format!("{name}{}", codec::SCALE_SUFFIX))
                .unwrap_or(Err("it is integers with no scales".into()));
            *entry = divisors.and_then(|divisors| Decoding::Divisors(divisors.values).apply(codes));
        }
    }
}

fn settings(file: &InputFile, variables: &Variables) -> Result<HeadCounts> {
    let scalar = |name: &str| {
        let stored = variables.get(name)?.as_ref().ok().filter(|stored| stored.values.shape().is_empty())?;
        Some((stored.values.to_vec().ok()?[0], stored.encoding))
    };
    // As a flag, it asks for the square root of the width. As a float, it is the factor.
    let is_scaled = scalar("decoder/scale_embeddings")
        .is_some_and(|(value, encoding)| value != f32::from(!encoding.is_quantized()));
    let odd = SETTINGS.iter().find(|(name, usual)| scalar(name).is_some_and(|(value, _)| value != *usual));
    if let Some(name) = odd.map(|(name, _)| *name).or(is_scaled.then_some("decoder/scale_embeddings")) {
        return Err(file.unsupported(format!("sets {name} as Whisper does not. Give a standard Whisper")));
    }
    let [encoder, decoder] = codec::HEAD_COUNTS.map(|name| scalar(name).map(|(heads, _)| heads as usize));
    Ok(HeadCounts { encoder, decoder })
}

/// Takes the settings in CTranslate2's own `config.json`, and notes its vocabulary.
pub(crate) fn add_side_files(contents: &mut Contents) -> Result<()> {
    let vocabulary = VOCABULARIES.iter().map(|name| contents.path.with_file_name(name)).find(|path| path.is_file());
    contents.provenance.side_files.extend(vocabulary);
    let Some(path) = contents.take_own_config()? else { return Ok(()) };
    let config: Config = read_json(&path).map_err(Error::side_file)?;
    let ids = |list: Option<Vec<i64>>| list.map(|ids| Vec::from_iter(ids.into_iter().filter(|&id| id >= 0)));
    let settings = [
        ("alignment_heads", json!(config.alignment_heads)),
        ("suppress_tokens", json!(ids(config.suppress_ids))),
        ("begin_suppress_tokens", json!(ids(config.suppress_ids_begin))),
    ];
    contents
        .provenance
        .generation
        .extend(settings.into_iter().filter(|(_, list)| !list.is_null()).map(|(key, list)| (key.into(), list)));
    Ok(())
}
