use wgc_ir::{Constant, DType};
use wgc_whisper::sinusoids;

use crate::pickler::zip;
use crate::*;

const POSITIONS: &str = "encoder.embed_positions.weight";

/// A name, a type, a shape and the data.
type Array = (String, Dtype, Vec<usize>, Vec<u8>);

/// With `bits`, each matrix is codes of that many bits, in one group for each row.
fn arrays(weights: &Weights, bits: Option<usize>) -> Vec<Array> {
    let floats = |name: String, shape: &[usize], values: &[f32]| {
        (name, Dtype::F32, shape.into(), bytemuck::cast_slice(values).into())
    };
    let mut arrays = vec![("alignment_heads".into(), Dtype::I64, vec![1, 2], bytemuck::cast_slice(&[0_i64, 1]).into())];
    for (name, Tensor { shape, values }) in weights.iter().filter(|(name, _)| *name != POSITIONS) {
        let name = wgc_codecs::mlx::name(name);
        match (&shape[..], bits.zip(name.strip_suffix(".weight"))) {
            (&[rows, width], Some((bits, layer))) => {
                let step = 2.0 / (1 << bits) as f32;
                let each_bit = values
                    .iter()
                    .flat_map(|value| (0..bits).map(move |bit| ((value + 1.0) / step).round() as u8 >> bit & 1));
                let bytes = each_bit
                    .collect::<Vec<_>>()
                    .chunks(8)
                    .map(|bits| bits.iter().rfold(0, |byte, bit| byte << 1 | bit))
                    .collect();
                arrays.push(floats(format!("{layer}.scales"), &[rows, 1], &vec![step; rows]));
                arrays.push(floats(format!("{layer}.biases"), &[rows, 1], &vec![-1.0; rows]));
                arrays.push((name, Dtype::U32, vec![rows, width * bits / 32], bytes));
            }
            ([_, _, _], _) => {
                let turned = Constant::literal(DType::F32, shape, values.clone()).unwrap().transpose_each().unwrap();
                arrays.push(floats(name, turned.shape(), &turned.to_vec().unwrap()));
            }
            _ => arrays.push(floats(name, shape, values)),
        }
    }
    arrays
}

fn both_files(arrays: &[Array]) -> [Vec<u8>; 2] {
    let views =
        arrays.iter().map(|(name, dtype, shape, data)| (name, TensorView::new(*dtype, shape.clone(), data).unwrap()));
    let members = arrays.iter().map(|(name, dtype, shape, data)| {
        let element = format!("{}{}", dtype.to_string()[..1].to_lowercase(), dtype.bitsize() / 8);
        let lengths: String = shape.iter().map(|length| format!("{length}, ")).collect();
        let header = format!("{{'descr': '<{element}', 'fortran_order': False, 'shape': ({lengths}), }}\n");
        (
            format!("{name}.npy"),
            [b"\x93NUMPY\x01\0", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat(),
        )
    });
    [safetensors::serialize(views, None).unwrap(), zip(members)]
}

fn folder(file: Vec<u8>) -> Folder {
    let folder = Folder::empty();
    folder
        .put("weights", file)
        .put("config.json", json!({"n_audio_ctx": 7, "n_audio_head": HEADS, "n_text_head": HEADS}).to_string());
    folder
}

#[test]
fn both_containers_give_the_model_with_computed_positions() {
    let mut wanted = model();
    wanted.get_mut(POSITIONS).unwrap().values = sinusoids(7, 8).cast(DType::F16).to_vec().unwrap();
    for file in both_files(&arrays(&model(), None)) {
        let checkpoint = folder(file).open("").unwrap();
        assert_eq!(weights_of(&checkpoint), wanted);
        assert_eq!(json!(checkpoint.provenance().generation), json!({"alignment_heads": [[0, 1]]}));
    }
}

#[test]
fn codes_of_any_width_are_unpacked_with_a_warning() {
    let weights = model_of_width(32);
    for (bits, file) in [2, 3, 4, 5, 6, 8]
        .into_iter()
        .flat_map(|bits| both_files(&arrays(&weights, Some(bits))).map(|file| (bits, file)))
    {
        let checkpoint = folder(file).open("").unwrap();
        for ((name, read), original) in
            weights_of(&checkpoint).iter().zip(weights.values()).filter(|((name, _), _)| *name != POSITIONS)
        {
            let is_near = |(read, original): (&f32, &f32)| (read - original).abs() <= 1.001 / (1 << bits) as f32;
            assert!(read.values.iter().zip(&original.values).all(is_near), "{name} in {bits} bits");
        }
        assert!(checkpoint.provenance().warnings[0].contains(&format!("quantized to int{bits}")));
    }
}

#[test]
fn another_quantization_is_refused() {
    let mut arrays = arrays(&model(), Some(4));
    arrays.retain(|(name, ..)| !name.ends_with(".biases"));
    both_files(&arrays).into_iter().for_each(|file| folder(file).assert_refused("", &["affine"]));
}

#[test]
fn damaged_files_end_cleanly() {
    both_files(&arrays(&model(), Some(4))).into_iter().for_each(|file| folder(file).assert_survives_damage("weights"));
}
