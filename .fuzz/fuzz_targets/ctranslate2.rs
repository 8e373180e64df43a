#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if bytes.starts_with(b"\x06\0\0\0\x0c\0WhisperSpec\0") {
        wgc_fuzz::check(&[("model", bytes)]);
    }
});
