//! The whole check: runs one compiled model beside the reference, and makes a verdict of named checks.

use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;
use wgc_driver::output::FolderComparison;
use wgc_driver::{Arithmetic, Compiled, Emitted, Error, Precision, Progress, Result, alignment_heads};
use wgc_ir::{Node, Op};
use wgc_quantize::Tolerance;
use wgc_speech::Speech;
use wgc_whisper::Checkpoint;

use crate::accuracy::ClipErrors;
use crate::checks::{self, evidence, faithfulness};
use crate::probe::Probe;
use crate::runner::pipeline::{Pipeline, PipelineConfig, without_nodes};
use crate::runner::stage::{F16_MAX, Purpose};
use crate::runtime::Runtime;
use crate::score::ClipScore;
use crate::stored::{self, StoredModel};
use crate::{Accuracy, Check, GraphReport, Reference, Run, SpeechUsed, Transcripts, workers};

/// The KL that a shorter window than the reference's may have. One that ends with the speech has 0.12, and ruins it.
const SHORT_WINDOW_KL: f64 = 0.05;
/// The KL that half rate may have.
const HALF_RATE_KL: f64 = 0.15;
/// The KL that pooled silence may have.
const POOLED_KL: f64 = 0.04;

/// What to verify against, and the user's own limits.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct VerifyOptions {
    /// The model to take the reference from, if not the one that was compiled.
    pub against: Option<Checkpoint>,
    /// Replaces the limit on [`Accuracy::kl`].
    pub max_kl: Option<f64>,
    /// Replaces the limit on [`Accuracy::wer_increase`].
    pub max_wer_increase: Option<f64>,
    /// A folder whose files must be, byte for byte, the compiled ones.
    pub folder: Option<PathBuf>,
    /// Whether [`verify`] and [`compare`](crate::compare) also transcribe the speech in the real runtime.
    pub run: bool,
    /// Replaces the time for which that may print nothing.
    pub run_timeout: Option<Duration>,
}

/// The result of [`verify`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Verdict {
    /// What it was measured on.
    pub speech: SpeechUsed,
    /// One for each compiled model.
    pub targets: Vec<Verification>,
    /// What could not be checked, and what else the user should know.
    pub warnings: Vec<String>,
}

/// How one compiled model compares with the reference.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Verification {
    /// Whether every check passed.
    pub passed: bool,
    /// The checks that apply to it.
    pub checks: Vec<Check>,
    /// The message of each check that failed.
    pub faults: Vec<String>,
    /// `None` if there is no decoder, or its tokens are unknown.
    pub accuracy: Option<Accuracy>,
    /// The largest KL that passes.
    pub max_kl: f64,
    /// The largest relative error that is usual for a layer in this mode.
    pub bound: f64,
    /// Each graph that ships, against the plain model with the original weights.
    pub graphs: Vec<GraphReport>,
    /// The first clip's.
    pub transcripts: Option<Transcripts>,
    /// With [`VerifyOptions::folder`].
    pub files: Option<FolderComparison>,
    /// With [`VerifyOptions::run`].
    pub run: Option<Run>,
    /// What does not fail it.
    #[serde(skip)]
    pub warnings: Vec<String>,
}

impl Verdict {
    /// Whether every target passed.
    pub fn passed(&self) -> bool {
        self.targets.iter().all(|target| target.passed)
    }
}

impl Verification {
    fn with_checks(mut self, more: Vec<Check>) -> Self {
        self.checks.extend(more);
        self.faults = self.checks.iter().filter_map(|check| Some(check.fault.as_ref()?.message.clone())).collect();
        Self { passed: self.faults.is_empty(), ..self }
    }

    /// The same with what the real runtime does, if there is one.
    pub(crate) fn with_run(
        self,
        runtime: Option<&Runtime>,
        reference: &Reference,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let Some(runtime) = runtime else { return Ok(self) };
        let (run, checks) = runtime.check(reference, progress)?;
        Ok(Self { run: Some(run), ..self }.with_checks(checks))
    }
}

