//! The input is an adapter's config, its weights and its base, with `<next>` between them.
#![no_main]

const SEPARATOR: &[u8] = b"<next>";

fn split(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let at = bytes.windows(SEPARATOR.len()).position(|window| window == SEPARATOR)?;
    Some((&bytes[..at], &bytes[at + SEPARATOR.len()..]))
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some((config, rest)) = split(bytes)
        && let Some((weights, base)) = split(rest)
    {
        wgc_fuzz::check(&[("model", weights), ("adapter_config.json", config), ("base", base), wgc_fuzz::CONFIG]);
    }
});
