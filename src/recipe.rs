use std::sync::Arc;

use wgc_passes::{
    CleanUp, FoldAttentionScale, FoldLayerNorm, HalfPrecision, HalfWeights, Matrix, NeuralEngineLayout, Pass, Quantize,
};

use crate::quantization::Mode;
use crate::{Precision, Settings};

/// A target's settings once its defaults are filled in, and the passes that follow from them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Recipe {
    /// The type of the weights.
    pub precision: Precision,
    /// Whether the arithmetic is f32 even if the weights are f16.
    pub computes_in_f32: bool,
    /// The name of the quantization. [`passes`](Self::passes) knows `int8`, `int4`, `palette6` and `palette4`.
    pub quantization: Option<String>,
    /// Whether layer norms and attention's scale are folded into weights.
    pub fold_layer_norm: bool,
    /// Whether modules get the Neural Engine's layout.
    pub optimize_ane: bool,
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
        }
    }

    /// The passes, in order. Rounding to f16 comes last, so that each weight is rounded once.
    pub fn passes(&self) -> Vec<Arc<dyn Pass>> {
        let mut passes: Vec<Arc<dyn Pass>> = Vec::new();
        if self.fold_layer_norm {
            passes.extend([Arc::new(FoldLayerNorm) as _, Arc::new(FoldAttentionScale) as _]);
        }
        if self.optimize_ane {
            passes.extend([Arc::new(NeuralEngineLayout) as _, Arc::new(CleanUp) as _]);
        }
        if let Some(mode) = self.quantization.as_deref().and_then(Mode::named) {
            passes.push(Arc::new(Quantize(move |matrix: &Matrix| mode.choose(matrix))));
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
    pub(crate) fn entries(&self) -> [(&'static str, String); 4] {
        [
            ("precision", self.precision.to_string()),
            ("quantization", self.quantization.clone().unwrap_or("none".into())),
            ("fold_layer_norm", self.fold_layer_norm.to_string()),
            ("optimize_ane", self.optimize_ane.to_string()),
        ]
    }
}
