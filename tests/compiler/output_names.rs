//! The names of output files, and of the tensors that consumers bind.

use prost::Message;

use crate::support::Sandbox;

const SIDE_FILES: &str =
    "config.json generation_config.json preprocessor_config.json tokenizer.json tokenizer_config.json";

#[derive(Message)]
struct OnnxModel {
    #[prost(message, required, tag = 7)]
    graph: OnnxGraph,
}

#[derive(Message)]
struct OnnxGraph {
    #[prost(message, repeated, tag = 11)]
    inputs: Vec<Named>,
    #[prost(message, repeated, tag = 12)]
    outputs: Vec<Named>,
}

#[derive(Message)]
struct CoreMlModel {
    #[prost(message, required, tag = 2)]
    description: CoreMlDescription,
}

#[derive(Message)]
struct CoreMlDescription {
    #[prost(message, repeated, tag = 1)]
    inputs: Vec<Named>,
    #[prost(message, repeated, tag = 10)]
    outputs: Vec<Named>,
}

#[derive(Message)]
struct Named {
    #[prost(string, tag = 1)]
    name: String,
}

/// A graph's inputs and then its outputs. Some consumers bind them by order.
fn ports(path: &std::path::Path) -> String {
    let read = |path: &std::path::Path| std::fs::read(path).unwrap();
    let sides = match path.extension().unwrap().to_str().unwrap() {
        "onnx" => OnnxModel::decode(&*read(path)).map(|model| [model.graph.inputs, model.graph.outputs]).unwrap(),
        "mlpackage" => {
            let model = CoreMlModel::decode(&*read(&path.join("Data/com.apple.CoreML/model.mlmodel"))).unwrap();
            [model.description.inputs, model.description.outputs]
        }
        _ => {
            let xml = String::from_utf8(read(path)).unwrap();
            let names = xml.split(" names=\"").skip(1).map(|rest| rest.split('"').next().unwrap());
            return names.collect::<Vec<_>>().join(" ");
        }
    };
    sides.into_iter().flatten().map(|port| port.name).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn check(options: &str, graphs: &[(&str, &str)], others: &str) {
    let sandbox = Sandbox::with_whole_model();
    // A script may well run twice.
    (0..2).for_each(|_| _ = sandbox.json(&format!("compile whisper-m.safetensors --out-dir out {options}")));
    for (name, expected) in graphs {
        assert_eq!(ports(&sandbox.path("out").join(name)), *expected, "{name}");
    }
    others.split_whitespace().for_each(|name| assert!(sandbox.path("out").join(name).exists(), "{name}"));
}

#[test]
fn core_ml() {
    let decoder = "token_data audio_data logits";
    check(
        "-o coreml",
        &[("coreml-encoder-m.mlpackage", "logmel_data output"), ("coreml-decoder-m.mlpackage", decoder)],
        "ggml-m-encoder.mlmodelc/model.mil ggml-m-decoder.mlmodelc/weights/weight.bin",
    );
    check(
        "-o coreml --for whisper.coreml",
        &[("encoderANE.mlpackage", "logmel_data output"), ("decoderANE.mlpackage", decoder)],
        "encoderANE.mlmodelc decoderANE.mlmodelc",
    );
    check(
        "-o coreml --for whisperkit",
        &[
            ("MelSpectrogram.mlpackage", "audio melspectrogram_features"),
            ("AudioEncoder.mlpackage", "melspectrogram_features encoder_output_embeds"),
            (
                "TextDecoder.mlpackage",
                "input_ids cache_length encoder_output_embeds decoder_key_padding_mask key_cache kv_cache_update_mask \
                 value_cache logits alignment_heads_weights key_cache_updates value_cache_updates",
            ),
        ],
        &format!("MelSpectrogram.mlmodelc AudioEncoder.mlmodelc TextDecoder.mlmodelc {SIDE_FILES}"),
    );
}

#[test]
fn openvino() {
    check("-o openvino", &[("ggml-m-encoder-openvino.xml", "mel output_features")], "ggml-m-encoder-openvino.bin");
    check(
        "-o openvino --for genai",
        &[
            ("openvino_encoder_model.xml", "input_features last_hidden_state"),
            ("openvino_decoder_model.xml", "input_ids encoder_hidden_states cache_position beam_idx logits"),
            ("openvino_tokenizer.xml", "string_input input_ids attention_mask"),
            ("openvino_detokenizer.xml", "input_ids string_output"),
        ],
        &format!(
            "openvino_encoder_model.bin openvino_decoder_model.bin openvino_tokenizer.bin openvino_detokenizer.bin \
             {SIDE_FILES}"
        ),
    );
}

#[test]
fn migraphx() {
    check(
        "-o migraphx",
        &[
            ("encoder_model.onnx", "input_features last_hidden_state"),
            ("decoder_model.onnx", "decoder_input_ids decoder_attention_mask encoder_hidden_states logits"),
            ("cross_kv.onnx", "encoder_hidden_states cross_key.0 cross_value.0"),
            (
                "decoder_step.onnx",
                "token position self_key.0 self_value.0 cross_key.0 cross_value.0 logits new_self_key.0 new_self_value.0",
            ),
        ],
        "weights.onnx_data",
    );
    check(
        "-o migraphx --for amd-example",
        &[("decoder_model.onnx", "input_ids attention_mask encoder_hidden_states logits")],
        "encoder_model.onnx cross_kv.onnx decoder_step.onnx weights.onnx_data",
    );
}

#[test]
fn optimum() {
    check(
        "-o onnx",
        &[
            ("encoder_model.onnx", "input_features last_hidden_state"),
            (
                "decoder_model.onnx",
                "input_ids encoder_hidden_states logits present.0.decoder.key present.0.decoder.value \
                 present.0.encoder.key present.0.encoder.value",
            ),
            (
                "decoder_with_past_model.onnx",
                "input_ids past_key_values.0.decoder.key past_key_values.0.decoder.value past_key_values.0.encoder.key \
                 past_key_values.0.encoder.value logits present.0.decoder.key present.0.decoder.value",
            ),
        ],
        &format!("encoder_model.onnx_data decoder_model.onnx_data {SIDE_FILES}"),
    );
}

#[test]
fn ggml_and_the_encoders_that_are_named_after_it() {
    check("-o ggml", &[], "ggml-m.bin");
    check(
        "-o openvino,coreml,ggml --quantize q5_1",
        &[],
        "ggml-m-q5_1.bin ggml-m-q5_1-encoder-openvino.xml ggml-m-encoder.mlmodelc",
    );

    let sandbox = Sandbox::with_whole_model();
    sandbox.json("compile whisper-m.safetensors -o ggml --quantize q8_0");
    let file = std::fs::read(sandbox.path("ggml/ggml-m-q8_0.bin")).unwrap();
    for name in ["encoder.positional_embedding", "decoder.blocks.0.cross_attn.key.weight", "encoder.ln_post.bias"] {
        assert!(file.windows(name.len()).any(|bytes| bytes == name.as_bytes()), "{name}");
    }
    sandbox.json("compile ggml/ggml-m-q8_0.bin -o openvino");
    assert!(sandbox.path("openvino/ggml-m-q8_0-encoder-openvino.xml").is_file());
    sandbox.json("compile ggml/ggml-m-q8_0.bin -o ggml --quantize q4_0");
    assert!(sandbox.path("ggml/ggml-m-q4_0.bin").is_file());
}
