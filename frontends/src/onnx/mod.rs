//! ONNX exports. Their weights are mostly nameless, so each is known by where the dataflow uses it.
//!
//! This module picks an encoder and a decoder among a folder's files; `halves` reads each.

mod attention;
mod coding;
mod external;
mod graph;
mod halves;
mod layers;
mod pattern;
mod quantized;
mod skeleton;
mod store;
mod tensors;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use self::graph::{Fault, Graph, MatchResult};
use self::store::Store;
use crate::contents::Contents;
use crate::error::{Error, Result};
use crate::file::InputFile;
use crate::layout;
use crate::paths::{self, file_name, file_names};
use crate::sniff::{self, Format};
use crate::strided::Views;

/// How the names of one export's variants end.
const VARIANTS: [&str; 7] = ["_quantized", "_int8", "_uint8", ".int8", "_fp16", "_q4f16", "_q4"];
/// What the files of one export differ by.
const ROLE_WORDS: [&str; 8] = ["encoder", "decoder", "_with_past", "_merged", "_model", "cross_kv", "_step", ".onnx"];

/// Reads the model in `folder`, or the one that the `given` file in it is a part of.
pub(crate) fn read_set(folder: &Path, given: Option<&Path>) -> Result<Contents> {
    let mut set = Set::default();
    let views = Arc::default();
    if let Some(given) = given {
        match read_file(given, &views) {
            Ok(part) if has_encoder(&part) && has_decoder(&part) => return Ok(part),
            Err(Fault::Refused(error)) => return Err(error),
            result => set.add(given, result),
        }
    }
    let is_other = |path: &&PathBuf| given.is_none_or(|given| given.file_name() != path.file_name());
    for path in paths::list(folder)?.iter().filter(is_other).filter(|path| is_onnx(path)) {
        set.add(path, read_file(path, &views));
    }

    let Some(mut model) = set.take(folder, has_encoder, given)? else {
        let reason = "has no Whisper encoder with it. Put the export's encoder and decoder in one folder";
        return Err(set.failure(given).unwrap_or_else(|| Error::unsupported(given.unwrap_or(folder), reason)));
    };
    if has_decoder(&model) {
        return Ok(model);
    }
    let anchor = given.map_or_else(|| model.path.clone(), Path::to_owned);
    match set.take(folder, |part| !has_encoder(part), Some(&anchor))? {
        Some(decoder) => {
            if family(&decoder.path) != family(&model.path) {
                model.warn(format!("is taken to belong with {}", file_name(&decoder.path)));
            }
            model.absorb(decoder)?;
        }
        None => {
            // A decoder that cannot be read must not pass for one that is not there.
            if let Some(error) = set.failure(Some(&anchor)) {
                return Err(error);
            }
            model.provenance.warnings.extend(set.failures.iter().map(|(_, error)| format!("passed over {error}")));
        }
    }
    Ok(model)
}

/// sherpa-onnx's tokens, if they lie beside this encoder.
pub(crate) fn token_list(encoder: &Path) -> Option<PathBuf> {
    Some(encoder.with_file_name(layout::token_list(&file_name(encoder))?)).filter(|path| path.is_file())
}

/// The files of a folder, each read as far as its graph.
#[derive(Default)]
struct Set {
    parts: Vec<Contents>,
    failures: Vec<(PathBuf, Error)>,
}

impl Set {
    fn add(&mut self, path: &Path, result: MatchResult<Contents>) {
        let reason = "is a cached step of decoding, which lacks some of the decoder's weights. \
                      Put the export's decoder_model.onnx or decoder_model_merged.onnx beside it";
        match result {
            Ok(part) => self.parts.push(part),
            Err(Fault::Cached) => self.failures.push((path.into(), Error::unsupported(path, reason))),
            Err(Fault::Refused(error)) => self.failures.insert(0, (path.into(), error)),
        }
    }

