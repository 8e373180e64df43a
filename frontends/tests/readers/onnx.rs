use wgc_codecs::onnx::{self, Attribute, Entry, Graph, Node};

use crate::exporter::*;
use crate::*;

const ENCODER: &str = "encoder_model.onnx";
const DECODER: &str = "decoder_model.onnx";

/// An export whose decoder has been through `change`.
fn export(weights: &Weights, style: Style, change: impl FnOnce(&mut Graph)) -> Folder {
    let (folder, mut exporter) = (Folder::empty(), Exporter::new(weights, style));
    let (encoder, mut decoder) = (exporter.encoder(), exporter.decoder());
    change(&mut decoder);
    folder.put(ENCODER, file(encoder)).put(DECODER, file(decoder)).put("data", &exporter.data);
    folder
}

/// The first of its type to run.
fn node<'a>(graph: &'a mut Graph, op_type: &str) -> &'a mut Node {
    graph.node.iter_mut().rfind(|node| node.op_type == op_type).unwrap()
}

#[test]
fn either_file_or_the_folder_gives_the_model() {
    for style in [Style::Traced, Style::Fused] {
        let folder = export(&model(), style, |_| {});
        for name in ["", ENCODER, DECODER] {
            let checkpoint = folder.open(name).unwrap();
            assert_eq!(weights_of(&checkpoint), model());
            assert_eq!(checkpoint.dimensions().decoder.unwrap().heads, HEADS);
            assert_eq!(file_names(&checkpoint.provenance().weight_files).contains(&"data"), style == Style::Fused);
        }
    }
}

#[test]
fn merged_whole_untied_and_encoder_only_exports_are_read() {
    let mut weights = model();
    assert_eq!(export(&weights, Style::Traced, |graph| *graph = merged(graph.clone())).weights(""), weights);
    weights.insert(OUTPUT.into(), random(OUTPUT, &[11, 8]));
    let mut exporter = Exporter::new(&weights, Style::Traced);
    assert_eq!(Folder::empty().put("a", file(exporter.whole())).weights(""), weights);
    assert_eq!(Folder::empty().put("onnx/a", file(exporter.encoder())).weights(""), encoder_of(&weights));
}

#[test]
fn a_scale_folded_into_the_queries_is_taken_out_and_a_key_bias_dropped() {
    let mut folded = model();
    for part in ["weight", "bias"] {
        let tensor = folded.get_mut(&format!("decoder.layers.0.self_attn.q_proj.{part}")).unwrap();
        tensor.values.iter_mut().for_each(|value| *value *= 0.5);
    }
    folded.insert("decoder.layers.0.self_attn.k_proj.bias".into(), random("key", &[8]));
    assert_eq!(
        export(&folded, Style::Fused, |graph| node(graph, "Mul").op_type = "Identity".into()).weights(""),
        model()
    );
}

#[test]
fn a_graph_that_computes_something_else_is_refused() {
    fn float(name: &str, value: f32) -> Attribute {
        Attribute { name: name.into(), f: Some(value), ..Default::default() }
    }
    /// The operands of the `Add` that applies the mask.
    fn masking(graph: &mut Graph) -> &mut Node {
        let scores = node(graph, "Softmax").input.clone();
        graph.node.iter_mut().find(|node| node.output == scores).unwrap()
    }
    type Change = fn(&mut Graph);
    let changes: [(Change, &str); 11] = [
        (|graph| node(graph, "Gelu").op_type = "Relu".into(), "Relu"),
        (|graph| node(graph, "Gelu").domain = "custom".into(), "Gelu"),
        (|graph| node(graph, "LayerNormalization").attribute.push(float("epsilon", 1e-6)), "epsilon"),
        (|graph| node(graph, "Gemm").attribute.push(float("alpha", 2.0)), "linear layer"),
        (|graph| node(graph, "Softmax").attribute.push(int("axis", 1)), "softmax"),
        (|graph| node(graph, "LayerNormalization").input[0] = "audio".into(), "sum of a block's input"),
        (|graph| masking(graph).input[0] = "t1".into(), "causal mask"),
        (|graph| node(graph, "Softmax").input[0] = masking(graph).input[1].clone(), "causal mask"),
        (|graph| node(graph, "Gemm").op_type = "QLinearMatMul".into(), "quantized"),
        (|graph| node(graph, "Reshape").input[0] = "audio".into(), "cached step"),
        (|graph| node(graph, "Reshape").input[0] = node(graph, "Reshape").output[0].clone(), "cycle"),
    ];
    for (change, word) in changes {
        export(&model(), Style::Fused, change).assert_refused("", &[DECODER, word]);
    }
}

