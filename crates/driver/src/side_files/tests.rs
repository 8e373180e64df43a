use serde_json::{Value, json};
use wgc_codecs::huggingface::Tokenizer;
use wgc_whisper::{Provenance, miniature};

use super::*;

fn model(tokens: usize) -> Checkpoint {
    let mut dimensions = miniature::dimensions();
    (dimensions.vocabulary, dimensions.encoder.positions) = (tokens, 100);
    miniature::checkpoint(dimensions, 0)
}

fn build(checkpoint: Checkpoint, own: &[(&str, Value)]) -> Result<SideFiles, Error> {
    let (folder, mut provenance) = (tempfile::tempdir().unwrap(), Provenance::default());
    for (name, content) in own {
        std::fs::write(folder.path().join(name), content.to_string()).unwrap();
        provenance.side_files.push(folder.path().join(name));
    }
    SideFiles::new(&checkpoint.with_provenance(provenance))
}

#[test]
fn bare_weights_get_openais_settings() {
    let side = build(model(51_865), &[]).unwrap();
    let generation = side.json("generation_config.json");
    let suppressed: Vec<usize> = serde_json::from_value(generation["suppress_tokens"].clone()).unwrap();
    assert_eq!((suppressed.len(), &suppressed[..6]), (88, &[1, 2, 7, 8, 9, 10][..]));
    assert_eq!(suppressed[80..], [49_870, 50_254, 50_258, 50_358, 50_359, 50_360, 50_361, 50_362]);
    assert_eq!(generation["begin_suppress_tokens"], json!([220, 50_257]));
    assert_eq!(generation["lang_to_id"]["<|su|>"], 50_357);
    assert_eq!(side.alignment_heads(), [(1, 0), (1, 1)]);
    assert!(matches!(side.warnings(), [tokens, heads] if tokens.contains("assumed") && heads.contains("alignment")));
}

#[test]
fn an_english_model_gets_no_languages() {
    let generation = build(model(51_864), &[]).unwrap().json("generation_config.json");
    assert_eq!((&generation["is_multilingual"], generation.get("lang_to_id")), (&json!(false), None));
    assert_eq!(generation["forced_decoder_ids"], json!([[1, 50_362]]));
}

#[test]
fn settings_are_kept_but_shapes_outrank_them() {
    let own = [
        ("config.json", json!({"_name_or_path": "/home/me", "dropout": 0.1, "d_model": 7, "suppress_tokens": [5]})),
        ("generation_config.json", json!({"num_beams": 5, "max_length": 448, "alignment_heads": [[0, 1]]})),
        ("processor_config.json", json!({"feature_extractor": {"dither": 0.5, "chunk_length": 30}})),
        ("tokenizer_config.json", json!({"name_or_path": "/home/me", "vocab_file": "/home/me/v", "errors": null})),
    ];
    let side = build(model(300).with_audio_positions(50).unwrap(), &own).unwrap();
    for (name, expected) in [
        ("config.json", json!({"dropout": 0.1, "d_model": 128, "max_source_positions": 50})),
        ("generation_config.json", json!({"num_beams": 5, "max_length": 12, "suppress_tokens": [5]})),
        ("preprocessor_config.json", json!({"dither": 0.5, "chunk_length": 1, "n_samples": 16_000})),
        ("tokenizer_config.json", json!({"errors": "replace"})),
    ] {
        let written = side.json(name);
        assert!(!written.to_string().contains("/home/me"));
        expected.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(&written[key], value, "{key}"));
    }
    assert_eq!((side.alignment_heads(), side.warnings()), (&[(0, 1)][..], &[][..]));
}

#[test]
fn generation_settings_move_out_of_the_models_config() {
    let config = json!({"max_length": 9, "num_beams": 3, "suppress_tokens": [5], "forced_decoder_ids": [[1, 272]]});
    let side = build(model(300), &[("config.json", config.clone())]).unwrap();
    let (left, generation) = (side.json("config.json"), side.json("generation_config.json"));
    assert!(config.as_object().unwrap().keys().all(|key| left.get(key).is_none()), "{left}");
    assert_eq!([&generation["max_length"], &generation["num_beams"]], [9, 3]);
}

#[test]
fn stale_heads_and_ids_are_replaced_with_a_warning() {
    let stale = json!({"alignment_heads": [[1, 0], [31, 4]], "decoder_start_token_id": 50_258, "eos_token_id": 50_257});
    let side = build(model(300), &[("generation_config.json", stale)]).unwrap();
    let generation = side.json("generation_config.json");
    assert_eq!((&generation["eos_token_id"], &generation["alignment_heads"]), (&json!(270), &json!([[1, 0], [1, 1]])));
    assert!(matches!(side.warnings(), [ids, heads] if ids.contains("token ids") && heads.contains("lacks")));
}

#[test]
fn ids_must_be_whole_numbers() {
    let with = |ids| build(model(300), &[("generation_config.json", json!({"suppress_tokens": ids}))]);
    assert!(with(json!([5.0, 6])).unwrap().files().eq(with(json!([5, 6])).unwrap().files()));
    let message = with(json!([5, "6"])).err().unwrap().to_string();
    assert!(message.contains(r#"generation_config.json: suppress_tokens holds "6""#), "{message}");
}

#[test]
fn the_tokenizer_lists_every_token_once() {
    let (checkpoint, saved) = (model(300), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&saved, build(checkpoint.clone(), &[]).unwrap().json("tokenizer.json").to_string()).unwrap();
    let Tokenizer { vocabulary, added, merges } = Tokenizer::read(saved.path()).unwrap();
    let listed = vocabulary.into_iter().chain(added.into_iter().map(|token| (token.id, token.content.into())));
    let expected = checkpoint.vocabulary().unwrap();
    assert!(listed.eq(expected.tokens().iter().map(|token| token.bytes.clone()).enumerate()));
    assert_eq!(merges, expected.merges());
}

#[test]
fn written_files_are_a_fixed_point() {
    let first = build(model(300), &[]).unwrap();
    let own: Vec<_> = first.files().map(|(name, _)| (name, first.json(name))).collect();
    assert!(build(model(300), &own).unwrap().files().eq(first.files()));
}
