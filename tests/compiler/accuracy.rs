//! `verify` on folders of speech, `compare`, and `compile --verify`.

use serde_json::{Value, json};

use crate::support::{Sandbox, TEXT, beeps, sized};

/// With `m.safetensors`, whose texts are short, and three clips in `speech`.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.save("m.safetensors", &model(), |_, _| {});
    for (name, seconds) in [("a", 0.3), ("deep/b", 0.9), ("deep/c", 0.6)] {
        sandbox.write(&format!("speech/{name}.wav"), beeps(seconds));
    }
    sandbox
}

fn model() -> wgc::Checkpoint {
    sized(|sizes| sizes.decoder.iter_mut().for_each(|decoder| decoder.positions = 12))
}

fn accuracy(sandbox: &Sandbox, options: &str) -> Value {
    sandbox.json(&format!("verify m.safetensors -o openvino {options}"))["targets"][0]["accuracy"].take()
}

#[test]
fn word_errors_are_counted_against_the_texts() {
    let sandbox = sandbox();
    let untexted = accuracy(&sandbox, "--audio speech");
    assert_eq!(
        (&untexted["clips"], &untexted["wer"], &untexted["reference_wer"]),
        (&json!(3), &json!(null), &json!(null))
    );
    assert!((untexted["seconds"].as_f64().unwrap() - 1.8).abs() < 1e-3 && untexted["changed_words"] == 0.0);

    assert!(sandbox.succeed("verify m.safetensors -o openvino --audio speech").stderr.contains("no texts were found"));
    sandbox.write("speech/a.txt", TEXT.to_uppercase());
    let right = accuracy(&sandbox, "--audio speech --clips 1 --language en");
    assert_eq!((&right["clips"], &right["wer"], &right["reference_wer"]), (&json!(1), &json!(0.0), &json!(0.0)));
    sandbox.write("speech/deep/c.txt", "a t in");
    let mixed = accuracy(&sandbox, "--audio speech --language en");
    assert!(mixed["wer"].as_f64().unwrap() > 10.0 && mixed["wer_change_interval"] == json!([0.0, 0.0]), "{mixed}");
}

#[test]
fn a_bad_clip_is_named() {
    let sandbox = sandbox();
    sandbox.write("speech/deep/d.wav", "words".repeat(99));
    sandbox.fail("verify m.safetensors -o openvino --audio speech", 1, &["d.wav", "not audio"]);
}

#[test]
fn the_users_limits_are_stricter_and_stop_a_compile() {
    let sandbox = sandbox();
    let words = "m.safetensors -o ggml --quantize q4_0 --audio speech --out-dir out -q";
    sandbox.fail(&format!("compile {words} --verify --max-kl 1e-6"), 1, &["KL", "1.00e-6", "Nothing was written"]);
    sandbox.fail(&format!("compile {words}"), 2, &["--verify"]);
    sandbox.fail(&format!("verify {words} --max-kl NaN"), 2, &["0 or more"]);
    assert!(!sandbox.path("out").exists());
    let report = sandbox.json(&format!("compile {words} --verify"));
    assert!(
        report["targets"][0]["accuracy"]["kl"].as_f64().unwrap() > 1e-4 && sandbox.list("out") == ["ggml-m-q4_0.bin"]
    );
}

#[test]
fn against_takes_the_reference_from_another_model() {
    let sandbox = sandbox();
    sandbox.succeed("compile m.safetensors -o ggml --quantize q5_0 --out-dir out");
    let kl = |words: &str| {
        sandbox.json(&format!("verify {words} --audio speech/a.wav"))["targets"][0]["accuracy"]["kl"].as_f64().unwrap()
    };
    let theirs = kl("out/ggml-m-q5_0.bin -o openvino --precision f32 --against m.safetensors");
    assert!((theirs / kl("m.safetensors -o ggml --quantize q5_0") - 1.0).abs() < 0.01 && theirs > 1e-4);

    sandbox.save("broken.safetensors", &model(), |name, values| {
        if name == "decoder.layers.0.fc2.weight" {
            values.fill(0.0);
        }
    });
    sandbox.fail(
        "verify broken.safetensors -o openvino --against m.safetensors --audio speech -q",
        1,
        &["decoder.layers.0.fc2.weight"],
    );
    sandbox.fail("verify whisper-mini.safetensors -o openvino --against m.safetensors", 1, &["different vocabularies"]);
}

