use wgc_codecs::ggml::{Header, Record, Sizes, TensorType};
use wgc_codecs::openai::name as openai_name;
use wgc_whisper::mel;

use crate::*;

/// The header, then each tensor, encoder first.
fn pieces(weights: &Weights, matrices: TensorType) -> Vec<Vec<u8>> {
    let sizes = |positions, layers| Sizes { positions, width: weights[EMBEDDING].shape[1] as u32, heads: 4, layers };
    let (filters, tokens) = (mel::filters(5).to_vec().unwrap(), vec![b"a".to_vec(), Vec::new()]);
    let header =
        Header { vocabulary: 11, encoder: sizes(7, 2), decoder: sizes(6, 1), mels: 5, matrices, filters, tokens };
    let tensor = |(name, Tensor { shape, values }): (&String, &Tensor)| {
        let tensor_type = if shape.len() == 2 { matrices } else { TensorType::F32 };
        let mut data = bytemuck::cast_slice(values).to_vec();
        if tensor_type.is_quantized() {
            let scheme = wgc_quantize::Mode::named(tensor_type.name()).unwrap().scheme.unwrap();
            let weight = wgc_ir::Constant::literal(wgc_ir::DType::F32, shape, values.clone()).unwrap();
            data = wgc_quantize::Compressed::new(&weight, scheme).unwrap().blocks().unwrap().to_bytes().unwrap();
        }
        let column = name.contains("conv") && shape.len() == 1;
        let shape = shape.iter().copied().chain(column.then_some(1)).collect();
        [Record { name: openai_name(name), shape, tensor_type }.to_bytes(), data].concat()
    };
    [header.to_bytes()].into_iter().chain(weights.iter().rev().map(tensor)).collect()
}

#[test]
fn a_file_needs_nothing_beside_it() {
    let checkpoint = Folder::with_config().put("a", pieces(&model(), TensorType::F32).concat()).open("").unwrap();
    assert_eq!(weights_of(&checkpoint), model());
    assert_eq!((checkpoint.dimensions().encoder.heads, checkpoint.provenance().warnings.len()), (4, 0));
}

#[test]
fn quantized_weights_are_near_the_original_and_come_with_a_warning() {
    let weights = model_of_width(32);
    let checkpoint = Folder::empty().put("a", pieces(&weights, TensorType::Q8_0).concat()).open("a").unwrap();
    for (read, original) in weights_of(&checkpoint).values().zip(weights.values()) {
        assert!(read.values.iter().zip(&original.values).all(|(read, original)| (read - original).abs() < 1.5e-3));
    }
    assert_eq!(checkpoint.provenance().dtypes, ["f32", "q8_0"]);
    assert!(checkpoint.provenance().warnings[0].contains("original"));
}

#[test]
fn a_file_cut_between_tensors_is_not_an_encoder_alone() {
    let pieces = pieces(&model(), TensorType::F32);
    for kept in [0, encoder_of(&model()).len()] {
        Folder::empty().put("a", pieces[..=kept].concat()).assert_refused("a", &["truncated"]);
    }
}

#[test]
fn other_ggml_files_are_refused() {
    let whole = pieces(&model_of_width(32), TensorType::Q5_0).concat();
    for (word, value, cause) in [(11, 1008, "version 1"), (11, 2099, "type 99"), (13, 257, "not a Whisper")] {
        let mut file = whole.clone();
        file[4 * word..][..4].copy_from_slice(&u32::to_le_bytes(value));
        Folder::empty().put("a", file).assert_refused("a", &[cause]);
    }
}

#[test]
fn damaged_files_end_cleanly() {
    Folder::empty().put("a", pieces(&model(), TensorType::F32).concat()).assert_survives_damage("a");
}
