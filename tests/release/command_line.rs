//! Flags, exit codes and JSON fields.

use serde_json::{Value, json};

use crate::model::Folder;

const COMMON: &str = "version:text model:text name:text repository:null commit:null warnings:list targets:list";
const TARGET: &str = "format:text consumer:text precision:text quantization:text fold_layer_norm:bool \
                      optimize_ane:bool audio_ctx:number";

/// `fields` lists `name:kind`.
#[track_caller]
fn has(object: &Value, fields: &str) {
    for (name, kind) in fields.split_whitespace().map(|field| field.split_once(':').unwrap()) {
        let found = match object.get(name) {
            None => "missing",
            Some(Value::Null) => "null",
            Some(Value::Bool(_)) => "bool",
            Some(Value::Number(_)) => "number",
            Some(Value::String(_)) => "text",
            Some(Value::Array(_)) => "list",
            Some(Value::Object(_)) => "object",
        };
        assert_eq!(found, kind, "{name} in {object}");
    }
}

#[test]
fn compile_reports_these_fields() {
    let report = Folder::new().json("compile MODEL -o coreml --quantize int8");
    has(&report, &format!("{COMMON} out_dir:text"));
    has(&report["targets"][0], &format!("{TARGET} usage:text files:list"));
    has(&report["targets"][0]["files"][0], "path:text bytes:number");
    assert_eq!((&report["name"], &report["out_dir"]), (&json!("m"), &json!("coreml")));
}

#[test]
fn inspect_reports_these_fields() {
    let report = Folder::new().json("inspect MODEL -o coreml --quantize int8");
    has(&report, COMMON);
    has(&report, "container:text dtypes:list parameters:number mels:number width:number vocabulary:number");
    has(&report, "tokenizer:text tied_output:bool weight_files:list side_files:list reachable:list");
    for half in ["encoder", "decoder"] {
        has(&report[half], "layers:number heads:number hidden:number positions:number");
    }
    has(&report["reachable"][0], "format:text consumer:text refusal:null");
    let target = &report["targets"][0];
    has(target, &format!("{TARGET} steps:list files:object"));
    let step = target["steps"].as_array().unwrap().iter().find(|step| step["pass"] == "quantize").unwrap();
    has(step, "graph:text pass:text ops:number weight_bytes:number notes:list");
    has(&step["notes"][0], "scope:text decision:text reason:text");
}

#[test]
fn verify_reports_these_fields() {
    let folder = Folder::new();
    folder.json("compile MODEL -o coreml --quantize int8 --out-dir out");
    let report = folder.json("verify MODEL -o coreml --quantize int8 --out-dir out --language de --report page.html");
    has(&report, &format!("{COMMON} passed:bool verdict:text caveat:text"));
    has(&report["audio"], "path:null seconds:number cut:bool");
    let target = &report["targets"][0];
    has(target, &format!("{TARGET} passed:bool faults:list bound:number graphs:list"));
    has(&target["transcripts"], "language:text reference:text compiled:text agreeing_steps:number steps:number");
    has(&target["files"], "folder:text matching:list differing:list missing:list written_by:null");
    let encoder = &target["graphs"][0];
    has(encoder, "name:text layers:list outputs:list");
    has(&encoder["outputs"][0], "name:text error:number bound:number");
    let layer = encoder["layers"].as_array().unwrap().iter().find(|layer| layer["name"] == "encoder.0").unwrap();
    has(layer, "error:number peak:number headroom:number overflow:null");
    assert!(report["verdict"].as_str().unwrap().starts_with("PASS") && folder.path("page.html").is_file());
}

#[test]
fn verify_with_a_language_accepts_files_compiled_without_one() {
    let folder = Folder::new();
    folder.json("compile MODEL -o onnx");
    assert_eq!(folder.json("verify MODEL -o onnx --out-dir onnx --language de")["passed"], true);
}

#[test]
fn each_flag_keeps_its_meaning() {
    let folder = Folder::new();
    for (words, expected) in [
        (
            "MODEL -o coreml",
            json!({"consumer": "whisper.cpp", "precision": "f16", "fold_layer_norm": true, "optimize_ane": true}),
        ),
        ("MODEL --format openvino", json!({"consumer": "whisper.cpp", "precision": "f16", "fold_layer_norm": false})),
        ("MODEL -o migraphx", json!({"consumer": "whisper-mgx", "precision": "f32", "quantization": null})),
        ("MODEL -o onnx", json!({"consumer": "optimum", "precision": "f32", "fold_layer_norm": true})),
        ("MODEL -o ggml --precision F32", json!({"consumer": "whisper.cpp", "precision": "f32"})),
        ("--model MODEL -o onnx --quantize True", json!({"precision": "f16", "quantization": null})),
        (
            "--model-path MODEL -o coreml --quantize False --optimize-ane False",
            json!({"precision": "f32", "optimize_ane": false}),
        ),
        ("MODEL -o coreml --fold-layer-norm no --compiled-only", json!({"fold_layer_norm": false})),
        ("-o openvino --encoder-only MODEL --audio-ctx 50 --for genai", json!({"consumer": "genai", "audio_ctx": 50})),
        ("MODEL -o openvino,ggml --quantize q5_1,INT4 --encoder-only False", json!({"quantization": "int4"})),
        ("MODEL -o openvino --optimize-ane True --base x --revision y -q", json!({"optimize_ane": false})),
    ] {
        let report = folder.json(&format!("inspect {words}"));
        for (key, value) in expected.as_object().unwrap() {
            assert_eq!(&report["targets"][0][key], value, "{words}: {key}");
        }
    }
    for flag in ["--name", "--model-name"] {
        assert_eq!(folder.json(&format!("inspect . --subfolder MODEL {flag} other"))["name"], "other");
    }
    folder.json("compile MODEL -o openvino --dump-ir ir --quiet");
    assert!(folder.path("ir/openvino.whisper.cpp.encoder.00-build.ir").is_file());
}

#[test]
fn each_format_keeps_its_modes() {
    let folder = Folder::new();
    for (format, modes) in [
        ("coreml", "int8 palette6 palette4"),
        ("openvino", "int8 int4"),
        ("migraphx", "int8 int4"),
        ("onnx", "int8 int4"),
        ("ggml", "q8_0 q5_0 q5_1 q4_0 q4_1"),
    ] {
        for mode in modes.split(' ') {
            let report = folder.json(&format!("compile MODEL -o {format} --quantize {mode} --encoder-only"));
            assert_eq!(report["targets"][0]["quantization"], mode);
        }
    }
}

#[test]
fn exit_codes() {
    let folder = Folder::new();
    for (words, code) in [
        ("--version", 0),
        ("--help", 0),
        ("completions bash", 0),
        ("completions zsh", 0),
        ("completions fish", 0),
        ("completions powershell", 0),
        ("inspect MODEL --ir", 0),
        ("inspect MODEL --dot", 0),
        ("compile absent.safetensors -o coreml", 1),
        ("compile tiny -o coreml", 1),
        ("compile MODEL -o coreml --for whisper.coreml --audio-ctx 50", 1),
        ("verify MODEL -o openvino --audio absent.wav", 1),
        ("verify MODEL -o openvino --out-dir absent", 1),
        ("", 2),
        ("compile MODEL", 2),
        ("compile MODEL -o tflite", 2),
        ("compile MODEL -o coreml --for genai", 2),
        ("compile MODEL -o coreml --quantize q4_0", 2),
        ("compile MODEL -o coreml --name a/b", 2),
        ("verify MODEL -o openvino --language xx", 2),
    ] {
        assert_eq!(folder.run(words).status.code(), Some(code), "{words}");
    }
}