#[test]
fn the_float_files_of_one_export_are_taken() {
    let (folder, mut other) = (export(&model(), Style::Traced, |_| {}), model());
    other.insert(EMBEDDING.into(), random("other", &[11, 8]));
    let mut exporter = Exporter::new(&other, Style::Traced);
    let (mut quantized, mut cached) = (exporter.decoder(), exporter.decoder());
    node(&mut quantized, "MatMul").op_type = "MatMulInteger".into();
    node(&mut cached, "Reshape").input[0] = "audio".into();
    folder.put("decoder_model_int8.onnx", file(quantized)).put("decoder_with_past_model.onnx", file(cached));
    folder.put("a-decoder.onnx", file(exporter.decoder()));
    assert_eq!([folder.weights(""), folder.weights("decoder_with_past_model.onnx")], [model(), model()]);
    folder.put("a-encoder.onnx", file(exporter.encoder()));
    assert_eq!([folder.weights("a-encoder.onnx"), folder.weights(DECODER)], [other, model()]);
    folder.assert_refused("", &["several models"]);
    folder.put(DECODER, "version https://git-lfs").assert_refused(ENCODER, &[DECODER, "LFS"]);
}

/// Stores the first matrix that multiplies as 8-bit codes, with a scale for each output.
fn quantize_a_matrix(graph: &mut Graph) {
    let product = node(graph, "MatMul").clone();
    let weight = graph.initializer.iter_mut().find(|tensor| tensor.name == product.input[1]).unwrap();
    let values: Vec<f32> = weight.raw_data.chunks(4).map(bytemuck::pod_read_unaligned).collect();
    let scale = |index: usize| 0.005 + 0.0001 * (index % weight.dims[1] as usize) as f32;
    let codes = values.iter().enumerate().map(|(index, value)| (value / scale(index) + 128.0).round() as u8);
    let scales: Vec<f32> = (0..weight.dims[1] as usize).map(scale).collect();
    let tensor = |name: &str, data_type, dims, data: Vec<u8>| onnx::Tensor {
        name: name.into(),
        data_type,
        dims,
        raw_data: data.into(),
        ..Default::default()
    };
    let parts = [
        tensor("scales", 1, vec![weight.dims[1]], bytemuck::cast_slice(&scales).into()),
        tensor("zero", 2, vec![], vec![128]),
    ];
    *weight = tensor(&weight.name, 2, weight.dims.clone(), codes.collect());
    graph.initializer.extend(parts);
    graph.node.retain(|node| *node != product);
    let names = |names: &[&str]| names.iter().map(|&name| name.into()).collect();
    for (op_type, input, output) in [
        ("DynamicQuantizeLinear", &[&*product.input[0]][..], &["codes", "step", "middle"][..]),
        ("MatMulInteger", &["codes", &product.input[1], "middle", "zero"], &["sums"]),
        ("Mul", &["step", "scales"], &["factors"]),
        ("Mul", &["sums", "factors"], &[&*product.output[0]]),
    ] {
        graph.node.push(Node {
            op_type: op_type.into(),
            input: names(input),
            output: names(output),
            ..Default::default()
        });
    }
}

