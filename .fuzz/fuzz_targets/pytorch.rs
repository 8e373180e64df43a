#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if bytes.starts_with(b"PK") || bytes.starts_with(&[0x80]) {
        wgc_fuzz::check(&[("model", bytes), wgc_fuzz::CONFIG]);
    }
});