/// Runs compiles of one model over some speech, as their consumers would, and holds each against the plain model.
pub fn verify(
    compiled: &[Compiled],
    speech: &Speech,
    options: &VerifyOptions,
    progress: &dyn Progress,
) -> Result<Verdict> {
    let runtimes = if options.run { Runtime::find_all(compiled, progress)? } else { Vec::new() };
    let mut verdict = Verdict { speech: SpeechUsed::default(), targets: Vec::new(), warnings: Vec::new() };
    for group in compiled.chunk_by(|a, b| a.plan.recipe.contract.padding == b.plan.recipe.contract.padding) {
        let reference = Reference::new(group, speech, options, progress)?;
        verdict.speech = reference.speech_used();
        verdict.warnings.extend_from_slice(&reference.warnings);
        for each in group {
            let runtime = runtimes.get(verdict.targets.len());
            let verification = reference.verify(each, progress)?.with_run(runtime, &reference, progress)?;
            verdict.warnings.extend_from_slice(&verification.warnings);
            verdict.targets.push(verification);
        }
    }
    if verdict.targets.is_empty() { Err(Error::Settings("there is nothing to verify".into())) } else { Ok(verdict) }
}

impl Reference {
    /// Verifies one compile of the model that this reference was made for, in the interpreter alone.
    pub fn verify(&self, compiled: &Compiled, progress: &dyn Progress) -> Result<Verification> {
        self.measure(compiled, false, progress)
    }

    /// With `trusts_one_window`, a model that computes one window exactly as the reference does runs on no other.
    pub(crate) fn measure(
        &self,
        compiled: &Compiled,
        trusts_one_window: bool,
        progress: &dyn Progress,
    ) -> Result<Verification> {
        let (recipe, options, tolerance) = (&compiled.plan.recipe, &self.config.options, self.tolerance(compiled));
        progress.describe(&recipe.name());
        let stored = StoredModel::of(compiled)?;
        let stored = stored.as_ref().map(|stored| &stored.model);
        let shipped = stored.unwrap_or(&compiled.request.model);
        let has_times = recipe.contract.word_times && !self.config.alignment_heads.is_empty();
        let config = PipelineConfig {
            emitted: &compiled.emitted,
            model: shipped,
            purpose: stored.map_or(Purpose::Plain, |_| built_in_arithmetic(compiled)),
            spare: Some(&self.config.model),
            alignment_heads: &if has_times { alignment_heads(shipped)? } else { Vec::new() },
            is_on_neural_engine: recipe.contract.arithmetic == Arithmetic::NeuralEngine,
            padding: self.config.padding,
            windows: self.windows().count(),
        };
        let pipeline = Pipeline::new(config)?;

        let (probe, original) = (Probe::new(self, &pipeline)?, self.original_of(compiled));
        let expected = probe.plain(&pipeline, original.as_ref().unwrap_or(&compiled.request.model), recipe)?;
        let report = || probe.measure(&pipeline, &expected, tolerance.layers);
        let scores = if trusts_one_window && self.is_reproduced_by(compiled, &report()) {
            progress.step(config.windows as u64)?;
            (0..self.clips.len()).map(|clip| ClipScore::of_reference(self, clip)).collect()
        } else {
            workers::map(self.clips.len(), |clip| ClipScore::measure(self, &pipeline, clip, &probe.encoded, progress))?
        };
        let count = |(clip, score)| ClipErrors::count(self, clip, score, shipped.vocabulary().ok());
        let counted: Vec<ClipErrors> = scores.iter().enumerate().filter_map(count).collect();
        let (graphs, accuracy, mut warnings) =
            (report(), Accuracy::of(self, &scores, &counted), pipeline.warnings.clone());
        warnings.extend(too_large_for_f16(&graphs).filter(|_| recipe.contract.arithmetic == Arithmetic::F32));

        let mut checks = Vec::from_iter(faithfulness::overflow(&graphs));
        checks.extend(self.check_stored(compiled, stored, original.as_ref())?);
        checks.extend(self.check_layers(compiled, config, pipeline, probe, &graphs)?);
        let files =
            options.folder.as_ref().map(|folder| FolderComparison::new(compiled.files(), folder)).transpose()?;
        checks.extend(files.as_ref().map(faithfulness::files));
        progress.step(1)?;

        let noise = accuracy.as_ref().map_or(0.0, |accuracy| 2.0 * accuracy.kl_error);
        let max_kl = options.max_kl.unwrap_or(tolerance.kl + if noise.is_finite() { noise } else { 0.0 });
        if let Some(accuracy) = &accuracy {
            let remedy = &self.remedy(compiled, &graphs, tolerance.layers, original.is_some());
            let derailments = Vec::from_iter(counted.iter().flat_map(ClipErrors::derailments));
            checks.push(checks::accuracy::derailed(&derailments, accuracy.windows, remedy));
            checks.push(checks::accuracy::word_errors(&accuracy.word_errors(), options.max_wer_increase, remedy));
            checks.push(checks::accuracy::kl(accuracy.kl, max_kl, remedy));
            checks.extend(accuracy.timestamps.as_ref().map(|ends| checks::accuracy::timestamps(ends, remedy)));
            checks.extend(accuracy.word_times.as_ref().map(|times| checks::accuracy::word_times(times, remedy)));
        }
        checks.extend(checks::accuracy::window(self, compiled));
        checks.push(evidence::speech(self, &counted));
        checks.extend(evidence::texts(&counted));
        checks.extend(compiled.request.settings.calibration.as_ref().map(|_| evidence::held_out(self)));

        let (bound, transcripts) = (tolerance.layers, counted.into_iter().next().map(|first| first.transcripts));
        let measured =
            Verification { accuracy, max_kl, bound, graphs, transcripts, files, warnings, ..Verification::default() };
        Ok(measured.with_checks(checks))
    }

