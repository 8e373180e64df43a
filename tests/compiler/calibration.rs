//! `--calibrate`, and ggml's K types.

use std::fs;

use crate::support::{Sandbox, beeps, sized, wav};

const SPEECH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/crates/speech/src/speech.flac");

/// With `m.safetensors`, whose texts are short, and two clips in `speech`.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    let model = sized(|sizes| sizes.decoder.iter_mut().for_each(|decoder| decoder.positions = 12));
    sandbox.save("m.safetensors", &model, |_, _| {});
    sandbox.write("speech/a.flac", fs::read(SPEECH).unwrap());
    sandbox.write("speech/b.wav", beeps(0.9));
    sandbox
}

#[test]
fn each_kind_of_target_gets_closer_at_the_same_size() {
    let sandbox = sandbox();
    sandbox.write("other.wav", beeps(0.7));
    let compare =
        "compare m.safetensors -o ggml --quantize q4_0 --audio other.wav --max-wer-increase 1000 --calibrate speech";
    assert!(sandbox.json(compare)["command"].as_str().unwrap().ends_with(" --quantize q4_0 --calibrate speech"));

    // Unlike one that recites a text, this model depends on the audio.
    let random = wgc_whisper::miniature::checkpoint(*wgc::open(sandbox.path("m.safetensors")).unwrap().dimensions(), 0);
    sandbox.save("m.safetensors", &random, |_, _| {});
    for target in [
        "ggml --quantize q4_0",
        "coreml --quantize palette4",
        "openvino --quantize int4 --fold-layer-norm True",
        "onnx --quantize w8a8,int4",
    ] {
        let [rounded, calibrated] = ["", " --calibrate speech"]
            .map(|option| sandbox.json(&format!("compare m.safetensors -o {target} --audio other.wav{option}")));
        for (before, after) in
            rounded["rows"].as_array().unwrap().iter().zip(calibrated["rows"].as_array().unwrap()).skip(1)
        {
            let number = |row: &serde_json::Value, pointer| row.pointer(pointer).unwrap().as_f64().unwrap();
            assert!(
                number(after, "/accuracy/kl") < 0.8 * number(before, "/accuracy/kl"),
                "{target}\n{before}\n{after}"
            );
            assert!((number(after, "/bytes") / number(before, "/bytes") - 1.0).abs() < 1e-3, "{target}");
            let mut checks =
                after["checks"].as_array().unwrap().iter().filter(|check| check["question"] == "faithfulness");
            assert!(checks.all(|check| check["passed"] == true) && after["calibration"]["clips"] == 2, "{after}");
        }
        assert!(!calibrated["warnings"].to_string().contains("calibrate"));
    }
}

#[test]
fn the_bytes_follow_from_the_sound_and_not_from_names_or_threads() {
    let sandbox = sandbox();
    sandbox.write("renamed/z.flac", fs::read(SPEECH).unwrap());
    sandbox.write("renamed/deep/a.wav", beeps(0.9));
    sandbox.write("renamed/metadata.csv", "not, a\n\"table");
    let compile = "compile m.safetensors -o openvino --for genai --quantize int4";
    let report = sandbox.json(&format!("{compile} --calibrate speech --out-dir one"));
    for threads in ["1", "3"] {
        let mut command = sandbox.command(&format!("{compile} --calibrate renamed --out-dir two"));
        assert!(command.env("RAYON_NUM_THREADS", threads).output().unwrap().status.success());
        assert!(sandbox.tree("one") == sandbox.tree("two"));
    }
    let graph = fs::read_to_string(sandbox.path("one/openvino_encoder_model.xml")).unwrap();
    assert!(
        graph.contains(report["targets"][0]["calibration"]["digest"].as_str().unwrap()) && !graph.contains("speech")
    );
}

#[test]
fn scant_speech_is_warned_of_and_reused_clips_are_left_out() {
    let sandbox = sandbox();
    sandbox.write("steady/silence.wav", wav(16_000, 1, 2.0, 0.0));
    sandbox.write("steady/hum.wav", wav(16_000, 2, 2.0, 0.5));
    let verify = "verify m.safetensors -o openvino --quantize int8 --audio speech/b.wav --calibrate";
    let scant = sandbox.succeed(&format!("{verify} steady")).stderr;
    assert!(scant.contains("only 0.0 s of speech"), "{scant}");
    sandbox.fail(&format!("{verify} speech -q"), 1, &["calibrated on every clip"]);
    let partly =
        sandbox.json("verify m.safetensors -o openvino --quantize int8 --audio speech --calibrate speech/a.flac");
    assert!(partly["audio"]["clips"] == 1 && partly["warnings"].to_string().contains("1 of the 2 clips"), "{partly}");
    let card = "compile m.safetensors -o ggml --quantize q4_0 --calibrate speech --verify --model-card";
    sandbox.fail(card, 1, &["Nothing was written"]);
}

#[test]
fn what_cannot_be_done_is_refused_before_any_work() {
    let sandbox = sandbox();
    sandbox.fail("compile m.safetensors -o ggml --calibrate speech", 2, &["--quantize"]);
    sandbox.fail("compile m.safetensors -o ggml --quantize q4_0 --calibrate absent", 1, &["absent"]);
    sandbox.fail(
        "compile m.safetensors -o ggml --quantize q5_k --calibrate speech",
        1,
        &["rows of 128", "fits is q5_0"],
    );
    assert!(!sandbox.path("ggml").exists());
    sandbox.fail(
        "compile m.safetensors -o ggml --quantize q4_0 --calibrate absent --out-dir clip.wav",
        1,
        &["this is a file"],
    );
}
