//! Each mistake on the command line gets the next step.

use serde_json::Value;

use crate::support::{AUDIO, MODEL, Sandbox, WHOLE};

#[test]
fn a_wrong_word_is_answered_with_the_right_one() {
    let sandbox = Sandbox::with_whole_model();
    for (words, phrases) in [
        ("", &["--for", "-o gguf", "faster-whisper"][..]),
        ("-o faster-whisper", &["Give --for faster-whisper"]),
        ("-o out/", &["--out-dir"]),
        ("-o ggml clip.wav", &["give speech with --audio"]),
        ("-o corml", &["Did you mean -o coreml?"]),
        ("--for whisperx", &["give --for faster-whisper"]),
        ("--for whisper.cpp", &["take -o ggml"]),
        ("--for onnx", &["give -o onnx"]),
        ("-o ggml --quantize fp16", &["--precision f16"]),
        ("-o ggml --precision bf16", &["Give f16 or f32"]),
        ("-o ggml --max-size 60MiB", &["such as 60MB"]),
        ("-o ggml --max-size 60MB --quantize q4_0", &["--max-size", "--quantize"]),
    ] {
        sandbox.fail(&format!("compile {MODEL} {words}"), 2, phrases);
    }
    let modes = sandbox.run(&format!("compile {MODEL} -o coreml --quantize int3")).stderr;
    assert!(modes.contains("int8, palette6, palette4") && !modes.contains("q4_0"), "{modes}");
    sandbox.fail("compile speech/tiny-m -o ggml", 1, &["HF_HUB_OFFLINE", "no such file or folder"]);
    sandbox.fail(&format!("compile {WHOLE} -o ggml --language en-US"), 2, &["give en"]);
    sandbox.succeed(&format!("convert {WHOLE} -o ggml --quantize q4_0 --output out"));
    assert!(sandbox.run(&format!("verify out -o ggml {AUDIO}")).stderr.contains("add --against"));
}

#[test]
fn under_json_an_error_is_json() {
    let sandbox = Sandbox::with_tokenizer();
    for (words, code, kind, cause) in [
        ("compile absent.safetensors -o ggml", 1, "bad_input", "no such file"),
        ("compile whisper-mini.safetensors -o ggml", 1, "refusal", "added or pruned"),
        ("compile whisper-mini.safetensors -o coreml --out-dir clip.wav/out", 1, "refusal", "clip.wav"),
        ("compile whisper-mini.safetensors -o coreml --dump-ir clip.wav/ir", 1, "write", "clip.wav"),
        ("compile whisper-mini.safetensors", 2, "usage", "--for"),
        ("inspect --frobnicate", 2, "usage", "--frobnicate"),
    ] {
        let run = sandbox.run(&format!("{words} --json"));
        let error = serde_json::from_str::<Value>(&run.stdout).unwrap()["error"].take();
        assert_eq!((run.code, error["kind"].as_str()), (Some(code), Some(kind)), "{words}");
        assert!(error["message"].as_str().unwrap().contains(cause), "{error}");
    }
}

#[test]
fn compile_saves_the_report_of_a_check_that_fails_too() {
    let sandbox = Sandbox::new();
    let run = sandbox.run(&format!("compile {MODEL} -o coreml --verify {AUDIO} --max-kl 0 --report page.html --json"));
    assert_eq!(serde_json::from_str::<Value>(&run.stdout).unwrap()["passed"], false);
    assert!(std::fs::read_to_string(sandbox.path("page.html")).unwrap().contains("FAIL"));
    assert!(!sandbox.path("coreml").exists());
}

#[test]
fn each_command_has_its_own_examples() {
    let sandbox = Sandbox::new();
    for command in ["compile", "verify", "compare", "inspect", "targets", "completions"] {
        let help = sandbox.succeed(&format!("{command} --help")).stdout;
        let examples = help.split_once("Examples:\n").unwrap().1;
        assert!(examples.lines().all(|line| line.starts_with(&format!("  wgc {command}"))), "{examples}");
    }
}
