//! The command line on inputs other than a plain folder: what wgc wrote itself, adapters, and what it must refuse.
#![cfg(feature = "cli")]

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value, json};
use tempfile::TempDir;
use wgc::ir::Interpreter;
use wgc_ir::{Builder, Constant, DType};
use wgc_whisper::{Checkpoint, Decoding, Dimensions, miniature};

type Weights = BTreeMap<String, Constant>;

const MULTILINGUAL: usize = 51_865;

/// One layer in each half.
fn dimensions(vocabulary: usize) -> Dimensions {
    let mut dimensions = miniature::dimensions();
    (dimensions.width, dimensions.vocabulary) = (64, vocabulary);
    for stack in [&mut dimensions.encoder].into_iter().chain(&mut dimensions.decoder) {
        (stack.layers, stack.heads, stack.hidden) = (1, 1, 256);
    }
    dimensions
}

fn weights(dimensions: Dimensions) -> Weights {
    dimensions
        .tensors()
        .map(|(id, shape)| (id.to_string(), shape))
        .map(|(name, shape)| (name.clone(), miniature::weight(&name, &shape, 1)))
        .collect()
}

/// The largest relative L2 error of any of `found`'s weights.
fn worst_error(found: &Checkpoint, expected: &Weights) -> f32 {
    assert!(found.weights().map(|(name, _)| name).eq(expected.keys()));
    let error = |(name, weight): (&str, &Constant)| {
        let (found, expected) = (weight.to_vec().unwrap(), expected[name].to_vec().unwrap());
        let squares = found.iter().zip(&expected).map(|(a, b)| (a - b).powi(2)).sum::<f32>();
        (squares / expected.iter().map(|b| b * b).sum::<f32>()).sqrt()
    };
    found.weights().map(error).fold(0.0, f32::max)
}

struct Workspace(TempDir);

impl Workspace {
    /// With these weights in `mini.safetensors`.
    fn new(weights: &Weights) -> Self {
        let workspace = Self(TempDir::new().unwrap());
        workspace.save("mini.safetensors", weights);
        workspace
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn save(&self, name: &str, weights: &Weights) {
        let data: Vec<_> =
            weights.iter().map(|(name, weight)| (name, weight.shape(), weight.to_bytes().unwrap())).collect();
        let views =
            data.iter().map(|(name, shape, bytes)| (name, TensorView::new(Dtype::F32, shape.to_vec(), bytes).unwrap()));
        fs::write(self.path(name), safetensors::serialize(views, None).unwrap()).unwrap();
    }

    /// Runs `wgc compile`, which must end with `code`, and gives what it wrote to stderr.
    #[track_caller]
    fn compile(&self, arguments: &str, code: i32) -> String {
        let mut command = Command::new(env!("CARGO_BIN_EXE_wgc"));
        let output = command.arg("compile").args(arguments.split(' ')).current_dir(self.0.path()).output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(code), "{stderr}");
        stderr
    }

    #[track_caller]
    fn assert_refused(&self, arguments: &str, cause: &str) {
        let stderr = self.compile(&format!("{arguments} --out-dir refused"), 1);
        assert!(stderr.contains(cause), "{stderr}");
        assert!(!self.path("refused").exists());
    }

    fn open(&self, name: &str) -> Checkpoint {
        wgc::open(self.path(name)).unwrap()
    }
}

#[test]
fn a_ggml_file_reads_back_with_its_vocabulary() {
    let weights = weights(dimensions(MULTILINGUAL));
    let workspace = Workspace::new(&weights);
    assert!(workspace.compile("mini.safetensors -o ggml", 0).contains("standard"));
    let (read, original) = (workspace.open("ggml/ggml-mini.bin"), workspace.open("mini.safetensors"));
    assert_eq!(worst_error(&read, &weights), 0.0);
    assert!(read.vocabulary().unwrap().tokens() == original.vocabulary().unwrap().tokens());
    assert!(!read.vocabulary().unwrap().is_assumed());

    let stderr = workspace.compile("ggml/ggml-mini.bin -o ggml --quantize q8_0 --name x", 0);
    assert!(stderr.lines().all(|warning| warning.contains("at most 1 s")), "{stderr}");
    let before = fs::read(workspace.path("ggml/ggml-mini.bin")).unwrap();
    workspace.compile("ggml/ggml-mini.bin -o ggml", 1);
    assert!(fs::read(workspace.path("ggml/ggml-mini.bin")).unwrap() == before);
}

