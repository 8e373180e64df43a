//! What is asked of one target, checked and applied to the model.

use wgc_whisper::{Checkpoint, Prompt, language_code};

use crate::recipe::Context;
use crate::{COMMON_OPTIONS, Error, Result, Settings, Target, can_use};

/// One target, and what is asked of it.
#[derive(Clone)]
#[allow(missing_docs)]
pub struct Job<'t> {
    pub target: &'t dyn Target,
    pub settings: Settings,
}

/// A job that has been applied to a model.
#[derive(Clone)]
#[non_exhaustive]
pub struct Request {
    /// The target's format.
    pub format: String,
    /// The target's consumer.
    pub consumer: String,
    /// The settings, as they were given.
    pub settings: Settings,
    /// The model, as it was given.
    pub source: Checkpoint,
    /// The same with the window and the prompt that were asked for.
    pub model: Checkpoint,
    /// The same with any weights that calibration adjusted. The target plans for this one.
    pub adjusted: Checkpoint,
}

impl Request {
    pub(crate) fn new(source: &Checkpoint, target: &dyn Target, settings: &Settings) -> Result<Self> {
        check_names(target, settings)?;
        let full = source.dimensions().encoder.positions;
        let positions = settings.audio_ctx.unwrap_or(full);
        let shorten = if pools(target, settings, full) {
            Checkpoint::with_padded_window
        } else {
            Checkpoint::with_audio_positions
        };
        let model = shorten(&prompted(source, settings)?, positions).ok_or_else(|| {
            Error::Refused(format!(
                "--audio-ctx {positions} is outside this model's window. Give from 1 to {full} positions"
            ))
        })?;
        let adjusted = settings.calibration.as_ref().map_or(Ok(model.clone()), |found| found.adjust(source, &model))?;
        let (format, consumer) = (target.format().into(), target.consumer().into());
        Ok(Self { format, consumer, settings: settings.clone(), source: source.clone(), model, adjusted })
    }

    /// The settings as the target gets them: complete for this model, and ready to become a recipe.
    pub(crate) fn settings_for(&self, target: &dyn Target) -> Result<Settings> {
        let unknown = |name| Error::Settings(format!("{} lists the mode {name}, and does not define it", self.format));
        let mixed = self.settings.mixture().map(|fit| fit.mixed_mode(&self.model));
        let named = |name| mixed.or_else(|| target.mode(name)).ok_or_else(|| unknown(name));
        let mode = self.settings.quantization.as_deref().map(named);
        let sizes = self.source.dimensions();
        Ok(Settings {
            encoder_only: self.settings.encoder_only || sizes.decoder.is_none(),
            audio_ctx: self.settings.audio_ctx.filter(|&positions| positions < sizes.encoder.positions),
            pool_silence: pools(target, &self.settings, sizes.encoder.positions),
            context: Some(Context {
                model: self.adjusted.clone(),
                contract: target.contract(),
                mode: mode.transpose()?,
            }),
            ..self.settings.clone()
        })
    }

    /// What messages call the target, such as `onnx for optimum`.
    pub fn label(&self) -> String {
        format!("{} for {}", self.format, self.consumer)
    }
}

/// Whether the encoder of a model with this many positions pools silence.
fn pools(target: &dyn Target, settings: &Settings, positions: usize) -> bool {
    let is_short = settings.audio_ctx.is_some_and(|window| window < positions);
    settings.pool_silence || is_short && target.contract().pools_short_window
}

/// The checkpoint with the user's language and task over its own.
fn prompted(checkpoint: &Checkpoint, settings: &Settings) -> Result<Checkpoint> {
    let own = checkpoint.prompt();
    let language = settings.language.as_deref().map(language_code).or(own.language.clone());
    let prompt = Prompt::new(language.filter(|code| code != "auto"), settings.task.unwrap_or(own.task));
    checkpoint.with_prompt(prompt).map_err(|error| Error::Settings(error.to_string()))
}

/// Refuses a name that no file can have, and an option or a mode that the target does not list.
fn check_names(target: &dyn Target, settings: &Settings) -> Result<()> {
    let is_unfit = |name: &&String| name.is_empty() || name.contains(|c: char| c == '/' || c == '\\' || c.is_control());
    if let Some(name) = [&settings.name].into_iter().chain(&settings.model_stem).find(is_unfit) {
        return Err(Error::Settings(format!("{name:?} cannot be part of a file's name. Give another with --name")));
    }
    let (format, modes) = (target.format(), target.quantizations());
    if let Some(name) = settings.given_options().find(|name| !COMMON_OPTIONS.contains(name) && !can_use(target, name)) {
        return Err(Error::Settings(format!("{format} for {} has no option {name}", target.consumer())));
    }
    let is_mixed = settings.mixture().is_some() && target.contract().mixture.is_some();
    match settings.quantization.as_deref() {
        Some(mode) if !modes.contains(&mode) && !is_mixed => {
            Err(Error::Settings(format!("{format} has no quantization {mode}, only {modes:?}")))
        }
        _ => Ok(()),
    }
}
