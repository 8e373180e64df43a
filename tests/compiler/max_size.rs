//! `--max-size`

use serde_json::Value;
use wgc::evaluate::{self, Speech, VerifyOptions};
use wgc::ir::Scheme;
use wgc::whisper::{AttentionKind, Half, Part};
use wgc::{ByteSize, Job, Mode, Settings, SizeFit};

use crate::support::{AUDIO, MODEL, Sandbox, TEXT, beeps, sized};

fn total(files: &Value) -> u64 {
    files.as_object().unwrap().values().map(|bytes| bytes.as_u64().unwrap()).sum()
}

/// The size that the refusal of one byte names.
fn smallest(sandbox: &Sandbox, words: &str) -> u64 {
    let refusal = sandbox.run(&format!("compile {words} --max-size 1")).stderr;
    let size = refusal.split_once("it fits is ").expect(&refusal).1.split_once(". ").unwrap().0;
    size.parse::<ByteSize>().unwrap().0
}

#[test]
fn sizes_are_powers_of_ten() {
    for (text, bytes) in [("60MB", 60_000_000), ("1.5 gb", 1_500_000_000), ("1234", 1234), ("0.25kB", 250)] {
        assert_eq!(text.parse(), Ok(ByteSize(bytes)));
        assert_eq!(ByteSize(bytes).to_string().parse(), Ok(ByteSize(bytes)));
    }
    assert!(["", "MB", "0", "-1MB", "1MiB", "nanMB", "1e30"].iter().all(|text| text.parse::<ByteSize>().is_err()));
}

#[test]
fn each_mixture_fits_uses_up_its_size_and_is_compiled_faithfully() {
    let sandbox = Sandbox::with_tokenizer();
    for target in [
        "-o gguf",
        "--for whisper.coreml --compiled-only",
        "-o openvino",
        "--for genai --half-rate",
        "--for optimum --pool-silence",
        "--for sherpa-onnx",
        "-o migraphx --fold-layer-norm True",
    ] {
        let words = format!("{MODEL} {target}");
        let least = smallest(&sandbox, &words);
        for size in [least, least + 150_000] {
            let found = sandbox.json(&format!("inspect {words} --max-size {size}"))["targets"][0].take();
            assert!((size - 30_000..=size).contains(&total(&found["files"])), "{target}: {size}, {}", found["files"]);
            let report = sandbox.run(&format!("verify {words} --max-size {size} {AUDIO} --json")).stdout;
            let checks = serde_json::from_str::<Value>(&report).unwrap()["targets"][0]["checks"].take();
            let mut faithful =
                checks.as_array().expect(&report).iter().filter(|check| check["question"] == "faithfulness");
            assert!(
                faithful.clone().count() > 0 && faithful.all(|check| check["passed"] == true),
                "{target}: {checks}"
            );
        }
    }
}

#[test]
fn the_same_inputs_give_the_same_bytes_and_floats_stay_if_they_fit() {
    let sandbox = Sandbox::with_tokenizer();
    sandbox.write("other.wav", beeps(0.7));
    for folder in ["one", "two"] {
        sandbox.succeed(&format!("compile {MODEL} -o gguf --max-size 1.2MB --calibrate other.wav --out-dir {folder}"));
    }
    assert!(sandbox.tree("one") == sandbox.tree("two") && sandbox.path("one/mini-1.2MB.gguf").is_file());
    assert!(sandbox.tree("one").values().map(Vec::len).sum::<usize>() <= 1_200_000);
    assert_eq!(
        sandbox.json(&format!("inspect {MODEL} -o gguf --max-size 1GB"))["targets"][0]["quantization"],
        Value::Null
    );
    assert!(sandbox.succeed(&format!("compile {MODEL} -o coreml --max-size 1MB")).stdout.contains("iOS 16"));
}