#[test]
fn a_quantized_ggml_file_holds_what_the_plan_says_and_names_its_encoders() {
    let workspace = Workspace::new(&weights(dimensions(MULTILINGUAL)));
    workspace.compile("mini.safetensors -o ggml,coreml --quantize q5_1", 0);
    assert!(workspace.path("ggml/ggml-mini-encoder.mlmodelc").exists());
    let read = workspace.open("ggml/ggml-mini-q5_1.bin");
    // Rounding evenly spread values to 32 levels leaves about a 32nd.
    assert!((0.025..0.035).contains(&worst_error(&read, &weights(dimensions(MULTILINGUAL)))));

    let mut settings = wgc::Settings::new("mini");
    settings.quantization = Some("q5_1".into());
    let original = workspace.open("mini.safetensors");
    let plan = wgc::Target::plan(&wgc::targets::GgmlWhisperCpp, &original, &settings).unwrap().recipe.weights;
    let planned =
        |id, weight: &Constant| plan.compress(id, weight).unwrap().map_or(weight.clone(), |codes| codes.values());
    let stored = original.weights_by_id().map(|(id, weight)| (id.to_string(), planned(id, weight))).collect();
    assert_eq!(worst_error(&read, &stored), 0.0);

    assert!(workspace.compile("ggml/ggml-mini-q5_1.bin -o openvino", 0).contains("original checkpoint"));
    assert!(workspace.path("openvino/ggml-mini-q5_1-encoder-openvino.xml").exists());
}

#[test]
fn ggml_refuses_what_whisper_cpp_would_misread() {
    let mut untied = weights(dimensions(300));
    untied.insert("proj_out.weight".into(), miniature::weight("output", &[300, 64], 1));
    let (mut narrow, mut encoder) = (dimensions(300), dimensions(0));
    (narrow.encoder.hidden, encoder.decoder) = (128, None);
    for (weights, cause) in [
        (untied, "not tied"),
        (weights(narrow), "128 wide"),
        (weights(encoder), "encoder alone"),
        (weights(dimensions(300)), "tokenizer.json"),
    ] {
        Workspace::new(&weights).assert_refused("mini.safetensors -o ggml", cause);
    }

    let pruned = Workspace::new(&weights(dimensions(4)));
    let tokens = json!({"a": 0, "<|endoftext|>": 1, "<|startoftranscript|>": 2, "<|notimestamps|>": 3});
    fs::write(pruned.path("vocab.json"), tokens.to_string()).unwrap();
    pruned.assert_refused("mini.safetensors -o ggml", "added or pruned");
}

#[test]
fn wgcs_own_onnx_reads_back_to_the_same_weights() {
    let weights = weights(dimensions(MULTILINGUAL));
    let workspace = Workspace::new(&weights);
    for (options, model) in [
        ("migraphx --precision f16", "migraphx/decoder_step.onnx"),
        ("migraphx --for amd-example", "migraphx/cross_kv.onnx"),
        ("onnx", "onnx/decoder_with_past_model.onnx"),
    ] {
        workspace.compile(&format!("mini.safetensors -o {options} --fold-layer-norm false"), 0);
        assert_eq!(worst_error(&workspace.open(model), &weights), 0.0, "{options}");
    }
}

#[test]
fn a_table_whose_codes_are_gathered_reads_back_as_one_that_is_decoded_whole() {
    let workspace = Workspace::new(&weights(dimensions(MULTILINGUAL)));
    let [gathered, whole] = ["onnx", "migraphx"].map(|format| {
        workspace.compile(&format!("mini.safetensors -o {format} --quantize int8"), 0);
        let model = workspace.open(format);
        assert!(model.untied_output().is_none());
        model.weight("decoder.embed_tokens.weight").unwrap().to_vec().unwrap()
    });
    assert!(gathered == whole);
}

#[test]
fn a_single_head_is_not_taken_for_one_at_each_position() {
    let mut dimensions = dimensions(300);
    dimensions.encoder.positions = 32;
    let workspace = Workspace::new(&weights(dimensions));
    workspace.compile("mini.safetensors -o migraphx", 0);
    assert_eq!(workspace.open("migraphx").dimensions(), workspace.open("mini.safetensors").dimensions());
}