    /// The best of the `wanted` parts: `anchor` itself, else one of its export, else the most precise.
    fn take(
        &mut self,
        folder: &Path,
        wanted: fn(&Contents) -> bool,
        anchor: Option<&Path>,
    ) -> Result<Option<Contents>> {
        let rank = |part: &Contents| {
            let bits = part.tensors.values().flatten().map(|stored| stored.encoding.byte_len(8)).min();
            (anchor == Some(&part.path), anchor.is_some_and(|anchor| family(anchor) == family(&part.path)), bits)
        };
        let Some(best) = self.parts.iter().filter(|part| wanted(part)).map(rank).max() else { return Ok(None) };
        // When an export's own file is unusable, another export's is no substitute.
        if !best.1
            && anchor.is_some()
            && let Some(error) = self.failure(anchor)
        {
            return Err(error);
        }
        let mut chosen: Vec<_> = self.parts.extract_if(.., |part| wanted(part) && rank(part) == best).collect();
        // Variants of one export, such as `encoder_model_optimized.onnx`, add to its name.
        chosen.sort_by_cached_key(|part| family(&part.path).len());
        let plain = family(&chosen[0].path);
        let plain = VARIANTS.iter().find_map(|ending| plain.strip_suffix(ending)).unwrap_or(&plain);
        let is_variant =
            |name: String| name.strip_prefix(plain).is_some_and(|rest| rest.is_empty() || rest.starts_with(['_', '.']));
        if !chosen.iter().all(|part| is_variant(family(&part.path))) {
            let names = file_names(chosen.iter().map(|part| &part.path));
            let reason =
                format!("holds parts of several models ({names}). Give a file of one, or put each in its own folder");
            return Err(Error::unsupported(&Path::new(".").join(folder), reason));
        }
        Ok(chosen.into_iter().next())
    }

    /// Why a file of `anchor`'s export could not be used; without an anchor, any file.
    fn failure(&mut self, anchor: Option<&Path>) -> Option<Error> {
        let is_related = |(path, _): &(PathBuf, Error)| anchor.is_none_or(|anchor| family(anchor) == family(path));
        Some(self.failures.remove(self.failures.iter().position(is_related)?).1)
    }
}

/// A name tells only which files belong together. What each one is comes from its graph.
fn family(path: &Path) -> String {
    ROLE_WORDS.iter().fold(file_name(path).to_lowercase(), |name, word| name.replace(word, ""))
}

fn has_encoder(part: &Contents) -> bool {
    part.tensors.contains_key("encoder.conv1.weight")
}

fn has_decoder(part: &Contents) -> bool {
    part.tensors.contains_key(crate::names::EMBEDDING)
}

/// The extension counts too, so that a failed download is reported.
fn is_onnx(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "onnx")
        || InputFile::open(path).and_then(|file| sniff::format(&file)).is_ok_and(|format| format == Some(Format::Onnx))
}

fn read_file(path: &Path, views: &Arc<Views>) -> MatchResult<Contents> {
    let file = InputFile::open(path)?;
    sniff::format(&file)?;
    let model = skeleton::read(&file)?;
    let main = model.graph.as_ref().ok_or_else(|| file.damaged("is truncated: it has no graph"))?;
    let plain;
    let mut graph = Graph::new(Store::new(file, views), main);
    plain = graph.unquantized()?;
    graph.adopt(&plain);
    external::check(graph.tensors()).map_err(|cause| Error::damaged(path, cause))?;
    let is_compiled = model.metadata_props.iter().any(|entry| entry.key == "wgc.version");
    let mut contents = halves::recover(&graph).map_err(|fault| match fault {
        Fault::Refused(_) if is_compiled => {
            let reason = "was compiled by wgc into a form that it does not read, as with pooled silence, half rate, 8-bit arithmetic \
                          or sherpa-onnx's halves. Give the checkpoint that it was made from";
            Error::unsupported(path, reason).into()
        }
        other => other,
    })?;
    // sherpa-onnx lists them as `layer:head`.
    if let Some(entry) = model.metadata_props.iter().find(|entry| entry.key == "alignment_heads") {
        let pair = |pair: &str| pair.split(':').map(|number| number.parse::<u32>().ok()).collect::<Option<Vec<_>>>();
        let heads = entry.value.split(',').map(pair).collect::<Option<Vec<_>>>();
        contents.provenance.generation.extend(heads.map(|heads| (entry.key.clone(), heads.into())));
    }
    Ok(contents)
}
