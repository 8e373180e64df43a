//! The checkpoint that OpenAI's own package loads. mlx-whisper is a port of that package, and shares its limits.

use serde_json::json;
use wgc_api::emit::Contents;
use wgc_api::ir::DType;
use wgc_api::program::Program;
use wgc_api::whisper::{SpecialTokens, Stack, Vocabulary};
use wgc_api::{Arithmetic, Checkpoint, Contract, Error, Padding, Plan, Result, Settings, SideFiles, Target, Window};
use wgc_codecs::mlx::Config;
use wgc_codecs::{openai, torch};

use crate::{python, stock_code, weights_only};

const NAME: &str = "openai-whisper";
/// The numbers of mel bins that the package has filters for.
const MEL_BINS: [usize; 2] = [80, 128];

/// `-o pytorch`
pub struct PyTorchOpenAiWhisper;

impl Target for PyTorchOpenAiWhisper {
    fn format(&self) -> &str {
        "pytorch"
    }

    fn consumer(&self) -> &str {
        NAME
    }

    fn other_names(&self) -> &[&str] {
        &["whisper", "openai", "stable-ts"]
    }

    fn contract(&self) -> Contract {
        let mut contract = weights_only::contract(NAME, false);
        (contract.window, contract.padding) = (Window::ThirtySeconds, Padding::ZeroFrames);
        contract.arithmetic = Arithmetic::F32;
        contract
    }

    fn plan(&self, checkpoint: &Checkpoint, settings: &Settings) -> Result<Plan> {
        let decoder = check_model(NAME, checkpoint)?;
        let mut plan = Plan::new(weights_only::recipe(self, checkpoint, settings), "");
        let name = format!("{}.pt", settings.name);
        plan.files.add(&name, model_file(checkpoint, decoder, plan.recipe.precision.dtype()));
        plan.warnings.extend(checkpoint.vocabulary()?.warning());

        let transcribe =
            format!("text = model.transcribe(audio{})[\"text\"]", arguments(checkpoint, &SideFiles::new(checkpoint)?)?);
        let mut script = python::script(NAME, ["import whisper", "model = whisper.load_model(path)", &transcribe]);
        script.paths = vec![("path", name)];
        plan.program = Some(Program::Script(script));
        Ok(plan)
    }
}

/// Refuses a model that the package would fail on or misread, and otherwise gives the decoder's sizes.
pub(crate) fn check_model(consumer: &str, checkpoint: &Checkpoint) -> Result<Stack> {
    let (decoder, vocabulary) = (weights_only::decoder(consumer, checkpoint)?, checkpoint.vocabulary()?);
    let mels = checkpoint.dimensions().mels;
    let unusual_mels = (!MEL_BINS.contains(&mels)).then(|| format!("it has {mels} mel bins, and not 80 or 128"));
    match weights_only::unusual_layers(checkpoint).or(unusual_mels).or_else(|| unusual_tokens(consumer, vocabulary)) {
        Some(why) => Err(Error::unsuited(consumer, checkpoint, why)),
        None => Ok(decoder),
    }
}

/// The package has OpenAI's tokenizers built in, and picks one by the vocabulary's size.
fn unusual_tokens(consumer: &str, vocabulary: &Vocabulary) -> Option<String> {
    let size = vocabulary.tokens().len();
    let controls = |special: &SpecialTokens| {
        (special.end_of_text, special.transcribe, special.no_timestamps, special.multilingual)
    };
    let why = match Vocabulary::standard(size) {
        Err(_) => format!("it has {size} tokens"),
        Ok(standard) if controls(standard.special()) != controls(vocabulary.special()) => {
            "its special tokens have moved".into()
        }
        Ok(standard) => {
            let pairs = standard.tokens().iter().zip(vocabulary.tokens());
            match pairs.take(standard.special().end_of_text).position(|(theirs, ours)| theirs.bytes != ours.bytes) {
                Some(id) => format!("its token {id} is not OpenAI's"),
                None => return None,
            }
        }
    };
    Some(format!("{why}, and {consumer} knows only OpenAI's own vocabularies"))
}

/// The arguments of `transcribe`, each after a comma. It reads no setting from a file.
pub(crate) fn arguments(checkpoint: &Checkpoint, side_files: &SideFiles) -> Result<String> {
    let prompt = python::prompt_arguments(stock_code(checkpoint), checkpoint.prompt().task);
    Ok(prompt + &python::suppression_arguments(side_files, checkpoint.vocabulary()?))
}

/// The sizes, under the names of the package's `ModelDimensions`.
pub(crate) fn dimensions(checkpoint: &Checkpoint, decoder: Stack) -> Config {
    let sizes = checkpoint.dimensions();
    Config {
        n_audio_ctx: Some(sizes.encoder.positions),
        n_audio_head: Some(sizes.encoder.heads),
        n_audio_layer: Some(sizes.encoder.layers),
        n_audio_state: Some(sizes.width),
        n_mels: Some(sizes.mels),
        n_text_ctx: Some(decoder.positions),
        n_text_head: Some(decoder.heads),
        n_text_layer: Some(decoder.layers),
        n_text_state: Some(sizes.width),
        n_vocab: Some(sizes.vocabulary),
        ..Config::default()
    }
}

fn model_file(checkpoint: &Checkpoint, decoder: Stack, dtype: DType) -> Contents {
    let dims = json!(dimensions(checkpoint, decoder));
    let dims = dims.as_object().into_iter().flatten();
    let dims = dims.filter_map(|(name, size)| Some((name.clone(), size.as_u64()? as usize)));
    let tensors = checkpoint.weights().map(|(name, weight)| torch::TensorInfo {
        name: openai::name(name),
        shape: weight.shape().into(),
        is_f16: dtype == DType::F16,
    });
    let mut file = Contents::from(torch::header(dims, &Vec::from_iter(tensors)));
    for (_, weight) in checkpoint.weights() {
        file.push_bytes(&(weight.element_count() as u64).to_le_bytes());
        file.push_constant(&weight.cast(dtype));
    }
    file
}
