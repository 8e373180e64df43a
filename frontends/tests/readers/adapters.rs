use crate::*;

const QUERY: &str = "encoder.layers.1.self_attn.q_proj";
const RANK: usize = 4;

/// A base in `base`, and in `adapter` these tensors, with `settings` over those of a plain LoRA.
fn adapter(settings: Value, tensors: &Weights) -> Folder {
    let mut config = json!({"peft_type": "LORA", "r": RANK, "lora_alpha": 12, "base_model_name_or_path": "base"});
    config.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
    let prefix =
        |name: &str| format!("base_model.model.{}{name}", if name.starts_with("proj_out") { "" } else { "model." });
    let folder = Folder::empty();
    folder.put("base/model.safetensors", safetensors(&model())).put("base/config.json", crate::config().to_string());
    folder.put("adapter/adapter_config.json", config.to_string());
    folder.put("adapter/adapter_model.safetensors", safetensors(&renamed(tensors, prefix)));
    folder
}

fn tensors(module: &str, parts: &[(&str, &[usize])]) -> Weights {
    parts.iter().map(|(part, shape)| (format!("{module}.{part}"), random(part, shape))).collect()
}

fn lora(extra: &[(&str, &[usize])]) -> Weights {
    tensors(QUERY, &[&[("lora_A.weight", &[RANK, 8][..]), ("lora_B.weight", &[8, RANK])], extra].concat())
}

/// The base, with `scale(k) · B[·, k] · A[k, ·]` added to the queries' weight for each rank `k`.
fn merged(scale: impl Fn(usize) -> f32) -> Weights {
    let (down, up) = (random("lora_A.weight", &[RANK, 8]).values, random("lora_B.weight", &[8, RANK]).values);
    let mut weights = model();
    for (at, value) in weights.get_mut(&format!("{QUERY}.weight")).unwrap().values.iter_mut().enumerate() {
        *value += (0..RANK).map(|k| scale(k) * up[at / 8 * RANK + k] * down[k * 8 + at % 8]).sum::<f32>();
    }
    weights
}

#[track_caller]
fn assert_near(found: &Weights, expected: &Weights) {
    assert!(found.keys().eq(expected.keys()));
    for ((name, found), expected) in found.iter().zip(expected.values()) {
        assert_eq!(found.shape, expected.shape, "{name}");
        assert!(found.values.iter().zip(&expected.values).all(|(a, b)| (a - b).abs() < 1e-5), "{name}");
    }
}

#[test]
fn the_scale_follows_the_config() {
    for (settings, scale) in [
        (json!({}), 3.0),
        (json!({"use_rslora": true}), 6.0),
        (json!({"r": 16, "rank_pattern": {"q_proj": RANK}}), 3.0),
        (json!({"alpha_pattern": {"^model.encoder.*[1-3].self_attn.q_proj": 2}}), 0.5),
        (json!({"alpha_pattern": {"proj": 2, "self_attn": 2}}), 3.0),
    ] {
        assert_near(&adapter(settings, &lora(&[])).weights("adapter"), &merged(|_| scale));
    }
}

#[test]
fn dora_stretches_each_row_to_its_magnitude() {
    let (mut expected, lengths) = (merged(|_| 3.0), random("lora_magnitude_vector", &[8]).values);
    for (row, length) in expected.get_mut(&format!("{QUERY}.weight")).unwrap().values.chunks_mut(8).zip(lengths) {
        let norm = row.iter().map(|value| value * value).sum::<f32>().sqrt();
        row.iter_mut().for_each(|value| *value *= length / norm);
    }
    let folder = adapter(json!({"use_dora": true}), &lora(&[("lora_magnitude_vector", &[8])]));
    assert_near(&folder.weights("adapter"), &expected);
}

#[test]
fn adalora_weighs_each_rank_and_scales_by_the_initial_one() {
    let singular = random("lora_E", &[RANK, 1]).values;
    let mut parts = renamed(&lora(&[("lora_E", &[RANK, 1])]), |name| name.replace(".weight", ""));
    parts.extend(tensors("encoder.layers.0.fc1", &[("lora_A", &[0, 8]), ("lora_B", &[32, 0]), ("lora_E", &[0, 1])]));
    let folder = adapter(json!({"peft_type": "ADALORA", "init_r": 6}), &parts);
    assert_near(&folder.weights("adapter"), &merged(|k| 2.0 * singular[k]));
}

