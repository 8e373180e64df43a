//! Models as people really change them, which must keep their words or be refused.

use serde_json::{Value, json};
use wgc::whisper::Dimensions;

use crate::support::{Sandbox, multilingual, sized};

/// A sandbox whose folder `m` holds a model with these sizes and configs.
fn with_model(change: impl FnOnce(&mut Dimensions), configs: &[(&str, Value)]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.save("m/model.safetensors", &sized(change), |_, _| {});
    configs.iter().for_each(|(name, config)| sandbox.write(&format!("m/{name}.json"), config.to_string()));
    sandbox
}

fn read_json(sandbox: &Sandbox, name: &str) -> Value {
    serde_json::from_slice(&std::fs::read(sandbox.path(name)).unwrap()).unwrap()
}

#[test]
fn one_appended_token_is_not_taken_for_the_next_standard_vocabulary() {
    for (tokens, mels, config, evidence) in [
        (51_866, 128, ("generation_config", json!({"no_timestamps_token_id": 50_363})), "no_timestamps_token_id"),
        (51_866, 128, ("generation_config", json!({"task_to_id": {"transcribe": 50_359}})), "task_to_id"),
        (51_866, 80, ("config", json!({})), "spectrogram of 80 bins"),
        (51_865, 80, ("config", json!({"forced_decoder_ids": [[1, 50_362]]})), "forced_decoder_ids"),
    ] {
        let sandbox = with_model(|sizes| (sizes.vocabulary, sizes.mels) = (tokens, mels), &[config]);
        for target in ["ggml", "onnx", "coreml --for whisperkit"] {
            sandbox.fail(&format!("compile m -o {target}"), 1, &[evidence, "tokenizer.json"]);
        }
    }
    let confirmed = [("generation_config", json!({"no_timestamps_token_id": 50_364}))];
    with_model(|sizes| sizes.vocabulary = 51_866, &confirmed).succeed("compile m -o ggml");
    with_model(|sizes| (sizes.vocabulary, sizes.mels) = (51_866, 128), &[]).succeed("compile m -o ggml");
}

