#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if bytes.starts_with(b"GGUF") {
        wgc_fuzz::check(&[("model", bytes)]);
    }
});
