#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if bytes.starts_with(&[0x08]) {
        wgc_fuzz::check(&[("model", bytes)]);
    }
});