#[test]
fn biases_are_replaced_and_added_to() {
    let mut expected = merged(|_| 3.0);
    let (trained, added) = (random("base_layer.bias", &[8]).values, random("lora_B.bias", &[8]).values);
    expected.get_mut(&format!("{QUERY}.bias")).unwrap().values =
        trained.iter().zip(added).map(|(a, b)| a + 3.0 * b).collect();
    let folder = adapter(json!({"bias": "all"}), &lora(&[("base_layer.bias", &[8]), ("lora_B.bias", &[8])]));
    assert_near(&folder.weights("adapter"), &expected);
}

#[test]
fn only_a_change_to_one_side_unties_the_output() {
    let (base, replacement) = (model()[EMBEDDING].clone(), tensors("decoder.embed_tokens", &[("weight", &[11, 8])]));
    let resized = adapter(json!({}), &tensors("decoder.embed_tokens", &[("weight", &[13, 8])])).weights("adapter");
    assert_eq!((&resized[EMBEDDING], resized.get(OUTPUT)), (&random("weight", &[13, 8]), None));
    let copied = adapter(json!({"modules_to_save": ["embed_tokens"]}), &replacement).weights("adapter");
    assert_eq!((&copied[EMBEDDING], &copied[OUTPUT]), (&replacement[EMBEDDING], &base));

    let parts = tensors("decoder.embed_tokens", &[("lora_embedding_A", &[RANK, 11]), ("lora_embedding_B", &[8, RANK])]);
    let (down, up) = (random("lora_embedding_A", &[RANK, 11]).values, random("lora_embedding_B", &[8, RANK]).values);
    let mut expected = model();
    for (at, value) in expected.get_mut(EMBEDDING).unwrap().values.iter_mut().enumerate() {
        *value += (0..RANK).map(|k| 3.0 * up[at % 8 * RANK + k] * down[k * 11 + at / 8]).sum::<f32>();
    }
    expected.insert(OUTPUT.into(), base);
    assert_near(&adapter(json!({}), &parts).weights("adapter"), &expected);
}

#[test]
fn a_whole_model_saved_unmerged_is_its_own_base() {
    let mut whole = renamed(&model(), |name| name.replace(QUERY, &format!("{QUERY}.base_layer")));
    whole.extend(renamed(&lora(&[]), |name| name.replace(".weight", ".default.weight")));
    let folder = adapter(json!({"base_model_name_or_path": null}), &whole);
    assert_near(&folder.put("adapter/config.json", config().to_string()).weights("adapter"), &merged(|_| 3.0));
}

#[test]
fn the_adapters_tokenizer_replaces_all_of_the_bases() {
    let folder = adapter(json!({}), &lora(&[]));
    folder.put("base/tokenizer.json", "{}").put("adapter/vocab.json", "{}");
    let checkpoint = folder.open("adapter").unwrap();
    assert_eq!(file_names(&checkpoint.provenance().side_files), ["vocab.json", "config.json", "adapter_config.json"]);
    assert_eq!(file_names(&checkpoint.provenance().weight_files), ["model.safetensors", "adapter_model.safetensors"]);
}

#[test]
fn an_adapter_deep_in_a_training_run_has_the_runs_side_files() {
    for (place, side_files) in [
        ("run/checkpoint-500/adapter_model", &["generation_config.json", "tokenizer.json", "config.json"][..]),
        ("run/checkpoint-500/german", &["generation_config.json", "tokenizer.json", "config.json"]),
        ("run/adapter_model/german", &["tokenizer.json", "config.json"]),
        ("run/unrelated", &["config.json"]),
    ] {
        let folder = adapter(json!({}), &lora(&[]));
        folder.put("run/tokenizer.json", "{}").put("run/checkpoint-500/generation_config.json", "{}");
        folder.put("preprocessor_config.json", "{}");
        fs::create_dir_all(folder.path(place).parent().unwrap()).unwrap();
        fs::rename(folder.path("adapter"), folder.path(place)).unwrap();
        let checkpoint = folder.open(place).unwrap();
        assert_eq!(file_names(&checkpoint.provenance().side_files), [side_files, &["adapter_config.json"]].concat());
    }
}

