//! The folders of faster-whisper, mlx-whisper, transformers.js and sherpa-onnx.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Sandbox, beeps, sized};

/// With `m.safetensors`, which has 128 mel bins, short texts, and the whole window that two of these runtimes need.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    let model = sized(|sizes| {
        (sizes.mels, sizes.encoder.positions) = (128, 1500);
        sizes.decoder.iter_mut().for_each(|decoder| decoder.positions = 12);
    });
    sandbox.save("m.safetensors", &model, |_, _| {});
    sandbox.write("generation_config.json", json!({"alignment_heads": [[0, 1]], "language": "de"}).to_string());
    sandbox.write("other.wav", beeps(0.7));
    sandbox
}

fn read_json(sandbox: &Sandbox, name: &str) -> Value {
    serde_json::from_slice(&fs::read(sandbox.path(name)).unwrap()).unwrap()
}

#[test]
fn what_is_written_for_a_runtime_reads_back_as_the_same_model() {
    let sandbox = sandbox();
    sandbox.succeed("compile m.safetensors -o ggml --out-dir direct");
    for consumer in ["faster-whisper", "mlx-whisper", "transformers.js"] {
        sandbox
            .succeed(&format!("compile m.safetensors --for {consumer} --fold-layer-norm False --out-dir {consumer}"));
        sandbox.succeed(&format!("compile {consumer} -o ggml --name m --out-dir again"));
        assert!(sandbox.tree("again") == sandbox.tree("direct"), "{consumer}");
        sandbox.succeed(&format!("compile {consumer} -o onnx"));
        assert_eq!(read_json(&sandbox, "onnx/generation_config.json")["alignment_heads"], json!([[0, 1]]));
        assert!(read_json(&sandbox, "onnx/config.json").get("lang_ids").is_none());
    }
}

#[test]
fn each_mode_verifies_rounded_and_calibrated() {
    let sandbox = sandbox();
    for (consumer, options) in [
        ("faster-whisper", ""),
        ("mlx-whisper", ""),
        ("transformers.js", " --pool-silence"),
        ("sherpa-onnx", " --pool-silence"),
    ] {
        for calibration in ["", " --calibrate other.wav"] {
            let report =
                sandbox.json(&format!("compare m.safetensors --for {consumer} --audio clip.wav{options}{calibration}"));
            let rows = report["rows"].as_array().unwrap();
            assert!(rows.len() > 1 && rows.iter().all(|row| row["passed"] == true), "{report}");
        }
    }
}

#[test]
fn quantized_folders_are_read_with_a_warning_and_pass_against_the_original() {
    let sandbox = sandbox();
    for format in ["ctranslate2", "mlx"] {
        sandbox.succeed(&format!("compile m.safetensors -o {format} --quantize int8"));
        let run = sandbox.succeed(&format!("verify {format} -o openvino --against m.safetensors --audio clip.wav"));
        assert!(run.stderr.contains("quantized to int8"), "{}", run.stderr);
    }
}

#[test]
fn precisions_share_a_folder() {
    let sandbox = sandbox();
    sandbox.write("web/onnx/notes.txt", "mine");
    for options in ["--precision f32", "--quantize int8", "--quantize int4", "--quantize int8"] {
        sandbox.succeed(&format!("compile m.safetensors --for transformers.js {options} --out-dir web"));
    }
    let files = ["decoder_model_merged", "encoder_model"]
        .map(|half| ["", "_q4", "_quantized"].map(|end| format!("{half}{end}.onnx")));
    assert_eq!(sandbox.list("web/onnx"), [files.as_flattened(), &["notes.txt".into()]].concat());
    sandbox.succeed("verify m.safetensors --for transformers.js --audio clip.wav --out-dir web");
}

#[test]
fn a_ggml_file_wins_over_converted_weights_with_a_warning() {
    let sandbox = sandbox();
    sandbox.succeed("compile m.safetensors -o ctranslate2,ggml --out-dir both");
    assert!(sandbox.succeed("compile both -o openvino").stderr.contains("ggml-m.bin: is read in place of model.bin"));
    assert_eq!(sandbox.json("inspect both/model.bin")["container"], "ctranslate2");
}

#[test]
fn errors_name_the_consumer_or_the_file_at_fault() {
    let sandbox = sandbox();
    let unfit = "compile m.safetensors --for sherpa-onnx --quantize int4";
    sandbox.fail(unfit, 2, &["optimum, transformers.js", "fit onnx for sherpa-onnx are"]);
    let written = sandbox.succeed("compile m.safetensors -o ctranslate2");
    assert!(written.stdout.contains(r#"folder = "./ctranslate2""#), "{}", written.stdout);
    fs::remove_file(sandbox.path("ctranslate2/tokenizer.json")).unwrap();
    let tokens = read_json(&sandbox, "ctranslate2/vocabulary.json");
    sandbox.write("ctranslate2/vocabulary.json", json!(tokens.as_array().unwrap()[..50_300]).to_string());
    sandbox.fail("compile ctranslate2 -o ggml", 1, &["vocabulary.json: is truncated"]);
}

#[test]
fn wgcs_own_sherpa_folder_is_not_an_input() {
    let sandbox = sandbox();
    sandbox.succeed("compile m.safetensors --for sherpa-onnx --out-dir phone");
    sandbox.fail("compile phone -o ggml", 1, &["compiled by wgc"]);
}

#[test]
fn what_a_runtime_would_misread_is_refused_by_cause() {
    let sandbox = sandbox();
    for consumer in ["faster-whisper", "mlx-whisper", "sherpa-onnx"] {
        sandbox.fail(&format!("compile m.safetensors --for {consumer} --audio-ctx 50"), 2, &["--audio-ctx"]);
    }
    sandbox.succeed("compile m.safetensors -o ctranslate2");
    fs::remove_file(sandbox.path("ctranslate2/tokenizer.json")).unwrap();
    let mut tokens = read_json(&sandbox, "ctranslate2/vocabulary.json");
    tokens[50_256] = "ĠQzx".into();
    sandbox.write("ctranslate2/vocabulary.json", tokens.to_string());
    sandbox.fail("compile ctranslate2 -o mlx", 1, &["token 50256 is not OpenAI's"]);
    sandbox.fail("compile ctranslate2 -o ctranslate2 --out-dir again", 1, &["empty token"]);
}
