//! How whisper.cpp finds its files and is run, which all of its targets must agree on.

use std::ops::RangeInclusive;
use std::sync::Arc;

use wgc_api::program::{Argument, Command, Companion, LoadTime, Program};
use wgc_api::whisper::{FULL_WINDOW, Task};
use wgc_api::{Checkpoint, Contract, Plan, Settings};

use crate::{GgmlWhisperCpp, stock_code, weights_only, window_seconds};

pub(crate) const NAME: &str = "whisper.cpp";
/// whisper.cpp takes a model with more tokens than this to be multilingual, with a language for each further one.
pub(crate) const ENGLISH_VOCABULARY: usize = 51_864;
pub(crate) const LARGE_V3_VOCABULARY: usize = 51_866;
/// It has names for 100 languages, and fails to load a file that would have more.
const VOCABULARIES: RangeInclusive<usize> = ENGLISH_VOCABULARY..=LARGE_V3_VOCABULARY;
/// Its flash attention pads the keys to a multiple of this.
const KEY_BLOCK: usize = 256;
const INSTALL: &str = "Install whisper.cpp, as with `brew install whisper-cpp`, or build it and add build/bin to PATH";

/// Adds what holds whichever library runs the encoder.
pub(crate) fn contract(mut contract: Contract) -> Contract {
    contract.steps_thirty_seconds = true;
    contract
}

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

/// Why whisper.cpp would misread a vocabulary of this size, if it would.
pub(crate) fn unusual_vocabulary_size(tokens: usize) -> Option<String> {
    (!VOCABULARIES.contains(&tokens)).then(|| {
        format!(
            "tokens were added or pruned, and whisper.cpp would take the special ones for others, \
             since it goes by the vocabulary's size ({tokens}) alone"
        )
    })
}

/// The command that transcribes with the model. No ggml file can hold a language or a task.
pub(crate) fn command(checkpoint: &Checkpoint, settings: &Settings, stem: &str) -> Command {
    let mut arguments = vec!["-m".into(), Argument::Path(format!("{stem}.bin"))];
    arguments
        .extend(settings.audio_ctx.iter().flat_map(|positions| ["-ac".into(), Argument::Word(positions.to_string())]));
    arguments.extend(is_padded_much(checkpoint).then(|| "-nfa".into()));
    // Its default is English.
    if checkpoint.dimensions().vocabulary != ENGLISH_VOCABULARY {
        arguments.extend(["-l", stock_code(checkpoint).unwrap_or("auto")].map(Argument::from));
    }
    arguments.extend((checkpoint.prompt().task == Task::Translate).then(|| "--translate".into()));
    let mut command = Command::new("whisper-cli", INSTALL, arguments, "-f");
    // Whoever gives --audio-ctx has short speech. A model's own short window must serve any recording.
    let is_short = checkpoint.encoded_positions() < FULL_WINDOW && settings.audio_ctx.is_none();
    command.max_seconds = is_short.then(|| window_seconds(checkpoint));
    command.saving_arguments = vec!["--output-txt".into()];
    command.load_time = Some(LoadTime::Until("system_info:"));
    command.failures = &["inference execution routine: exception", "error: unknown language", "error: failed to read"];
    command
}

/// Whether its flash attention would add more keys of zeros than it does to the whole window. It does not mask them.
fn is_padded_much(checkpoint: &Checkpoint) -> bool {
    let zeros = |positions: usize| positions.next_multiple_of(KEY_BLOCK) - positions;
    zeros(checkpoint.encoded_positions()) > zeros(FULL_WINDOW)
}

/// Says which of whisper.cpp's codes stands for a language that a fine-tune added.
pub(crate) fn language_note(checkpoint: &Checkpoint) -> Option<String> {
    let (own, stock) = checkpoint.prompt().language.as_deref().zip(stock_code(checkpoint))?;
    (own != stock)
        .then(|| format!("whisper.cpp knows a language by its place in the vocabulary, so it calls {own} {stock}."))
}

/// Completes the plan of an encoder that whisper.cpp runs in place of its own. `change` adds what that takes.
pub(crate) fn add_usage(
    plan: &mut Plan,
    checkpoint: &Checkpoint,
    settings: &Settings,
    change: impl FnOnce(&mut Command),
) {
    plan.warnings.extend(encoder_warnings(checkpoint, settings));
    let is_whole = checkpoint.dimensions().decoder.is_some();
    let unfit = weights_only::unusual_layers(checkpoint)
        .or_else(|| unusual_vocabulary_size(checkpoint.dimensions().vocabulary));
    if let Some(why) = unfit.filter(|_| is_whole) {
        plan.usage = format!("These files serve only a program of your own. whisper.cpp cannot run this model: {why}.");
        return;
    }
    let stem = model_stem(settings);
    let mut command = command(checkpoint, settings, &stem);
    change(&mut command);
    plan.usage.extend(language_note(checkpoint).map(|note| format!("\n{note}")));
    plan.program = Some(Program::Command(command));
    plan.companion = Some(Companion { target: Arc::new(GgmlWhisperCpp), file: format!("{stem}.bin") });
}

/// How much speech fits a short window, and what would be a better one.
pub(crate) fn window_warnings(checkpoint: &Checkpoint, settings: &Settings) -> impl Iterator<Item = String> {
    let (seconds, positions) = (window_seconds(checkpoint), checkpoint.encoded_positions());
    let lost_speech = (positions < FULL_WINDOW).then(|| {
        format!(
            "{seconds} s of speech fit this window, and whisper.cpp skips the rest of each 30 s. \
             Give it recordings of at most {seconds} s"
        )
    });
    let padding = (settings.audio_ctx.is_some() && is_padded_much(checkpoint)).then(|| {
        format!(
            "whisper.cpp's flash attention is wrong for a window of {positions}, so it needs -nfa. \
             It is right if --audio-ctx is a multiple of {KEY_BLOCK}"
        )
    });
    lost_speech.into_iter().chain(padding)
}

/// What goes wrong when a short encoder stands beside a ggml file.
fn encoder_warnings(checkpoint: &Checkpoint, settings: &Settings) -> impl Iterator<Item = String> {
    let mismatch = settings.audio_ctx.map(|positions| {
        format!(
            "beside a ggml file with the full window, this encoder gives nonsense and no error unless whisper.cpp \
             gets -ac {positions} and a language. -l auto runs before -ac applies"
        )
    });
    window_warnings(checkpoint, settings).chain(mismatch)
}
