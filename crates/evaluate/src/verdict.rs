//! Measures one build, and says what is wrong with it.

use serde::Serialize;
use wgc_driver::{Build, Emitted, Precision, Recipe, Result};
use wgc_ir::DType;
use wgc_quantize::Tolerance;
use wgc_whisper::Checkpoint;

use crate::layers::F16_MAX;
use crate::pipeline::Pipeline;
use crate::probe::{self, Probe};
use crate::{Accuracy, GraphReport, Progress, Reference, Transcripts, score, workers};

/// A mean over few tokens is noisy, so the bound on KL is twice as wide at this many, and narrows with more.
const NOISY_STEPS: f64 = 50.0;
/// The KL that a shorter window than the reference's may add. One that ends with the speech adds 0.12, and ruins it.
const SHORT_WINDOW_KL: f64 = 0.05;
/// The KL that pooled silence may add.
const POOLED_KL: f64 = 0.04;
/// An encoder with more layers than this amplifies rounding in its last few, with no harm to the words.
const SHALLOW_LAYERS: usize = 12;
/// A layer of zeros is at 1.
const MAX_LAYER_ERROR: f64 = 0.8;
/// No scheme rounds a matrix this badly, and zeros are at 1.
const MAX_WEIGHT_ERROR: f64 = 0.7;

/// The user's own bounds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    /// Replaces the mode's bound on [`Accuracy::kl`].
    pub max_kl: Option<f64>,
    /// A bound on [`Accuracy::wer_increase`].
    pub max_wer_increase: Option<f64>,
}

/// How one build compares with the reference.
#[derive(Clone, Debug, Serialize)]
pub struct Verification {
    /// `None` if there is no decoder, or its tokens are unknown.
    pub accuracy: Option<Accuracy>,
    /// The largest KL that passes.
    pub max_kl: f64,
    /// The largest relative error that passes in a layer.
    pub bound: f64,
    /// Each graph that ships.
    pub graphs: Vec<GraphReport>,
    /// The first clip's.
    pub transcripts: Option<Transcripts>,
    /// Why it fails, with the first cause first. It passes if there is none.
    pub faults: Vec<String>,
    /// What does not fail it.
    #[serde(skip)]
    pub warnings: Vec<String>,
}

impl Reference<'_> {
    /// Runs what the emitters got over all the speech, rounding to each declared type.
    /// The config must have [admitted](crate::EvalConfig::admit) the build.
    pub fn verify(&self, build: &Build, limits: &Limits, progress: &Progress) -> Result<Verification> {
        let (recipe, mut tolerance) = (&build.plan.recipe, self.tolerance(build));
        let pipeline =
            Pipeline::shipped(build, &self.config.model, self.clips.iter().map(|clip| clip.windows.len()).sum())?;
        let probe = Probe::new(self, &pipeline)?;
        let scores =
            workers::map(self.clips.len(), |clip| score::clip(self, &pipeline, clip, &probe.prepared, progress))?;
        let (accuracy, transcripts) = Accuracy::of(self, &scores).unzip();
        tolerance.kl *= accuracy.as_ref().map_or(1.0, |accuracy| 1.0 + NOISY_STEPS / accuracy.steps as f64);
        let max_kl = limits.max_kl.unwrap_or(tolerance.kl);

        let other = self.layered_like(&build.checkpoint);
        let expected = probe.expected(&pipeline, other.as_ref().unwrap_or(&build.checkpoint), recipe)?;
        let (graphs, mut warnings) = (probe.measure(&pipeline, &expected, tolerance.layers), pipeline.warnings.clone());
        progress();

        // Another model may differ layer by layer and still say the same, so only its words can fail a build.
        let mut faults = Vec::from_iter(
            overflow(&graphs).or_else(|| drift(&graphs, tolerance.layers, recipe).filter(|_| other.is_none())),
        );
        let quantizes = recipe.mode().is_some_and(|mode| mode.scheme.is_some());
        match &build.plan.stored_model {
            _ if !faults.is_empty() => {}
            Some(stored) if quantizes => faults.extend(
                probe::misstored_matrix(&build.calibrated, stored, MAX_WEIGHT_ERROR)?.map(|(name, error)| {
                    format!("{name} is stored with a relative error of {error:.2}, which no rounding explains")
                }),
            ),
            None if quantizes || other.is_some() && recipe.quantization.is_none() => {
                let bound = for_depth(float_tolerance(build).layers, build);
                faults.extend(first_past(&self.against_twin(build, pipeline, probe, bound)?, bound).map(|(place, error, _)| {
                    format!("the graphs part from the plain model with the same weights at {place}, by {error:.1e}. That points to a faulty pass or target")
                }));
            }
            _ => {}
        }
        warnings.extend(too_large_for_f16(&graphs).filter(|_| recipe.computes_in_f32));
        if let Some(accuracy) = &accuracy {
            let parting = other.and_then(|_| first_past(&graphs, tolerance.layers)).map(|(place, ..)| place);
            let remedy = match parting {
                Some(place) => format!("The two models part at {place}"),
                None if self.config.is_other_model => "The two models do not say the same".into(),
                None if self.is_shorter(build) => {
                    "A short window costs accuracy: give a larger --audio-ctx, or none".into()
                }
                None if recipe.pool_silence && recipe.quantization.is_none() => "Leave --pool-silence out".into(),
                None => remedy(recipe).into(),
            };
            faults.extend(
                word_faults(accuracy, max_kl, limits.max_wer_increase).map(|fault| format!("{fault}. {remedy}")),
            );
        }
        Ok(Verification { accuracy, max_kl, bound: tolerance.layers, graphs, transcripts, faults, warnings })
    }

    /// Rounded activations turn the smallest difference into an error as large as their own, so both sides go without.
    fn against_twin(
        &self,
        build: &Build,
        mut pipeline: Pipeline,
        mut probe: Probe,
        bound: f64,
    ) -> Result<Vec<GraphReport>> {
        if build.plan.recipe.rounds_activations() {
            drop(pipeline);
            pipeline = Pipeline::unrounded(build, &self.config.model)?;
            probe = Probe::new(self, &pipeline)?;
        }
        Ok(probe.measure(&pipeline, &probe.twin(&pipeline, build)?, bound))
    }

    fn is_shorter(&self, build: &Build) -> bool {
        build.checkpoint.encoded_positions() < self.config.model.encoded_positions()
    }

    fn tolerance(&self, build: &Build) -> Tolerance {
        let (own, floats) = (build.plan.recipe.tolerance(), float_tolerance(build));
        let mut tolerance = if own.kl > floats.kl { own } else { floats };
        let dtypes = [&build.checkpoint, &self.config.model].into_iter().flat_map(|model| &model.provenance().dtypes);
        let stored = dtypes.filter(|_| self.config.is_other_model).map(|dtype| Tolerance::of_stored(dtype));
        if let Some(loosest) = stored.max_by(|a, b| a.kl.total_cmp(&b.kl)) {
            (tolerance.kl, tolerance.layers) = (tolerance.kl + loosest.kl, tolerance.layers.max(loosest.layers));
        }
        tolerance.kl += if self.is_shorter(build) { SHORT_WINDOW_KL } else { 0.0 };
        tolerance.kl += if build.plan.recipe.pool_silence { POOLED_KL } else { 0.0 };
        tolerance.layers = for_depth(tolerance.layers, build);
        tolerance
    }

    /// The reference with the window of `ours`, if it is another model with the same layers.
    fn layered_like(&self, ours: &Checkpoint) -> Option<Checkpoint> {
        let other = self.config.model.with_window_of(ours)?;
        (self.config.is_other_model && other.dimensions() == ours.dimensions()).then_some(other)
    }
}

