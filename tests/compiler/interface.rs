//! The flags, exit codes and JSON fields that the manual shows.

use serde_json::{Value, json};

use crate::support::Sandbox;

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
    let report = Sandbox::with_whole_model().json("compile whisper-m.safetensors -o coreml --quantize int8");
    has(&report, &format!("{COMMON} out_dir:text"));
    has(&report["targets"][0], &format!("{TARGET} usage:text files:list"));
    has(&report["targets"][0]["program"], "language:text source:text");
    has(&report["targets"][0]["files"][0], "path:text bytes:number");
    assert_eq!((&report["name"], &report["out_dir"]), (&json!("m"), &json!("coreml")));
}

#[test]
fn inspect_reports_these_fields() {
    let report = Sandbox::with_whole_model().json("inspect whisper-m.safetensors -o coreml --quantize int8");
    has(&report, COMMON);
    has(&report, "container:text dtypes:list parameters:number mels:number width:number vocabulary:number");
    has(&report, "tokenizer:text tied_output:bool weight_files:list side_files:list reachable:list");
    for half in ["encoder", "decoder"] {
        has(&report[half], "layers:number heads:number hidden:number positions:number");
    }
    has(&report["reachable"][0], "format:text consumer:text refusal:null");
    let target = &report["targets"][0];
    has(target, &format!("{TARGET} steps:list weights:list files:object"));
    has(&target["weights"][0], "name:text scheme:text calibrated:bool reason:text");
    let step = target["steps"].as_array().unwrap().iter().find(|step| step["pass"] == "quantize").unwrap();
    has(step, "graph:text pass:text ops:number weight_bytes:number notes:list");
}

#[test]
fn verify_reports_these_fields() {
    let sandbox = Sandbox::with_whole_model();
    sandbox.json("compile whisper-m.safetensors -o coreml --quantize int8 --out-dir out");
    let report = sandbox.json(
        "verify whisper-m.safetensors -o coreml --quantize int8 --out-dir out --audio clip.wav --report page.html",
    );
    has(&report, &format!("{COMMON} passed:bool verdict:text caveat:text"));
    has(&report["audio"], "path:text clips:number seconds:number against:null");
    let target = &report["targets"][0];
    has(target, &format!("{TARGET} passed:bool checks:list faults:list max_kl:number bound:number graphs:list"));
    has(&target["checks"][0], "name:text question:text figure:number limit:number detail:text passed:bool fault:null");
    has(
        &target["accuracy"],
        "kl:number flips:number changed_words:number wer:null cer:null derailed:number worst_clips:list",
    );
    has(&target["transcripts"], "language:text reference:text compiled:text windows:list steps:number");
    has(&target["files"], "folder:text matching:list differing:list missing:list written_by:null");
    let encoder = &target["graphs"][0];
    has(encoder, "name:text layers:list outputs:list");
    has(&encoder["outputs"][0], "name:text error:number bound:number");
    let layer = encoder["layers"].as_array().unwrap().iter().find(|layer| layer["name"] == "encoder.0").unwrap();
    has(layer, "error:number peak:number headroom:number overflow:null");
    assert!(report["verdict"].as_str().unwrap().starts_with("PASS") && sandbox.path("page.html").is_file());
}

#[test]
fn each_flag_keeps_its_meaning() {
    let sandbox = Sandbox::with_whole_model();
    for (words, expected) in [
        (
            "whisper-m.safetensors -o coreml",
            json!({"consumer": "whisper.cpp", "precision": "f16", "fold_layer_norm": true, "optimize_ane": true}),
        ),
        (
            "whisper-m.safetensors --format openvino",
            json!({"consumer": "whisper.cpp", "precision": "f16", "fold_layer_norm": false}),
        ),
        (
            "whisper-m.safetensors -o migraphx",
            json!({"consumer": "whisper-mgx", "precision": "f32", "quantization": null}),
        ),
        ("whisper-m.safetensors -o onnx", json!({"consumer": "optimum", "precision": "f32", "fold_layer_norm": true})),
        ("whisper-m.safetensors -o ggml --precision F32", json!({"consumer": "whisper.cpp", "precision": "f32"})),
        ("--model whisper-m.safetensors -o onnx --quantize True", json!({"precision": "f16", "quantization": null})),
        (
            "--model-path whisper-m.safetensors -o coreml --quantize False --optimize-ane False",
            json!({"precision": "f32", "optimize_ane": false}),
        ),
        ("whisper-m.safetensors -o coreml --fold-layer-norm no --compiled-only", json!({"fold_layer_norm": false})),
        (
            "-o openvino --encoder-only whisper-m.safetensors --audio-ctx 50 --for genai",
            json!({"consumer": "genai", "audio_ctx": 50, "pool_silence": true, "half_rate": null}),
        ),
        ("--half-rate whisper-m.safetensors -o coreml,ggml", json!({"half_rate": 0})),
        (
            "whisper-m.safetensors -o openvino,ggml --quantize q5_1,INT4 --encoder-only False",
            json!({"quantization": "int4"}),
        ),
        (
            "whisper-m.safetensors -o openvino --optimize-ane False --base x --revision y -q",
            json!({"optimize_ane": false}),
        ),
    ] {
        let report = sandbox.json(&format!("inspect {words}"));
        for (key, value) in expected.as_object().unwrap() {
            assert_eq!(&report["targets"][0][key], value, "{words}: {key}");
        }
    }
    for flag in ["--name", "--model-name"] {
        assert_eq!(sandbox.json(&format!("inspect . --subfolder whisper-m.safetensors {flag} other"))["name"], "other");
    }
    sandbox.json("compile whisper-m.safetensors -o openvino --dump-ir ir --quiet");
    assert!(sandbox.path("ir/openvino.whisper.cpp.encoder.00-build.ir").is_file());
}