    /// The checks on what the files hold: weights, mel filters and tokens.
    fn check_stored(
        &self,
        compiled: &Compiled,
        stored: Option<&Checkpoint>,
        original: Option<&Checkpoint>,
    ) -> Result<Vec<Check>> {
        let (options, mut errors) = (&self.config.options, stored::against_source(compiled, stored)?);
        // A limit on KL says that the two models are meant to differ.
        if let Some(original) = original.filter(|_| options.max_kl.is_none()) {
            errors.extend(stored::against_original(&compiled.request.model, original)?);
        }
        let mut checks = Vec::from_iter(faithfulness::weights(&errors));
        if stored.is_some() || options.against.is_some() {
            let shipped = stored.unwrap_or(&compiled.request.model);
            checks.extend(faithfulness::mel_filters(shipped, &self.config.model)?);
            checks.extend(faithfulness::vocabulary(shipped, &self.config.model));
        }
        Ok(checks)
    }

    /// Holds the emitted graphs to the plain model with the same weights. `graphs` are against the original ones.
    fn check_layers(
        &self,
        compiled: &Compiled,
        config: PipelineConfig,
        mut pipeline: Pipeline,
        mut probe: Probe,
        graphs: &[GraphReport],
    ) -> Result<Option<Check>> {
        let (recipe, bound) = (&compiled.plan.recipe, faithfulness::layer_bound(compiled));
        if compiled.emitted.is_empty() {
            return Ok(None);
        }
        let stores_f16 = recipe.precision == Precision::F16 && recipe.computes_in_f32;
        if recipe.mode.is_none() && !stores_f16 && self.config.options.against.is_none() {
            return Ok(faithfulness::layers(graphs, bound, compiled));
        }
        // Rounded activations turn the smallest difference into an error as large as their own, so both sides go without.
        let rounds = |node: &Node| matches!(node.op, Op::Round { .. });
        if compiled.emitted.iter().flat_map(|each| each.module.nodes()).any(rounds) {
            let exact = |Emitted { graph, module }: &Emitted| {
                Ok(Emitted { graph: graph.clone(), module: without_nodes(module, rounds)? })
            };
            let emitted = compiled.emitted.iter().map(exact).collect::<Result<Vec<_>>>()?;
            drop(pipeline);
            pipeline = Pipeline::new(PipelineConfig { emitted: &emitted, windows: 1, ..config })?;
            probe = Probe::new(self, &pipeline)?;
        }
        let expected = probe.with_same_weights(&pipeline, &compiled.request.adjusted, recipe)?;
        Ok(faithfulness::layers(&probe.measure(&pipeline, &expected, bound), bound, compiled))
    }

