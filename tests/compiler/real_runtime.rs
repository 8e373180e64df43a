//! `--run`, against shell scripts that stand in for the runtimes.
#![cfg(unix)]

use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use serde_json::{Value, json};

use crate::support::{Sandbox, TEXT, WHOLE, beeps, sized};

const GGML: &str = "-o ggml";
/// Needs its model, logs as whisper.cpp does, and saves `$TEXT` for each recording.
const WHISPER_CLI: &str = r#"
while [ $# -gt 0 ]; do
    case $1 in
        -m) [ "$(head -c 4 "$2")" = lmgg ] || { echo "invalid model data" >&2; exit 3; }
            [ -z "$CORE_ML" ] || [ ! -f "${2%.bin}-encoder.mlmodelc/model.mil" ] || echo "Core ML model loaded"
            echo "system_info: n_threads = 4";;
        -f) [ "$(head -c 4 "$2")" = RIFF ] && echo "$TEXT" > "$2.txt";;
    esac
    shift
done"#;
const WHISPERKIT_CLI: &str = r#"
while [ $# -gt 0 ]; do
    case $1 in
        --model-path) [ -d "$2/TextDecoder.mlmodelc" ] && echo "Total load time: 1.50 seconds" || exit 1;;
        --download-tokenizer-path) [ -f "$2/tokenizer.json" ] || exit 1;;
        --report-path) reports=$2;;
        --audio-path) echo "{\"text\": \"$TEXT\"}" > "$reports/$(basename "$2" .wav).json";;
    esac
    shift
done"#;

/// Each call's arguments are appended to the sandbox's `calls`.
fn with_program(name: &str, body: &str) -> Sandbox {
    let (sandbox, path) = (Sandbox::with_whole_model(), format!("bin/{name}"));
    let start = "#!/bin/sh\n[ \"$1\" = --version ] && echo 'version: 1.2.3' && exit\necho \"$@\" >> calls";
    sandbox.write("source", format!("{start}\nTEXT=${{TEXT-{TEXT}}}\n{body}\n"));
    sandbox.write("bin/.keep", "");
    // Written by another process, since a file that any of this one's children holds open cannot be run.
    assert!(Command::new("cp").args([sandbox.path("source"), sandbox.path(&path)]).status().unwrap().success());
    fs::set_permissions(sandbox.path(&path), fs::Permissions::from_mode(0o755)).unwrap();
    sandbox
}

fn command(sandbox: &Sandbox, words: &str) -> Command {
    let mut command = sandbox.command(words);
    command.env("PATH", format!("{}:/usr/bin:/bin", sandbox.path("bin").display()));
    command
}

/// The last target's `run`, and the faults of the checks that fail.
fn verify(sandbox: &Sandbox, options: &str, variables: &[(&str, &str)]) -> (Value, Vec<Value>) {
    let words = format!("verify {WHOLE} {options} --audio clip.wav --run --json");
    let output = command(sandbox, &words).envs(variables.iter().copied()).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    let target = report["targets"].as_array().unwrap().last().unwrap();
    let faults = target["checks"].as_array().unwrap().iter().map(|check| check["fault"].clone());
    let faults = Vec::from_iter(faults.filter(|fault| !fault.is_null()));
    assert_eq!(output.status.code(), Some(if faults.is_empty() { 0 } else { 1 }), "{report}");
    (target["run"].clone(), faults)
}

#[track_caller]
fn assert_fault(faults: &[Value], kind: &str, phrase: &str) {
    assert!(faults[0]["kind"] == kind && faults[0]["message"].as_str().unwrap().contains(phrase), "{faults:?}");
}

#[test]
fn a_run_reports_these_fields_and_is_null_unless_asked_for() {
    let sandbox = with_program("whisper-cli", WHISPER_CLI);
    let (run, faults) = verify(&sandbox, GGML, &[]);
    let fields = ["consumer", "version", "wer", "changed_words", "derailed", "transcript"].map(|key| &run[key]);
    assert_eq!(json!(fields), json!(["whisper.cpp", "1.2.3", null, 0.0, 0, TEXT]), "{faults:?}");
    assert!(run["load_seconds"].is_number() && run["seconds"].is_number());
    assert!(fs::read_to_string(sandbox.path("calls")).unwrap().contains(" -l auto "));
    assert_eq!(sandbox.json(&format!("verify {WHOLE} {GGML} --audio clip.wav"))["targets"][0]["run"], Value::Null);

    sandbox.write("speech/$(touch gone) -x.wav", beeps(0.5));
    sandbox.write("speech/$(touch gone) -x.txt", "a t on on");
    let compare = format!("compare {WHOLE} {GGML} --quantize q8_0 --audio speech --run --json");
    let report: Value = serde_json::from_slice(&command(&sandbox, &compare).output().unwrap().stdout).unwrap();
    assert_eq!(Vec::from_iter(report["rows"].as_array().unwrap().iter().map(|row| &row["run"]["wer"])), [25.0; 2]);
    assert!(!sandbox.path("gone").exists());
}

#[test]
fn whisper_cpp_must_show_that_it_loaded_the_core_ml_encoder() {
    let sandbox = with_program("whisper-cli", WHISPER_CLI);
    for options in ["-o coreml", "-o ggml,coreml"] {
        assert_eq!(verify(&sandbox, options, &[("CORE_ML", "1")]).1, [Value::Null; 0]);
    }
    assert_fault(&verify(&sandbox, "-o coreml", &[]).1, "files_not_used", "-DWHISPER_COREML=1");
}

