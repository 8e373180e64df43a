#![no_main]

const CONFIG: (&str, &[u8]) = ("config.json", br#"{"n_audio_ctx": 7, "n_audio_head": 1, "n_text_head": 1}"#);

// Safetensors and NumPy archives alike.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| wgc_fuzz::check(&[("weights", bytes), CONFIG]));
