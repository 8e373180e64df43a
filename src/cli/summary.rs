//! A compile's resolved settings, as JSON and as a heading.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use super::figures;
use crate::{ByteSize, Compiled, SizeFit};

#[derive(Serialize)]
pub(super) struct Summary {
    pub format: String,
    pub consumer: String,
    pub precision: String,
    pub quantization: Option<String>,
    /// In bytes.
    pub max_size: Option<u64>,
    /// The sum of the costs that fitting that size estimated.
    pub estimated_kl: Option<f64>,
    pub calibration: Option<Calibrated>,
    pub fold_layer_norm: bool,
    pub optimize_ane: bool,
    pub audio_ctx: usize,
    pub pool_silence: bool,
    /// How many of the encoder's layers keep the full rate.
    pub half_rate: Option<usize>,
    pub language: Option<String>,
    pub task: String,
    pub options: BTreeMap<String, String>,
}

/// The speech that a model was calibrated on.
#[derive(Serialize)]
pub(super) struct Calibrated {
    clips: usize,
    seconds: f64,
    digest: String,
}

impl Summary {
    pub fn of(Compiled { request, plan, .. }: &Compiled) -> Self {
        let (recipe, prompt) = (&plan.recipe, request.model.prompt());
        let (calibration, fit) = (request.settings.calibration.as_ref(), request.settings.size_fit.as_deref());
        Self {
            format: request.format.clone(),
            consumer: request.consumer.clone(),
            precision: recipe.precision.to_string(),
            quantization: recipe.mode.map(|mode| mode.name.into()),
            max_size: fit.map(|fit| fit.max_size.0),
            estimated_kl: fit.and_then(SizeFit::estimated_kl),
            calibration: calibration.map(|found| Calibrated {
                clips: found.clips,
                seconds: found.seconds,
                digest: found.digest.clone(),
            }),
            fold_layer_norm: recipe.fold_layer_norm,
            optimize_ane: recipe.optimize_ane,
            audio_ctx: request.model.dimensions().encoder.positions,
            pool_silence: recipe.pool_silence,
            half_rate: recipe.half_rate,
            language: prompt.language.clone(),
            task: prompt.task.to_string(),
            options: request.settings.options.clone(),
        }
    }

    /// The mode, or else the precision.
    pub fn name(&self) -> &str {
        self.quantization.as_ref().unwrap_or(&self.precision)
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} for {} ({}", self.format, self.consumer, self.name())?;
        self.max_size.iter().try_for_each(|&bytes| write!(f, ", at most {}", ByteSize(bytes)))?;
        self.estimated_kl.iter().try_for_each(|&kl| write!(f, ", estimated KL {}", figures::kl(kl)))?;
        self.calibration.iter().try_for_each(|found| write!(f, ", calibrated on {:.0} s", found.seconds))?;
        let extras = [
            (self.fold_layer_norm, "folded"),
            (self.optimize_ane, "Neural Engine layout"),
            (self.pool_silence, "pooled silence"),
            (self.half_rate.is_some(), "half rate"),
        ];
        extras.iter().filter(|(applies, _)| *applies).try_for_each(|(_, extra)| write!(f, ", {extra}"))?;
        f.write_str(")")
    }
}
