//! What may be written over or beside what, by the folder's manifest.

use std::fs;

use serde_json::{Value, json};

use crate::support::{MANIFEST, Sandbox, WHOLE, sized};

/// With `other.safetensors` too, a fine-tune of the whole model.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    let model = sized(|sizes| sizes.encoder.positions = 1500);
    sandbox.save(WHOLE, &model, |_, _| {});
    sandbox.save("other.safetensors", &model, |name, values| {
        values.iter_mut().filter(|_| name.contains("fc1")).for_each(|value| *value *= 0.5);
    });
    sandbox
}

fn manifest(sandbox: &Sandbox, folder: &str) -> Value {
    serde_json::from_slice(&fs::read(sandbox.path(folder).join(MANIFEST)).unwrap()).unwrap()
}

#[test]
fn a_compile_that_would_break_or_mix_with_an_earlier_one_is_refused() {
    let sandbox = sandbox();
    let cases = [
        ("--for genai", WHOLE, "--for optimum --audio-ctx 50", "would not work"),
        ("--for transformers.js", WHOLE, "--for optimum --audio-ctx 50", "would not work"),
        ("--for optimum", WHOLE, "--for optimum --audio-ctx 50 --encoder-only", "would not work"),
        ("-o migraphx", WHOLE, "-o migraphx --encoder-only --precision f16", "would not work"),
        ("-o mlx", WHOLE, "-o ctranslate2", "would not work"),
        ("--for optimum", "other.safetensors", "-o migraphx", "another model"),
        ("--for transformers.js", "other.safetensors", "--for transformers.js --quantize int8", "another model"),
        ("-o ggml", "other.safetensors", "-o openvino --name m", "another model"),
        ("-o coreml", "other.safetensors", "-o ggml --name m", "another model"),
    ];
    for (index, (first, model, second, cause)) in cases.into_iter().enumerate() {
        let folder = format!("out{index}");
        sandbox.succeed(&format!("compile {WHOLE} {first} --out-dir {folder}"));
        let (before, again) = (sandbox.tree(&folder), format!("compile {model} {second} --out-dir {folder}"));
        sandbox.fail(&again, 1, &[cause, "--force"]);
        assert!(sandbox.tree(&folder) == before, "{again}");
        sandbox.succeed(&format!("{again} --force"));
    }
}

#[test]
fn an_earlier_compile_may_be_replaced_whole_or_joined() {
    let sandbox = sandbox();
    for (model, options) in [
        (WHOLE, "--for optimum"),
        ("other.safetensors", "--for optimum --audio-ctx 50"),
        (WHOLE, "--for optimum --quantize int8"),
        (WHOLE, "--for optimum --encoder-only"),
        (WHOLE, "--for genai"),
        (WHOLE, "-o ggml,coreml --quantize q8_0"),
        ("other.safetensors", "-o ggml"),
        ("out/ggml-m-q8_0.bin", "-o openvino"),
    ] {
        let run = sandbox.succeed(&format!("compile {model} {options} --out-dir out"));
        assert!(!run.stderr.contains("from earlier"), "{options}: {}", run.stderr);
    }
}

#[test]
fn a_file_that_is_edited_or_not_wgcs_is_replaced_only_by_force() {
    let sandbox = sandbox();
    for (target, name, is_compiled_first, cause) in [
        ("--for genai", "generation_config.json", true, "has changed"),
        ("-o coreml", "ggml-m-encoder.mlmodelc/notes.txt", true, "does not list"),
        ("-o ggml", "ggml-m.bin", false, "does not list"),
        ("-o mlx", "weights.safetensors", false, "does not list"),
        ("--for sherpa-onnx", "m-encoder.onnx", false, "does not list"),
        ("-o ggml", MANIFEST, true, "no manifest of"),
    ] {
        _ = fs::remove_dir_all(sandbox.path("out"));
        let (compile, path) = (format!("compile {WHOLE} {target} --out-dir out"), format!("out/{name}"));
        is_compiled_first.then(|| sandbox.succeed(&compile));
        sandbox.write(&path, "mine");
        sandbox.fail(&compile, 1, &[name, cause, "--force"]);
        assert_eq!(fs::read(sandbox.path(&path)).unwrap(), b"mine");
        sandbox.succeed(&format!("{compile} --force"));
        sandbox.succeed(&compile);
    }
}

#[test]
fn an_edit_of_one_byte_is_noticed() {
    let sandbox = sandbox();
    sandbox.succeed(&format!("compile {WHOLE} -o ggml"));
    let mut bytes = fs::read(sandbox.path("ggml/ggml-m.bin")).unwrap();
    bytes[5_000_000] ^= 1;
    sandbox.write("ggml/ggml-m.bin", bytes);
    sandbox.fail(&format!("compile {WHOLE} -o ggml"), 1, &["has changed"]);
}

#[test]
fn a_folder_without_a_manifest_is_adopted_if_its_bytes_are_the_same() {
    let sandbox = sandbox();
    sandbox.succeed(&format!("compile {WHOLE} --for whisperkit"));
    let before = sandbox.tree("coreml");
    fs::remove_file(sandbox.path("coreml").join(MANIFEST)).unwrap();
    sandbox.succeed(&format!("compile {WHOLE} --for whisperkit"));
    assert!(sandbox.tree("coreml") == before);
}

#[test]
fn version_1_is_read_and_written_and_a_later_one_is_refused() {
    let sandbox = sandbox();
    // The CRC-32 of these nine digits is the algorithm's published check value.
    sandbox.write("out/ggml-m.bin", "123456789");
    let file = json!({"bytes": 9, "crc32": 0xcbf4_3926_u32});
    let output = json!({"target": "ggml for whisper.cpp", "model": "0", "window": 1500, "wgc": "0.1.0", "files": {"ggml-m.bin": file}});
    let compile = format!("compile {WHOLE} -o ggml --out-dir out");
    sandbox.write(&format!("out/{MANIFEST}"), json!({"version": 2}).to_string());
    sandbox.fail(&compile, 1, &["version 2", "Upgrade"]);
    sandbox.write(&format!("out/{MANIFEST}"), json!({"version": 1, "outputs": [output]}).to_string());
    sandbox.succeed(&compile);

    let written = manifest(&sandbox, "out");
    let (outputs, size) =
        (written["outputs"].as_array().unwrap(), sandbox.path("out/ggml-m.bin").metadata().unwrap().len());
    assert_eq!(
        (&written["version"], outputs.len(), &outputs[0]["files"]["ggml-m.bin"]["bytes"]),
        (&json!(1), 1, &json!(size))
    );
}
