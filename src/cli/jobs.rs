//! From `-o`, `--for` and the other options to one target and its settings for each format.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::Path;

use serde::Serialize;
use wgc_driver::{Build, PassStep, Planned};

use super::arguments::TargetArguments;
use super::calibration::Calibrated;
use super::console::Console;
use super::failure::{Failure, Outcome};
use super::model::OpenedModel;
use super::plugins::{Plugins, distinct};
use crate::{Error, Precision, Result, Settings, Target};

/// One target, and what is asked of it.
#[derive(Clone)]
pub(super) struct Job<'t> {
    pub target: &'t dyn Target,
    pub settings: Settings,
    pub calibrated: Option<Calibrated>,
}

/// A job and its resolved settings, as JSON reports them.
#[derive(Serialize)]
pub(super) struct Summary {
    pub format: String,
    pub consumer: String,
    pub precision: String,
    pub quantization: Option<String>,
    pub calibration: Option<Calibrated>,
    pub fold_layer_norm: bool,
    pub optimize_ane: bool,
    pub audio_ctx: usize,
    pub pool_silence: bool,
    pub language: Option<String>,
    pub task: String,
    pub options: BTreeMap<String, String>,
}

/// Checks the options against each other. It needs no model, so a slip costs no download.
pub(super) fn select<'t>(
    arguments: &TargetArguments,
    plugins: &'t Plugins,
    console: &mut Console,
) -> Outcome<Vec<Job<'t>>> {
    let with_mode = |(job, modes): (Job<'t>, Vec<&str>)| match modes[..] {
        [first, second, ..] => Err(Failure::Usage(format!(
            "{} knows both {first} and {second}. Give --quantize one of them",
            job.target.format()
        ))),
        _ => Ok(job.with_mode(modes.first().copied())),
    };
    let jobs =
        select_with_modes(arguments, plugins, console)?.into_iter().map(with_mode).collect::<Outcome<Vec<_>>>()?;
    if arguments.calibrate.is_some() && jobs.iter().all(|job| job.settings.quantization.is_none()) {
        return Err(Failure::Usage("--calibrate chooses quantized weights, so it needs a mode. Add --quantize".into()));
    }
    Ok(jobs)
}

/// Each job without a mode, and the modes in `--quantize` that its target knows.
pub(super) fn select_with_modes<'t>(
    arguments: &TargetArguments,
    plugins: &'t Plugins,
    console: &mut Console,
) -> Outcome<Vec<(Job<'t>, Vec<&'t str>)>> {
    let shapes_output = !arguments.quantize.is_empty()
        || arguments.precision.is_some()
        || arguments.audio_ctx.is_some()
        || arguments.pool_silence
        || arguments.calibrate.is_some()
        || arguments.fold_layer_norm.is_some();
    if arguments.formats.is_empty() && shapes_output {
        return Err(Failure::Usage("these options describe an output. Name its format with -o".into()));
    }
    let chosen = choose_targets(arguments, plugins)?;
    let (precision, modes) = precision_and_modes(arguments)?;
    if let Some(mode) = modes.iter().find(|mode| chosen.iter().all(|&target| known(target, mode).is_none())) {
        let fitting = distinct(chosen.iter().flat_map(|target| target.quantizations()).copied()).join(", ");
        let fitting = if fitting.is_empty() { "none".into() } else { fitting };
        let owners = plugins.targets().filter(|target| known(*target, mode).is_some());
        // Where a format's consumers differ, its name alone would seem to contradict the refusal.
        let name = |target: &'t dyn Target| match chosen.iter().any(|given| given.format() == target.format()) {
            true => target.consumer(),
            false => target.format(),
        };
        return Err(Failure::Usage(format!(
            "--quantize {mode} fits none of the formats given: it is for {}. The modes that fit {} are: {fitting}",
            distinct(owners.map(name)).join(", "),
            Vec::from_iter(chosen.iter().map(|&target| label(target))).join(" and ")
        )));
    }
    for name in arguments.particular().filter(|name| !chosen.iter().any(|&target| has_option(target, name))) {
        if let owners @ [_, ..] = &plugins.formats_with(|target| has_option(target, name))[..] {
            console.warn(&format!("--{name} applies only to -o {}", owners.join(", -o ")));
        }
    }

    let job = |target: &'t dyn Target| {
        let mut settings = Settings::new("");
        settings.precision = precision;
        settings.optimize_ane = arguments.optimize_ane;
        settings.fold_layer_norm = arguments.fold_layer_norm;
        settings.encoder_only = arguments.encoder_only == Some(true);
        settings.compiled_only = arguments.compiled_only;
        settings.audio_ctx = arguments.audio_ctx.map(|positions| positions as usize);
        settings.pool_silence = arguments.pool_silence && has_option(target, "pool-silence");
        (settings.language, settings.task) = (arguments.language.clone(), arguments.task);
        settings.options = arguments.options.clone();
        settings.options.retain(|name, _| has_option(target, name));
        (Job { target, settings, calibrated: None }, distinct(modes.iter().filter_map(|mode| known(target, mode))))
    };
    Ok(chosen.into_iter().map(job).collect())
}

/// A mode as the target spells it.
fn known<'t>(target: &'t dyn Target, mode: &str) -> Option<&'t str> {
    target.quantizations().iter().copied().find(|known| known.eq_ignore_ascii_case(mode))
}

fn label(target: &dyn Target) -> String {
    format!("{} for {}", target.format(), target.consumer())
}

