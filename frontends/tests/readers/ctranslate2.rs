use crate::*;

/// A name, a shape, a type's number and the data.
type Variable = (String, Vec<usize>, u8, Vec<u8>);

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u16 + 1).to_le_bytes(), text.as_bytes(), &[0]].concat()
}

fn number(number: usize) -> Vec<u8> {
    (number as u32).to_le_bytes().into()
}

/// With `divisor`, matrices are 8-bit codes.
fn variables(weights: &Weights, divisor: Option<f32>) -> Vec<Variable> {
    let heads = ["encoder/num_heads", "decoder/num_heads"].map(|name| (name.into(), vec![], 2, vec![HEADS as u8, 0]));
    let (mut variables, key_bias) = (Vec::from(heads), random("key", &[8]));
    for (name, parts) in wgc_codecs::ctranslate2::variables(2, 1).into_iter().filter(|(_, parts)| parts[0] != OUTPUT) {
        let parts: Vec<_> = parts.iter().map(|part| weights.get(part).unwrap_or(&key_bias)).collect();
        let shape = [&[parts.len() * parts[0].shape[0]], &parts[0].shape[1..]].concat();
        let values: Vec<f32> = parts.iter().flat_map(|part| part.values.clone()).collect();
        if let Some(divisor) = divisor.filter(|_| name.ends_with("weight")) {
            variables.push((format!("{name}_scale"), vec![shape[0]], 0, divisor.to_le_bytes().repeat(shape[0])));
            variables.push((
                name,
                shape,
                1,
                values.iter().map(|value| (value * divisor).round() as i8 as u8).collect(),
            ));
        } else {
            variables.push((name, shape, 0, bytemuck::cast_slice(&values).into()));
        }
    }
    variables
}

fn file(variables: &[Variable]) -> Vec<u8> {
    let records = variables.iter().flat_map(|(name, shape, element, data)| {
        let lengths = shape.iter().copied().flat_map(number).collect();
        [string(name), vec![shape.len() as u8], lengths, vec![*element], number(data.len()), data.clone()]
    });
    let header = [number(6), string("WhisperSpec"), number(3), number(variables.len())];
    let aliases = [number(1), string("decoder/projection/weight"), string("decoder/embeddings/weight")];
    header.into_iter().chain(records).chain(aliases).flatten().collect()
}

#[test]
fn stacked_layers_are_parted_and_the_settings_carry_over() {
    let folder = Folder::empty();
    folder.put("model.bin", file(&variables(&model(), None)));
    folder.put("config.json", json!({"alignment_heads": [[0, 1]], "suppress_ids": null, "lang_ids": [3]}).to_string());
    let checkpoint = folder.open("").unwrap();
    assert_eq!(weights_of(&checkpoint), model());
    assert_eq!((checkpoint.dimensions().encoder.heads, checkpoint.provenance().warnings.len()), (HEADS, 0));
    assert_eq!(json!(checkpoint.provenance().generation), json!({"alignment_heads": [[0, 1]]}));
    assert!(checkpoint.provenance().side_files.is_empty());
}

#[test]
fn codes_are_divided_by_their_scales_with_a_warning() {
    let checkpoint = Folder::empty().put("a", file(&variables(&model(), Some(200.0)))).open("a").unwrap();
    for (read, original) in weights_of(&checkpoint).values().zip(model().values()) {
        assert!(read.values.iter().zip(&original.values).all(|(read, original)| (read - original).abs() <= 0.00251));
    }
    assert!(checkpoint.provenance().warnings[0].contains("quantized to int8"));
}

#[test]
fn what_would_be_another_function_is_refused() {
    for (extra, word) in [
        (("decoder/activation".into(), vec![], 1, vec![0]), "activation"),
        (("decoder/scale_embeddings".into(), vec![], 1, vec![1]), "scale_embeddings"),
        (("decoder/projection/bias".into(), vec![1], 0, vec![0; 4]), "no part of Whisper"),
        (("decoder/embeddings/weight".into(), vec![11, 8], 1, vec![0; 88]), "no scales"),
    ] {
        Folder::empty().put("a", file(&[variables(&model(), None), vec![extra]].concat())).assert_refused("a", &[word]);
    }
}

#[test]
fn damaged_files_end_cleanly() {
    Folder::empty().put("a", file(&variables(&model(), Some(200.0)))).assert_survives_damage("a");
}
