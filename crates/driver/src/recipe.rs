use std::sync::Arc;

use wgc_passes::{
    CleanUp, FoldAttentionScale, FoldLayerNorm, HalfPrecision, HalfWeights, NeuralEngineLayout, Pass, PoolSilence,
    Quantize, RoundActivations, SkipRepeatedRows,
};
use wgc_quantize::{Choice, Matrix, Mode, Tolerance};

use crate::{Precision, Settings};

/// A target's settings once its defaults are filled in, and the passes that follow from them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Recipe {
    /// The type of the weights.
    pub precision: Precision,
    /// Whether the arithmetic is f32 even if the weights are f16.
    pub computes_in_f32: bool,
    /// The name of the quantization. [`passes`](Self::passes) applies its [`mode`](Self::mode), if graphs can hold that.
    pub quantization: Option<String>,
    /// Whether layer norms and attention's scale are folded into weights.
    pub fold_layer_norm: bool,
    /// Whether modules get the Neural Engine's layout.
    pub optimize_ane: bool,
    /// Whether the encoder pools its padding.
    pub pool_silence: bool,
    /// Whether the runtime can round a row in blocks, if the mode rounds activations.
    pub rounds_in_blocks: bool,
    /// The window, if it is short.
    audio_ctx: Option<usize>,
    /// The length of the encoder's output, if a model is known.
    encoded_positions: Option<usize>,
    /// What the target means by the name in the settings.
    mode: Option<Mode>,
    /// The digest of the speech that the codes were chosen on.
    calibration: Option<String>,
}

impl Recipe {
    /// `settings` over a target's defaults for precision and folding.
    ///
    /// Quantizing turns that default for folding off, since folded weights quantize worse.
    pub fn new(settings: &Settings, precision: Precision, fold_layer_norm: bool) -> Self {
        Self {
            precision: settings.precision.unwrap_or(precision),
            computes_in_f32: false,
            quantization: settings.quantization.clone(),
            fold_layer_norm: settings.fold_layer_norm.unwrap_or(fold_layer_norm && settings.quantization.is_none()),
            optimize_ane: false,
            pool_silence: settings.pool_silence,
            rounds_in_blocks: true,
            audio_ctx: settings.audio_ctx,
            encoded_positions: settings.encoded_positions,
            mode: settings.mode,
            calibration: settings.calibration.as_ref().map(|calibration| calibration.digest.clone()),
        }
    }

    /// What [`quantization`](Self::quantization) stands for, if that is known.
    pub fn mode(&self) -> Option<Mode> {
        let name = self.quantization.as_deref()?;
        self.mode.filter(|mode| mode.name == name).or_else(|| Mode::named(name))
    }

    /// How far a sound model may drift under this recipe.
    pub fn tolerance(&self) -> Tolerance {
        match (&self.quantization, self.precision) {
            (Some(_), _) => self.mode().unwrap_or(Mode::custom("")).tolerance,
            (None, Precision::F16) => Tolerance::F16,
            (None, Precision::F32) => Tolerance::F32,
        }
    }

    /// Whether linear layers may round their inputs to 8 bits.
    #[doc(hidden)]
    pub fn rounds_activations(&self) -> bool {
        self.mode().is_some_and(|mode| mode.rounds_activations)
    }

    /// The first of the passes, if silence is pooled.
    #[doc(hidden)]
    pub fn pooling(&self) -> Option<Arc<dyn Pass>> {
        self.pool_silence.then(|| Arc::new(PoolSilence { speech: self.audio_ctx }) as _)
    }

    /// The passes, in order. Rounding to f16 comes last, so that each weight is rounded once.
    pub fn passes(&self) -> Vec<Arc<dyn Pass>> {
        let mut passes = Vec::from_iter(self.pooling());
        if let Some(positions) = self.encoded_positions.filter(|_| self.pool_silence && self.audio_ctx.is_none()) {
            passes.push(Arc::new(SkipRepeatedRows { positions }));
        }
        if self.fold_layer_norm {
            passes.extend([Arc::new(FoldLayerNorm) as _, Arc::new(FoldAttentionScale) as _]);
        }
        if self.optimize_ane {
            passes.extend([Arc::new(NeuralEngineLayout) as _, Arc::new(CleanUp) as _]);
        }
        if let Some(scheme) = self.mode().and_then(|mode| mode.scheme).filter(|scheme| scheme.suits_graphs()) {
            passes.push(Arc::new(Quantize(move |matrix: &Matrix| Choice::by_role(scheme, matrix))));
        }
        if self.rounds_activations() {
            passes.push(Arc::new(RoundActivations { has_blocks: self.rounds_in_blocks }));
        }
        match self.precision {
            Precision::F16 if self.computes_in_f32 => {
                passes.push(Arc::new(HalfWeights { spares_first_layer: self.quantization.is_none() }))
            }
            Precision::F16 => passes.push(Arc::new(HalfPrecision)),
            Precision::F32 => {}
        }
        passes
    }

    /// Each setting's name and value, as artifacts record them.
    pub(crate) fn entries(&self) -> impl Iterator<Item = (&'static str, String)> {
        let always = [
            ("precision", self.precision.to_string()),
            ("quantization", self.quantization.clone().unwrap_or("none".into())),
            ("fold_layer_norm", self.fold_layer_norm.to_string()),
            ("optimize_ane", self.optimize_ane.to_string()),
        ];
        let pooling = self.pool_silence.then(|| ("pool_silence", true.to_string()));
        always.into_iter().chain(pooling).chain(self.calibration.clone().map(|digest| ("calibration", digest)))
    }
}