#[test]
fn a_ggml_file_is_judged_with_its_own_filters_and_tokens() {
    const FILTERS: std::ops::Range<usize> = 56..56 + 4 * 80 * 201;
    let sandbox = sandbox();
    sandbox.succeed("compile m.safetensors -o ggml --out-dir out");
    let sound = std::fs::read(sandbox.path("out/ggml-m.bin")).unwrap();
    let (mut filters, mut tokens) = (sound.clone(), sound.clone());
    filters[FILTERS].rotate_left(4 * 201 * 7);
    let token = sound.windows(7).position(|bytes| bytes == b"\x03\0\0\0 on").unwrap();
    tokens[token + 5] = b'x';
    for (bytes, check) in [(filters, "mel_filters"), (tokens, "vocabulary")] {
        sandbox.write("theirs.bin", bytes);
        let run = sandbox.run("verify theirs.bin -o ggml --against m.safetensors --audio speech/a.wav --json");
        let target = &serde_json::from_str::<Value>(&run.stdout).unwrap()["targets"][0];
        let failed = target["checks"].as_array().unwrap().iter().find(|check| check["passed"] == false).unwrap();
        assert_eq!((run.code, &failed["name"]), (Some(1), &json!(check)));
        assert_eq!(target["transcripts"]["compiled"] == "a t xn", check == "vocabulary");
    }
}

#[test]
fn a_short_window_is_held_against_the_whole_one() {
    let sandbox = sandbox();
    let run = sandbox.run("verify m.safetensors -o openvino --audio-ctx 10 --audio speech/a.wav --max-kl 1e-7 --json");
    let target = &serde_json::from_str::<Value>(&run.stdout).unwrap()["targets"][0];
    assert!(run.code == Some(1) && target["faults"][0].as_str().unwrap().contains("--audio-ctx"), "{target}");
    assert!(target["graphs"][0]["outputs"][0]["error"].as_f64().unwrap() < 1e-4);
}

#[test]
fn compare_recommends_the_smallest_within_the_limit() {
    let sandbox = sandbox();
    let compare =
        |limit: &str| sandbox.json(&format!("compare m.safetensors -o ggml --audio speech --name it's<b>{limit}"));
    let (strict, lax) = (compare(" --report page.html"), compare(" --max-wer-increase 200 --quantize q8_0,q4_0"));
    let rows = strict["rows"].as_array().unwrap();
    let column = |name: &str| Value::from_iter(rows.iter().map(|row| row[name].clone()));
    assert_eq!(column("quantization").as_array().unwrap()[..3], [json!(null), json!("q8_0"), json!("q5_1")]);
    let within = rows.iter().filter(|row| row["estimated_rise"].as_f64().unwrap() <= 0.5);
    let chosen = &rows[strict["recommended"].as_u64().unwrap() as usize];
    assert_eq!(chosen["bytes"].as_u64(), within.filter_map(|row| row["bytes"].as_u64()).min());

    assert_eq!((lax["rows"].as_array().unwrap().len(), &lax["recommended"]), (3, &json!(2)));
    let command = shlex::split(lax["command"].as_str().unwrap()).unwrap();
    let compiled = sandbox.json(&command[1..].join(" "));
    let file = &compiled["targets"][0]["files"][0];
    assert_eq!((&file["path"], &file["bytes"]), (&json!("ggml/ggml-it's<b>-q4_0.bin"), &lax["rows"][2]["bytes"]));

    let page = std::fs::read_to_string(sandbox.path("page.html")).unwrap();
    assert!(
        page.matches("<circle").count() == 2 * rows.len() && !page.contains("<b>") && !page.contains("NaN"),
        "{page}"
    );
    let sizes = ["", " --compiled-only"].map(|option| {
        sandbox.json(&format!("compare m.safetensors -o coreml --quantize int8 --audio speech/a.wav{option}"))["rows"]
            [1]["bytes"]
            .take()
    });
    assert_eq!(sizes[0], sizes[1]);
    sandbox.fail("compare m.safetensors -o ggml,coreml", 2, &["one target"]);
    sandbox.fail("compare m.safetensors -o ggml --audio speech --report speech/a.wav", 1, &["this is an input"]);
}