#[test]
fn an_integer_product_is_read_as_the_float_one_with_a_warning() {
    let folder = export(&model(), Style::Traced, quantize_a_matrix);
    let checkpoint = folder.open("").unwrap();
    for (read, original) in weights_of(&checkpoint).values().zip(model().values()) {
        assert!(read.values.iter().zip(&original.values).all(|(read, original)| (read - original).abs() < 0.003));
    }
    assert!(checkpoint.provenance().warnings[0].contains("quantized to int8"));
    folder.assert_survives_damage(DECODER);
}

#[test]
fn missing_parts_are_named() {
    let folder = export(&model(), Style::Fused, |_| {});
    fs::remove_file(folder.path(ENCODER)).unwrap();
    folder.assert_refused(DECODER, &["no Whisper encoder"]);
    folder.put("data", [0; 100]).assert_refused(DECODER, &["data: is truncated"]);
    fs::remove_file(folder.path("data")).unwrap();
    folder.assert_refused(DECODER, &["data: ", "missing"]);
}

#[test]
fn external_data_stays_inside_the_folder() {
    let elsewhere = export(&model(), Style::Fused, |_| {});
    for location in [elsewhere.path("data"), "../data".into()] {
        let relocate =
            |graph: &mut Graph| graph.initializer[0].external_data[0].value = location.to_str().unwrap().into();
        export(&model(), Style::Fused, relocate).assert_refused("", &["outside its folder"]);
    }
}

#[test]
fn external_data_that_is_not_clearly_placed_is_refused() {
    fn entry<'a>(tensor: &'a mut onnx::Tensor, key: &str) -> &'a mut Entry {
        tensor.external_data.iter_mut().find(|entry| entry.key == key).unwrap()
    }
    type Change = fn(&mut onnx::Tensor);
    let changes: [(Change, &str); 5] = [
        (|tensor| entry(tensor, "offset").key = "ofset".into(), "ofset"),
        (|tensor| entry(tensor, "location").key = "Location".into(), "Location"),
        (|tensor| tensor.external_data.retain(|entry| entry.key != "location"), "no location"),
        (|tensor| tensor.external_data.push(Entry { key: "offset".into(), value: "0".into() }), "offset twice"),
        (
            |tensor| {
                entry(tensor, "offset").value = (entry(tensor, "offset").value.parse::<u64>().unwrap() - 4).to_string()
            },
            "overlap",
        ),
    ];
    for (change, word) in changes {
        let alter = |graph: &mut Graph| {
            change(graph.initializer.iter_mut().filter(|tensor| !tensor.external_data.is_empty()).nth(3).unwrap());
        };
        export(&model(), Style::Fused, alter).assert_refused("", &[DECODER, word]);
    }
}

/// Making a link on Windows takes a privilege.
#[cfg(unix)]
#[test]
fn links_are_followed_only_to_where_the_graph_itself_lies() {
    let (blobs, snapshot) = (export(&model(), Style::Fused, |_| {}), Folder::empty());
    for name in [ENCODER, DECODER, "data"] {
        std::os::unix::fs::symlink(blobs.path(name), snapshot.path(name)).unwrap();
    }
    assert_eq!(snapshot.weights(""), model());
    fs::rename(blobs.path(DECODER), snapshot.path(DECODER)).unwrap();
    snapshot.assert_refused("", &["outside its folder"]);
}

#[test]
fn nesting_is_limited() {
    let deep = (0..30).fold(Graph::default(), |graph, _| merged(graph));
    Folder::empty().put("a", file(deep)).assert_refused("a", &["nesting", "limit of 64"]);
}

#[test]
fn damaged_files_end_cleanly() {
    let whole = Exporter::new(&model(), Style::Traced).whole();
    Folder::empty().put("a", file(whole)).assert_survives_damage("a");
    export(&model(), Style::Fused, |_| {}).assert_survives_damage(DECODER);
}
