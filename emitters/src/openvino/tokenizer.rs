//! A byte-level BPE tokenizer and its inverse, as models for OpenVINO's tokenizer extension.

use wgc_ir::{DType, Module};

use super::net::{Attributes, Net, Out, PortType};
use crate::Files;
use crate::names::Names;

/// How GPT-2 cuts text into words before merging.
const WORD_PATTERN: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";

/// The release of the extension whose layers these are.
const EXTENSION_VERSION: &str = "2025.2.0.0";

/// What defines a tokenizer. All text is raw bytes.
#[derive(Default)]
#[non_exhaustive]
pub struct BytePairTokenizer<'a> {
    /// Every token, in order of id.
    pub tokens: Vec<&'a [u8]>,
    /// The pairs to merge, in order of rank.
    pub merges: Vec<(&'a [u8], &'a [u8])>,
    /// The tokens that are matched whole, before any merging.
    pub added: Vec<u32>,
    /// The tokens that decoding leaves out.
    pub special: Vec<u32>,
    /// The token that begins, ends and pads a text.
    pub end_of_text: u32,
}

impl BytePairTokenizer<'_> {
    /// Adds `STEM.xml` and `STEM.bin` of the model that turns strings into `input_ids` and `attention_mask`.
    pub fn emit_encoder(&self, stem: &str, files: &mut Files) {
        let (mut net, ints, bytes) = (self.new_net("tokenizer"), vector(DType::I32), vector(DType::U8));
        let strings = net.parameter("string_input", PortType::dynamic(None, 1));
        let text = net.add_all("StringTensorUnpack", &[], &[strings], vec![ints.clone(), ints.clone(), bytes.clone()]);
        let (zero, one) = (net.index(0), net.index(1));
        let count = net.axis_length(text[0], zero);
        let past_count = net.elementwise("Add", &[count, one], net.type_of(count));
        let rows = [net.range(zero, count, ints.clone()), net.range(one, past_count, ints.clone())];

        let added: Vec<&[u8]> = self.added.iter().map(|&id| self.tokens[id as usize]).collect();
        let ragged = [vec![ints.clone(); 4], vec![bytes, vector(DType::Bool)]].concat();
        let pattern = net.raw_vector(DType::U8, &any_of(&added));
        let mut pieces =
            net.add_all("SpecialTokensSplit", &[], &[&rows[..], &text, &[pattern]].concat(), ragged.clone());
        pieces.push(net.raw_vector(DType::U8, WORD_PATTERN.as_bytes()));
        let how: Attributes = &[("behaviour", &"isolate"), ("invert", &false), ("max_splits", &-1)];
        let mut inputs = net.add_all("RegexSplit", how, &pieces, ragged)[..5].to_vec();

        let (left, right): (Vec<_>, Vec<_>) = self.merges.iter().copied().unzip();
        for table in [&self.tokens, &left, &right, &added] {
            inputs.extend(string_table(&mut net, table));
        }
        inputs.push(net.raw_vector(DType::I32, bytemuck::cast_slice(&self.added)));
        let how: Attributes = &[
            ("unk_token", &""),
            ("fuse_unk", &false),
            ("suffix_indicator", &""),
            ("end_suffix", &""),
            ("byte_fallback", &false),
            ("cache_capacity", &20000),
        ];
        let mut ids = net.add_all("BPETokenizer", how, &inputs, vec![ints.clone(); 3]);

        let lengths = net.elementwise("Subtract", &[ids[1], ids[0]], ints);
        ids.push(net.add("ReduceMax", &[("keep_dims", &false)], &[lengths, zero], PortType::new(DType::I32, &[])));
        ids.push(net.constant(&wgc_ir::Constant::scalar(self.end_of_text as f32, DType::I32)));
        let matrices = [DType::I32, DType::Bool].map(|dtype| PortType::dynamic(Some(dtype), 2)).into();
        let dense = net.add_all("RaggedToDense", &[("pad_right", &true), ("m_pad_max_length", &false)], &ids, matrices);
        for (name, narrow) in [("input_ids", dense[0]), ("attention_mask", net.convert(dense[1], DType::I32))] {
            let wide = net.convert(narrow, DType::I64);
            net.result(name, wide);
        }
        net.save("tokenizer", stem, files);
    }

    /// Adds `STEM.xml` and `STEM.bin` of the model that turns ids into `string_output`.
    pub fn emit_decoder(&self, stem: &str, files: &mut Files) {
        let (mut net, ints, bytes) = (self.new_net("detokenizer"), vector(DType::I32), vector(DType::U8));
        let ids = net.parameter("input_ids", PortType::dynamic(Some(DType::I64), 2));
        let mut inputs = vec![net.convert(ids, DType::I32)];
        inputs.extend(string_table(&mut net, &self.tokens));
        inputs.push(net.raw_vector(DType::I32, bytemuck::cast_slice(&self.special)));
        let ragged = [vec![ints.clone(); 4], vec![bytes.clone()]].concat();
        let pieces = net.add_all("VocabDecoder", &[("skip_tokens", &"")], &inputs, ragged);
        let mut text = net.add_all("FuzeRagged", &[], &pieces[..4], vec![ints.clone(); 2]);
        text.push(pieces[4]);
        let valid = net.add_all("UTF8Validate", &[("replace_mode", &true)], &text, vec![ints.clone(), ints, bytes]);
        let strings = net.add("StringTensorPack", &[], &valid, PortType::dynamic(None, 1));
        net.result("string_output", strings);
        net.save("detokenizer", stem, files);
    }

    fn new_net(&self, scope: &str) -> Net {
        let (mut net, end) = (Net::new(Names::new(&Module::default())), self.end_of_text.to_string());
        net.scope = scope.into();
        net.add_info("", ["bos_token_id", "eos_token_id", "pad_token_id"].map(|key| (key, end.as_str())));
        // Without a version, the runtime ignores requests to keep special tokens.
        net.add_info("", [("openvino_tokenizers_version", EXTENSION_VERSION)]);
        net
    }
}

fn vector(dtype: DType) -> PortType {
    PortType::dynamic(Some(dtype), 1)
}

/// Strings as three constants: where each begins, where each ends, and all their bytes.
fn string_table(net: &mut Net, strings: &[&[u8]]) -> [Out; 3] {
    let mut bounds = vec![0];
    for string in strings {
        bounds.push(bounds[bounds.len() - 1] + string.len() as u32);
    }
    let [begins, ends] =
        [&bounds[..strings.len()], &bounds[1..]].map(|list| net.raw_vector(DType::I32, bytemuck::cast_slice(list)));
    [begins, ends, net.raw_vector(DType::U8, &strings.concat())]
}

/// A pattern that matches any of the strings literally, preferring the longest.
fn any_of(strings: &[&[u8]]) -> Vec<u8> {
    let mut strings: Vec<_> = strings.iter().filter(|string| !string.is_empty()).collect();
    strings.sort_by_key(|string| std::cmp::Reverse(string.len()));
    let literal = |byte: &u8| br"\^$.|?*+()[]{}".contains(byte).then_some(b'\\').into_iter().chain([*byte]);
    let choices: Vec<Vec<u8>> = strings.iter().map(|string| string.iter().flat_map(literal).collect()).collect();
    [b"(", &choices.join(&b'|')[..], b")"].concat()
}
