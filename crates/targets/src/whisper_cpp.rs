//! How whisper.cpp finds its files, which all of its targets must agree on.

use wgc_api::whisper::{FULL_WINDOW, POSITIONS_PER_SECOND, Task};
use wgc_api::{Checkpoint, Settings};

/// The name of the ggml model without `.bin`. whisper.cpp derives the names of encoders from it.
pub(crate) fn model_stem(settings: &Settings) -> String {
    settings.model_stem.clone().unwrap_or_else(|| format!("ggml-{}", settings.name))
}

/// A name without an ending such as `-q5_1`, by whisper.cpp's own test.
pub(crate) fn without_quantization(name: &str) -> &str {
    match name.rsplit_once('-') {
        Some((plain, suffix)) if matches!(suffix.as_bytes(), [b'q', _, b'_', _]) => plain,
        _ => name,
    }
}

/// The command that transcribes with the model. No ggml file can hold a language or a task.
pub(crate) fn command(checkpoint: &Checkpoint, settings: &Settings, stem: &str) -> String {
    let (model, prompt) = (settings.folder.join(format!("{stem}.bin")), checkpoint.prompt());
    let mut command = format!("whisper-cli -m {}", shlex::try_quote(&model.to_string_lossy()).unwrap_or_default());
    command.extend(settings.audio_ctx.map(|positions| format!(" -ac {positions}")));
    command.extend(prompt.language.as_ref().map(|code| format!(" -l {code}")));
    command.extend((prompt.task == Task::Translate).then_some(" --translate"));
    command + " -f AUDIO"
}

/// The warning that speech is lost, if the window is short.
pub(crate) fn lost_speech(checkpoint: &Checkpoint) -> Option<String> {
    let positions = checkpoint.dimensions().encoder.positions;
    let seconds = positions as f64 / POSITIONS_PER_SECOND as f64;
    (positions < FULL_WINDOW).then(|| {
        format!(
            "this model takes {seconds} s at a time, but whisper.cpp can move on by 30 s, and skips the speech \
             in between. Give it recordings of at most {seconds} s"
        )
    })
}

/// What goes wrong when a short encoder stands beside a ggml file.
pub(crate) fn encoder_warnings(checkpoint: &Checkpoint, settings: &Settings) -> impl Iterator<Item = String> {
    let mismatch = settings.audio_ctx.map(|positions| {
        format!(
            "beside a ggml file with the full window, this encoder gives nonsense and no error unless whisper.cpp \
             gets -ac {positions} and a language. -l auto runs before -ac applies"
        )
    });
    lost_speech(checkpoint).into_iter().chain(mismatch)
}
