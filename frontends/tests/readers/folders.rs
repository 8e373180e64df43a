//! safetensors, names, and Hugging Face folders.

use half::{bf16, f16};
use wgc_codecs::openai::name as openai_name;

use crate::*;

#[test]
fn every_spelling_and_prefix_gives_the_same_weights() {
    let renames: [fn(&str) -> String; 5] = [
        str::to_owned,
        |name| format!("model.{name}"),
        openai_name,
        |name| format!("module._orig_mod.whisper.{}", openai_name(name)),
        |name| name.replace("coder.layers", "coder._fsdp_wrapped_module.layers"),
    ];
    for rename in renames {
        assert_eq!(Folder::with_config().put("any name", safetensors(&renamed(&model(), rename))).weights(""), model());
    }
    assert_eq!(openai_name("decoder.layers.3.encoder_attn.q_proj.bias"), "decoder.blocks.3.cross_attn.query.bias");
}

#[test]
fn an_encoder_saved_by_itself_is_an_encoder() {
    let encoder = encoder_of(&model());
    let bare = renamed(&encoder, |name| name.replacen("encoder.", "", 1));
    assert_eq!(Folder::with_config().put("a", safetensors(&bare)).weights("a"), encoder);
}

#[test]
fn half_precision_is_widened_exactly() {
    type Narrow = fn(f32) -> (u16, f32);
    let narrowings: [(Dtype, Narrow); 2] = [
        (Dtype::F16, |value| (f16::from_f32(value).to_bits(), value)),
        (Dtype::BF16, |value| (bf16::from_f32(value).to_bits(), bf16::from_f32(value).into())),
    ];
    for (dtype, narrow) in narrowings {
        // Wide enough to need no config, and for an MLP to be read in several pieces.
        let (mut expected, mut stored) = (model_of_width(192), Vec::new());
        for (name, tensor) in &mut expected {
            let bits: Vec<u16>;
            (bits, tensor.values) = tensor.values.iter().map(|&value| narrow(value)).unzip();
            stored.push((name.clone(), tensor.shape.clone(), bits));
        }
        let views = stored.iter().map(|(name, shape, bits)| {
            (name, TensorView::new(dtype, shape.clone(), bytemuck::cast_slice(bits)).unwrap())
        });
        let folder = Folder::empty();
        let checkpoint = folder.put("a", safetensors::serialize(views, None).unwrap()).open("a").unwrap();
        assert!(weights_of(&checkpoint) == expected);
        assert_eq!(checkpoint.dimensions().encoder.heads, 3);
    }
}

#[test]
fn the_output_matrix_is_kept_only_if_it_differs() {
    let (folder, mut weights) = (Folder::with_config(), renamed(&model(), |name| format!("model.{name}")));
    weights.insert(OUTPUT.into(), model()[EMBEDDING].clone());
    assert_eq!(folder.put("a", safetensors(&weights)).weights("a"), model());
    *weights.get_mut(OUTPUT).unwrap().values.last_mut().unwrap() += 1.0;
    assert_eq!(folder.put("a", safetensors(&weights)).weights("a")[OUTPUT], weights[OUTPUT]);
}

fn sharded(names: [&str; 2]) -> Folder {
    let (folder, mut index) = (Folder::with_config(), serde_json::Map::new());
    let (first, second) = model().into_iter().partition(|(name, _)| name.ends_with("bias"));
    for (file, shard) in names.into_iter().zip([first, second]) {
        folder.put(file, safetensors(&shard));
        index.extend(shard.into_keys().map(|name| (name, file.into())));
    }
    folder.put("model.safetensors.index.json", json!({"weight_map": index}).to_string());
    folder
}

#[test]
fn shards_are_found_by_their_index_or_their_numbers() {
    let checkpoint = sharded(["a", "b"]).open("").unwrap();
    assert_eq!(file_names(&checkpoint.provenance().weight_files), ["a", "b", "model.safetensors.index.json"]);
    let names = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"];
    let folder = sharded(names);
    assert_eq!(folder.weights(""), model());
    fs::remove_file(folder.path("model.safetensors.index.json")).unwrap();
    assert_eq!([folder.weights(""), folder.weights(names[1])], [model(), model()]);
    fs::remove_file(folder.path(names[0])).unwrap();
    folder.assert_refused("", &[names[0], "missing"]);
    sharded(["a", "below/b"]).assert_refused("", &["below/b", "outside"]);
}

