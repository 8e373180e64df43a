//! What a program outside wgc gets: the NNEF example's command line, and errors that it can tell apart.

#[path = "../../examples/nnef/emitter.rs"]
mod emitter;

use std::path::Path;
use std::process::Command;

use serde_json::Value;
use wgc::{ErrorKind, Settings, targets};

use crate::support::{MODEL, Sandbox, miniature};

/// What the example prints. `cargo test` builds it beside wgc.
fn nnef(sandbox: &Sandbox, words: &str) -> String {
    let example = Path::new(env!("CARGO_BIN_EXE_wgc")).with_file_name("examples").join("nnef");
    let output = Command::new(example).args(words.split(' ')).current_dir(sandbox.path("")).output();
    let output = output.expect("the examples are built: run `cargo build --examples`");
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[test]
fn a_plug_in_adds_a_front_end_an_option_and_a_mode() {
    let sandbox = Sandbox::new();
    for (name, weight) in miniature(0).weights() {
        let mut header = [&[0x0001_ef4e, weight.byte_len(), weight.shape().len()], weight.shape()].concat();
        header.resize(32, 0);
        header[11] = 32;
        let header = header.iter().flat_map(|&field| (field as u32).to_le_bytes());
        sandbox.write(&format!("tensors/{name}.dat"), Vec::from_iter(header.chain(weight.to_bytes().unwrap())));
    }
    let help = nnef(&sandbox, "verify --help");
    assert!(
        ["a folder of NNEF tensors", "--input-name <NAME>", "[for nnef]", "bf16"]
            .iter()
            .all(|part| help.contains(part)),
        "{help}"
    );

    let json = |words: &str| serde_json::from_str::<Value>(&nnef(&sandbox, &format!("{words} --json -q"))).unwrap();
    let inspected = json("inspect tensors -o nnef --quantize bf16 --input-name features");
    assert_eq!(
        (&inspected["container"], &inspected["targets"][0]["options"]["input-name"]),
        (&"nnef".into(), &"features".into())
    );
    let verified = &json("verify tensors -o nnef --quantize bf16 --audio clip.wav")["targets"][0];
    let error = verified["graphs"][0]["outputs"][0]["error"].as_f64().unwrap();
    assert!(verified["passed"] == true && verified["bound"] == 0.08 && (1e-4..2e-2).contains(&error), "{verified}");

    json("compile tensors -o nnef,openvino --input-name features --name mini --out-dir theirs");
    json(&format!("compile {MODEL} -o nnef,openvino --input-name features --out-dir ours"));
    let tree = sandbox.tree("theirs");
    assert!(
        tree == sandbox.tree("ours")
            && String::from_utf8_lossy(&tree["/mini-encoder.nnef/graph.nnef"]).contains("(features)")
    );
    assert!(nnef(&sandbox, "inspect tensors -o onnx --input-name x").contains("cannot use --input-name"));
}

#[test]
fn errors_say_what_kind_they_are() {
    let sandbox = Sandbox::new();
    sandbox.write("empty", "");
    sandbox.write("other", "GGUF and more");
    let kinds = ["absent", "empty", "other"].map(|name| wgc::open(sandbox.path(name)).err().unwrap().kind());
    assert_eq!(kinds, [ErrorKind::BadInput, ErrorKind::BadInput, ErrorKind::Refusal]);

    let mut settings = Settings::new("m");
    let kind =
        |settings: &Settings| wgc::compile(&miniature(0), &targets::GgmlWhisperCpp, settings).err().unwrap().kind();
    assert_eq!(kind(&settings), ErrorKind::Refusal);
    settings.options.insert("unknown".into(), "true".into());
    assert_eq!(kind(&settings), ErrorKind::Settings);
}

#[test]
fn the_emitter_passes_the_suite_for_static_f32_modules() {
    let refused = wgc::suite::check(&emitter::Nnef).unwrap();
    assert_eq!(
        refused,
        [
            "causal",
            "indices",
            "half",
            "int8",
            "int4",
            "palettes",
            "symbolic",
            "state",
            "nonzero",
            "rounded",
            "rounded_int8"
        ]
    );
}