/// In f16, large-v3-turbo's 32 layers end in six times the error of small's 12.
fn for_depth(bound: f64, build: &Build) -> f64 {
    let layers = build.checkpoint.dimensions().encoder.layers;
    if layers <= SHALLOW_LAYERS { bound } else { (bound * layers as f64 / 8.0).min(MAX_LAYER_ERROR).max(bound) }
}

/// What its floats alone explain. A consumer may ask for f16 at the ports of an f32 model.
fn float_tolerance(build: &Build) -> Tolerance {
    let has_half_port = |Emitted { module, .. }: &Emitted| {
        module.inputs().iter().chain(module.outputs()).any(|port| module.type_of(port.value).dtype == DType::F16)
    };
    let is_full = build.plan.recipe.precision == Precision::F32 && !build.emitted.iter().any(has_half_port);
    if is_full { Tolerance::F32 } else { Tolerance::F16 }
}

fn overflow(graphs: &[GraphReport]) -> Option<String> {
    let mut layers = graphs.iter().flat_map(|graph| &graph.layers);
    let (layer, scope) = layers.find_map(|layer| Some((layer, layer.overflow.as_ref()?)))?;
    let (name, peak) = (&layer.name, layer.peak);
    Some(format!(
        "f16 overflows first in layer {name}: {scope} reaches {peak:.1e}, past {F16_MAX}. Compile with --precision f32"
    ))
}

fn too_large_for_f16(graphs: &[GraphReport]) -> Option<String> {
    let layer = graphs.iter().flat_map(|graph| &graph.layers).find(|layer| layer.peak > F16_MAX)?;
    Some(format!("{} reaches {:.1e}, which a device that computes in f16 cannot hold", layer.name, layer.peak))
}

/// What follows the first error is mostly its consequence.
fn first_past(graphs: &[GraphReport], bound: f64) -> Option<(String, f64, f64)> {
    graphs.iter().flat_map(|graph| graph.errors(bound)).find(|(_, error, bound)| error > bound)
}

fn drift(graphs: &[GraphReport], bound: f64, recipe: &Recipe) -> Option<String> {
    let (place, error, bound) = first_past(graphs, bound)?;
    Some(format!(
        "the error first passes the bound of {bound:.1e} at {place}, where it is {error:.1e}. {}",
        remedy(recipe)
    ))
}

fn remedy(recipe: &Recipe) -> &'static str {
    match (&recipe.quantization, recipe.precision) {
        (Some(_), _) => "Quantize with more bits, or not at all",
        (None, Precision::F32) => "In f32 that points to a faulty pass, or to weights that are not sound",
        (None, _) => "Try --fold-layer-norm False, or --precision f32",
    }
}

fn word_faults(accuracy: &Accuracy, max_kl: f64, max_wer_increase: Option<f64>) -> impl Iterator<Item = String> {
    let (kl, increase) = (accuracy.kl, accuracy.wer_increase());
    let diverges = (kl > max_kl).then(|| {
        format!("its choices diverge from the reference's by a KL of {kl:.2e}, past the bound of {max_kl:.2e}")
    });
    let what = if accuracy.wer.is_some() { "the word error rate rises by" } else { "the changed words come to" };
    let errs = max_wer_increase
        .filter(|&limit| increase > limit)
        .map(|limit| format!("{what} {increase:.2} points, past the limit of {limit}"));
    // One end alone may be chance.
    let timestamps = accuracy.timestamps.as_ref().filter(|ends| ends.lost > 1 && 2 * ends.lost > ends.segments);
    let loses = timestamps.map(|ends| {
        format!("it loses its timestamps: {} of {} segments do not end where they should", ends.lost, ends.segments)
    });
    [diverges, errs, loses].into_iter().flatten()
}