#[test]
fn a_trainers_checkpoint_takes_what_it_lacks_from_the_folder_above() {
    let folder = Folder::with_config();
    folder.put("tokenizer.json", "{}").put("checkpoint-500/generation_config.json", "{}");
    folder.put("checkpoint-500/optimizer.pt", "PK\x03\x04").put("checkpoint-500/trainer_state.json", "{}");
    let checkpoint = folder.put("checkpoint-500/best.ckpt", safetensors(&model())).open("checkpoint-500").unwrap();
    assert_eq!(weights_of(&checkpoint), model());
    let provenance = checkpoint.provenance();
    assert_eq!(file_names(&provenance.side_files), ["generation_config.json", "config.json", "tokenizer.json"]);
    assert_eq!(provenance.warnings, [""; 0]);
    folder.assert_refused("", &["no weights", "checkpoint-500"]);
    folder.put("checkpoint-500/last.ckpt", safetensors(&model()));
    folder.assert_refused("checkpoint-500", &["several models", "best.ckpt, last.ckpt"]);
}

#[test]
fn shapes_outrank_the_config() {
    let (folder, mut stale) = (Folder::empty(), config());
    folder.put("a", safetensors(&model_of_width(64)));
    (stale["d_model"], stale["decoder_layers"]) = (64.into(), 32.into());
    let decoder = |folder: &Folder| folder.open("a").unwrap().dimensions().decoder.map(|d| (d.layers, d.heads));
    assert_eq!(decoder(folder.put("config.json", stale.to_string())), Some((1, HEADS)));
    for stray in [config(), json!({"model_type": "bert"})] {
        assert_eq!(decoder(folder.put("config.json", stray.to_string())), Some((1, 1)));
        assert!(folder.open("a").unwrap().provenance().warnings[0].contains("another model"));
    }
}

#[test]
fn configs_read_the_same_as_windows_editors_save_them() {
    let text = format!("\u{feff}{:#}", config()).replace('\n', "\r\n");
    for bytes in [text.encode_utf16().flat_map(u16::to_le_bytes).collect(), text.into_bytes()] {
        let checkpoint = Folder::empty().put("config.json", bytes).put("a", safetensors(&model())).open("").unwrap();
        assert_eq!(checkpoint.dimensions().encoder.heads, HEADS);
    }
}

