//! MLX's weights, from safetensors or a NumPy archive. They have OpenAI's names but for the MLPs, convolutions with their
//! channels last, no position table for the encoder, and perhaps codes packed into words.

use wgc_codecs::huggingface::read_json;
use wgc_codecs::mlx::{ALIGNMENT_HEADS, Config, QUANTIZED_PARTS};
use wgc_ir::DType;
use wgc_whisper::{HeadCounts, sinusoids};

use crate::coded::Decoding;
use crate::contents::Contents;
use crate::error::{Error, Result};
use crate::limits;
use crate::stored::{Encoding, Entry, Integers, Run, Stored};

const LANDMARK: &str = "encoder.blocks.0.mlp1.weight";
const USUAL_POSITIONS: usize = 1500;
const MAX_ALIGNMENT_HEADS: usize = 1 << 14;

pub(crate) fn is_mlx(contents: &Contents) -> bool {
    contents.tensors.contains_key(LANDMARK)
}

/// Gives the tensors the layout of any other checkpoint's.
pub(crate) fn convert(contents: &mut Contents) -> Result<()> {
    contents.provenance.container = "mlx".into();
    let config = contents.take_own_config()?.map(|path| read_json::<Config>(&path).map_err(Error::side_file));
    let config = config.transpose()?.unwrap_or_default();
    contents.heads = HeadCounts { encoder: config.n_audio_head, decoder: config.n_text_head };
    if let Some(heads) = contents.integers.get(ALIGNMENT_HEADS).map(pairs).transpose()? {
        contents.provenance.generation.insert("alignment_heads".into(), heads.into());
    }

    for stored in contents.tensors.values_mut().flatten() {
        stored.values = stored.values.transpose_each().unwrap_or(stored.values.clone());
    }
    let first = "encoder.conv1.weight";
    let Some(stem) = contents.tensors.get(first) else { return Ok(()) };
    let Stored { values: stem, encoding } = contents.needed(first, stem)?.clone();
    dequantize(contents, stem.row_count())?;

    if !contents.tensors.keys().any(|name| name.starts_with("encoder.") && name.ends_with("positional_embedding")) {
        let positions =
            limits::DIMENSION.check(&contents.path, config.n_audio_ctx.unwrap_or(USUAL_POSITIONS) as u64)?;
        limits::element_count(&[positions, stem.row_count()])
            .map_err(|excess| Error::damaged(&contents.path, excess))?;
        // OpenAI's own table is in f16.
        let values = sinusoids(positions, stem.row_count()).cast(DType::F16).cast(DType::F32);
        contents.insert("encoder.positional_embedding", Ok(Stored { values, encoding }))?;
    }
    Ok(())
}

/// The rows of a small tensor of two columns.
fn pairs(tensor: &Integers) -> Result<Vec<Vec<u64>>> {
    let &[count @ ..=MAX_ALIGNMENT_HEADS, 2] = &tensor.shape[..] else {
        return Err(tensor.file.damaged("its alignment_heads are not a short list of pairs"));
    };
    let bytes = tensor.file.bytes(tensor.offset, 2 * count * tensor.bytes, ALIGNMENT_HEADS)?;
    let number = |bytes: &[u8]| bytes.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte));
    let numbers: Vec<u64> = bytes.chunks(tensor.bytes).map(number).collect();
    let places = |row| if tensor.is_transposed { [row, count + row] } else { [2 * row, 2 * row + 1] };
    Ok((0..count).map(|row| places(row).map(|place| numbers[place]).into()).collect())
}

/// Shapes tell the bits and the groups, since the length of each row follows from the model's width.
fn dequantize(contents: &mut Contents, width: usize) -> Result<()> {
    let layers: Vec<String> =
        contents.tensors.keys().filter_map(|name| name.strip_suffix(".scales")).map(String::from).collect();
    for layer in layers {
        let [name, rest @ ..] = QUANTIZED_PARTS.map(|part| format!("{layer}.{part}"));
        let [scales, offsets] = rest.map(|name| contents.tensors.remove(&name));
        let (Some(Ok(scales)), Some(Ok(offsets)), Some(words)) = (scales, offsets, contents.integers.get(&name)) else {
            let reason = format!(
                "has {layer} in another quantization than MLX's affine one. Give the checkpoint that it was converted from"
            );
            return Err(Error::unsupported(&contents.path, reason));
        };
        let codes = codes(words, &name, if layer.ends_with("mlp2") { 4 * width } else { width })?;
        let decoding = Decoding::Offsets { scales: scales.values, offsets: offsets.values };
        contents.tensors.insert(name, codes.and_then(|codes| decoding.apply(codes)));
    }
    Ok(())
}

fn codes(words: &Integers, name: &str, row_len: usize) -> Result<Entry> {
    let fits = |columns: usize, bits: usize| columns.checked_mul(8 * words.bytes) == Some(row_len * bits);
    match words.shape[..] {
        [rows, columns]
            if !words.is_transposed
                && let Some(bits) = (2..=8).find(|&bits| fits(columns, bits)) =>
        {
            Run { file: words.file.clone(), offset: words.offset, encoding: Encoding::Unsigned(bits) }
                .tensor(name, &[rows, row_len])
        }
        _ => Ok(Err(format!("its words of {:?} are not rows of {row_len} codes", words.shape))),
    }
}
