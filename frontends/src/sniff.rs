//! Tells what a file is from its first bytes.

use wgc_codecs::{ggml, gguf, torch};

use crate::error::Result;
use crate::file::InputFile;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Format {
    Safetensors,
    Zip,
    PytorchLegacy,
    Ggml,
    Gguf,
    CTranslate2,
    Onnx,
    /// The only JSON that leads to weights is an index of shards.
    Json,
}

const HEAD_BYTES: u64 = 512;

/// Files that we recognise and do not read: a mark, where it stands, and what it means.
const OTHER_RUNTIMES: [(&[u8], usize, &str); 7] = [
    (b"TFL3", 4, "a TensorFlow Lite model"),
    (b"\x89HDF", 0, "a TensorFlow model"),
    (b"\xa5model", 1, "a Flax model"),
    (b"ORTM", 4, "an ONNX Runtime .ort model"),
    (b"program(", 0, "a compiled Core ML model"),
    (b"\xef\xbe\xad\xde", 64, "the weights file of a Core ML model"),
    (b"ftrt", 0, "a TensorRT engine"),
];

/// The refusal of `what`, such as "a Flax model".
pub(crate) fn other_runtime(what: &str) -> String {
    format!("is {what}, which wgc does not read. Give the checkpoint that it was converted from")
}

/// The file's format, if it has one that wgc reads. It is an error if it stands in for a model in some known way.
pub(crate) fn format(file: &InputFile) -> Result<Option<Format>> {
    let head = head(file)?;
    let has = |mark: &[u8], at: usize| head.get(at..).is_some_and(|rest| rest.starts_with(mark));
    if let Some((.., what)) = OTHER_RUNTIMES.iter().find(|(mark, at, _)| has(mark, *at)) {
        return Err(file.unsupported(other_runtime(what)));
    }
    Ok(Some(match head[..] {
        [] => return Err(file.damaged("is empty")),
        [b'P', b'K', 3, 4, ..] => Format::Zip,
        _ if has(&ggml::MAGIC, 0) => Format::Ggml,
        _ if has(&gguf::MAGIC, 0) => Format::Gguf,
        // The version, and then the kind of model after its length.
        [2..=15, 0, 0, 0, length @ 5..=64, 0, ..] if has(b"Spec\0", usize::from(length) + 1) => Format::CTranslate2,
        // No header comes near 4 GiB, and no text has four zeros in a row.
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => Format::Safetensors,
        // A pickle's first instruction. Protocol 4 puts a frame before the number.
        [0x80, ..] if (0..16).any(|at| has(torch::MAGIC, at)) => Format::PytorchLegacy,
        // The IR version, then the producer, its version, the domain, the model's version, a comment or the graph.
        [0x08, 3..=31, 0x12 | 0x1a | 0x22 | 0x28 | 0x32 | 0x3a, ..] => Format::Onnx,
        [0x1f, 0x8b, ..] => return Err(file.unsupported("is a gzip archive. Unpack it and give the model inside")),
        _ if is_openvino_weights(file) => {
            return Err(file.unsupported(other_runtime("the weights file of an OpenVINO model")));
        }
        _ => return text_format(file, &head),
    }))
}

fn text_format(file: &InputFile, head: &[u8]) -> Result<Option<Format>> {
    let text = text(head);
    if text.starts_with("version https://git-lfs") {
        Err(file.unsupported("is a Git LFS pointer, not the weights. Run `git lfs pull` in its repository"))
    } else if is_openvino_graph(&text) {
        Err(file.unsupported(other_runtime("an OpenVINO model")))
    } else if text.starts_with('<') && (text.contains("html") || text.contains("<error>")) {
        Err(file.unsupported("is a saved web page, not a model. Download the file itself, from its direct link"))
    } else {
        Ok(text.starts_with('{').then_some(Format::Json))
    }
}

/// They are bare numbers, so only the graph beside them tells.
fn is_openvino_weights(file: &InputFile) -> bool {
    let graph = || InputFile::open(&file.path.with_extension("xml")).and_then(|graph| head(&graph));
    file.path.extension().is_some_and(|end| end == "bin") && graph().is_ok_and(|head| is_openvino_graph(&text(&head)))
}

fn is_openvino_graph(text: &str) -> bool {
    text.starts_with('<') && text.contains("<net ")
}

fn head(file: &InputFile) -> Result<Vec<u8>> {
    file.bytes(0, file.len.min(HEAD_BYTES) as usize, "its start")
}

fn text(head: &[u8]) -> String {
    encoding_rs::UTF_8.decode(head).0.trim_start().to_ascii_lowercase()
}
