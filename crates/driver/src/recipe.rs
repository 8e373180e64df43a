//! A request, resolved against the consumer's contract.

use std::sync::Arc;

use wgc_passes::{
    CleanUp, FoldAttentionScale, FoldLayerNorm, HalfPrecision, HalfRate, HalfWeights, NeuralEngineLayout, Pass,
    PoolSilence, RepeatedRows, RoundActivations,
};
use wgc_quantize::{Mode, Scheme, Tolerance};
use wgc_whisper::Checkpoint;

use crate::{Arithmetic, Contract, Form, Precision, Settings, Target, VERSION, WeightPlan};

/// What a recipe needs besides the user's settings.
#[derive(Clone, Debug)]
pub(crate) struct Context {
    pub model: Checkpoint,
    pub contract: Contract,
    pub mode: Option<Mode>,
}

/// A target's settings once its defaults are filled in, and the passes that follow from them.
#[derive(Clone)]
#[non_exhaustive]
pub struct Recipe {
    /// What the consumer can take.
    pub contract: Contract,
    /// The type of the weights that stay floats.
    pub precision: Precision,
    /// Whether the arithmetic is f32 even if the weights are f16.
    pub computes_in_f32: bool,
    /// The quantization.
    pub mode: Option<Mode>,
    /// What the mode does to each matrix.
    pub weights: WeightPlan,
    /// Whether layer norms and attention's scale are folded into weights.
    pub fold_layer_norm: bool,
    /// Whether modules get the Neural Engine's layout.
    pub optimize_ane: bool,
    /// Whether the encoder pools its padding.
    pub pool_silence: bool,
    /// How many of the encoder's layers keep the full rate, if the others run at half of it.
    pub half_rate: Option<usize>,
    /// The window, if it is shorter than the model's own.
    pub audio_ctx: Option<usize>,
    /// The model's window and the length of its encoder's output, in positions.
    positions: [usize; 2],
    /// The digest of the speech that the codes were chosen on.
    calibration: Option<String>,
}

impl Recipe {
    /// The settings that [`Target::plan`](crate::Target::plan) got, over that target's defaults for precision and folding.
    ///
    /// Quantizing turns the default for folding off, since folded weights quantize worse.
    pub fn new(settings: &Settings, precision: Precision, fold_layer_norm: bool) -> Self {
        match &settings.context {
            Some(Context { model, contract, .. }) => {
                Self::build(contract.clone(), Some(model), Mode::named, settings, precision, fold_layer_norm)
            }
            None => Self::build(Contract::new(""), None, Mode::named, settings, precision, fold_layer_norm),
        }
    }

    /// The same from a target's own contract and modes, which then hold even if another target wraps this one.
    pub fn for_target(
        target: &dyn Target,
        model: &Checkpoint,
        settings: &Settings,
        precision: Precision,
        fold_layer_norm: bool,
    ) -> Self {
        Self::build(target.contract(), Some(model), |name| target.mode(name), settings, precision, fold_layer_norm)
    }

    fn build(
        contract: Contract,
        model: Option<&Checkpoint>,
        mode_named: impl Fn(&str) -> Option<Mode>,
        settings: &Settings,
        precision: Precision,
        fold_layer_norm: bool,
    ) -> Self {
        let resolved = settings.context.as_ref().and_then(|context| context.mode);
        let mode = settings
            .quantization
            .as_deref()
            .and_then(|name| resolved.filter(|mode| mode.name == name).or_else(|| mode_named(name)));
        let calibration = settings.calibration.as_deref();
        let weights = model.zip(mode).map(|(model, mode)| WeightPlan::new(model, mode, &contract, settings));
        // Where size is the aim, a target that computes in f32 by default still stores f16.
        let saves_space = settings.mixture().is_some() && settings.precision.is_none() && precision == Precision::F32;
        Self {
            precision: if saves_space { Precision::F16 } else { settings.precision.unwrap_or(precision) },
            computes_in_f32: saves_space || matches!(contract.arithmetic, Arithmetic::F32 | Arithmetic::F16Operands),
            mode,
            weights: weights.unwrap_or_default(),
            fold_layer_norm: settings.fold_layer_norm.unwrap_or(fold_layer_norm && mode.is_none()),
            optimize_ane: false,
            pool_silence: settings.pool_silence,
            half_rate: settings
                .half_rate
                .zip(model)
                .map(|(rate, model)| rate.full_layers(model.dimensions().encoder.layers)),
            audio_ctx: settings.audio_ctx,
            positions: model.map_or([0; 2], |model| [model.dimensions().encoder.positions, model.encoded_positions()]),
            calibration: calibration.map(|calibration| calibration.digest.clone()),
            contract,
        }
    }

