//! How whisper.cpp finds its files, which all of its targets must agree on.

use crate::Settings;

/// The name of the ggml model without `.bin`. whisper.cpp derives the names of encoders from it.
pub(super) fn model_stem(settings: &Settings) -> String {
    settings.ggml_stem.clone().unwrap_or_else(|| format!("ggml-{}", settings.name))
}

/// A name without an ending such as `-q5_1`, by whisper.cpp's own test.
pub(crate) fn without_quantization(name: &str) -> &str {
    match name.rsplit_once('-') {
        Some((plain, suffix)) if matches!(suffix.as_bytes(), [b'q', _, b'_', _]) => plain,
        _ => name,
    }
}

/// The command that transcribes with the model.
pub(super) fn command(settings: &Settings) -> String {
    let model = format!("{}.bin", model_stem(settings));
    let window = settings.audio_ctx.map_or(String::new(), |positions| format!(" -ac {positions}"));
    format!("whisper-cli -m {}{window} -f AUDIO", shlex::try_quote(&model).unwrap_or_default())
}