#[test]
fn every_listed_mode_and_option_compiles_and_no_other_is_ignored() {
    let sandbox = Sandbox::new();
    let model = crate::support::sized(|sizes| {
        (sizes.width, sizes.encoder.positions, sizes.encoder.hidden) = (256, 1500, 1024);
        sizes.decoder.iter_mut().for_each(|decoder| decoder.hidden = 1024);
    });
    sandbox.save("m.safetensors", &model, |_, _| {});
    let options = [
        ("encoder-only", ""),
        ("fold-layer-norm", "True"),
        ("audio-ctx", "50"),
        ("half-rate", ""),
        ("optimize-ane", "True"),
        ("compiled-only", ""),
        ("pool-silence", ""),
    ];
    for target in sandbox.json("targets")["targets"].as_array().unwrap() {
        let list =
            |key: &str| Vec::from_iter(target[key].as_array().unwrap().iter().map(|name| name.as_str().unwrap()));
        let [format, consumer] = ["format", "consumer"].map(|key| target[key].as_str().unwrap());
        let inspect = format!("inspect m.safetensors -o {format} --for {consumer}");
        let files = |more: &str| sandbox.json(&format!("{inspect} {more}"))["targets"][0].take();
        for mode in list("modes") {
            assert_eq!(files(&format!("--quantize {mode}"))["quantization"], mode);
        }
        let is_tried = |listed: &&str| *listed == "max-shard-size" || options.iter().any(|(name, _)| name == listed);
        assert!(list("options").iter().all(is_tried));
        for (index, (name, value)) in options.into_iter().enumerate() {
            let window =
                if name == "pool-silence" && ["coreml", "migraphx"].contains(&format) { "--audio-ctx 50" } else { "" };
            match list("options").contains(&name) || index < 4 && !list("unusable_options").contains(&name) {
                true => _ = files(&format!("--{name} {value} {window}")),
                false => sandbox.fail(&format!("{inspect} --{name} {value}"), 2, &[&format!("cannot use --{name}")]),
            }
        }
    }
    sandbox.fail("inspect m.safetensors -o ggml --quantize q5_0 --precision f32", 2, &["--precision f32 with q5_0"]);
    let both = sandbox.json("inspect m.safetensors -o ggml,coreml --quantize q5_0 --precision f32 --encoder-only");
    assert_eq!([&both["targets"][0]["precision"], &both["targets"][1]["precision"]], ["f16", "f32"]);
}

#[test]
fn exit_codes() {
    let sandbox = Sandbox::with_whole_model();
    for (words, code) in [
        ("--version", 0),
        ("--help", 0),
        ("completions bash", 0),
        ("completions zsh", 0),
        ("completions fish", 0),
        ("completions powershell", 0),
        ("inspect whisper-m.safetensors --ir", 0),
        ("inspect whisper-m.safetensors --dot", 0),
        ("compile absent.safetensors -o coreml", 1),
        ("compile tiny -o coreml", 1),
        ("compile whisper-m.safetensors -o coreml --for whisper.coreml --audio-ctx 50", 2),
        ("verify whisper-m.safetensors -o openvino --audio absent.wav", 1),
        ("verify whisper-m.safetensors -o openvino --out-dir absent", 1),
        ("", 2),
        ("compile whisper-m.safetensors", 2),
        ("compile whisper-m.safetensors -o tflite", 2),
        ("compile whisper-m.safetensors -o ggml --half-rate", 2),
        ("compile whisper-m.safetensors -o openvino --half-rate=1", 1),
        ("compile whisper-m.safetensors -o openvino --half-rate --audio-ctx 51", 1),
        ("compile whisper-m.safetensors -o coreml --for genai", 2),
        ("compile whisper-m.safetensors -o coreml --quantize q4_0", 2),
        ("compile whisper-m.safetensors -o coreml --name a/b", 2),
        ("verify whisper-m.safetensors -o openvino --language xx", 2),
    ] {
        assert_eq!(sandbox.run(words).code, Some(code), "{words}");
    }
}
