//! Finding the right command, and folders that are ready for the Hub.

use std::fs;

use serde_json::Value;

use crate::support::{MODEL, Sandbox, sized};

#[test]
fn the_manuals_table_is_what_the_targets_say() {
    let listing = Sandbox::new().json("targets");
    let quoted = |list: &Value, prefix: &str| {
        let words = list.as_array().unwrap().iter().map(|word| format!("`{prefix}{}`", word.as_str().unwrap()));
        words.collect::<Vec<_>>().join(", ")
    };
    let row = |target: &Value| {
        let [format, consumer] = ["format", "consumer"].map(|key| target[key].as_str().unwrap());
        format!(
            "| `{format}` | `{consumer}` | {} | {} |\n",
            quoted(&target["modes"], ""),
            quoted(&target["options"], "--")
        )
    };
    let rows: String = listing["targets"].as_array().unwrap().iter().map(row).collect();
    let manual = include_str!("../../docs/command-line.md");
    assert!(manual.contains(&format!("|---|\n{}\n", rows.replace("  |", " |"))), "{rows}");
}

#[test]
fn a_consumer_implies_its_format_if_it_has_only_one() {
    let sandbox = Sandbox::new();
    let report = sandbox.json(&format!("compile {MODEL} --for genai --encoder-only"));
    assert_eq!((&report["out_dir"], &report["targets"][0]["consumer"]), (&"openvino".into(), &"genai".into()));
    sandbox.fail(&format!("compile {MODEL} --for whisper.cpp"), 2, &["-o coreml or -o openvino or -o ggml"]);
    sandbox.fail(&format!("compile {MODEL}"), 2, &["say what to write", "--for", "-o"]);
}

#[test]
fn a_card_has_the_origin_and_the_accuracy_and_replaces_only_its_like() {
    let sandbox = Sandbox::new();
    let model = sized(|sizes| {
        sizes.encoder.positions = 1500;
        sizes.decoder.iter_mut().for_each(|decoder| decoder.positions = 12);
    });
    sandbox.save("tuned/model.safetensors", &model, |_, _| {});
    sandbox.write(
        "tuned/README.md",
        "\u{feff}---\r\nlicense: mit # a note\r\nbase_model:\r\n- openai/whisper-tiny\r\n---\r\nlicense: no",
    );
    let compile = "compile tuned -o ggml,ctranslate2 --name [a]_&x --out-dir private/place --model-card";
    let card = || fs::read_to_string(sandbox.path("private/place/README.md")).unwrap();
    sandbox.succeed(compile);
    for line in
        ["library_name: \"ctranslate2\"", "base_model: \"openai/whisper-tiny\"", "license: \"mit\"", r"# \[a\]\_\&x"]
    {
        assert!(card().lines().any(|found| found == line), "{line}\n{}", card());
    }
    assert!(card().contains("WhisperModel(folder)") && !card().contains("private") && !card().contains("KL"));
    sandbox.succeed(&format!("{compile} --verify --language de"));
    assert!(card().contains("was not measured") && !card().contains("0.0%"), "{}", card());
    sandbox.succeed(&format!("{compile} --verify --audio clip.wav"));
    assert!(card().contains("| changed words | 0.0% |"), "{}", card());
    assert!(
        sandbox.succeed(&compile.replace(" --model-card", "")).stderr.contains("README.md describes earlier files")
    );

    for theirs in [card().replace("A Whisper", "My Whisper"), card() + "Thanks.", "# Mine".into()] {
        sandbox.write("private/place/README.md", &theirs);
        sandbox.fail(compile, 1, &["README.md", "will not replace"]);
        assert_eq!(card(), theirs);
    }
}