#[test]
fn a_config_may_hold_numbers_that_only_python_writes() {
    let text = config().to_string().replacen('{', r#"{"best_wer": Infinity, "losses": [NaN, -Infinity], "#, 1);
    let checkpoint = Folder::empty().put("config.json", text).put("a", safetensors(&model())).open("").unwrap();
    assert_eq!(checkpoint.dimensions().encoder.heads, HEADS);
}

#[test]
fn a_config_that_changes_the_function_is_refused() {
    for (file, key, value, word) in [
        ("config.json", "activation_function", json!("gelu_new"), "gelu_new"),
        ("config.json", "model_type", json!("qwen2_audio"), "qwen2_audio"),
        ("config.json", "tie_word_embeddings", json!(false), OUTPUT),
        ("config.json", "encoder_attention_heads", json!(3), "3 attention heads"),
        ("preprocessor_config.json", "hop_length", json!(320), "hop_length to 320"),
        ("processor_config.json", "feature_extractor", json!({"sampling_rate": 8000}), "sampling_rate to 8000"),
    ] {
        let mut changed = config();
        changed[key] = value;
        Folder::with_config()
            .put(file, changed.to_string())
            .put("a", safetensors(&model()))
            .assert_refused("", &[word]);
    }
}

#[test]
fn tensors_that_are_not_one_whisper_are_refused() {
    let name = "encoder.layers.1.fc2.weight";
    let with = |name: &str, shape: &[usize]| model().into_iter().chain([(name.into(), random(name, shape))]).collect();
    let twice = renamed(&model(), |name| format!("ema.{name}")).into_iter().chain(model()).collect();
    for (weights, words) in [
        (model().into_iter().filter(|(other, _)| other != name).collect(), [name, "missing"]),
        (with(name, &[8, 9]), [name, "[8, 9]"]),
        (with(name, &[0]), [name, "DeepSpeed"]),
        (with(name, &[1; 9]), [name, "limit of 8"]),
        (with("encoder.layers.0.adapter.weight", &[8]), ["adapter.weight", "no part of Whisper"]),
        (renamed(&model(), |name| name.replace("conv", "dense")), ["not a Whisper", "conv1"]),
        (twice, ["more than one model", "ema."]),
    ] {
        Folder::with_config().put("a", safetensors(&weights)).assert_refused("a", &words);
    }
    let warned = Folder::with_config().put("a", safetensors(&with("classifier.weight", &[2, 8]))).open("a").unwrap();
    assert!(warned.provenance().warnings[0].contains("classifier.weight"));
}

#[test]
fn layers_wrapped_by_another_library_are_not_called_missing() {
    let layer = "encoder.layers.1.self_attn.q_proj";
    let wrapped = |inner: &str| renamed(&model(), |name| name.replace(layer, &format!("{layer}.{inner}")));
    let update = |layer: &str| Weights::from([(format!("{layer}.adapter_up_proj.weight"), random("up", &[8, 2]))]);
    for (weights, word) in [
        (wrapped("pretrained_module").into_iter().chain(update(layer)).collect(), "SpeechBrain"),
        (update(layer), "SpeechBrain"),
        (wrapped("linear"), "wraps"),
    ] {
        let saved = renamed(&weights, |name| format!("adapted_model.model.{name}"));
        Folder::with_config().put("a", safetensors(&saved)).assert_refused("a", &[layer, word]);
    }
    let with_a_head = model().into_iter().chain(update("classifier.fc1")).collect();
    assert_eq!(Folder::with_config().put("a", safetensors(&with_a_head)).weights("a"), model());
}

#[test]
fn the_bare_weights_of_other_runtimes_say_what_they_are() {
    let folder = Folder::with_config();
    folder.put("encoder.xml", "<?xml version=\"1.0\"?>\n<net name=\"a\">");
    for start in [b'{', 0] {
        folder.put("encoder.bin", [start; 100]).assert_refused("encoder.bin", &["encoder.bin", "OpenVINO"]);
    }
    assert_eq!(folder.put("encoder.bin", safetensors(&model())).weights("encoder.bin"), model());
    let blob = [&[1, 0, 0, 0, 2][..], &[0; 59], &0xdead_beef_u32.to_le_bytes()].concat();
    folder.put("weight.bin", blob).assert_refused("weight.bin", &["Core ML"]);
}

#[test]
fn files_that_are_no_checkpoint_say_what_they_are() {
    for (bytes, word) in [
        (&b""[..], "empty"),
        (b"version https://git-lfs.github.com/spec/v1\r\n", "git lfs pull"),
        (b"\xef\xbb\xbf\n<!DOCTYPE html>", "web page"),
        (b"\xff\xfe<\0h\0t\0m\0l\0>\0", "web page"),
        (b"<?xml version=\"1.0\"?>\n<net name=\"a\">", "OpenVINO"),
        (b"GGUF\x03\0\0\0", "truncated: it ends inside a header"),
        (
            b"\x06\0\0\0\x10\0TransformerSpec\0\x07\0\0\0",
            "CTranslate2 model of the kind TransformerSpec, not a Whisper",
        ),
        (b"\0\0\0\x10\0\0\0\0{", "limit of 33554432"),
    ] {
        let folder = Folder::with_config();
        folder.put("model.bin", bytes).assert_refused("model.bin", &["model.bin", word]);
        folder.assert_refused("", &["model.bin", word]);
    }
    Folder::with_config().assert_refused("config.json", &["JSON, not weights"]);
    Folder::empty().put("a", "RIFF").assert_refused("a", &["not a model"]);
    Folder::empty().assert_refused("absent", &["cannot be read"]);
}

#[test]
fn damaged_safetensors_end_cleanly() {
    Folder::with_config().put("a", safetensors(&model())).assert_survives_damage("a");
}
