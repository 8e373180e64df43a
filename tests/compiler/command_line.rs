use std::process::Stdio;

use crate::support::{MODEL, Sandbox, miniature, multilingual, sized};

#[test]
fn several_formats_go_to_the_folder_of_the_first() {
    let sandbox = Sandbox::new();
    sandbox.save(MODEL, &sized(|sizes| sizes.encoder.positions = 1500), |_, _| {});
    let run = sandbox.succeed(&format!("compile {MODEL} -o openvino,coreml --encoder-only"));
    let written = [
        "coreml-encoder-mini.mlpackage",
        "ggml-mini-encoder-openvino.bin",
        "ggml-mini-encoder-openvino.xml",
        "ggml-mini-encoder.mlmodelc",
    ];
    assert_eq!(sandbox.list("openvino"), written);
    assert!(written.iter().chain(&["-DWHISPER_COREML=1"]).all(|name| run.stdout.contains(name)), "{}", run.stdout);
    assert_eq!(run.stderr, "");
}

#[test]
fn the_scripts_flags_keep_their_meaning() {
    let sandbox = Sandbox::new();
    let flags = "--model-name old --encoder-only False --quantize False --optimize-ane False";
    let report = sandbox.json(&format!("compile -o coreml --model-path {MODEL} {flags}"));
    let target = &report["targets"][0];
    assert_eq!(
        (&report["name"], &target["precision"], &target["optimize_ane"]),
        (&"old".into(), &"f32".into(), &false.into())
    );
    assert!(sandbox.path("coreml/coreml-decoder-old.mlpackage").is_dir());

    let report = sandbox.json(&format!("compile -o migraphx --quantize True --encoder-only {MODEL}"));
    assert_eq!(report["targets"][0]["precision"], "f16");
    assert_eq!(sandbox.list("migraphx"), ["encoder_model.onnx", "weights.onnx_data"]);
}

#[test]
fn the_name_comes_from_the_input_as_typed() {
    let sandbox = Sandbox::new();
    let names = [
        ("whisper-base.en/model.safetensors", "whisper-base.en", "base.en"),
        ("tuned/model.fp32.safetensors", "tuned/model.fp32.safetensors", "tuned"),
        ("ggml-v2.final.safetensors", "ggml-v2.final.safetensors", "v2.final"),
        ("whisper-small.en", "whisper-small.en", "small.en"),
        ("deep/model.safetensors", "deep/../deep/.", "deep"),
    ];
    for (file, typed, name) in names {
        sandbox.save(file, &miniature(0), |_, _| {});
        assert_eq!(sandbox.json(&format!("inspect {typed}"))["name"], name);
    }
}

#[test]
fn encoders_are_named_so_that_whisper_cpp_finds_them() {
    let sandbox = Sandbox::new();
    sandbox.save("m.safetensors", &multilingual(), |_, _| {});
    let run = sandbox.succeed(
        "compile m.safetensors -o ggml,coreml,openvino --quantize q5_1 --encoder-only --compiled-only --audio-ctx 25",
    );
    let encoders = ["ggml-m-encoder.mlmodelc", "ggml-m-q5_1-encoder-openvino.bin", "ggml-m-q5_1-encoder-openvino.xml"];
    assert_eq!(sandbox.list("ggml"), [&encoders[..], &["ggml-m-q5_1.bin"]].concat());
    assert!(run.stdout.contains("-m ./ggml/ggml-m-q5_1.bin -ac 25 "), "{}", run.stdout);
    sandbox.succeed("compile ggml/ggml-m-q5_1.bin -o coreml,openvino --encoder-only --compiled-only");
    assert_eq!(sandbox.list("coreml"), encoders);
    sandbox.fail("compile ggml/ggml-m-q5_1.bin -o ggml", 1, &["being compiled"]);
    let stale = sandbox.succeed("compile m.safetensors -o ggml").stderr;
    assert!(stale.contains("ggml-m-encoder.mlmodelc is from earlier"), "{stale}");
}

#[test]
fn a_name_stays_one_word_in_a_printed_command() {
    let run = Sandbox::with_whole_model().succeed("compile whisper-m.safetensors -o openvino --name a;$(b)");
    assert!(run.stdout.contains("whisper-cli -m './openvino/ggml-a;$(b).bin'"), "{}", run.stdout);
}

#[test]
fn bad_usage_exits_with_2_and_says_what_fits() {
    let sandbox = Sandbox::new();
    let slips: [(&str, &[&str]); 8] = [
        ("-o tflite", &["coreml", "openvino"]),
        ("-o coreml --for genai", &["-o openvino"]),
        ("-o coreml --quantize int4", &["int8, palette6, palette4"]),
        ("-o coreml --quantize int8,palette4", &["one of them"]),
        ("-o coreml --quantize False --precision f16", &["means f32"]),
        ("-o migraphx --for whisper-mgx,amd-example", &["would both write"]),
        ("-o coreml --name ../up", &["--name"]),
        ("-o coreml --audio-ctx 0", &["--audio-ctx"]),
    ];
    slips.iter().for_each(|(options, phrases)| sandbox.fail(&format!("compile {MODEL} {options}"), 2, phrases));
    assert_eq!(sandbox.list("."), ["clip.wav", MODEL]);
}

#[test]
fn a_window_that_cannot_be_used_is_refused_with_the_reason() {
    let sandbox = Sandbox::new();
    sandbox.fail(
        &format!("compile {MODEL} -o coreml --for whisper.coreml --audio-ctx 25"),
        2,
        &["always fills the model's whole window"],
    );
    sandbox.fail(
        &format!("compile {MODEL} -o openvino --for genai --encoder-only --audio-ctx 25"),
        1,
        &["multiple of 50"],
    );
    sandbox.fail(&format!("compile {MODEL} -o openvino --audio-ctx 51"), 1, &["from 1 to 50"]);
}

#[test]
fn pooling_is_refused_where_it_could_lose_speech() {
    let sandbox = Sandbox::new();
    for (options, cause) in [
        ("-o openvino --audio-ctx 10", "would lose speech silently"),
        ("-o coreml --for whisperkit --encoder-only", "needs static shapes"),
        ("-o migraphx --audio-ctx 50", "needs static shapes"),
    ] {
        sandbox.fail(&format!("compile {MODEL} --pool-silence {options}"), 1, &[cause]);
    }
    assert_eq!(sandbox.list("."), ["clip.wav", MODEL]);
}

#[test]
fn a_missing_file_is_not_taken_for_a_hub_id() {
    Sandbox::new().fail("compile absent.safetensors -o coreml", 1, &["absent.safetensors: no such file"]);
}

#[test]
fn quiet_prints_nothing() {
    let run = Sandbox::new().succeed(&format!("compile {MODEL} -o coreml --precision f32 --quiet"));
    assert_eq!(run.stdout + &run.stderr, "");
}

#[test]
fn help_has_examples_and_each_shell_has_completions() {
    let sandbox = Sandbox::new();
    assert!(sandbox.succeed("compile --help").stdout.contains("wgc compile small -o ggml,coreml"));
    for shell in ["bash", "zsh", "fish", "powershell"] {
        assert!(sandbox.succeed(&format!("completions {shell}")).stdout.contains("optimize-ane"), "{shell}");
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let sandbox = Sandbox::new();
    for words in [&format!("inspect {MODEL} --ir"), &format!("compile {MODEL} -o migraphx"), "completions bash"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = sandbox.command(words).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &b""[..]), "{words}");
    }
}