    /// The largest of the allowances that apply. They do not add up.
    fn tolerance(&self, compiled: &Compiled) -> Tolerance {
        let (recipe, mut all) = (&compiled.plan.recipe, vec![compiled.plan.recipe.tolerance()]);
        all.extend(faithfulness::computes_in_f16(compiled).then_some(Tolerance::F16));
        if let Some(other) = &self.config.options.against {
            let dtypes = [&compiled.request.model, other].into_iter().flat_map(|model| &model.provenance().dtypes);
            all.extend(dtypes.map(|dtype| match (&**dtype, stored::scheme_of(dtype)) {
                (_, Some(scheme)) => Tolerance::of_bits(scheme.bits()),
                ("f32", _) => Tolerance::F32,
                ("bf16", _) => Tolerance::of_bits(8),
                _ => Tolerance::F16,
            }));
        }
        let mut tolerance = all.into_iter().max_by(|a, b| a.kl.total_cmp(&b.kl)).expect("the recipe has one");
        tolerance.kl = tolerance.kl.max(if self.is_shorter(compiled) { SHORT_WINDOW_KL } else { 0.0 });
        tolerance.kl = tolerance.kl.max(if recipe.pool_silence { POOLED_KL } else { 0.0 });
        tolerance.kl = tolerance.kl.max(if recipe.half_rate.is_some() { HALF_RATE_KL } else { 0.0 });
        tolerance.layers = faithfulness::for_depth(tolerance.layers, compiled);
        tolerance
    }

    fn is_shorter(&self, compiled: &Compiled) -> bool {
        compiled.request.model.encoded_positions() < self.config.model.encoded_positions()
    }

    /// Whether its errors on one window are those of f32 itself.
    fn is_reproduced_by(&self, compiled: &Compiled, graphs: &[GraphReport]) -> bool {
        let has_all_rows = !self.is_shorter(compiled) && compiled.plan.recipe.shortening_passes().is_empty();
        let is_same_function = self.config.options.against.is_none() && has_all_rows;
        let errors = Vec::from_iter(graphs.iter().flat_map(|graph| graph.errors(0.0)).map(|(_, error, _)| error));
        is_same_function && !errors.is_empty() && errors.iter().all(|&error| error < Tolerance::F32.layers)
    }

    /// The model of `--against` with the compiled one's window, if they have the same layers.
    fn original_of(&self, compiled: &Compiled) -> Option<Checkpoint> {
        let ours = &compiled.request.model;
        self.config
            .options
            .against
            .as_ref()?
            .with_window_of(ours)
            .filter(|other| other.dimensions() == ours.dimensions())
    }

    /// What to do about a model that transcribes worse.
    fn remedy(&self, compiled: &Compiled, graphs: &[GraphReport], bound: f64, has_original: bool) -> String {
        let recipe = &compiled.plan.recipe;
        let first_past = graphs.iter().flat_map(|graph| graph.errors(bound)).find(|(_, error, bound)| error > bound);
        match first_past.filter(|_| has_original) {
            Some((place, ..)) => return format!("The two models first differ at {place}"),
            None if self.is_shorter(compiled) => "A short window costs accuracy: give a larger --audio-ctx, or none",
            None if recipe.half_rate.is_some() => {
                "Half rate costs accuracy: give --half-rate a later layer, or leave it out"
            }
            None if recipe.mode.is_some() => "Quantize with more bits, or with --calibrate",
            None if self.config.options.against.is_some() => "The two models do not say the same",
            None if recipe.pool_silence => "Leave --pool-silence out",
            None if recipe.precision == Precision::F32 => {
                "In f32 that points to a faulty pass, or to weights that are not sound"
            }
            None => "Try --precision f32",
        }
        .into()
    }
}

/// How a runtime that has Whisper built in computes it.
fn built_in_arithmetic(compiled: &Compiled) -> Purpose {
    let recipe = &compiled.plan.recipe;
    match (recipe.precision, recipe.contract.arithmetic) {
        (Precision::F16, _) if !recipe.computes_in_f32 => Purpose::ShippedInF16,
        (Precision::F16, Arithmetic::F16Operands) => Purpose::ShippedWithF16Operands,
        _ => Purpose::Shipped,
    }
}

fn too_large_for_f16(graphs: &[GraphReport]) -> Option<String> {
    let layer = graphs.iter().flat_map(|graph| &graph.layers).find(|layer| layer.peak > F16_MAX)?;
    Some(format!("{} reaches {:.1e}, which a device that computes in f16 cannot hold", layer.name, layer.peak))
}