#[test]
fn whisperkit_gets_the_folder_and_its_reports_are_read() {
    let (run, faults) = verify(&with_program("whisperkit-cli", WHISPERKIT_CLI), "--for whisperkit", &[]);
    assert_eq!((&run["load_seconds"], &run["transcript"], faults), (&json!(1.5), &json!(TEXT), vec![]));
    let failing = with_program("whisperkit-cli", "echo 'Error when transcribing a.wav: no such model'");
    assert_fault(&verify(&failing, "--for whisperkit", &[]).1, "runtime_failed", "no such model");
}

#[test]
fn other_words_than_the_references_fail() {
    let sandbox = with_program("whisper-cli", WHISPER_CLI);
    assert_fault(&verify(&sandbox, GGML, &[("TEXT", "")]).1, "empty", "in whisper.cpp");
    assert_fault(&verify(&sandbox, GGML, &[("TEXT", &"a t ".repeat(30))]).1, "loops", "in whisper.cpp");
}

#[test]
fn a_damaged_file_reaches_the_runtime() {
    let sandbox = with_program("whisper-cli", WHISPER_CLI);
    sandbox.succeed(&format!("compile {WHOLE} {GGML}"));
    sandbox.write("ggml/ggml-m.bin", "damaged");
    let faults = verify(&sandbox, "-o ggml --out-dir ggml", &[]).1;
    assert_fault(&faults[1..], "runtime_failed", "invalid model data");
}

#[test]
fn a_runtime_that_crashes_or_hangs_fails_with_its_message_and_nothing_is_written() {
    let crashing = with_program("whisper-cli", "echo 'out of memory' >&2; kill -KILL $$");
    assert_fault(&verify(&crashing, GGML, &[]).1, "runtime_failed", "out of memory");
    let compile = command(&crashing, &format!("compile {WHOLE} {GGML} --verify --run --audio clip.wav")).output();
    assert!(compile.unwrap().status.code() == Some(1) && !crashing.path("ggml").exists());

    let hanging = with_program("whisper-cli", "echo 'waiting for a lock'; sleep 600");
    assert_fault(&verify(&hanging, "-o ggml --run-timeout 2", &[]).1, "runtime_hung", "waiting for a lock");
}

#[test]
fn a_missing_runtime_is_named_with_how_to_install_it() {
    let sandbox = with_program("python3", "echo \"ModuleNotFoundError: No module named 'optimum'\"; exit 1");
    for (options, phrases) in [
        (GGML, ["whisper-cli is not on the path", "brew install whisper-cpp"]),
        ("--for optimum", ["No module named 'optimum'", "pip install optimum-onnx"]),
        ("--for transformers.js", ["node, which is not on the path", "npm install @huggingface/transformers"]),
        ("--for whisper.coreml", ["no program", "Leave it out"]),
    ] {
        let mut command = sandbox.command(&format!("verify {WHOLE} {options} --run"));
        let output = command.env("PATH", sandbox.path("bin")).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(1) && phrases.iter().all(|phrase| message.contains(phrase)), "{message}");
    }
}

#[test]
fn ctrl_c_ends_the_runtime_and_removes_its_folder() {
    let sandbox = with_program("whisper-cli", "echo $$ > id; mv id pid; exec sleep 600");
    sandbox.write("temporary/.keep", "");
    let mut verify = command(&sandbox, &format!("verify {WHOLE} {GGML} --audio clip.wav --run"));
    let mut wgc = verify.env("TMPDIR", sandbox.path("temporary")).stderr(Stdio::null()).spawn().unwrap();
    let start = Instant::now();
    while !sandbox.path("pid").exists() && start.elapsed() < Duration::from_secs(120) {
        thread::sleep(Duration::from_millis(10));
    }
    let kill = |words: String| Command::new("sh").args(["-c", &format!("kill {words}")]).output().unwrap().status;
    assert!(kill(format!("-INT {}", wgc.id())).success());
    assert_eq!(wgc.wait().unwrap().code(), Some(130));
    assert!(!kill(format!("-0 {}", fs::read_to_string(sandbox.path("pid")).unwrap())).success());
    assert_eq!(sandbox.list("temporary"), [".keep"]);
}

#[test]
fn the_printed_usage_of_an_encoder_alone_runs_as_typed_in_any_folder() {
    let sandbox = with_program("whisper-cli", WHISPER_CLI);
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_wgc"), sandbox.path("bin/wgc")).unwrap();
    sandbox.save(WHOLE, &sized(|sizes| sizes.encoder.positions = 1500), |_, _| {});
    let mut compile = sandbox.command(&format!("compile {WHOLE} -o coreml --json"));
    let output = compile.arg("--out-dir=-it's $(a) b").output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let source = report["targets"][0]["program"]["source"].as_str().unwrap().replace("AUDIO", "clip.wav");
    let mut shell = Command::new("sh");
    shell.args(["-ec", &source]).current_dir(sandbox.path("")).env("CORE_ML", "1");
    let output = shell.env("PATH", format!("{}:/usr/bin:/bin", sandbox.path("bin").display())).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("Core ML model loaded"), "{source}\n{output:?}");
    assert_eq!(fs::read_to_string(sandbox.path("clip.wav.txt")).unwrap().trim(), TEXT);
}