    /// The name of the mode, or else of the precision.
    pub fn name(&self) -> String {
        self.mode.map_or(self.precision.to_string(), |mode| mode.name.into())
    }

    /// How far a sound model may drift under this recipe.
    pub fn tolerance(&self) -> Tolerance {
        match (self.mode, self.precision) {
            (Some(mode), _) => mode.tolerance,
            (None, Precision::F16) => Tolerance::F16,
            (None, Precision::F32) => Tolerance::F32,
            (None, Precision::Bf16) => Tolerance::of_bits(8),
        }
    }

    /// Whether linear layers may round their inputs to 8 bits.
    pub fn rounds_activations(&self) -> bool {
        self.mode.is_some_and(|mode| mode.rounds_activations)
    }

    /// The passes, in order. Rounding to f16 comes last, so that each weight is rounded once.
    pub fn passes(&self) -> Vec<Arc<dyn Pass>> {
        let mut passes = self.shortening_passes();
        passes.extend(self.folding_passes());
        if self.optimize_ane {
            passes.extend([Arc::new(NeuralEngineLayout) as _, Arc::new(CleanUp) as _]);
        }
        if self.has_graph_scheme() {
            passes.push(Arc::new(self.weights.pass()));
        }
        if self.rounds_activations() {
            passes.push(Arc::new(RoundActivations::Signed { has_blocks: self.contract.rounds_in_blocks }));
        } else if self.has_graph_scheme() && self.contract.needs_integer_products {
            passes.push(Arc::new(RoundActivations::UnsignedOnTokens));
        }
        passes.extend(self.precision_pass());
        passes
    }

    /// Whether [`passes`](Self::passes) quantizes the weights.
    pub fn has_graph_scheme(&self) -> bool {
        let suits = |mode: Mode| mode.name == Mode::MIXED || mode.scheme.is_some_and(Scheme::suits_graphs);
        self.contract.form == Form::Graphs && self.mode.is_some_and(suits)
    }

    /// The passes that leave the encoder fewer rows to compute, if any.
    pub fn shortening_passes(&self) -> Vec<Arc<dyn Pass>> {
        let pooling = self.pooling().map(|pass| Arc::new(pass) as _);
        self.half_rate_pass().into_iter().chain(pooling).collect()
    }

    /// The first of those.
    pub fn half_rate_pass(&self) -> Option<Arc<dyn Pass>> {
        let last = self.half_rate?.checked_sub(1).map_or("stem".into(), |layer| layer.to_string());
        Some(Arc::new(HalfRate { after: format!("encoder.{last}") }))
    }

    fn pooling(&self) -> Option<PoolSilence> {
        self.pool_silence.then_some(PoolSilence { speech: self.audio_ctx })
    }

    /// The rows that those passes repeat in the encoder's output. A decoder gains by attending to each only once.
    pub fn repeated_rows(&self) -> RepeatedRows {
        RepeatedRows::new(self.positions[1], self.pooling(), self.half_rate.is_some())
    }

    /// The passes that fold, if any.
    pub fn folding_passes(&self) -> Vec<Arc<dyn Pass>> {
        if self.fold_layer_norm { vec![Arc::new(FoldLayerNorm), Arc::new(FoldAttentionScale)] } else { Vec::new() }
    }

    /// The pass that rounds to f16, unless all stays f32.
    pub fn precision_pass(&self) -> Option<Arc<dyn Pass>> {
        match (self.precision, self.computes_in_f32) {
            (Precision::F16, true) => Some(Arc::new(HalfWeights { spares_first_layer: self.mode.is_none() })),
            (Precision::F16, false) => Some(Arc::new(HalfPrecision)),
            (Precision::F32 | Precision::Bf16, _) => None,
        }
    }

    /// What a file records of its making. It names no path and no other target, so equal weights give equal bytes.
    pub fn metadata(&self) -> Vec<(String, String)> {
        let always = [
            ("version", VERSION.into()),
            ("audio_ctx", self.positions[0].to_string()),
            ("precision", self.precision.to_string()),
            ("quantization", self.mode.map_or("none", |mode| mode.name).into()),
            ("fold_layer_norm", self.fold_layer_norm.to_string()),
            ("optimize_ane", self.optimize_ane.to_string()),
        ];
        let pooling = self.pool_silence.then(|| ("pool_silence", true.to_string()));
        let half_rate = self.half_rate.map(|layers| ("half_rate", layers.to_string()));
        let calibration = self.calibration.clone().map(|digest| ("calibration", digest));
        let all = always.into_iter().chain(pooling).chain(half_rate).chain(calibration);
        all.map(|(key, value)| (format!("wgc.{key}"), value)).collect()
    }
}
