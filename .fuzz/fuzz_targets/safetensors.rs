#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if bytes.get(8) == Some(&b'{') {
        wgc_fuzz::check(&[("model", bytes), wgc_fuzz::CONFIG]);
    }
});
