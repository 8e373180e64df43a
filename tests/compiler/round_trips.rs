//! GGUF, transformers' folder and OpenAI's checkpoint, written and read back.

use std::collections::BTreeMap;
use std::fs;

use half::bf16;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use serde_json::{Value, json};

use crate::support::{AUDIO, MODEL, Sandbox, sized};

fn weights(sandbox: &Sandbox, name: &str) -> BTreeMap<String, Vec<f32>> {
    let model = wgc::open(sandbox.path(name)).unwrap();
    model.weights().map(|(name, weight)| (name.into(), weight.to_vec().unwrap())).collect()
}

fn read_json(sandbox: &Sandbox, name: &str) -> Value {
    serde_json::from_slice(&fs::read(sandbox.path(name)).unwrap()).unwrap()
}

#[test]
fn gguf_keeps_a_pruned_vocabulary_and_the_settings() {
    let sandbox = Sandbox::with_tokenizer();
    let settings = json!({"alignment_heads": [[0, 1]], "language": "de", "suppress_tokens": [], "num_beams": 3});
    sandbox.write("generation_config.json", settings.to_string());
    sandbox.succeed(&format!("compile {MODEL} --for transformers --out-dir direct"));
    assert!(sandbox.succeed(&format!("compile {MODEL} -o gguf")).stdout.contains("language=\"de\""));
    sandbox.succeed("compile gguf --for transformers --out-dir back");
    assert!(sandbox.tree("back") == sandbox.tree("direct"));
    assert_eq!(read_json(&sandbox, "back/generation_config.json")["num_beams"], 3);
}

#[test]
fn a_gguf_mode_gives_narrow_matrices_shorter_blocks() {
    let sandbox = Sandbox::with_tokenizer();
    sandbox.succeed(&format!("compile {MODEL} -o gguf --quantize q6_k --verify {AUDIO}"));
    assert_eq!(sandbox.json("inspect gguf/mini-q6_k.gguf")["dtypes"], json!(["f16", "f32", "q6_k", "q8_0"]));
}

#[test]
fn a_damaged_gguf_file_is_read_or_refused_and_a_cut_one_is_refused() {
    let sandbox = Sandbox::with_tokenizer();
    sandbox.succeed(&format!("compile {MODEL} -o gguf --quantize q4_0"));
    let whole = fs::read(sandbox.path("gguf/mini-q4_0.gguf")).unwrap();
    let changes = prop::collection::vec((prop_oneof![4..64_usize, 0..12_000_usize], any::<u8>()), 1..4);
    let config =
        ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() };
    let check = |(changes, kept): (Vec<(usize, u8)>, usize)| {
        let mut bytes = whole.clone();
        sandbox.write("damaged/cut", &bytes[..kept]);
        prop_assert!(wgc::open(sandbox.path("damaged/cut")).is_err());
        changes.into_iter().for_each(|(at, byte)| bytes[at] = byte);
        sandbox.write("damaged/changed", bytes);
        match wgc::open(sandbox.path("damaged/changed")) {
            Ok(model) => _ = (model.vocabulary().is_ok(), model.weights().all(|(_, weight)| weight.to_vec().is_ok())),
            Err(error) => prop_assert!(error.to_string().contains("changed: "), "{}", error),
        }
        Ok(())
    };
    TestRunner::new(config).run(&(changes, prop_oneof![0..12_000_usize, 0..whole.len() - 32]), check).unwrap();
}

#[test]
fn a_gguf_header_past_a_limit_is_refused() {
    let sandbox = Sandbox::with_tokenizer();
    for (tensors, settings, cause) in
        [(u64::MAX, 0, "tensors, past"), (0, u64::MAX, "more values"), (0, 0, "architecture")]
    {
        sandbox.write("model.gguf", [&b"GGUF\x03\0\0\0"[..], &tensors.to_le_bytes(), &settings.to_le_bytes()].concat());
        sandbox.fail("inspect model.gguf", 1, &[cause]);
    }
}

#[test]
fn transformers_gets_each_precision_whole_or_in_shards() {
    let sandbox = Sandbox::with_tokenizer();
    let original = weights(&sandbox, MODEL);
    for (precision, dtype) in [("f32", "float32"), ("f16", "float16"), ("bf16", "bfloat16")] {
        let options = format!("--precision {precision} --max-shard-size 1MB --out-dir {precision}");
        sandbox.succeed(&format!("compile {MODEL} --for transformers {options} --verify {AUDIO}"));
        let mut expected = original.clone();
        if precision == "bf16" {
            expected.values_mut().flatten().for_each(|value| *value = bf16::from_f32(*value).to_f32());
        }
        assert!(weights(&sandbox, precision) == expected, "{precision}");
        assert_eq!(read_json(&sandbox, &format!("{precision}/config.json"))["torch_dtype"], dtype);
        assert!(sandbox.path(precision).join("model.safetensors.index.json").is_file());
    }
}

#[test]
fn openais_checkpoint_reads_back_and_takes_only_what_that_package_can() {
    let sandbox = Sandbox::with_tokenizer();
    sandbox.fail(&format!("compile {MODEL} --for openai-whisper"), 1, &["300 tokens", "--for transformers"]);
    sandbox.save("m/m.safetensors", &sized(|sizes| sizes.encoder.positions = 1500), |_, _| {});
    sandbox.succeed("compile m/m.safetensors --for openai-whisper");
    assert!(weights(&sandbox, "pytorch/m.pt") == weights(&sandbox, "m/m.safetensors"));
}

#[test]
fn a_model_with_a_short_window_of_its_own_gets_its_audio_in_parts() {
    let sandbox = Sandbox::with_whole_model();
    assert!(sandbox.succeed("compile whisper-m.safetensors -o ggml").stdout.contains("-segment_time 2 "));
    assert!(sandbox.succeed("compile whisper-m.safetensors -o ggml --audio-ctx 50").stdout.contains("-f AUDIO"));
}
