use crate::support::{AUDIO, MANIFEST, MODEL, Sandbox, miniature, multilingual, shaped_wav, wav};

#[test]
fn inspect_describes_a_model_without_reading_a_weight() {
    let sandbox = Sandbox::new();
    sandbox.save("nan.safetensors", &multilingual(), |_, values| values.fill(f32::NAN));
    insta::assert_snapshot!(
        sandbox.succeed("inspect nan.safetensors -o coreml --quantize palette6 --fold-layer-norm True").stdout
    );
}

#[test]
fn inspect_says_which_targets_are_out_of_reach() {
    let report = Sandbox::new().json(&format!("inspect {MODEL}"));
    let refused = report["reachable"].as_array().unwrap().iter().filter(|target| !target["refusal"].is_null());
    assert_eq!(
        refused.map(|target| &target["format"]).collect::<Vec<_>>(),
        ["coreml", "openvino", "onnx", "onnx", "onnx", "ggml", "gguf", "ctranslate2", "mlx", "safetensors", "pytorch"]
    );
}

#[test]
fn inspect_prints_text_that_parses_and_a_picture_by_layer() {
    let sandbox = Sandbox::new();
    let text = sandbox.succeed(&format!("inspect {MODEL} -o openvino --ir")).stdout;
    let module = wgc::ir::parse(&text, |name, shape| Some(wgc_whisper::miniature::weight(name, shape, 0))).unwrap();
    assert_eq!(module.to_string(), text);
    let picture = sandbox.succeed(&format!("inspect {MODEL} --dot")).stdout;
    assert!(picture.starts_with("digraph") && picture.matches("label=\"decoder.1\"\n").count() == 1, "{picture}");
}

#[test]
fn verify_takes_any_rate_and_channel_count() {
    let sandbox = Sandbox::new();
    for (rate, channels) in [(16_000, 1), (44_100, 2), (8_000, 6)] {
        sandbox.write("tone.wav", shaped_wav(rate, channels, 0.5, |frame| (frame % (rate / 4)) as f32 / rate as f32));
        let report = sandbox.json(&format!("verify {MODEL} -o openvino --audio tone.wav"));
        assert!(
            (report["audio"]["seconds"].as_f64().unwrap() - 0.5).abs() < 1e-3 && report["passed"] == true,
            "{report}"
        );
    }
    sandbox.write("long.wav", shaped_wav(22_050, 1, 3.0, |frame| (frame % 5000) as f32 / 1e4));
    let report = sandbox.json(&format!("verify {MODEL} -o openvino --audio long.wav"));
    assert!((report["audio"]["seconds"].as_f64().unwrap() - 3.0).abs() < 1e-3, "{report}");
}

#[test]
fn verify_says_what_is_wrong_with_the_audio() {
    let sandbox = Sandbox::new();
    let bad = [
        (wav(16_000, 1, 0.5, 0.0), "silence"),
        (wav(16_000, 1, 0.0, 0.5), "empty"),
        (vec![], "empty"),
        (b"words".repeat(99), "not audio"),
    ];
    for (bytes, cause) in bad {
        sandbox.write("clip.wav", bytes);
        sandbox.fail(&format!("verify {MODEL} -o openvino --audio clip.wav"), 1, &["clip.wav", cause]);
    }
}

#[test]
fn verify_takes_a_language_that_the_model_has() {
    let sandbox = Sandbox::new();
    sandbox.save("m.safetensors", &multilingual(), |_, _| {});
    let pair = &sandbox.json("verify m.safetensors -o openvino --language de")["targets"][0]["transcripts"];
    assert_eq!((&pair["language"], &pair["compiled"]), (&"de".into(), &pair["reference"]));
    sandbox.fail("verify m.safetensors -o openvino --language xx", 2, &["en zh de"]);
}

#[test]
fn verify_catches_files_from_other_weights_options_or_versions() {
    let sandbox = Sandbox::new();
    sandbox.save("other/mini.safetensors", &miniature(1), |_, _| {});
    sandbox.succeed(&format!("compile {MODEL} -o openvino --out-dir out"));
    let verify =
        |model: &str, options: &str| format!("verify {model} -o openvino {AUDIO} --out-dir out --quiet{options}");
    sandbox.succeed(&verify(MODEL, ""));
    sandbox.fail(&verify("other/mini.safetensors", ""), 1, &["ggml-mini-encoder-openvino.bin is not what"]);
    sandbox.fail(&verify(MODEL, " --precision f32"), 1, &["and 1 more are not what"]);
    sandbox.fail(&verify(MODEL, " --name else"), 1, &["missing"]);

    for name in ["ggml-mini-encoder-openvino.xml", MANIFEST].map(|name| format!("out/{name}")) {
        let text = std::fs::read_to_string(sandbox.path(&name)).unwrap();
        sandbox.write(&name, text.replace(env!("CARGO_PKG_VERSION"), "0.0.7"));
    }
    sandbox.fail(&verify(MODEL, ""), 1, &["another version of wgc, 0.0.7"]);
}

#[test]
fn the_report_is_one_page_that_never_replaces_an_input() {
    let sandbox = Sandbox::new();
    let run = sandbox.succeed(&format!("verify {MODEL} -o coreml {AUDIO} --report page.html --name <b>&"));
    let (page, verdict) =
        (std::fs::read_to_string(sandbox.path("page.html")).unwrap(), run.stdout.lines().last().unwrap());
    assert!(
        verdict.starts_with("PASS") && page.contains(verdict) && page.contains("<h1>&lt;b&gt;&amp;</h1>"),
        "{page}"
    );
    assert!(page.matches("<svg").count() == 2 && !page.contains("http") && !page.contains("<script"));
    sandbox.fail(&format!("verify {MODEL} -o coreml --report {MODEL}"), 1, &["this is an input"]);
    sandbox.fail(&format!("verify {MODEL} -o coreml --report clip.wav/page.html"), 1, &["is a file"]);
}
