//! What the scripts of the Python runtimes share.

use wgc_api::program::{Script, ScriptLanguage};
use wgc_api::whisper::{Task, Vocabulary};
use wgc_api::{Checkpoint, SideFiles};

use crate::after_controls;

/// `code` has the imports, what loads the model, and what sets `text` from `audio`.
pub(crate) fn script(package: &'static str, code: [&str; 3]) -> Script {
    Script::new(ScriptLanguage::Python, package, code)
}

/// The prompt as keyword arguments, each after a comma. `language` is spelled as the runtime wants it.
pub(crate) fn prompt_arguments(language: Option<&str>, task: Task) -> String {
    let language = language.map(|code| format!(", language=\"{code}\""));
    language.into_iter().chain((task == Task::Translate).then(|| ", task=\"translate\"".into())).collect()
}

/// The same for the tokens to suppress, where the model's differ from those that OpenAI's decoder has built in.
pub(crate) fn suppression_arguments(side_files: &SideFiles, vocabulary: &Vocabulary) -> String {
    let mut arguments = String::new();
    if !side_files.has_usual_suppression(vocabulary) {
        arguments += &format!(", suppress_tokens={:?}", side_files.token_list("suppress_tokens"));
    }
    if side_files.token_list("begin_suppress_tokens").is_empty() {
        arguments += ", suppress_blank=False";
    }
    arguments
}

/// For a runtime that cannot move through a long recording: sets `pieces` to equal parts of at most this many samples.
pub(crate) fn split_audio(samples: usize) -> String {
    format!("pieces = numpy.array_split(audio, 1 + len(audio) // {samples})")
}

/// Whether a runtime can move through a long recording by the model's timestamps.
pub(crate) fn has_timestamps(checkpoint: &Checkpoint) -> bool {
    let count = |vocabulary| after_controls(vocabulary).iter().take_while(|token| token.is_timestamp()).count();
    checkpoint.vocabulary().map_or(0, count) > checkpoint.dimensions().encoder.positions
}

/// What sets `text` with transformers' `model` and `processor`. They find the prompt in the generation config.
pub(crate) fn generate(checkpoint: &Checkpoint) -> String {
    let window = checkpoint.dimensions().window_samples();
    match has_timestamps(checkpoint) {
        true => format!(
            "mel = processor(audio, sampling_rate=16000, truncation=False, return_tensors=\"pt\").input_features\n\
             tokens = model.generate(mel, return_timestamps=len(audio) > {window})\n\
             text = processor.decode(tokens[0], skip_special_tokens=True)"
        ),
        false => format!(
            "{}\nmel = processor(pieces, sampling_rate=16000, return_tensors=\"pt\").input_features\n\
             tokens = [model.generate(window[None], force_unique_generate_call=True)[0] for window in mel]\n\
             text = \"\".join(processor.batch_decode(tokens, skip_special_tokens=True))",
            split_audio(window)
        ),
    }
}