fn has_option(target: &dyn Target, name: &str) -> bool {
    target.options().iter().any(|option| option.name == name)
}

fn choose_targets<'t>(arguments: &TargetArguments, plugins: &'t Plugins) -> Outcome<Vec<&'t dyn Target>> {
    let mut chosen = Vec::new();
    for format in distinct(arguments.formats.iter().map(String::as_str)) {
        let offered = plugins.targets().filter(|target| target.format() == format);
        let asked: Vec<_> =
            offered.clone().filter(|target| arguments.consumers.iter().any(|name| name == target.consumer())).collect();
        chosen.extend(if asked.is_empty() { offered.take(1).collect() } else { asked });
    }
    let Some(stray) = arguments.consumers.iter().find(|name| chosen.iter().all(|target| target.consumer() != *name))
    else {
        return Ok(chosen);
    };
    let owners = plugins.formats_with(|target| target.consumer() == stray);
    Err(Failure::Usage(format!(
        "--for {stray} fits none of the formats given. It goes with -o {}",
        owners.join(" or -o ")
    )))
}

/// The scripts' `--quantize True` and `False` are precisions. The other values are modes.
fn precision_and_modes(arguments: &TargetArguments) -> Outcome<(Option<Precision>, Vec<&str>)> {
    let (mut precision, mut modes) = (arguments.precision, Vec::new());
    for value in &arguments.quantize {
        let meant = match value.to_lowercase().parse() {
            Ok(true) => Precision::F16,
            Ok(false) => Precision::F32,
            Err(_) => {
                modes.push(value.as_str());
                continue;
            }
        };
        if let Some(other) = precision.replace(meant).filter(|&other| other != meant) {
            return Err(Failure::Usage(format!(
                "--quantize {value} means {meant}, but {other} was asked for too. Give only --precision"
            )));
        }
    }
    Ok((precision, modes))
}

/// Plans and builds the jobs under their model's name. Each step is shown to `observe`, with the job's index.
///
/// Files that are named after a ggml file follow the one that is written in this run, or else the one that was read.
pub(super) fn build(
    jobs: &mut [Job],
    model: &OpenedModel,
    dump: Option<&Path>,
    console: &mut Console,
    mut observe: impl FnMut(usize, &PassStep),
) -> Result<Vec<Build>> {
    let mut plan_all = |stem: &Option<String>| -> Result<Vec<Planned>> {
        let plan = |job: &mut Job| {
            (job.settings.name, job.settings.ggml_stem) = (model.identity.name.clone(), stem.clone());
            Planned::new(&model.checkpoint, job.target, &job.settings)
        };
        jobs.iter_mut().map(plan).collect()
    };
    let mut planned = plan_all(&model.ggml_stem)?;
    if let stem @ Some(_) = planned.iter().find_map(|planned| planned.plan.ggml_stem.clone()) {
        planned.clear();
        planned = plan_all(&stem)?;
    }
    let mut builds = Vec::new();
    for (index, (job, planned)) in jobs.iter().zip(planned).enumerate() {
        let mut counts = HashMap::new();
        let build = planned.build(&mut |step| {
            observe(index, step);
            dump.map_or(Ok(()), |folder| job.dump(step, folder, &mut counts))
        })?;
        build.plan.warnings.iter().for_each(|warning| console.warn(warning));
        builds.push(build);
    }
    Ok(builds)
}

impl Job<'_> {
    pub fn with_mode(&self, mode: Option<&str>) -> Self {
        let mut job = self.clone();
        job.settings.quantization = mode.map(String::from);
        job
    }

    pub fn label(&self) -> String {
        label(self.target)
    }

    /// `counts` has the number of each graph's steps so far.
    fn dump(&self, step: &PassStep, folder: &Path, counts: &mut HashMap<String, usize>) -> Result<()> {
        let graph = format!("{}.{}.{}", self.target.format(), self.target.consumer(), step.module.name());
        let count = counts.entry(graph.clone()).and_modify(|count| *count += 1).or_default();
        let path = folder.join(format!("{graph}.{count:02}-{}.ir", step.pass));
        fs::create_dir_all(folder).and_then(|()| fs::write(&path, step.module.to_string())).map_err(Error::write(&path))
    }

    pub fn summary(&self, compiled: &Build) -> Summary {
        let recipe = &compiled.plan.recipe;
        Summary {
            format: self.target.format().into(),
            consumer: self.target.consumer().into(),
            precision: recipe.precision.to_string(),
            quantization: recipe.quantization.clone(),
            calibration: self.calibrated.clone(),
            fold_layer_norm: recipe.fold_layer_norm,
            optimize_ane: recipe.optimize_ane,
            audio_ctx: compiled.checkpoint.dimensions().encoder.positions,
            pool_silence: recipe.pool_silence,
            language: compiled.checkpoint.prompt().language.clone(),
            task: compiled.checkpoint.prompt().task.to_string(),
            options: self.settings.options.clone(),
        }
    }
}

impl std::fmt::Display for Summary {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} for {} ({}", self.format, self.consumer, self.quantization.as_ref().unwrap_or(&self.precision))?;
        self.calibration.iter().try_for_each(|calibration| write!(f, ", {calibration}"))?;
        let extras = [
            (self.fold_layer_norm, "folded"),
            (self.optimize_ane, "Neural Engine layout"),
            (self.pool_silence, "pooled silence"),
        ];
        extras.iter().filter(|(applies, _)| *applies).try_for_each(|(_, extra)| write!(f, ", {extra}"))?;
        f.write_str(")")
    }
}
