//! `config.json` and `preprocessor_config.json`: the shape of the model and of its input.

use serde_json::json;
use wgc_whisper::mel::{FRAMES_PER_POSITION, HOP, SAMPLE_RATE, WINDOW};
use wgc_whisper::vocabulary::SpecialTokens;
use wgc_whisper::{Checkpoint, Error, Stack};

use super::generation::{boundary_ids, is_generation_key};
use super::settings::Settings;

pub(super) fn config(own: Settings, checkpoint: &Checkpoint, decoder: &Stack, special: &SpecialTokens) -> Settings {
    let (dimensions, encoder) = (checkpoint.dimensions(), checkpoint.dimensions().encoder);
    let defaults = Settings::of(json!({"activation_function": "gelu", "scale_embedding": false}));
    let facts = Settings::of(json!({
        "architectures": ["WhisperForConditionalGeneration"],
        "model_type": "whisper",
        "is_encoder_decoder": true,
        // Training turns this off, and optimum then refuses a decoder that has a cache.
        "use_cache": true,
        "tie_word_embeddings": checkpoint.untied_output().is_none(),
        "num_mel_bins": dimensions.mels,
        "d_model": dimensions.width,
        "vocab_size": dimensions.vocabulary,
        "num_hidden_layers": encoder.layers,
        "encoder_layers": encoder.layers,
        "encoder_attention_heads": encoder.heads,
        "encoder_ffn_dim": encoder.hidden,
        "max_source_positions": encoder.positions,
        "decoder_layers": decoder.layers,
        "decoder_attention_heads": decoder.heads,
        "decoder_ffn_dim": decoder.hidden,
        "max_target_positions": decoder.positions,
    }));
    // These tell how the input was stored, not the output.
    let own = own.filter(|key| !matches!(key, "dtype" | "torch_dtype" | "quantization" | "quantization_config"));
    // These would have transformers build LiteASR's factored encoder.
    let own = own.filter(|key| !matches!(key, "auto_map" | "low_rank_config") && !is_generation_key(key));
    defaults.under(boundary_ids(special)).under(own).under(facts)
}

pub(super) fn preprocessor_config(checkpoint: &Checkpoint) -> Result<Settings, Error> {
    let (provenance, dimensions) = (checkpoint.provenance(), checkpoint.dimensions());
    let nested = Settings::read(provenance, "processor_config.json")?.get("feature_extractor");
    let own = Settings::of(nested.unwrap_or_default()).under(Settings::read(provenance, "preprocessor_config.json")?);

    let frames = dimensions.encoder.positions * FRAMES_PER_POSITION;
    let samples = frames * HOP;
    // transformers takes only an integer, so a whole number of seconds must be written as one.
    let seconds = match samples % SAMPLE_RATE {
        0 => json!(samples / SAMPLE_RATE),
        _ => json!(samples as f64 / SAMPLE_RATE as f64),
    };
    let defaults = Settings::of(json!({"padding_side": "right", "padding_value": 0.0, "return_attention_mask": false}));
    let facts = Settings::of(json!({
        "feature_extractor_type": "WhisperFeatureExtractor",
        "processor_class": "WhisperProcessor",
        "feature_size": dimensions.mels,
        "sampling_rate": SAMPLE_RATE,
        "hop_length": HOP,
        "n_fft": WINDOW,
        "chunk_length": seconds,
        "n_samples": samples,
        "nb_max_frames": frames,
    }));
    // Every reader computes the filters itself.
    Ok(defaults.under(own.filter(|key| key != "mel_filters")).under(facts))
}