#[test]
fn what_cannot_be_merged_is_refused() {
    let moved = |module: &str| renamed(&lora(&[]), |name| name.replace(QUERY, module));
    for (settings, parts, word) in [
        (json!({}), lora(&[("lora_C.weight", &[8])]), "lora_C"),
        (json!({}), lora(&[("lora_E", &[RANK, 1])]), "lora_E"),
        (json!({}), lora(&[("gate.weight", &[8])]), "gate.weight"),
        (json!({}), lora(&[("lora_A.other.weight", &[RANK, 8])]), "second adapter"),
        (json!({}), tensors(QUERY, &[("lora_A.weight", &[RANK, 8])]), "partner"),
        (json!({}), moved("encoder.layers.2.self_attn.q_proj"), "--base"),
        (json!({}), moved("encoder.layers.1.fc1"), "--base"),
        (json!({"peft_type": "IA3"}), tensors(QUERY, &[("ia3_l", &[8, 1])]), "IA3"),
        (json!({"init_lora_weights": "pissa"}), lora(&[]), "pissa"),
        (json!({"layer_replication": [[0, 1]]}), lora(&[]), "layer_replication"),
        (json!({"base_model_name_or_path": null}), lora(&[]), "none is named"),
        (json!({"base_model_name_or_path": "adapter"}), lora(&[]), "base of another"),
    ] {
        adapter(settings, &parts).assert_refused("adapter", &[word]);
    }
    Folder::empty().put("a", safetensors(&lora(&[]))).assert_refused("a", &["adapter_config.json"]);
}

#[test]
fn damaged_adapters_end_cleanly() {
    adapter(json!({}), &lora(&[("lora_magnitude_vector", &[8])]))
        .assert_survives_damage("adapter/adapter_model.safetensors");
}

#[test]
fn trained_token_rows_replace_those_of_the_tied_embedding() {
    let rows = tensors("decoder.embed_tokens", &[("token_adapter.trainable_tokens_delta", &[2, 8])]);
    let (mut expected, trained) = (merged(|_| 3.0), rows.values().next().unwrap().values.clone());
    for (token, row) in [9, 2].into_iter().zip(trained.chunks(8)) {
        expected.get_mut(EMBEDDING).unwrap().values[token * 8..][..8].copy_from_slice(row);
    }
    let all = lora(&[]).into_iter().chain(rows).collect();
    for indices in [json!([9, 2]), json!({"embed_tokens": [9, 2]})] {
        assert_near(
            &weights_of(&adapter(json!({"trainable_token_indices": indices}), &all).open("adapter").unwrap()),
            &expected,
        );
    }
    adapter(json!({"trainable_token_indices": [9, 11]}), &all).assert_refused("adapter", &["fits no weight"]);
    adapter(json!({}), &all).assert_refused("adapter", &["lists no tokens"]);
}

#[test]
fn factored_layers_are_multiplied_out() {
    let (mut stored, mut expected, layer) = (model(), model(), "encoder.layers.0.self_attn.k_proj");
    let factors = tensors(layer, &[("weight1", &[8, 3]), ("weight2", &[3, 8]), ("bias", &[8])]);
    let [first, second] = ["weight1", "weight2"].map(|name| factors[&format!("{layer}.{name}")].values.clone());
    for (at, value) in expected.get_mut(&format!("{layer}.weight")).unwrap().values.iter_mut().enumerate() {
        *value = (0..3).map(|k| first[at % 8 * 3 + k] * second[k * 8 + at / 8]).sum();
    }
    stored.remove(&format!("{layer}.weight"));
    stored.extend(factors);
    let (folder, mut config) = (Folder::empty(), crate::config());
    config["model_type"] = json!("lite-whisper");
    folder.put("config.json", config.to_string()).put("model.safetensors", safetensors(&stored));
    assert_near(&weights_of(&folder.open("").unwrap()), &expected);
    stored.remove(&format!("{layer}.weight2"));
    folder.put("model.safetensors", safetensors(&stored)).assert_refused("", &["low-rank factors"]);
}