#[test]
fn a_format_with_one_type_gets_the_most_faithful_that_fits() {
    let sandbox = Sandbox::new();
    sandbox.save("m.safetensors", &sized(|sizes| sizes.encoder.positions = 500), |_, _| {});
    let inspect =
        |options: String| sandbox.json(&format!("inspect m.safetensors -o ggml {options}"))["targets"][0].take();
    let size = total(&inspect("--quantize q8_0".into())["files"]);
    assert_eq!(inspect(format!("--max-size {size}"))["quantization"], "q8_0");
    assert!(inspect(format!("--max-size {}", size - 1))["quantization"].as_str().unwrap().starts_with("q5"));
}

/// The model that recites is too sure of its text to have a divergence, so this one is random.
#[test]
fn estimated_costs_are_near_the_measured_divergence() {
    let model = wgc_whisper::miniature::checkpoint(wgc_whisper::miniature::dimensions(), 0);
    let mut job = Job { target: &wgc::targets::OpenVinoGenAi, settings: Settings::new("m") };
    let plain = wgc::compile(&model, job.target, &job.settings).unwrap().shipped_bytes();
    evaluate::fit(&model, &mut job, ByteSize(plain - 1_300_000), None, &()).unwrap();
    let fit = job.settings.size_fit.clone().unwrap();
    assert_eq!(job.settings.quantization.as_deref(), Some(Mode::MIXED));
    assert!(fit.choices.values().any(|(scheme, _)| matches!(scheme, Scheme::Int4(_))));
    for id in [
        Half::Encoder.weight(Part::Conv2),
        Half::Encoder.layer_weight(0, Part::MlpInput),
        Half::Encoder.layer_weight(1, Part::Value(AttentionKind::SelfAttention)),
        Half::Decoder.layer_weight(0, Part::Key(AttentionKind::CrossAttention)),
        Half::Decoder.weight(Part::TokenEmbedding),
    ] {
        job.settings.size_fit = Some(SizeFit::new(fit.max_size, [(id, fit.choices[&id])]).into());
        let compiled = wgc::compile(&model, job.target, &job.settings).unwrap();
        let verdict = evaluate::verify(&[compiled], &Speech::built_in(), &VerifyOptions::default(), &()).unwrap();
        let ratio = fit.choices[&id].1.unwrap() / verdict.targets[0].accuracy.as_ref().unwrap().kl;
        assert!((0.4..2.5).contains(&ratio), "{id}: {ratio}");
    }
}

#[test]
fn compare_picks_among_models_by_their_word_errors() {
    let sandbox = Sandbox::with_tokenizer();
    let reciting = |text| wgc_whisper::miniature::reciting(&crate::support::miniature(1), text);
    sandbox.save("worse.safetensors", &reciting("a t in"), |_, _| {});
    sandbox.save("large/large.safetensors", &sized(|_| {}), |_, _| {});
    let command = format!("compare worse.safetensors {MODEL} large/large.safetensors -o gguf --max-size 1.5MB {AUDIO}");
    sandbox.fail(&command, 2, &["text"]);
    sandbox.write("clip.txt", TEXT);
    let report = sandbox.json(&command);
    let names = Vec::from_iter(report["rows"].as_array().unwrap().iter().map(|row| row["name"].as_str().unwrap()));
    assert_eq!((names, report["recommended"].as_u64()), (vec!["worse", "mini"], Some(1)), "{report}");
    assert_eq!(report["command"], format!("wgc compile {MODEL} -o gguf --max-size 1.5MB"));
    assert!(report["warnings"].to_string().contains("large.safetensors is left out"));
}

#[test]
fn gguf_keeps_the_slow_types_out_of_the_encoder() {
    let model = crate::support::miniature(0);
    let contract = wgc::Target::contract(&wgc::targets::GgufTranscribeCpp);
    let schemes = |half: Half| {
        let id = half.layer_weight(0, Part::MlpInput);
        contract.schemes_for(id, &model[id])
    };
    assert_eq!(schemes(Half::Encoder), [Scheme::Q8_0]);
    assert!(schemes(Half::Decoder).contains(&Scheme::Q4_0));
}