#[cfg(unix)]
#[test]
fn more_shards_are_read_than_may_be_open_at_once() {
    const SHARDS: usize = 300;
    let weights = weights(dimensions(300));
    let (workspace, mut left) = (Workspace::new(&weights), weights.clone().into_iter().rev());
    fs::create_dir(workspace.path("shards")).unwrap();
    for number in (1..=SHARDS).rev() {
        // A file is kept only for the sake of a tensor, and the last ones have the model's.
        let buffer = (format!("buffer{number}"), miniature::weight("buffer", &[1], 1));
        let name = format!("shards/model-{number:05}-of-{SHARDS:05}.safetensors");
        workspace.save(&name, &left.next().into_iter().chain([buffer]).collect());
    }
    let script = r#"ulimit -n 256 && exec "$0" compile shards -o migraphx --fold-layer-norm false"#;
    let mut shell = Command::new("sh");
    let output = shell.args(["-c", script, env!("CARGO_BIN_EXE_wgc")]).current_dir(&workspace.0).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(worst_error(&workspace.open("migraphx"), &weights), 0.0);
}

#[test]
fn a_config_with_infinity_is_written_as_strict_json() {
    let workspace = Workspace::new(&weights(dimensions(MULTILINGUAL)));
    fs::write(workspace.path("config.json"), r#"{"best_wer": Infinity, "losses": [0.5, NaN]}"#).unwrap();
    workspace.compile("mini.safetensors -o onnx", 0);
    let written: Value = serde_json::from_slice(&fs::read(workspace.path("onnx/config.json")).unwrap()).unwrap();
    assert_eq!((written.get("best_wer"), &written["losses"]), (Some(&Value::Null), &json!([0.5, null])));
}

#[test]
fn folded_onnx_reads_back_to_the_same_function() {
    let workspace = Workspace::new(&weights(dimensions(300)));
    workspace.compile("mini.safetensors -o migraphx", 0);
    let logits = |model: &str| {
        let checkpoint = workspace.open(model);
        let mut builder = Builder::new("whole");
        let indices = |shape| Constant::literal(DType::I32, shape, [0.0, 1.0, 2.0]).unwrap();
        let [mel, tokens, positions] = [miniature::weight("mel", &[1, 80, 100], 1), indices(&[1, 3]), indices(&[3])]
            .map(|values| builder.constant(values));
        let audio = checkpoint.encode(&mut builder, mel).unwrap();
        let decoded = checkpoint.decode(&mut builder, &Decoding::new(tokens, positions, audio)).unwrap();
        builder.output("logits", decoded.logits);
        Interpreter::new(&builder.finish().unwrap()).run(&[]).unwrap().remove(0)
    };
    assert!(logits("migraphx").relative_error(&logits("mini.safetensors")) < 1e-5);
    workspace.compile("migraphx -o migraphx", 1);
}

#[test]
fn an_adapter_is_merged_onto_the_base_that_is_given() {
    let (mut weights, layer) = (weights(dimensions(300)), "encoder.layers.0.fc1");
    let workspace = Workspace::new(&weights);
    let filled =
        |shape: &[usize], value| Constant::literal(DType::F32, shape, vec![value; shape.iter().product()]).unwrap();
    let parts = [("A", filled(&[2, 64], 0.25)), ("B", filled(&[256, 2], 0.125))];
    fs::create_dir(workspace.path("tuned")).unwrap();
    let named = parts.map(|(part, values)| (format!("base_model.model.model.{layer}.lora_{part}.weight"), values));
    workspace.save("tuned/adapter_model.safetensors", &named.into());
    let config = json!({"peft_type": "LORA", "r": 2, "lora_alpha": 4, "base_model_name_or_path": "/gone/model.pt"});
    fs::write(workspace.path("tuned/adapter_config.json"), config.to_string()).unwrap();

    workspace.assert_refused("tuned -o migraphx", "--base");
    workspace.compile("tuned --base mini.safetensors -o migraphx --fold-layer-norm false", 0);
    let weight = weights.get_mut(&format!("{layer}.weight")).unwrap();
    let merged = weight.to_vec().unwrap().into_iter().map(|value| value + 0.125);
    *weight = Constant::literal(weight.dtype(), weight.shape(), merged).unwrap();
    assert_eq!(worst_error(&workspace.open("migraphx"), &weights), 0.0);
}

#[test]
fn bad_input_leaves_no_output() {
    let workspace = Workspace::new(&weights(dimensions(300)));
    let whole = fs::read(workspace.path("mini.safetensors")).unwrap();
    let cut = whole.len() - size_of::<f32>();
    for (bytes, cause) in [
        (whole[..cut].to_vec(), "truncated"),
        ([&whole[..cut], &f32::NAN.to_le_bytes()].concat(), "not finite"),
        (b"version https://git-lfs".to_vec(), "git lfs pull"),
        (b"<html>".to_vec(), "web page"),
    ] {
        fs::write(workspace.path("model.pt"), bytes).unwrap();
        workspace.assert_refused("model.pt -o migraphx", cause);
    }
}