#[test]
fn a_forced_prompt_is_read_in_every_spelling() {
    let german = json!({"forced_decoder_ids": [[1, 50_261], [2, 50_359], [3, 50_363]]});
    let sandbox = with_model(|_| {}, &[]);
    for (config, generation, language, task) in [
        (german.clone(), json!({}), json!("de"), "transcribe"),
        (german.clone(), json!({"forced_decoder_ids": null}), json!("de"), "transcribe"),
        (german.clone(), json!({"forced_decoder_ids": [[1, null], [2, 50_359]]}), json!(null), "transcribe"),
        (german.clone(), json!({"language": "French"}), json!("fr"), "transcribe"),
        (german, json!({"task": "translate"}), json!(null), "translate"),
        (json!({}), json!({"forced_decoder_ids": [[1, 50_261.0], [2, 50_358]]}), json!("de"), "translate"),
        (json!({}), json!({"language": "<|de|>", "task": "transcribe"}), json!("de"), "transcribe"),
        (json!({}), json!({"language": ["de"]}), json!("de"), "transcribe"),
    ] {
        sandbox.write("m/config.json", config.to_string());
        sandbox.write("m/generation_config.json", generation.to_string());
        let report = sandbox.json("inspect m");
        assert_eq!((&report["language"], &report["task"]), (&language, &json!(task)), "{config} {generation}");
    }
    sandbox.write("m/generation_config.json", r#"{"language": "klingon"}"#);
    assert!(sandbox.succeed("inspect m").stderr.contains("no language \"klingon\""));
}

#[test]
fn a_forced_prompt_reaches_each_consumer() {
    let sandbox = with_model(|_| {}, &[("config", json!({"forced_decoder_ids": [[1, 50_261], [2, 50_358]]}))]);
    for (target, words) in [
        ("ggml", r#"-m ./out/ggml-m.bin -nfa -l de --translate "$parts"/*.wav"#),
        ("openvino", r#" -l de --translate -oved CPU "$parts"/*.wav"#),
        ("coreml", r#" -l de --translate "$parts"/*.wav"#),
        ("openvino --for genai", r#"generate(audio, language="<|de|>", task="translate")"#),
        ("coreml --for whisperkit", r#"DecodingOptions(task: .translate, language: "de")"#),
        ("migraphx", "[50258, 50261, 50358, 50363]"),
    ] {
        let printed = sandbox.succeed(&format!("compile m -o {target} --out-dir out")).stdout;
        assert!(printed.contains(words), "{printed}");
    }
    for (options, language, task, ids) in [
        ("", json!("<|de|>"), json!("translate"), json!([[1, 50_261], [2, 50_358]])),
        (
            " --language french --task transcribe",
            json!("<|fr|>"),
            json!("transcribe"),
            json!([[1, 50_265], [2, 50_359]]),
        ),
        (" --language auto --task transcribe", json!(null), json!(null), json!([[1, null], [2, 50_359]])),
    ] {
        sandbox.succeed(&format!("compile m -o onnx{options}"));
        let written = read_json(&sandbox, "onnx/generation_config.json");
        assert_eq!([&written["language"], &written["task"], &written["forced_decoder_ids"]], [&language, &task, &ids]);
    }
    assert_eq!(sandbox.json("verify m -o openvino --audio clip.wav")["targets"][0]["transcripts"]["language"], "de");
    sandbox.fail("compile m -o ggml --language xx", 2, &["no language \"xx\""]);
}

#[test]
fn a_short_window_is_pointed_out_for_whisper_cpp() {
    let sandbox = with_model(|sizes| sizes.encoder.positions = 750, &[]);
    for format in ["ggml", "openvino", "coreml"] {
        let own = sandbox.succeed(&format!("compile m -o {format}")).stderr;
        assert!(own.contains("at most 15 s") && !own.contains("-l auto"), "{own}");
        let cut = sandbox.succeed(&format!("compile m -o {format} --audio-ctx 500")).stderr;
        assert!(
            cut.contains("at most 8.72 s") && cut.contains("-ac 500 and a language") == (format != "ggml"),
            "{cut}"
        );
        let padded = sandbox.succeed(&format!("compile m -o {format} --audio-ctx 300"));
        assert!(padded.stdout.contains("-ac 300 -nfa") && padded.stderr.contains("multiple of 256"));
    }
}

#[test]
fn whisperkit_is_refused_and_not_advised_for_what_it_cannot_run() {
    let sandbox = Sandbox::new();
    let tokenizer_of = |tokens| {
        sandbox.save("stock.safetensors", &sized(|sizes| sizes.vocabulary = tokens), |_, _| {});
        sandbox.succeed("compile stock.safetensors -o onnx");
        read_json(&sandbox, "onnx/tokenizer.json")
    };
    let (stock, mut english) = (tokenizer_of(51_865), tokenizer_of(51_864));
    let mut extended = stock.clone();
    extended["added_tokens"].as_array_mut().unwrap().push(json!({"id": 51_865, "content": "[cough]"}));
    english["added_tokens"].as_array_mut().unwrap().truncate(900);

    for (tokens, tokenizer, cause) in [
        (51_866, extended, "the token \"[cough]\""),
        (50_364, stock, "only 0 timestamp tokens"),
        (50_256 + 900, english, "English-only"),
    ] {
        sandbox.save("m/model.safetensors", &sized(|sizes| sizes.vocabulary = tokens), |_, _| {});
        sandbox.write("m/tokenizer.json", tokenizer.to_string());
        sandbox.fail("compile m -o coreml --for whisperkit", 1, &[cause]);
        let advice = sandbox.run("compile m -o ggml").stderr;
        assert!(advice.contains("optimum") && !advice.contains("whisperkit"), "{advice}");
        sandbox.succeed("compile m -o onnx");
    }
    let few_slots = sized(|sizes| sizes.decoder.iter_mut().for_each(|decoder| decoder.positions = 223));
    sandbox.save("few.safetensors", &few_slots, |_, _| {});
    sandbox.fail("compile few.safetensors -o coreml --for whisperkit", 1, &["223 positions"]);
}

#[test]
fn compile_says_what_an_adapter_was_merged_onto() {
    use safetensors::{Dtype, tensor::TensorView};

    let sandbox = Sandbox::new();
    sandbox.save("base.safetensors", &multilingual(), |_, _| {});
    let halves = [("A", vec![1, 128]), ("B", vec![128, 1])].map(|(half, shape)| {
        let name = format!("base_model.model.model.encoder.layers.0.self_attn.q_proj.lora_{half}.weight");
        (name, TensorView::new(Dtype::F32, shape, &[0; 512]).unwrap())
    });
    sandbox.write("lora/adapter_model.safetensors", safetensors::serialize(halves, None).unwrap());
    let config = json!({"peft_type": "LORA", "r": 1, "lora_alpha": 1, "base_model_name_or_path": "base.safetensors"});
    sandbox.write("lora/adapter_config.json", config.to_string());
    let printed = sandbox.succeed("compile lora -o openvino").stdout;
    assert!(printed.starts_with("Merged the adapter of lora/adapter_config.json onto base.safetensors."), "{printed}");
}
